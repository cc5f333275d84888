"""One seat is trained, and a fixed partner has the other."""

from pathlib import Path

import pytest

from cooperbench import api, training
from cooperbench.training import SUBMIT
from tests.support.gold import gold_actions
from tests.support.modelserver import seat_of


async def beside(partner, pair, commands, **options):
    """All that agent1 is told as it runs these commands, and its reward."""
    options |= {"backend": "local", "prefetch": False, "patience": None}
    async with training.AsyncEnv([pair], partners={"agent2": partner}, **options) as env:
        assert env.possible_agents == ["agent1"]
        told = [(await env.reset())[0]["agent1"]]
        for command in [*commands, SUBMIT]:
            seen, rewards, *_ = await env.step({"agent1": command})
            told.append(seen["agent1"])
        assert not env.agents
    return told, rewards


@pytest.mark.parametrize(("partner", "reward"), [("oracle", 1.0), ("noop", 0.0)])
async def test_a_scripted_agent_is_a_partner(pairs, partner, reward):
    _, rewards = await beside(partner, pairs[1, 3], [gold_actions(pairs[1, 3])["agent1"]])
    assert rewards == {"agent1": reward}


async def test_a_model_is_a_partner_and_keeps_its_tools(pairs, server):
    gold = gold_actions(pairs[1, 3])
    server.play(agent2=["send_message agent1 'I take cart.py'", gold["agent2"]])
    options = {"base_url": server.url, "auth_token": "sk-dummy-key"}
    told, rewards = await beside("builtin,gpt-4o", pairs[1, 3], [gold["agent1"]], **options)
    assert "I take cart.py" in told[1] and rewards == {"agent1": 1.0}
    assert {seat_of(each) for each in server.requests} == {"agent2"}
    assert all(each["tools"] for each in server.requests)


async def test_a_recording_sends_its_messages_in_their_steps_and_leaves_its_patch(pairs, server):
    gold = gold_actions(pairs[1, 3])
    server.play(
        agent1=["send_message --wait agent2 'Whose is it?'"],
        agent2=["ls", "send_message agent1 'It is `mine`; $(x)'", gold["agent2"]],
    )
    model = {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key"}
    run = await api.arun([pairs[1, 3]], name="old", backend="local", quiet=True, **model)
    calls = len(server.requests)

    told, rewards = await beside(run, pairs[1, 3], ["true", gold["agent1"], "true"])
    assert ["It is `mine`; $(x)" in each for each in told] == [False, False, True, False, False]
    assert rewards == {"agent1": 1.0} and len(server.requests) == calls
    with pytest.raises(api.InputError, match=r"shop_task/1/1,2: .* has no finished episode of it"):
        training.AsyncEnv([pairs[1, 2]], partners={"agent2": Path("logs/old")})


def test_rollouts_hold_only_the_policys_seats(pairs, server):
    server.play(agent1=[gold_actions(pairs[1, 3])["agent1"]])
    model = {"model": "openai/policy", "base_url": server.url, "cost_limit": 0}
    (rollout,) = training.rollouts(
        [pairs[1, 3]], partners={"agent2": "oracle"}, backend="local", **model
    )
    assert rollout.reward == 1 and list(rollout.seats) == ["agent1"]
    assert rollout.seats["agent1"].tools == server.requests[0]["tools"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"partners": {"agent3": "oracle"}}, "agent3"),
        ({"partners": {"agent1": "oracle", "agent2": "noop"}}, "none is left for the policy"),
        ({"partners": {"agent2": "oracle"}, "setting": "solo"}, "work together, not solo"),
        ({"partners": {"agent2": "builtin"}}, "agent2 needs a model"),
        ({"partners": "oracle"}, "partners names the seats"),
    ],
)
def test_a_mistake_is_named(pairs, options, problem):
    with pytest.raises(api.InputError, match=problem):
        training.AsyncEnv([pairs[1, 3]], **options)
