"""What each release offered still works, and the runs that it wrote still open.

A release's folder is a record. Nothing in it is ever edited.
"""

import json
import shutil
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE

RELEASE = Path(__file__).with_name("0.1.0")
OUTCOMES = {
    "both": [("coop", 1, "pass"), ("solo", 1, "fail")],
    "team": [("team", 1, "fail"), ("team", 2, "fail")],
    "unfinished": [("coop", 1, "pass"), ("coop", 2, "error")],
}


@pytest.fixture
def logs(tmp_path):
    return shutil.copytree(RELEASE / "runs", tmp_path / "logs")


def outcomes(run):
    return [(each.setting, each.repeat, each.outcome) for each in run.episodes]


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_released_run_opens_whole(logs, name):
    run = api.load(name)
    assert outcomes(run) == OUTCOMES[name]
    _holds(run.config.model_dump(), json.loads((run.path / "config.json").read_text()))
    for episode in run.episodes:
        lines = (episode.path / "events.jsonl").read_text().splitlines()
        assert len(episode.events()) == len(lines)
        if episode.outcome != "error":
            for record, file in ((episode.result(), "result"), (episode.evaluation(), "eval")):
                _holds(record.model_dump(), json.loads((episode.path / f"{file}.json").read_text()))
            patches = [file.read_bytes() for file in sorted(episode.path.glob("*.patch"))]
            assert list(episode.patches().values()) == patches


def _holds(now, was):
    if isinstance(was, dict):
        for key in was:
            _holds(now[key], was[key])
    elif isinstance(was, list):
        for one, other in zip(now, was, strict=True):
            _holds(one, other)
    else:
        assert now == was


def test_released_runs_resume_and_pay_only_for_what_is_left(logs, cli, server):
    both = ("-n", "both", "-f", "1,3", "--setting", "both", "--git", "--step-limit", 20)
    team = ("-n", "team", "-f", "1,2", "--setting", "team", "--seat", "oracle", "--seat", "noop")
    assert cli("run", *ON_SAMPLE, *both, *server.flags).status == 0
    assert cli("run", *ON_SAMPLE, *team, "--both-orders").status == 0
    assert not server.requests
    assert "cannot go on" in cli("run", *ON_SAMPLE, *both[:-1], 21, *server.flags).err

    before = api.load("unfinished").cost
    ran = cli("run", *ON_SAMPLE, "-n", "unfinished", "-f", "1,3", "--repeats", 2, *server.flags)
    assert ran.status == 0 and len(server.requests) == 2
    run = api.load("unfinished")
    assert outcomes(run) == [("coop", 1, "pass"), ("coop", 2, "fail")] and run.cost > before
    assert len(api.report(run).arms) == 1


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_released_run_regrades_to_the_same_verdicts(logs, cli, name):
    rules = [each.rule for each in api.load(name).episodes]
    assert cli("eval", "-n", name, "--force", *ON_SAMPLE).status == 0
    run = api.load(name)
    assert outcomes(run) == OUTCOMES[name] and [each.rule for each in run.episodes] == rules


def test_released_runs_report_export_and_view(logs, cli):
    (deficit,) = api.report("both").deficits
    assert (deficit.solo, deficit.team) == ("solo", "coop")
    assert "-100.0" in cli("report", "both").out
    assert len(cli("export", *OUTCOMES, "--format", "jsonl").out.splitlines()) == 6
    assert cli("diagnose", "team").status == 0
    assert cli("view", "unfinished", "--export", "site").status == 0
    assert RunDir(logs / "both").episodes()[0].conversation()[0].sender == "agent1"
