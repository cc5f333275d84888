import shutil
import sys
import warnings
from pathlib import Path

import pytest

from cooperbench import api, training
from cooperbench.core.files import cache_dir
from cooperbench.sandbox.processes import own_folder
from cooperbench.training import SUBMIT
from tests.support.gold import applying, gold_actions
from tests.support.modelserver import observed

BOTH = ("agent1", "agent2")
SUBMITTING = dict.fromkeys(BOTH, SUBMIT)


@pytest.fixture
def make(pairs):
    made = []

    def make(*features, **options):
        chosen = [pairs[each] for each in features or [(1, 3)]]
        options.setdefault("patience", None)  # a loaded machine must not change the steps
        made.append(training.parallel_env(chosen, backend="local", **options))
        return made[-1]

    yield make
    for env in made:
        env.close()
    assert not list(own_folder(cache_dir(), "local").iterdir()), "a sandbox was left"


@pytest.mark.parametrize("setting", ["coop", "solo", "team"])
def test_pettingzoo_accepts_it(make, setting):
    from pettingzoo.test import parallel_api_test

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        parallel_api_test(make((1, 2), (1, 3), step_limit=3, setting=setting))


def test_gold_patches_that_merge_earn_one(make, pairs):
    env = make()
    seen, infos = env.reset()
    first, third = (each.description.strip() for each in pairs[1, 3].features)
    assert first in seen["agent1"] and third not in seen["agent1"] and third in seen["agent2"]
    assert env.observation_space("agent1").contains(seen["agent1"])
    assert infos["agent2"]["features"] == (3,)

    seen, rewards, ended, cut, _ = env.step(gold_actions(pairs[1, 3]))
    assert observed(seen["agent1"]) == {"returncode": 0, "output": ""}
    assert not any([*rewards.values(), *ended.values(), *cut.values()])

    _, rewards, ended, cut, infos = env.step(SUBMITTING)
    assert rewards == dict.fromkeys(BOTH, 1.0) and all(ended.values()) and not any(cut.values())
    assert infos["agent1"]["criteria"] == {"own_tests": True, "merge": True, "merged_tests": True}
    assert env.agents == [] and not Path("logs").exists()


def test_doing_nothing_earns_nothing_even_after_a_solved_episode(make, pairs):
    env = make()
    env.reset()
    env.step(gold_actions(pairs[1, 3]))
    env.reset()
    _, rewards, _, _, infos = env.step(SUBMITTING)
    assert rewards == dict.fromkeys(BOTH, 0.0)
    assert infos["agent1"]["criteria"] == {"own_tests": False, "merge": True, "merged_tests": False}


def test_a_conflict_fails_the_merge_alone(make, pairs):
    env = make((1, 2), rule="strict", step_limit=1)
    env.reset()
    _, rewards, ended, cut, infos = env.step(gold_actions(pairs[1, 2]))
    assert rewards["agent1"] == 0 and all(cut.values()) and not any(ended.values())
    assert infos["agent1"]["criteria"] == {"own_tests": True, "merge": False, "merged_tests": None}


def test_a_seat_that_submits_early_still_gets_the_reward(make, pairs):
    env, gold = make(), gold_actions(pairs[1, 3])
    env.reset()
    env.step({"agent1": gold["agent1"], "agent2": "true"})
    seen, _, ended, _, infos = env.step({"agent1": SUBMIT, "agent2": gold["agent2"]})
    assert "[agent1 has completed their work" in seen["agent2"] and not any(ended.values())
    assert (infos["agent1"]["acting"], infos["agent1"]["ending"]) == (False, "submitted")
    assert env.step({"agent2": SUBMIT})[1] == dict.fromkeys(BOTH, 1.0)


def test_a_message_arrives_in_the_step_that_sends_it(make):
    env = make()
    env.reset()
    seen, *_ = env.step({"agent1": "sleep 0.3; send_message agent2 'é `x`'", "agent2": "true"})
    assert seen["agent2"].endswith("[Message from agent1]: é `x`")


def test_waiting_for_a_reply_lets_the_teammate_act(make):
    env = make()
    env.reset()
    seen, *_, infos = env.step({"agent1": "send_message --wait agent2 'Where?'", "agent2": "true"})
    assert "Where?" in seen["agent2"] and seen["agent1"] == "" and not infos["agent1"]["acting"]
    seen, *_, infos = env.step({"agent1": "touch ignored", "agent2": "send_message agent1 Here"})
    assert "[Reply from agent2]: Here" in seen["agent1"] and infos["agent1"]["acting"]
    assert "ignored" not in env.step(dict.fromkeys(BOTH, "ls"))[0]["agent1"]


def test_a_seat_that_polls_for_a_push_does_not_hold_up_the_pusher(make):
    env = make(git=True, patience=1)
    env.reset()
    poll = "until git fetch -q && git show origin/agent2:new 2>/dev/null; do sleep 0.2; done"
    actions = {"agent1": poll, "agent2": "echo pushed >new; git add new; git commit -qm New"}
    assert not env.step(actions)[4]["agent1"]["acting"]
    seen, *_, infos = env.step({"agent2": "git push -q"})
    while not infos["agent1"]["acting"]:
        seen, *_, infos = env.step({"agent2": "true"})
    assert "pushed" in seen["agent1"]


def test_a_seed_fixes_the_pairs_with_or_without_prefetch(make, pairs):
    def drawn(env):
        return [env.reset(seed=seed)[1]["agent1"]["pair"] for seed in (5, None, None, None)]

    env = make(*pairs)
    assert (labels := drawn(env)) == drawn(make(*pairs, prefetch=False)) and len({*labels}) > 1
    assert env.reset(options={"pair": pairs[2, 3]})[1]["agent1"]["pair"] == "shop_task/1/2,3"


def test_a_name_keeps_the_finished_episodes_as_a_run(make, shop):
    env = make(setting="solo", name="kept")
    for action in (applying(shop.combined_patch), "true"):
        env.reset()
        env.step({"solo": action})
        env.step({"solo": SUBMIT})
    env.reset()
    env.close()
    run = api.load("kept")
    assert [(e.repeat, e.outcome) for e in run.episodes] == [(1, "pass"), (2, "fail")]
    assert run.episodes[1].result().repeat == 2 and run.config.model == "policy"
    assert not list(run.path.glob(".drafts*"))


@pytest.mark.parametrize("action", ["", "echo a\0b", "echo \ud800", "exit 3", "'"])
def test_any_text_is_an_action(make, action):
    env = make(setting="solo", prefetch=False)
    env.reset()
    assert "returncode" in env.step({"solo": action})[0]["solo"]
    assert "shop" in env.step({"solo": "ls"})[0]["solo"]


def test_mistakes_are_named_and_lose_nothing(make):
    env = make()
    with pytest.raises(api.InputError, match="reset first"):
        env.step(SUBMITTING)
    with pytest.raises(api.InputError, match="not one of this environment's pairs"):
        env.reset(options={"pair": "shop_task/1/1,2"})
    env.reset()
    for actions in ({"agent1": "ls"}, {"agent1": "ls", "agent2": 3}, SUBMITTING | {"x": "ls"}):
        with pytest.raises(api.InputError, match=r"agent2 needs a bash command|no seat 'x'"):
            env.step(actions)
    assert "shop" in env.step({"agent1": "ls", "agent2": ""})[0]["agent1"]
    with pytest.raises(api.InputError, match="Did you mean step_limit"):
        make(steps_limit=1)


async def test_a_task_that_cannot_be_graded_is_a_fault_and_no_reward(tmp_path, shop):
    folder = shutil.copytree(shop.path, tmp_path / "dataset/shop_task/task1")
    shutil.copy(folder / "feature2/feature.patch", folder / "feature1/feature.patch")
    async with training.AsyncEnv(features=[1, 3], env="host") as env:
        await env.reset()
        with pytest.raises(api.Fault, match="gold patch does not pass"):
            await env.step(SUBMITTING)


def test_the_missing_extra_is_named(monkeypatch, pairs):
    monkeypatch.delitem(sys.modules, "cooperbench.training.parallel", raising=False)
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(api.InputError, match=r"cooperbench-harness\[training\]"):
        training.parallel_env(pairs.values())
