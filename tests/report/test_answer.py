"""A report opens with its answer, names each arm's conditions, and never hides an error."""

import itertools
import json
import re
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.cli.results import show_deficit
from cooperbench.report.document import document_of
from tests.report.test_charts import text_of
from tests.support.reference_runs import NEVER_STARTED, WORKED, reference_episode, reference_run
from tests.support.runs import add_episode, new_run


def played(name, outcomes, setting="coop", **conditions):
    """A run with one task for each outcome. A number stands for so many passes among twelve."""
    if isinstance(outcomes, int):
        outcomes = ["pass"] * outcomes + ["merge"] * (12 - outcomes)
    run = new_run(Path("logs", name), **conditions)
    for task, outcome in enumerate(outcomes):
        add_episode(run, setting, outcome, task=task, repo=f"repo{task % 2}")
    return run


def table_of(found, title):
    return next(each for each in document_of(found).tables if each.title == title)


def test_five_arms_open_with_the_leader_its_lead_its_certainty_and_its_cost(cli):
    played("free", 1)
    for protocol, passes in [("claims", 11), ("plan-first", 10), ("instructed", 2)]:
        played(protocol, passes, protocol=protocol)
    played("git", 0, git=True)
    study = api.report("logs")
    answer, errors = document_of(study).answer
    assert answer.startswith("coop (protocol claims) leads: it passes 91.7% (95% interval")
    assert "at $1.00 an episode. coop (protocol plan-first) is 8.3 points behind (95%" in answer
    assert answer.endswith("but the data cannot tell it from coop (protocol plan-first).")
    assert "10 comparisons" in answer and errors == "No episode was an error."
    assert [each.against for each in study.contrasts] == ["coop (protocol free)"] * 4
    for form in ("terminal", "markdown", "latex"):
        assert "leads: it passes" in cli("report", "logs", "--format", form).out[:130]

    conditions = dict(table_of(study, "Conditions").rows)
    assert conditions["coop (protocol claims)"] == "git off; protocol claims"
    assert "model m" in conditions["All arms"] and "step limit 100" in conditions["All arms"]
    assert conditions["Dataset revision"] == "r1"


@pytest.mark.parametrize(
    "first, second, expected",
    [
        (7, 6, "The data cannot tell the arms apart. coop passes 58.3%"),
        (6, 6, "coop (git) is level"),
        (11, 1, "coop is shown to beat coop (git)"),
        (["pass"], ["merge"], "The data cannot tell the arms apart on one task."),
        (11, ["pass"] * 3 + ["fault"] * 9, "cannot tell the arms apart without their errors"),
        (["pass"], ["fault"], "coop passes 100.0% (1 of 1), at $1.00 an episode. No other arm"),
        (["fault"], ["fault"], "No episode is graded, so there is no result."),
        (["pass", "ungraded"], ["ungraded", "pass"], "No pair is graded in every arm"),
    ],
)
def test_the_answer_claims_what_the_data_show(first, second, expected):
    played("a", first), played("b", second, git=True)
    assert expected in document_of(api.report("a", "b")).answer[0]


def test_one_episode_has_an_answer_and_its_conditions():
    played("r", ["pass"], "solo")
    study = api.report("r")
    assert document_of(study).answer[0].startswith("solo passes 100.0% (1 of 1), at $0.50")
    assert "model m" in dict(table_of(study, "Conditions").rows)["solo"]


def test_the_answer_claims_no_lead_that_the_family_of_endpoints_does_not_show():
    played("a", 1), played("b", 5, git=True)
    assert "is shown to beat" in document_of(api.compare("a", "b")).answer[0]
    found = api.compare("a", "b", endpoint=["pass", "cost", "steps"])
    assert not found.endpoints[0].significant and "cannot tell" in document_of(found).answer[0]


def test_the_control_is_chosen_by_its_name_or_its_conditions_and_never_by_its_result():
    played("a", 0, git=True), played("b", 9)
    assert api.report("a", "b").contrasts[0].against == "coop"
    assert api.report(arm={"plain": "b", "the control": "a"}).contrasts[0].against == "the control"


def test_every_figure_shows_errors_and_the_rate_that_they_hide(cli):
    played("s", 8, "solo"), played("g", 6, git=True)
    played("r", ["pass"] * 3 + ["merge"] * 3 + ["fault"] * 6)
    cli("diagnose", "r")
    document = document_of(api.report("s", "r", "g"))
    assert "Errors: 6 of 36 episodes" in document.answer[1]
    charts = [each for each in document.charts if "by repository: coop (git)" not in each.title]
    assert len(charts) == 9
    for chart in charts:
        drawn = " ".join(text_of(chart, 12))
        assert "coop 6 of 12 (50.0%)" in drawn or "50.0% without 6 errors" in drawn, chart.title


def test_runs_of_nothing_but_errors_are_named_and_the_advice_works(tmp_path):
    for number in range(1, 26):
        run = reference_run(tmp_path / f"logs/msg_{number}")
        for task in (1, 2):
            seat = NEVER_STARTED if number in (4, 5, 20) else WORKED
            reference_episode(run, task=task, seat=seat)
    *_, warning = api.report("logs").warnings
    assert "nothing but errors in msg_4, msg_5, msg_20." in warning and "Resume" not in warning
    assert "--complete leaves out every error, and keeps 2 of the 2 pairs" in warning
    study = api.report("logs", complete=True)
    assert str(study.arms[0].success.counts) == "100.0% (44 of 44)"
    assert "msg_4, msg_5, msg_20" in study.warnings[0] and study.arms[0].left_out.errors == 6


def test_complete_is_not_advised_where_it_would_leave_nothing():
    played("a", ["pass", "fault"]), played("b", ["fault", "pass"])
    (warning,) = api.report("a", "b").warnings
    assert "Resume the run" in warning and "--complete" not in warning


def test_the_rows_add_up_where_a_team_has_only_errors_in_a_repository():
    played("s", ["pass"] * 4, "solo"), played("r", ["pass", "fault", "merge", "fault"])
    study = api.report("s", "r")
    rows = [each.paired for each in study.breakdowns if each.by == "repository"]
    whole = study.deficits[0].paired
    assert sum(row.first.counts.passed for row in rows) == whole.first.counts.passed == 4
    assert sum(row.difference * row.pairs for row in rows) == whole.difference * whole.pairs
    assert str(table_of(study, "By repository").rows[1][2]) == "100.0% (2 of 2)"


def test_a_deficit_that_is_all_lost_at_the_merge_has_one_interval():
    played("s", ["pass"] * 6, "solo"), played("r", ["pass", "merge"] * 3)
    notes = {r.label: r.note for r in document_of(api.report("s", "r")).charts[0].plot.rows}
    assert notes["Whole deficit"] == notes["Merging"] == "50.0 (\N{MINUS SIGN}7.5 to 100.0)"


def test_a_runs_summary_on_three_pairs_of_one_task_has_an_interval(capsys):
    run = new_run(Path("logs/r"))
    for features, setting in itertools.product([(1, 2), (1, 3), (2, 3)], ("solo", "coop")):
        lost = (features, setting) == ((1, 2), "coop")
        add_episode(run, setting, "merge" if lost else "pass", features=features)
    show_deficit(run)
    assert re.search(r"33.3 points .* 95% interval: -100.0 to 100.0", capsys.readouterr().out)


def test_compare_names_its_sides_and_counts_errors_apart(cli, tmp_path):
    for name in ("free_1", "free_2"):
        played(name, ["pass", "merge", "pass"])
    played("claims", ["pass", "pass", "fault"], protocol="claims")
    found = api.compare("free_*", "claims")
    drawn = " ".join(text_of(document_of(found).charts[0]))
    assert "claims minus free" in drawn and "coop" not in drawn and "B minus A" not in drawn
    (both,) = json.loads(found.model_dump_json())["contrasts"]
    assert [flip["pair"] for flip in both["flips"]] == ["repo1/1/1,2"]
    assert [flip["pair"] for flip in both["error_flips"]] == ["repo0/2/1,2"]
    assert "1 better and 0 worse" in cli("compare", "free_*", "claims").out

    played("down", ["fault"] * 3)
    refusal = cli("compare", "claims", "down").err
    assert "nothing but errors in down" in refusal and "The provider is down." in refusal


def test_a_team_that_had_another_channel_is_not_said_to_have_sent_nothing():
    played("free", ["merge"]), add_episode(new_run(Path("logs/plans")), protocol="plan-first")
    silent, planning = table_of(api.report("logs"), "Cost and effort").rows
    assert (silent[-1], planning[-1]) == ("0.0% (0 of 20)", "not measured")
    assert [row["messages"] for row in api.export("logs").rows] == [0, None]
