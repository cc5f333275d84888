"""Designs on official tasks, against the dataset's conflict report and published verdicts."""

import json
import os
from pathlib import Path

import pytest

from cooperbench import api
from tests.official.test_benchmark import listed_conflicts
from tests.support.modelserver import CALL_COST, Say

RUNS = "nano_msg_1", "nano_msg_3", "nano_msg_6"


@pytest.fixture
def here(official):
    return {"dataset_dir": official, "backend": "local", "env": "host", "concurrency": 3}


def test_gold_seats_pass_every_pair_of_jinja_1621(official, here):
    arms = {name: {"design": name} for name in ("integrator", "sequential")}
    run = api.run(arms=arms, repo="pallets_jinja_task", task=1621, agent="oracle", **here)
    assert [each.outcome for each in run.episodes] == ["pass"] * 90
    called = {e.features for e in run.episodes if "integrate/integrator" in e.result().agents}
    assert called == listed_conflicts(official, "pallets_jinja_task", 1621) and len(called) == 18


def published_episode(attempt, repo, task, features):
    runs = Path(os.environ["COOPERBENCH_PUBLISHED_RUNS"], "protocols")
    pair = "_".join(f"f{each}" for each in features)
    return runs / RUNS[attempt - 1] / "coop" / repo / str(task) / pair


class Replay:
    """Pays for one call, and then leaves what its seat left in one of the published runs."""

    needs_model = True

    def __init__(self, options):
        pass

    async def run(self, seat):
        stage = seat.episode.folder
        attempt = int(stage.stage.partition(".")[0].removeprefix("attempt"))
        source = published_episode(attempt, stage.repo, stage.task_id, stage.features)
        patch = (source / f"agent{seat.features[0].id}.patch").read_bytes()
        await seat.complete([{"role": "user", "content": "Begin."}])
        await seat.sandbox.write({"/tmp/published.patch": patch})
        assert (await seat.run("git apply --allow-empty /tmp/published.patch")).exit_code == 0


@pytest.mark.parametrize("chosen", [1, 2, 3])
def test_best_of_has_the_chosen_attempts_verdict_and_the_cost_of_all(
    published, here, server, chosen
):
    server.respond = lambda _: Say({"role": "assistant", "content": f"Best: {chosen}"})
    folders = (published / "protocols" / RUNS[0] / "coop").glob("pallets_*/*/*")
    pairs = ["/".join(each.parts[-3:]).replace("/f", "/").replace("_f", ",") for each in folders]
    access = {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key"}
    run = api.run(
        pairs, design="best-of", agent=Replay, rule="reference", name="r", **access, **here
    )
    assert len(run.episodes) == 6
    for each in run.episodes:
        source = published_episode(chosen, each.repo, each.task_id, each.features)
        theirs = json.loads((source / "eval.json").read_text())
        assert each.outcome == ("pass" if theirs["both_passed"] else "fail"), each.label
        assert all(name.startswith(f"attempt{chosen}.") for name in each.result().submitted)
        assert each.merge == theirs["merge"]["status"]
        assert "crashed" not in each.endings and each.cost == pytest.approx(7 * CALL_COST)
    assert run.cost == pytest.approx(len(server.requests) * CALL_COST)
    print(chosen, [each.outcome for each in run.episodes])
