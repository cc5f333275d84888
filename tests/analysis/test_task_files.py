"""Episodes whose descriptions or tests differ are never pooled, paired or compared."""

import json

import pytest

from cooperbench import api
from cooperbench.records.results import Provenance
from tests.support.runs import add_episode, amend, new_run


def on_files(episode, played, graded=None):
    for file, checksum in ((episode.result_file, played), (episode.eval_file, graded or played)):
        required = (name for name, field in Provenance.model_fields.items() if field.is_required())
        amend(file, provenance=dict.fromkeys(required, "x") | {"task_checksum": checksum})


def run_on(path, setting="coop", outcome="pass", played="old", graded=None, model="m"):
    """Tasks 1 and 2 never change, and pass. Task 3 has this outcome, on these files."""
    run = new_run(path, model=model)
    for task in (1, 2):
        on_files(add_episode(run, setting, task=task, models=[model]), f"task {task}")
    on_files(add_episode(run, setting, outcome, task=3, models=[model]), played, graded)
    return run


CHANGES = pytest.mark.parametrize(
    "change",
    [{"played": "new"}, {"graded": "new"}, {"played": "new", "graded": "old"}],
    ids=["both", "tests", "descriptions"],
)


@CHANGES
def test_runs_on_other_files_are_other_arms_even_if_asked_to_pool(report, tmp_path, change):
    runs = [run_on(tmp_path / "a"), run_on(tmp_path / "b", **change), run_on(tmp_path / "c")]
    for flags in ([], ["--arm", "all=a,b,c"]):
        study = report(*runs, *flags)
        assert [arm["runs"] for arm in study["arms"]] == [["a", "c"], ["b"]]
        assert "differ between episodes: shop_task/3." in study["warnings"][0]
    rows = api.export(*(run.path for run in runs)).rows
    assert {row["arm"] for row in rows} == {"coop (run a)", "coop (run b)"}
    assert len({(row["played_checksum"], row["graded_checksum"]) for row in rows}) == 4


def test_a_run_that_was_partly_regraded_on_other_tests_is_split(report, tmp_path):
    run = run_on(tmp_path / "a")
    on_files(add_episode(run, "coop", "merge", task=3, repeat=2), "old", "new")
    assert [arm["success"]["rate"] for arm in report(run)["arms"]] == [1, 0]


@CHANGES
def test_a_changed_task_is_in_no_difference(report, cli, tmp_path, change):
    solo, old = run_on(tmp_path / "solo", "solo"), run_on(tmp_path / "old")
    new = run_on(tmp_path / "new", outcome="merge", **change)
    other = run_on(tmp_path / "other", outcome="merge", model="other", **change)
    for paired in (
        report(solo, new)["deficits"][0]["paired"],
        report(old, new, "--against", "old")["contrasts"][0]["paired"],
        json.loads(cli("compare", "old", "new", "--json").out)["contrasts"][0]["paired"],
    ):
        assert (paired["difference"], paired["pairs"], paired["unmatched_pairs"]) == (0, 2, 1)
    (board,) = report(old, other)["leaderboards"]
    assert [each["rate"] for each in board["entries"]] == [1, 1] and board["pairs_left_out"] == 1
    assert "on the same task files" in cli("compare", "old", "new", "-t", 3).err
    assert "on the same task files" in report(solo, new, "-t", 3)["warnings"][-1]


def test_a_baseline_and_a_difficulty_come_from_the_same_files(report, tmp_path):
    old = run_on(tmp_path / "old", "solo", "merged_tests")
    new = run_on(tmp_path / "new", "solo", played="new")
    (deficit,) = report(old, new, run_on(tmp_path / "team", played="new"))["deficits"]
    assert (deficit["solo"], deficit["paired"]["pairs"]) == ("solo (run new)", 3)
    assert [bucket["solo"]["pairs"] for bucket in deficit["curve"]["buckets"]] == [2]


def test_files_that_a_log_does_not_record_are_not_known_to_differ(report, tmp_path):
    add_episode(unknown := new_run(tmp_path / "b"), task=3)
    study = report(run_on(tmp_path / "a"), unknown)
    assert len(study["arms"]) == 1 and not study["warnings"]
