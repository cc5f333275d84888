"""Each shipped design survives kills at random steps. COOPERBENCH_KILLS sets how many.

Without it, the drill is short, and takes one design for each thing that must be restored.
"""

import json
import os
import random
import re
import time
from pathlib import Path

import pytest

from cooperbench import api
from tests.support import eventually
from tests.support.designs import ARMS, Workers
from tests.support.drill import start_run
from tests.support.modelserver import CALL_COST

KILLS = int(os.environ.get("COOPERBENCH_KILLS", 2))
DESIGNS = ARMS if "COOPERBENCH_KILLS" in os.environ else ["best-of", "shared-tree", "program"]
MOST_AT_ONCE = 3  # calls: two seats, and a supervisor
MINI_COST = 1000 * 0.15e-6 + 100 * 0.6e-6


def served(requests):
    return sum(MINI_COST if "mini" in each["model"] else CALL_COST for each in requests)


def replies_acted_on():
    logs = Path("logs/killed").rglob("events.jsonl")
    turns = (line for log in logs for line in log.read_text().split("\n") if '"turn"' in line)
    return {id for line in turns for id in re.findall(r"call_\d+_\d+", line)}


def work_of(episode):
    """In one tree, chance decides who edits a line first and who leaves last."""
    patches = episode.patches()
    if episode.setting == "shared-tree":
        return [sorted(re.findall(rb"\w+", re.sub(rb"index .*", b"", p))) for p in patches.values()]
    return patches


@pytest.mark.parametrize("design", DESIGNS)
def test_kills_change_nothing_but_the_calls_under_way(design, cli, server, fork_server):
    server.respond, rng = Workers(), random.Random(design)
    shared = {"dataset_dir": str(api.SAMPLE), "backend": "local", "pairs": ["shop_task/1/1,2"]}
    Path("study.yaml").write_text(json.dumps({**shared, "arms": {design: ARMS[design]}}))

    def flags(name, repeats):
        where = ["--study", Path("study.yaml").resolve(), "--log-dir", Path("logs").resolve()]
        return [*where, "-n", name, "-c", 1, "--repeats", repeats, *server.flags]

    def finish(name, repeats):
        ran = cli("run", *flags(name, repeats))
        assert ran.status == 0, ran.err
        return api.load(name)

    (calm,) = finish("calm", 1).episodes
    assert calm.cost == pytest.approx(served(server.requests))
    steps, acted_on = len(server.requests), set()
    server.requests.clear()
    for _ in range(KILLS):
        calls = len(server.requests) + rng.randint(1, steps // 2)
        process = start_run(flags("killed", KILLS), Path("killed.txt").resolve())
        eventually(lambda n=calls, p=process: len(server.requests) >= n or not p.is_alive(), 600)
        time.sleep(rng.uniform(0, 0.2))  # in a model call, a command, a merge or between stages
        assert process.is_alive(), Path("killed.txt").read_text()
        process.kill()
        process.join()
        acted_on |= replies_acted_on()

    run = finish("killed", len(api.load("killed").episodes))
    for episode in run.episodes:
        assert (episode.outcome, work_of(episode)) == (calm.outcome, work_of(calm))
        assert episode.steps == calm.steps and not episode.restarted
    assert acted_on <= replies_acted_on() and any(each.resumed for each in run.episodes)
    with_tools = sum(bool(each.get("tools")) for each in server.requests)
    twice = with_tools - sum(each.steps for each in run.episodes)
    unbilled = served(server.requests) - run.cost  # their answers never reached the harness
    assert twice <= KILLS * MOST_AT_ONCE and -1e-9 < unbilled <= KILLS * MOST_AT_ONCE * CALL_COST
    print(f"{design}: {len(run.episodes)} episodes, {len(server.requests)} calls, {twice} twice")
