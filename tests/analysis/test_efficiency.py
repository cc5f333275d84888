"""What passes cost in money and in time, and how much of a deficit a design wins back."""

import numpy
import pytest
from scipy.stats import ttest_1samp

from cooperbench import api
from cooperbench.analysis import stats
from cooperbench.records import events
from cooperbench.report.document import document_of
from cooperbench.runner import recording
from tests.report.test_answer import played, table_of
from tests.support.runs import add_episode, amend, new_run


def spend(run, **fields):
    for episode in run.episodes():
        amend(episode.result_file, **fields)


def test_a_design_wins_back_a_share_of_the_plain_teams_deficit():
    played("s", 11, "solo"), played("plain", 1), played("git", 6, git=True)
    study = api.report("s", "git", "plain")
    better, plain = study.deficits
    assert (better.control, better.won_back.value, plain.control) == ("coop", 0.5, None)
    assert 0 < better.won_back.clustered[0] < 0.5 < better.won_back.clustered[1] < 1
    assert "coop (git) wins back 50.0% (95% interval" in document_of(study).answer[0]
    assert api.report("s", "git", "plain", against="git").deficits[1].won_back.value == -1


@pytest.mark.parametrize("solo, cell", [(5, "no deficit"), (7, "200.0% (no interval)")])
def test_a_deficit_that_is_not_shown_gives_no_interval(solo, cell):
    played("s", solo, "solo"), played("plain", 6), played("git", 8, git=True)
    assert table_of(api.report("s", "plain", "git"), "Deficit won back").rows[0][3] == cell


def test_fiellers_bounds_are_where_the_paired_t_test_begins_to_reject():
    above, below = numpy.random.default_rng(2).normal((3, 5), 1, (12, 2)).T
    for bound in stats.clustered_ratio(above, below, range(12)):
        assert ttest_1samp(above - bound * below, 0).pvalue == pytest.approx(0.05)


def test_errors_are_paid_for_and_ungraded_episodes_count_for_nothing():
    run = played("r", ["pass", "merge", "fault", "ungraded", "merged_tests"])
    amend(run.episodes()[2].eval_file, feature2={"passed": True})
    (arm,) = api.report("r").arms
    assert (arm.passes_per_dollar.value, arm.effort.cost_per_pass) == (1 / 4, 4)
    assert arm.metrics["features"].value == 1.5 / 4
    spend(run, total_cost=None)
    assert api.report("r").arms[0].passes_per_dollar is None


def test_pass_at_k_is_the_chance_that_any_of_k_repeats_passes(tmp_path):
    run = new_run(tmp_path / "r")
    for task, outcomes in enumerate([["pass", "merge", "fault"], ["merge"] * 3, ["pass"]]):
        for repeat, outcome in enumerate(outcomes, 1):
            add_episode(run, "coop", outcome, task=task, repeat=repeat)
    found = api.report(run.path).arms[0].pass_at
    assert [each.value for each in found.values()] == pytest.approx([1 / 6, 1 / 3, 1 / 2])
    assert found[3].pairs == 2


def test_a_wait_for_a_provider_is_left_out_where_speed_is_compared():
    spend(played("s", 6, "solo"), duration_seconds=100, waited_seconds=0)
    spend(played("r", 6), duration_seconds=350, waited_seconds=300, overlap=0.75)
    study = api.report("s", "r", endpoint="time")
    assert (study.deficits[0].speed_up.value, study.contrasts[0].paired.difference) == (2, -50)
    speed = table_of(study, "Speed")
    assert speed.rows[1][:5] == ("coop", "50.0 s", "50.0 s", "50.0 s", "2.00")
    assert speed.rows[1][5].startswith("75.0% (") and "3,600.0 s of waiting" in speed.note
    assert api.export("r").rows[0]["waited_seconds"] == 300


def test_the_figures_mark_the_arms_that_nothing_beats():
    spend(played("s", 8, "solo"), total_cost=1, duration_seconds=90)
    spend(played("plain", 4), total_cost=2, duration_seconds=50)
    spend(played("git", 10, git=True), total_cost=3, duration_seconds=80)
    cost, time, *_ = document_of(api.report("s", "plain", "git")).charts
    assert (cost.title, time.title) == ("Passes against cost", "Passes against time")
    assert {dot.series.name for dot in cost.plot.dots if dot.ringed} == {"solo", "coop (git)"}
    assert {dot.series.name for dot in time.plot.dots if dot.ringed} == {"coop", "coop (git)"}


def worked(seat, start, end, *waits):
    """A seat's events. A wait for its provider is its end and its length."""
    return [
        events.SeatStarted(t=start, seat=seat),
        *(events.HeldUp(t=t, seat=seat, seconds=seconds) for t, seconds in waits),
        events.SeatEnded(t=end, seat=seat, ending="submitted", detail=None),
    ]


WAITS_FOR_A = events.Waited(t=50, seat="b", on="a", seconds=25, outcome="reply")
STOPPED = [events.Notified(t=10, text=""), events.EpisodeResumed(t=1010, fault=None)]


@pytest.mark.parametrize(
    "log, delay, overlap",
    [
        (worked("a", 0, 100, (40, 30), (45, 20)), 35, None),
        (worked("a", 0, 100, (20, 10)) + worked("b", 0, 100, (60, 10)), 10, 0.8),
        (worked("a", 0, 100) + worked("b", 0, 50, (40, 30)), 0, 0.2),
        (worked("a", 0, 100, (90, 80)) + worked("b", 0, 50), 50, 10 / 60),
        (worked("a", 0, 40, (20, 10)) + worked("b", 50, 100, (60, 5)), 15, 0),
        ([*worked("a", 0, 100), *worked("b", 0, 100), WAITS_FOR_A], 0, 0.75),
        ([*worked("a", 0, 1100), *worked("b", 0, 1020), *STOPPED], 0, 0.2),
    ],
)
def test_delay_and_overlap_come_from_the_events(log, delay, overlap):
    log = sorted(log, key=lambda event: event.t)
    assert (recording._delay_of(log), recording._overlap_of(log)) == pytest.approx((delay, overlap))


def test_a_staged_design_shows_where_its_spend_went():
    def stage(name, cost):
        times = {"started_at": None, "ended_at": None, "duration_seconds": 1}
        return {"name": name, "seats": ["a"], "cost": cost, "steps": 1, **times}

    clean, mended = played("r", ["pass"] * 2).episodes()
    amend(clean.result_file, total_cost=1, stages=[stage("work", 1)])
    helpers = [{"name": "design", "model": "m", "cost": 0.4}]
    helpers.append({"name": "work/claims", "model": "m", "cost": 0.2})
    stages = [stage("work", 2), stage("integrate", 0.6)]
    amend(mended.result_file, total_cost=3, stages=stages, helpers=helpers)
    study = api.report("r")
    assert table_of(study, "Where the spend went").rows == [
        ("coop", "work", 2, "$1.40", "70.0%"),
        ("coop", "integrate", 1, "$0.30", "15.0%"),
        ("coop", "design", 1, "$0.20", "10.0%"),
        ("coop", "work/claims", 1, "$0.10", "5.0%"),
    ]
    (chart,) = (c for c in document_of(study).charts if c.title == "Where the spend went")
    assert chart.plot.rows[-1].marks[0].end == pytest.approx(study.arms[0].metrics["cost"].value)


def test_a_mechanism_that_never_fired_is_told_from_one_that_did():
    first, second = played("r", ["pass"] * 2, git=True).episodes()
    amend(first.result_file, uses={"git:push": 3, "git:fetch": 0, "git:pull_request": 0})
    amend(second.result_file, uses={"git:push": 0, "git:fetch": 0, "git:pull_request": 0})
    assert table_of(api.report("r"), "Use of each mechanism").rows == [
        ("coop", "git:push", "50.0% (1 of 2)", 3),
        ("coop", "git:fetch, git:pull_request", "0.0% (0 of 2)", 0),
    ]
