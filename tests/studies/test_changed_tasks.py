"""Episodes of a task whose descriptions or tests differ are never mixed, from `run` to `report`."""

import shutil
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.dataset.catalog import SAMPLE

FLAGS = ("-f", "1,3", "--backend", "local", "--env", "host")
DIFFER = "The descriptions or tests of these tasks differ between episodes: shop_task/1."


@pytest.fixture(autouse=True)
def dataset(apart_from_the_machine):
    shutil.copytree(SAMPLE / "shop_task", "dataset/shop_task")
    Path("dataset/REVISION").write_text("first\n")


def revise(name):
    file = Path("dataset/shop_task/task1/feature1", name)
    file.write_text("Audited.\n" + file.read_text())


def files_of(run):
    return {file: file.read_bytes() for file in Path("logs", run).rglob("*") if file.is_file()}


def test_a_report_pools_runs_only_if_their_task_files_are_the_same(cli):
    def play(name, setting="solo"):
        assert cli("run", "-n", name, "-a", "oracle", "--setting", setting, *FLAGS).status == 0
        run = api.load(name)
        (episode,) = run.episodes
        records = (run.config, episode.result().provenance, episode.evaluation().provenance)
        return {each.dataset_revision for each in records}

    assert play("a") == {"first"}
    Path("dataset/REVISION").write_text("second\n")
    assert play("b") == {"second"}
    assert len(api.report("a", "b").arms) == 1 and DIFFER not in cli("report", "a", "b").out

    revise("feature.md")
    play("c")
    play("team", "coop")
    assert len(api.report("a", "b", "c").arms) == 2 and DIFFER in cli("report", "a", "c").out
    assert "on the same task files" in cli("compare", "a", "c").err
    assert api.report("team", "c").deficits and not api.report("team", "a").deficits

    # Its verdict is then of today's files, and its agents still read the old description.
    assert cli("eval", "-n", "a", *FLAGS).status == 0
    assert len(api.report("a", "c").arms) == 2

    # These agents read the same files, and only one run is graded by the revised tests.
    play("d")
    revise("tests.patch")
    assert cli("eval", "-n", "d", *FLAGS).status == 0
    assert len(api.report("c", "d").arms) == 2


@pytest.mark.parametrize(("name", "finished"), [("feature.md", False), ("tests.patch", True)])
def test_a_run_does_not_resume_on_changed_files(cli, server, name, finished):
    server.play(solo=["true"] * 3)
    run = ("run", "-n", "r", "--setting", "solo", "--no-auto-eval", *FLAGS, *server.flags)
    assert cli(*run, "--max-cost", 1 if finished else 1e-9).status == (0 if finished else 1)
    before, calls = files_of("r"), len(server.requests)
    assert calls

    revise(name)
    ran = cli(*run, "--repeats", 2)
    assert ran.status == 1 and "the files of task shop_task/1 have changed" in ran.err
    assert files_of("r") == before and len(server.requests) == calls
