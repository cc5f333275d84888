import itertools
import json
import random
import re
import shutil

import pytest

from cooperbench import api
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.verdicts import Criteria
from tests.support.reference_runs import reference_episode, reference_run
from tests.support.runs import add_episode, new_run, small_study
from tests.support.simulation import FLASH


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
    assert paired["without_errors"]["difference"] == 0
    shown = cli("report", run.path).out
    assert "on 3 matched pairs" in shown and "All episodes of each arm, matched or not" in shown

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


def test_the_spread_is_on_the_pairs_that_the_repeats_share(report, tmp_path):
    run = new_run(tmp_path / "r")
    add_episode(run, task=0, repeat=3)  # a repeat that has barely begun
    for repeat, tasks in [(1, range(5)), (2, range(10))]:
        for task in tasks:
            add_episode(run, "coop", "pass" if task < 4 else "merge", task=task, repeat=repeat)
    add_episode(run, "coop", "fault", task=3, repeat=2)
    spread = report(run)["arms"][0]["spread"]
    assert (spread["deviation"], spread["shared_pairs"], spread["repeats_left_out"]) == (0, 4, 1)


def test_the_parts_sum_to_the_deficit(report, tmp_path):
    run = small_study(tmp_path / "r")
    (deficit,) = report(run)["deficits"]
    parts = {part["stage"]: part["difference"] for part in deficit["parts"]}
    assert parts == pytest.approx({"own_tests": 0, "merge": 2 / 6, "merged_tests": 1 / 6})

    chance = random.Random(3)
    outcomes = ["pass", "own_tests", "merge", "merged_tests", "fault", "ungraded"]
    for task, repeat in itertools.product(range(6), (1, 2, 3)):
        solo = chance.choice(["pass", "merged_tests", "fault"])
        add_episode(run, "solo", solo, task=task, repeat=repeat)
        add_episode(run, "coop", chance.choice(outcomes), task=task, repeat=repeat)
    (deficit,) = report(run)["deficits"]
    total = sum(part["difference"] for part in deficit["parts"])
    assert total == pytest.approx(deficit["paired"]["difference"])
    assert deficit["parts"][-1]["stage"] == "errors"
    assert all(p["clustered"][0] < p["difference"] < p["clustered"][1] for p in deficit["parts"])


def test_coin_flips_with_one_repeat_have_no_difficulty_and_no_retention(report, cli, tmp_path):
    run, chance = new_run(tmp_path / "r"), random.Random(1)
    for task, setting in itertools.product(range(20), ("solo", "coop")):
        add_episode(run, setting, chance.choice(["pass", "merged_tests"]), task=task)
    study = report(run)
    assert slices(study, "difficulty") == {} and study["deficits"][0]["curve"]["retention"] is None
    assert "it takes a second repeat or model" in cli("report", "r").out


def test_difficulty_comes_from_the_other_models_rescaled(report, tmp_path):
    run = new_run(tmp_path / "r")
    # On three pairs, the four other models pass 4, 3 and 1 times. Model e's own result is no part.
    for task, passes in [(1, 4), (2, 3), (3, 1)]:
        for number, model in enumerate("abcde"):
            passed = number < passes or (model, task) == ("e", 3)
            outcome = "pass" if passed else "merged_tests"
            add_episode(run, "solo", outcome, task=task, models=model, repeat=number + 1)
        add_episode(run, "coop", task=task, models="e")
    curve = report(run)["deficits"][0]["curve"]
    points = [(each["midpoint"], each["solo_mean"]) for each in curve["buckets"]]
    assert points == [(0.05, 0), (0.35, 0), (0.95, 1)]
    assert curve["retention"] == pytest.approx(0.9 / 0.3)


def test_what_was_not_measured_is_said_to_be_so(report, cli, tmp_path):
    run = reference_run(tmp_path / "r")
    reference_episode(run, "solo")
    reference_episode(run, passed=False, merge=("conflicts", "naive"))
    study = report(run)
    assert study["arms"][1]["own_tests"] is None and study["deficits"][0]["parts"] == []
    assert re.search(r"coop +not measured +100.0% \(1 of 1\)", cli("report", "r").out)
    assert "lost,coop,criterion,own_tests,," in cli("report", "r", "--format", "csv").out


def test_own_tests_do_not_apply_to_delegated_work(cli, tmp_path):
    episode = add_episode(new_run(tmp_path / "r"), "coop", "merge")
    verdict = episode.evaluation().model_copy(update={"delegated": True, "criteria": Criteria()})
    verdict.write(episode.eval_file, durable=False)
    assert cli("report", "r").out.count("does not apply") == 2


def test_a_run_of_nothing_but_errors_has_no_deficit_and_says_what_they_were(cli, report, tmp_path):
    run = new_run(tmp_path / "r")
    for task, setting in itertools.product((1, 2), ("solo", "coop")):
        add_episode(run, setting, "fault", task=task)
    shown = cli("report", "r").out
    assert report(run)["deficits"] == [] and "Coordination deficit" not in shown
    assert "coop has nothing but errors" in shown and "The provider is down." in shown


def test_passes_by_one_patch_alone_are_counted_apart(report, cli, tmp_path):
    run = reference_run(tmp_path / "r")
    reference_episode(run, own=(True, True))
    reference_episode(run, task=2, merge=("conflicts", "solo-agent1"), own=(True, True))
    (arm,) = report(run)["arms"]
    assert (arm["one_patch_passes"], arm["clean_merges"]["met"]) == (1, 1)
    assert "1 of its 2 passes came from one patch alone" in cli("report", "r").out


def test_the_selection_narrows_a_report_without_the_dataset(report, tmp_path):
    run = small_study(tmp_path / "r")
    tasks = [{"repo": "a_task", "task_id": 1}, {"repo": "b_task", "task_id": 1, "pairs": [[3, 1]]}]
    (tmp_path / "few.json").write_text(json.dumps({"tasks": tasks}))
    for flags, pairs in [("-r a_task", 4), ("-t 1 -f 2,1", 2), ("-s few.json", 3)]:
        assert report(run, *flags.split())["pairs"] == pairs
    study = api.report(run.path, subset=tmp_path / "few.json", repo="b_task", output="r.md")
    assert study.pairs == 1 and "repo b_task" in (tmp_path / "r.md").read_text()


def test_every_report_states_what_it_can_detect(report, cli, tmp_path):
    study = report(small_study(tmp_path / "r"))
    assert study["detectable"]["difference"] == study["deficits"][0]["detectable"] > 1
    assert "too few tasks" in cli("report", "r").out
    run = new_run(tmp_path / "one-arm")
    for task, size in enumerate(FLASH):
        for other in range(size):
            add_episode(run, "solo", task=task, features=(1, 2 + other))
    assert "about 28 points, if differences vary as in the" in cli("report", "one-arm").out
    assert "One task cannot show" in cli("report", "one-arm", "-t", 0).out


def test_the_dataset_adds_languages_and_gold_conflicts(report, cli, tmp_path):
    run = new_run(tmp_path / "r")
    for features in [(1, 2), (1, 3), (2, 3), (1, 2, 3)]:
        add_episode(run, features=features)
    assert not slices(report(run), "gold patches")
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
    assert "coop minus solo is -100.0 points" in cli("compare", "a", "b").out


@pytest.mark.parametrize(
    "command, cause",
    [
        ("report ab", "Did you mean"),
        ("report a a", "named twice"),
        ("report empty", "no episodes yet"),
        ("report a b --complete", "leaves nothing"),
        ("report a -o out.xlsx", "give --format"),
        ("report a --dataset-dir nowhere", "no dataset in nowhere"),
        ("report", "Name a run"),
        ("report z*", "No run matches"),
        ("report a -r nowhere", "No episode of these runs is in the selection: repo nowhere"),
        ("report a b --against team", "The arms are: solo; coop"),
        ("report a b --against o", "2 arms have"),
        ("report a --against solo", "it is the only one"),
        ("report b --endpoint cost", "Give --against"),
        ("report a -o a.html --figure-width 1", "2.5 to 12 inches"),
        ("report a --endpoint cots", "Did you mean cost"),
        ("report --arm x=a --arm y=a", "in both x and y"),
        ("compare a b", "no graded pair in common"),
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
