"""Arms against each other: `--against`, endpoints, leaderboards, `compare`, forks and swaps."""

import itertools
import json

import pytest
from scipy.stats import binomtest, ttest_1samp

from cooperbench import api
from cooperbench.records.config import Source, SourceEpisode
from tests.support.runs import add_episode, new_run

TASKS = range(12)


def arm_run(path, passes, fails="merge", model="m", **conditions):
    """A coop run on twelve tasks, which passes those in `passes`."""
    run = new_run(path, model=model, **conditions)
    for task in TASKS:
        add_episode(run, "coop", "pass" if task in passes else fails, task=task, models=[model])
    return run


def test_against_gives_each_arms_difference_at_each_endpoint_with_holm(report, cli, tmp_path):
    runs = [
        arm_run(tmp_path / "control", {0}),
        arm_run(tmp_path / "good", range(11), protocol="claims"),
        arm_run(tmp_path / "fair", range(5), "merged_tests", protocol="plan-first"),
    ]
    study = report(*runs, "--against", "free", "--endpoint", "pass", "--endpoint", "merge")
    assert study["against"] == "coop (protocol free)"
    good, fair, good_merges, fair_merges = study["contrasts"]
    differences = [each["paired"]["difference"] for each in study["contrasts"]]
    assert differences == pytest.approx([10 / 12, 4 / 12, 10 / 12, 11 / 12])
    assert fair["paired"]["p_value"] == pytest.approx(ttest_1samp([1] * 4 + [0] * 8, 0).pvalue)
    assert fair_merges["adjusted_p"] == pytest.approx(4 * fair_merges["paired"]["p_value"])
    assert good["significant"] and good_merges["endpoint"] == "merge"
    assert study["detectable"]["difference"] == fair["detectable"] > good["detectable"]
    shown = cli("report", "control", "good", "fair", "--against", "free").out
    assert "Passes against coop (protocol free)" in shown and "covers 2 tests" in shown


def test_an_arm_that_wins_every_pair_is_shown_to_be_better(report, tmp_path):
    runs = arm_run(tmp_path / "a", ()), arm_run(tmp_path / "b", TASKS, git=True)
    (contrast,) = report(*runs, "--against", "coop")["contrasts"]
    assert contrast["significant"] and contrast["paired"]["clustered"] is None
    assert contrast["adjusted_p"] == pytest.approx(binomtest(12, 12).pvalue)


def test_an_arm_that_differs_nowhere_still_counts_in_the_family(report, tmp_path):
    control, same = arm_run(tmp_path / "a", ()), arm_run(tmp_path / "b", (), git=True)
    better = arm_run(tmp_path / "c", range(4), messaging=False)
    nothing, something = report(control, same, better, "--against", "coop")["contrasts"]
    assert nothing["adjusted_p"] == 1
    assert something["adjusted_p"] == pytest.approx(2 * something["paired"]["p_value"])


def test_a_finding_that_is_made_of_errors_is_none(report, tmp_path):
    control = arm_run(tmp_path / "a", range(11))
    broken = arm_run(tmp_path / "b", range(3), "fault", git=True)
    (contrast,) = report(control, broken, "--against", "coop")["contrasts"]
    assert contrast["adjusted_p"] < 0.01 and not contrast["significant"]
    assert contrast["without_errors"]["difference"] == 0


def test_endpoints_alone_set_a_team_against_solo_in_their_own_units(cli, tmp_path):
    run = new_run(tmp_path / "r")
    for task, setting in itertools.product((1, 2), ("solo", "coop")):
        add_episode(run, setting, task=task)
    add_episode(run, "coop", "fault", repeat=2)
    study = api.report(run.path, endpoint=["cost", "steps", "time", "own-tests"])
    *measured, own_tests = study.contrasts
    assert [(each.paired.difference, each.paired.unit) for each in measured] == [
        (0.5, "dollars"),
        (10, "steps"),
        (0, "seconds"),
    ]
    assert own_tests.paired is None
    assert "$0.50" in cli("report", "r", "--endpoint", "cost").out


def test_a_leaderboard_ranks_on_shared_pairs_and_says_which_gaps_are_real(report, cli, tmp_path):
    passes = {"weak": {0}, "strong": range(11), "close": range(1, 11)}
    runs = [arm_run(tmp_path / model, tasks, model=model) for model, tasks in passes.items()]
    add_episode(runs[0], task=99, models=["weak"])
    runs.append(arm_run(tmp_path / "other-game", TASKS, model="weak", git=True))
    (board,) = report(*runs)["leaderboards"]
    assert (board["name"], board["pairs"], board["pairs_left_out"]) == ("coop", 12, 1)
    ranks = [(e["arm"], e["rank"], e["best_rank"], e["worst_rank"]) for e in board["entries"]]
    assert ranks == [
        ("coop (builtin/strong)", 1, 1, 2),
        ("coop (builtin/close)", 2, 1, 2),
        ("coop (builtin/weak)", 3, 3, 3),
    ]
    assert board["entries"][0]["beats"] == ["coop (builtin/weak)"]
    assert "Leaderboard: coop" in cli("report", *passes).out


def test_compare_takes_several_runs_a_side_and_states_what_it_left_out(cli, tmp_path):
    for name, passes in [("old_1", {0}), ("old_2", {0, 1}), ("new_1", TASKS), ("new_2", TASKS)]:
        run = arm_run(tmp_path / name, passes, model=name[:3])
    add_episode(run, "coop", "fault", task=11, models=["new"])
    shown = cli("compare", "old_*", "new_1,new_2", "--complete").out
    assert "A is old_1, old_2 (builtin/old). B is new_1, new_2 (builtin/new)." in shown
    assert "Only the 11 pairs graded in every run (1 left out)." in shown
    assert "new minus old is 86.4 points" in shown and "model (old against new)" in shown
    found = api.compare(["old_1", tmp_path / "old_2"], "new_1", endpoint="steps", log_dir=tmp_path)
    assert found.contrasts[0].paired.difference == pytest.approx(10.5 / 12)
    assert [each.endpoint for each in found.endpoints] == ["steps"]


def test_compare_never_pools_the_arms_of_one_side(cli, tmp_path):
    for name, model in [("a", "x"), ("b", "y"), ("c", "x")]:
        arm_run(tmp_path / name, {0}, model=model)
    assert "in arms that match" in cli("compare", "a,b", "c").err


def derived(episode, source):
    result = episode.result().model_copy(update={"source": source})
    result.write(episode.result_file, durable=False)


def fork(path, outcomes, step=3, **change):
    run = new_run(path)
    seats = dict.fromkeys(("agent1", "agent2"), SourceEpisode(run="r", arm="coop"))
    source = Source(kind="fork", seats=seats, change={"seat": "agent1", "step": step, **change})
    for repeat, outcome in enumerate(outcomes, 1):
        derived(add_episode(run, "coop", outcome, repeat=repeat), source)
    return run


def test_a_fork_is_never_part_of_a_benchmark_score(report, tmp_path):
    run = new_run(tmp_path / "r")
    for task, (setting, outcome) in itertools.product(
        (1, 2), [("solo", "pass"), ("coop", "merge")]
    ):
        add_episode(run, setting, outcome, task=task)
    forked = fork(tmp_path / "f", ["pass"] * 5, note="Talk first.")
    for flags in ([], ["--complete"], ["--arm", f"x={run.path},{forked.path}"]):
        study = report(run, forked, *flags)
        (deficit,) = study["deficits"]
        assert (deficit["paired"]["difference"], deficit["paired"]["pairs"]) == (1, 2)
        assert [arm["source"] for arm in study["arms"]] == [None, None, "fork"]
        assert "no benchmark scores" in study["warnings"][0]


def test_two_forks_are_compared_over_their_repeats(cli, tmp_path):
    fork(tmp_path / "same", ["pass"] * 2 + ["merge"] * 8)
    fork(tmp_path / "told", ["pass"] * 7 + ["merge"] * 3, note="Talk first.")
    shown = cli("compare", "same", "told").out
    assert "50.0 points" in shown and "95% interval: 5.5 to 77.9, over the repeats" in shown
    assert "note (not set against Talk first.)" in shown and "different points" not in shown

    fork(tmp_path / "later", ["pass"], step=9)
    shown = cli("compare", "same", "later").out
    assert "it takes two repeats" in shown and "The forks begin at different points" in shown


def swap(path, repeats, passes):
    """Every combination of two seats' patches from so many repeats, on twelve pairs."""
    run = new_run(path)
    for task in TASKS:
        combinations = itertools.product(range(1, repeats + 1), repeat=2)
        for number, both in enumerate(combinations, 1):
            outcome = "pass" if passes(task, both[0] == both[1]) else "merge"
            origins = [SourceEpisode(run="r", arm="coop", repeat=each) for each in both]
            source = Source(
                kind="swap", seats=dict(zip(("agent1", "agent2"), origins, strict=True))
            )
            derived(add_episode(run, "coop", outcome, task=task, repeat=number), source)
    return run


def test_more_swapped_episodes_of_the_same_pairs_add_no_certainty(report, cli, tmp_path):
    def passes(task, own):
        return task < (9 if own else 1)

    few, many = (report(swap(tmp_path / f"s{n}", n, passes)) for n in (2, 3))
    assert [arm["name"] for arm in few["arms"]] == ["coop, own partners", "coop, swapped partners"]
    paired = few["swaps"][0]["paired"]
    assert paired["difference"] == pytest.approx(8 / 12) and few["swaps"][0]["significant"]
    assert paired["p_value"] == pytest.approx(ttest_1samp([1] * 8 + [0] * 4, 0).pvalue)
    assert many["swaps"][0]["paired"] == paired
    assert "Passes against swapped partners" in cli("report", "s2").out
    assert json.loads(cli("report", "s2", "--json").out)["deficits"] == []
