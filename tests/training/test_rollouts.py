import random
from dataclasses import replace
from pathlib import Path

import pytest

from cooperbench import api, training
from cooperbench.dataset.tasks import Feature, Pair, Task
from tests.support.gold import gold_actions
from tests.support.modelserver import Refuse, step_of


def options_for(server):
    return {"model": "openai/policy", "base_url": server.url, "cost_limit": 0, "backend": "local"}


def test_rollouts_hold_messages_rewards_and_token_ids(server, pairs, tmp_path, one_attempt):
    server.play(**{seat: [action] for seat, action in gold_actions(pairs[1, 3]).items()})
    scripted = server.respond
    server.respond = lambda r: replace(scripted(r), token_ids=([7, step_of(r)], [9]))
    (config := tmp_path / "agent.yaml").write_text("model: {model_kwargs: {temperature: 0.7}}")

    chosen = [pairs[1, 3], pairs[1, 2]]
    batch = training.rollouts(
        chosen, repeats=2, token_ids=True, agent_config=config, **options_for(server)
    )
    assert [(r.pair.ids, r.reward) for r in batch] == [((1, 3), 1.0)] * 2 + [((1, 2), 0.0)] * 2
    assert batch[2].criteria.merge and not batch[2].criteria.own_tests
    seat = batch[0].seats["agent2"]
    assert (seat.reward, seat.ending) == (1.0, "submitted")
    assert [each.prompt for each in seat.token_ids] == [[7, 0], [7, 1]]
    assert sum(message["role"] == "assistant" for message in seat.messages) == 2
    assert {request["temperature"] for request in server.requests} == {0.7}


def test_each_call_is_played_anew_and_a_fault_has_no_reward(server, pairs, one_attempt):
    (first,) = training.rollouts([pairs[1, 3]], **options_for(server))
    assert first.reward == 0 and first.seats["agent1"].token_ids == [None]
    server.respond = lambda _: Refuse(400)
    (second,) = training.rollouts([pairs[1, 3]], retries=0, **options_for(server))
    assert second.reward is None and second.episode.outcome == "error"


@pytest.mark.parametrize("by", ["task", "repo"])
@pytest.mark.parametrize("seed", range(10))
def test_splits_share_no_task(seed, by):
    rng = random.Random(seed)
    tasks = [Task(f"r{n % 4}", n, Path(), {}) for n in range(rng.randint(2, 30))]
    pairs = [Pair(t, (Feature(n, Path()),)) for t in tasks for n in range(rng.randint(1, 9))]
    share = rng.uniform(0.01, 0.99)
    train, test = training.split(pairs, share, seed=seed, by=by)

    def groups(side):
        return {pair.task.label if by == "task" else pair.task.repo for pair in side}

    assert train and test and not groups(train) & groups(test)
    assert len(train + test) == len(pairs) and {*train, *test} == {*pairs}
    assert abs(len(groups(test)) - share * len(groups(pairs))) <= 1
    rng.shuffle(pairs)
    assert {*training.split(pairs, share, seed=seed, by=by)[1]} == {*test}


def test_one_task_cannot_be_split(pairs):
    with pytest.raises(api.InputError, match="more than one task"):
        training.split(pairs.values())
