import json
import shutil

import pytest

from cooperbench.dataset.catalog import SAMPLE
from tests.support.runs import add_episode, new_run, small_study


@pytest.fixture
def report(cli):
    def run(*args):
        ran = cli("report", *(getattr(arg, "path", arg) for arg in args), "--json")
        assert ran.status == 0, ran.err
        return json.loads(ran.out)

    return run


def slices(study, by):
    return {each["group"]: each for each in study["breakdowns"] if each["by"] == by}


def test_the_figures_of_a_small_run(report, tmp_path):
    study = report(small_study(tmp_path / "r"))
    solo, coop = study["arms"]
    assert (study["pairs"], study["tasks"], study["warnings"]) == (6, 3, [])
    assert solo["success"]["counts"] == {"passed": 5, "failed": 1, "errors": 0, "ungraded": 0}
    assert coop["lost_at"] == {"own_tests": 1, "merge": 2, "merged_tests": 1}
    effort = coop["effort"]
    assert (effort["total_cost"], effort["cost_per_pass"], effort["message_share"]) == (6, 3, 0.1)
    (deficit,) = study["deficits"]
    assert deficit["paired"]["difference"] == pytest.approx(0.5)
    assert slices(study, "repository")["b_task"]["paired"]["difference"] == 0.5


def test_errors_count_and_only_matched_pairs_make_the_deficit(report, cli, tmp_path):
    run = new_run(tmp_path / "r")
    for n, coop in enumerate(["pass", "fault", "unfinished", "ungraded", None], 2):
        add_episode(run, "solo", features=(1, n))
        if coop:
            add_episode(run, "coop", coop, features=(1, n))
    study = report(run)
    assert study["arms"][1]["success"]["counts"] == {
        "passed": 1,
        "failed": 0,
        "errors": 2,
        "ungraded": 1,
    }
    paired = study["deficits"][0]["paired"]
    assert (paired["pairs"], paired["unmatched_pairs"]) == (3, 2)
    assert paired["difference"] == pytest.approx(2 / 3)
    assert "Errors count as failures, and there are 2" in study["warnings"][0]

    whole = report(run, "--complete")
    assert (whole["pairs"], whole["pairs_left_out"], whole["warnings"]) == (1, 4, [])
    assert "Left out of coop: 2 errors, 1 ungraded" in cli("report", run.path, "--complete").out


def test_a_pair_weighs_the_same_however_often_it_was_tried(report, cli, tmp_path):
    run = new_run(tmp_path / "r")
    for features in [(1, 2), (1, 3)]:
        add_episode(run, "solo", features=features)
    add_episode(run, "coop", "merge", features=(1, 3))
    for repeat in (1, 2, 3):
        add_episode(run, "coop", repeat=repeat)
    assert report(run)["deficits"][0]["paired"]["difference"] == 0.5
    assert "50.0%* (3 of 4)" in cli("report", run.path).out


def test_runs_and_repeats_give_the_spread(report, tmp_path):
    first, second = new_run(tmp_path / "a"), new_run(tmp_path / "b")
    for run, repeat, outcome in [(first, 1, "pass"), (first, 2, "merge"), (second, 1, "merge")]:
        add_episode(run, "coop", outcome, repeat=repeat)
        add_episode(run, "coop", repeat=repeat, features=(1, 3))
    spread = report(first, second)["arms"][0]["spread"]
    assert [each["rate"] for each in spread["repeats"]] == [1, 0.5, 0.5]
    assert spread["deviation"] == pytest.approx(0.2887, abs=1e-4)
    assert (spread["unsteady_pairs"], spread["repeated_pairs"]) == (1, 2)


def test_the_dataset_adds_languages_and_gold_conflicts(report, cli, tmp_path):
    run = new_run(tmp_path / "r")
    for features in [(1, 2), (1, 3), (2, 3), (1, 2, 3)]:
        add_episode(run, features=features)
    assert not slices(report(run), "language")
    shutil.copytree(SAMPLE / "shop_task", tmp_path / "dataset/shop_task")
    merges = [
        {"repo": "shop_task", "task_id": 1, "f1": 1, "f2": n, "has_conflict": n == 2}
        for n in (2, 3)
    ]
    gold = tmp_path / "dataset/gold_conflict_report.json"
    gold.write_text("\ufeff" + json.dumps({"all_results": merges}))
    study = report(run)
    assert list(slices(study, "language")) == ["Python"]
    groups = [(e["group"], e["arm"]) for e in study["breakdowns"] if e["by"] == "gold patches"]
    two, three = "coop (2 seats)", "coop (3 seats)"
    assert groups == [
        ("conflict", two),
        ("merge cleanly", two),
        ("unknown", two),
        ("conflict", three),
    ]
    gold.write_text("{")
    assert "gold_conflict_report.json is damaged" in cli("report", run.path).err


def test_compare_gives_b_minus_a_and_the_flips(cli, tmp_path):
    a, b = small_study(tmp_path / "a"), small_study(tmp_path / "b")
    for task in (1, 2):
        add_episode(b, repo="a_task", task=task, features=(1, 3))
    add_episode(b, "coop", "merge", repo="a_task")
    add_episode(b, repo="only_here")
    coop, solo = json.loads(cli("compare", a.path, b.path, "--json").out)["contrasts"]
    assert coop["paired"]["difference"] == pytest.approx(1 / 6)
    assert coop["paired"]["unmatched_pairs"] == 1 and coop["paired"]["clustered"][0] < 0
    flips = [(each["pair"], each["change"]) for each in coop["flips"]]
    assert flips == [("a_task/1/1,3", 1), ("a_task/2/1,3", 1), ("a_task/1/1,2", -1)]
    assert solo["flips"] == []
    for form in ("terminal", "markdown", "html", "csv"):
        assert "task/2/1,3" in cli("compare", a.path, b.path, "--format", form).out


def test_compare_crosses_settings_when_each_run_has_one(cli, tmp_path):
    add_episode(new_run(tmp_path / "a"), "solo")
    add_episode(new_run(tmp_path / "b"), "coop", "merge")
    assert "solo to coop: B minus A is -100.0 points" in cli("compare", "a", "b").out


@pytest.mark.parametrize(
    "command, cause",
    [
        ("report ab", "Did you mean"),
        ("report a a", "named twice"),
        ("report empty", "no episodes yet"),
        ("report a b --complete", "leaves nothing"),
        ("report a -o out.xlsx", "give --format"),
        ("report a --dataset-dir nowhere", "no dataset in nowhere"),
        ("compare a b", "no graded pair in common"),
        ("diagnose a", "no team episodes"),
        ("export a --format atif", "Name a folder"),
        ("export a --format atif -o out", "no trajectories"),
        ("view a --export logs", "holds other files"),
        ("view a --port 70000", "Cannot listen"),
    ],
)
def test_bad_input_names_its_cause(cli, tmp_path, command, cause):
    add_episode(new_run(tmp_path / "logs/a"), "solo")
    add_episode(new_run(tmp_path / "logs/b"), task=2)
    new_run(tmp_path / "logs/empty")
    ran = cli(*command.split())
    assert ran.status == 1 and cause in ran.err
