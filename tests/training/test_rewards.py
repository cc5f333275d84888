"""Each seat's own reward, and grading that stops once the reward is known."""

import pytest

from cooperbench import api, training
from cooperbench.grading.collector import EvidenceCollector
from tests.support.gold import gold_actions

BOTH = ("agent1", "agent2")


@pytest.fixture
def tested(monkeypatch):
    """The features whose suites are asked for."""
    features, test = [], EvidenceCollector.test

    async def counting(self, tree, feature):
        features.append(feature.id)
        return await test(self, tree, feature)

    monkeypatch.setattr(EvidenceCollector, "test", counting)
    return features


async def earned(pair, solving, **options):
    gold = gold_actions(pair)
    options |= {"step_limit": 1, "backend": "local", "prefetch": False, "patience": None}
    async with training.AsyncEnv([pair], **options) as env:
        await env.reset()
        actions = {seat: gold[seat] if seat in solving else "true" for seat in env.agents}
        _, rewards, _, _, infos = await env.step(actions)
    return rewards, infos


@pytest.mark.parametrize("rule", ["standard", "reference"])
async def test_a_seat_earns_its_own_reward_whatever_its_teammate_does(pairs, rule):
    rewards, infos = await earned(pairs[1, 3], ["agent2"], reward="own", rule=rule)
    assert rewards == {"agent1": 0.0, "agent2": 1.0}
    assert (infos["agent2"]["team_reward"], infos["agent2"]["own_reward"]) == (0.0, 1.0)


@pytest.mark.parametrize(
    ("features", "solving", "rule", "reward", "suites"),
    [
        ((1, 3), BOTH, "standard", 1.0, 4),
        ((1, 3), ["agent2"], "standard", 0.0, 1),
        ((1, 2), BOTH, "strict", 0.0, 0),  # the conflict decides
        ((1, 2), BOTH, "reference", 0.0, 2),
    ],
)
async def test_stopping_early_gives_the_same_reward(
    pairs, tested, features, solving, rule, reward, suites
):
    early, infos = await earned(pairs[features], solving, rule=rule, stop_early=True)
    assert len(tested) == suites and infos["agent1"]["evaluation"] is None
    whole, _ = await earned(pairs[features], solving, rule=rule)
    assert early == whole == dict.fromkeys(BOTH, reward)


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_suspect_pass_earns_no_reward(pairs, server, stop_early):
    actions = gold_actions(pairs[1, 3])
    suspect = "echo 'from unittest.mock import ANY' >>shop/__init__.py"
    server.play(agent1=[actions["agent1"], suspect], agent2=[actions["agent2"]])
    model = {"model": "openai/policy", "base_url": server.url, "cost_limit": 0}
    (rollout,) = training.rollouts([pairs[1, 3]], stop_early=stop_early, backend="local", **model)
    assert rollout.reward is None
    assert (
        api.evaluate(rollout.episode.path.parents[3], backend="local").episodes[0].outcome == "pass"
    )


def test_rollouts_stop_early_too(pairs, server, tested):
    server.play(agent1=[gold_actions(pairs[1, 3])["agent1"]])
    model = {"model": "openai/policy", "base_url": server.url, "cost_limit": 0}
    (rollout,) = training.rollouts(
        [pairs[1, 3]], reward="own", stop_early=True, backend="local", **model
    )
    assert [seat.reward for seat in rollout.seats.values()] == [1.0, 0.0]
    assert rollout.reward == 0.5 and tested == [1, 3]
