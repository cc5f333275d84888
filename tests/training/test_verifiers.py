"""`vf-eval` on our environment. `verifiers` lives apart, since its `mcp` is older than ours."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from cooperbench import api
from tests.support import UNCOLLECTED, absent
from tests.support.gold import gold_actions
from tests.support.modelserver import Refuse


@pytest.fixture
def evaluate(server, tmp_path):
    """Gives a function that returns the episodes that `vf-eval` has saved."""
    if not (python := os.environ.get("COOPERBENCH_VERIFIERS_PYTHON")):
        absent("set COOPERBENCH_VERIFIERS_PYTHON to a Python that has the extra `verifiers`")

    def run(*flags, **options):
        command = [
            *(Path(python).with_name("vf-eval"), "cooperbench-verifiers", "--no-push", "--no-rich"),
            *("-m", "scripted", "--client.base-url", server.url, "--client.api-key-var", "KEY"),
            *("--env.taskset.dataset-dir", api.SAMPLE, "--env.taskset.repo", "shop_task"),
            *("--env.options", json.dumps({"backend": "local", **options}), *flags),
        ]
        env = os.environ | UNCOLLECTED | {"KEY": "sk-dummy-key", "HOME": str(tmp_path)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (file,) = Path("outputs").glob("*/traces.jsonl")
        return [json.loads(line) for line in file.read_text().splitlines()]

    return run


def rewards_in(episodes):
    return {
        (trace["task"]["data"]["id"], trace["info"]["seat"], kind): reward["score"]
        for episode in episodes
        for trace in episode["traces"]
        for kind, reward in trace["rewards"].items()
    }


@pytest.mark.long
def test_each_seat_gets_its_teams_reward(evaluate, server, pairs):
    gold = {
        each.description.strip(): action
        for pair in pairs.values()
        for each, action in zip(pair.features, gold_actions(pair).values(), strict=True)
    }

    def solve(request):
        return next(gold[each] for each in gold if each in request["messages"][1]["content"])

    server.play(agent1=[solve], agent2=[solve])
    episodes = evaluate(rule="strict")
    assert rewards_in(episodes) == {
        (f"shop_task/1/{features}", seat, "team"): reward
        for features, reward in {"1,2": 0, "1,3": 1, "2,3": 1}.items()  # 1 and 2 conflict
        for seat in ("agent1", "agent2")
    }
    assert len(server.requests) == 12 and {each["model"] for each in server.requests} == {
        "scripted"
    }
    assert all(each["tools"][0]["function"]["name"] == "bash" for each in server.requests)


def test_a_fault_is_an_error_and_no_reward(evaluate, server):
    server.respond = lambda _: Refuse(401)
    (episode,) = evaluate("-n", "1", "--env.partners.agent2", "oracle", "--env.reward", "own")
    assert not episode["ok"] and not rewards_in([episode])
