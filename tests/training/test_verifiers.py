"""`vf-eval` on our environment. `verifiers` lives apart, since its `mcp` is older than ours."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import cooperbench
from cooperbench import api
from tests.support import UNCOLLECTED, absent
from tests.support.gold import gold_actions
from tests.support.modelserver import ModelServer, Refuse

# The imports of `vf-eval` take longer than its episodes, so one process serves every command.
VF_EVAL = """\
import json, sys
from importlib.metadata import entry_points

(script,) = entry_points(group="console_scripts", name="vf-eval")
for sys.argv[1:] in json.loads(sys.argv[1]):
    assert not script.load()()
"""


def command(server, *flags, **options):
    return [
        *("cooperbench-verifiers", "--no-push", "--no-rich", "-m", "scripted"),
        *("--client.base-url", server.url, "--client.api-key-var", "KEY"),
        *("--env.taskset.dataset-dir", str(api.SAMPLE), "--env.taskset.repo", "shop_task"),
        *("--env.options", json.dumps({"backend": "local", "env": "host", **options}), *flags),
    ]


@pytest.fixture
def evaluate(tmp_path):
    """Gives a function that returns the episodes that `vf-eval` has saved, for each command."""
    if not (python := os.environ.get("COOPERBENCH_VERIFIERS_PYTHON")):
        absent("set COOPERBENCH_VERIFIERS_PYTHON to a Python that has the extra `verifiers`")

    def run(**commands):
        named = [[*flags, "--run.name", name] for name, flags in commands.items()]
        argv = [python, "-c", VF_EVAL, json.dumps(named)]
        # Checkouts share that Python, so the package that is installed there may be another's.
        path = f"{UNCOLLECTED['PYTHONPATH']}:{Path(cooperbench.__file__).parents[1]}"
        env = os.environ | {"PYTHONPATH": path, "KEY": "sk-dummy-key", "HOME": str(tmp_path)}
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        files = (Path("outputs", name, "traces.jsonl") for name in commands)
        return [list(map(json.loads, file.read_text().splitlines())) for file in files]

    return run


def rewards_in(episodes):
    return {
        (trace["task"]["data"]["id"], trace["info"]["seat"], kind): reward["score"]
        for episode in episodes
        for trace in episode["traces"]
        for kind, reward in trace["rewards"].items()
    }


@pytest.mark.long
def test_each_seat_gets_its_teams_reward_and_a_fault_is_an_error(evaluate, server, pairs):
    gold = {
        each.description.strip(): action
        for pair in pairs.values()
        for each, action in zip(pair.features, gold_actions(pair).values(), strict=True)
    }

    def solve(request):
        return next(gold[each] for each in gold if each in request["messages"][1]["content"])

    server.play(agent1=[solve], agent2=[solve])
    beside_oracle = "-n", "1", "--env.partners.agent2", "oracle", "--env.reward", "own"
    with ModelServer() as refusing:
        refusing.respond = lambda _: Refuse(401)
        episodes, (failed,) = evaluate(
            solved=command(server, rule="strict"), refused=command(refusing, *beside_oracle)
        )
    assert rewards_in(episodes) == {
        (f"shop_task/1/{features}", seat, "team"): reward
        for features, reward in {"1,2": 0, "1,3": 1, "2,3": 1}.items()  # 1 and 2 conflict
        for seat in ("agent1", "agent2")
    }
    assert len(server.requests) == 12 and {each["model"] for each in server.requests} == {
        "scripted"
    }
    assert all(each["tools"][0]["function"]["name"] == "bash" for each in server.requests)
    assert refusing.requests and not failed["ok"] and not rewards_in([failed])
