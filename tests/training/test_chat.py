"""The chat form: a policy meets just what a model meets in a scored run."""

import json
import warnings

import pytest

from cooperbench import api, training
from tests.support.gold import gold_actions
from tests.support.modelserver import SUBMIT, Say, bash, seat_of

PROSE = {"role": "assistant", "content": "touch ran_as_a_command"}


def played_by(server, pair, **options):
    """Each seat's requests in the environment, where the server's script answers them."""
    asked = {}
    with training.parallel_env([pair], form="chat", patience=None, **options) as env:
        requests, _ = env.reset()
        while env.agents:
            acting = {seat: request for seat, request in requests.items() if request}
            for seat, request in acting.items():
                asked.setdefault(seat, []).append(request)
            responses = {
                seat: server.wire("", request | {"model": "policy"})[2]
                for seat, request in acting.items()
            }
            requests, rewards, *_ = env.step(responses)
    return asked, rewards


def in_a_scored_run(server, pair, **options):
    model = {"model": "openai/policy", "base_url": server.url}
    (episode,) = api.run([pair], name="scored", quiet=True, **model, **options).episodes
    return episode, [
        {name: request[name] for name in ("messages", "tools") if name in request}
        for request in server.requests
    ]


def test_one_seat_sends_the_requests_of_a_scored_run(server, pairs):
    pair, gold = pairs[1, 3], gold_actions(pairs[1, 3])
    bad_call = bash("", 2, arguments="{not json")
    server.play(solo=["ls", Say(PROSE), bad_call, gold["agent1"], "ls; exit 3", gold["agent2"]])
    scripted = server.respond

    def respond(request):
        reply = scripted(request)
        if "exit 3" in json.dumps(reply.message):  # the next step must compact
            reply.usage = {"prompt_tokens": 30_000, "completion_tokens": 1}
        return reply

    server.respond = respond
    options = {"setting": "solo", "backend": "local", "cost_limit": 0, "time_limit": 0}
    episode, scored = in_a_scored_run(server, pair, **options)
    asked, rewards = played_by(server, pair, **options)

    assert asked["solo"] == scored
    assert [("tools" in each) for each in scored] == [True] * 5 + [False] + [True] * 2
    assert episode.outcome == "pass" and rewards == {"solo": 1.0}
    outputs = [m["content"] for each in scored for m in each["messages"] if m["role"] == "tool"]
    assert not any("ran_as_a_command" in each for each in outputs)


def test_a_team_sends_the_requests_of_a_scored_run(server, pairs):
    """The waits give both runs one order of events. How a seat hears of an end is left out."""
    pair, gold = pairs[1, 3], gold_actions(pairs[1, 3])
    ask = "send_message --wait agent2 'May I begin?'"
    server.play(
        agent1=[f"{gold['agent1']} && {ask}"], agent2=[f"{gold['agent2']} && coop-recv --wait"]
    )
    options = {"git": True, "backend": "local", "cost_limit": 0, "time_limit": 0}
    _, scored = in_a_scored_run(server, pair, **options)
    asked, rewards = played_by(server, pair, **options)

    for seat in ("agent1", "agent2"):
        assert asked[seat][0] == next(each for each in scored if seat_of(each) == seat)
    assert asked["agent1"] == [each for each in scored if seat_of(each) == "agent1"]
    assert rewards == {"agent1": 1.0, "agent2": 1.0}


async def test_the_text_form_names_no_tool(pairs):
    async with training.AsyncEnv([pairs[1, 3]], backend="local", prefetch=False) as env:
        seen, _ = await env.reset()
    assert "is run\nas bash" in seen["agent1"] and "tool" not in seen["agent1"]


def test_pettingzoo_accepts_it(pairs):
    from pettingzoo.test import parallel_api_test

    env = training.parallel_env([pairs[1, 3]], form="chat", step_limit=2, backend="local")
    with env, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        parallel_api_test(env)


async def test_replies_with_token_ids_come_back_as_one_sequence(pairs):
    ls = {"function": {"name": "bash", "arguments": {"command": "ls"}}}  # as a tokenizer parses it
    first = training.Reply({"role": "assistant", "tool_calls": [ls]}, [1, 2], [3], [-0.1])
    last = training.Reply(bash(SUBMIT).message, [1, 2, 3, 4], [5, 6], [-0.2, -0.3])
    options = {"form": "chat", "setting": "solo", "backend": "local", "prefetch": False}
    async with training.AsyncEnv([pairs[1, 3]], **options) as env:
        await env.reset()
        for action, problem in [
            ("ls", "needs an assistant message"),
            ({"role": "user", "content": "x"}, "malformed: role"),
            (training.Reply(PROSE, [1], [2], []), "0 logprobs for 1 completion ids"),
        ]:
            with pytest.raises(api.InputError, match=problem):
                await env.step({"solo": action})
        requests, *_ = await env.step({"solo": first})
        assert "shop" in requests["solo"]["messages"][-1]["content"]
        *_, infos = await env.step({"solo": last})
    assert infos["solo"]["sequences"] == [
        training.TokenSequence([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], [0, 0, -0.1, 0, -0.2, -0.3])
    ]
