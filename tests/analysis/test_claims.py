"""Findings that errors, or a design's bookkeeping, would make out of nothing."""

import pytest

from cooperbench import api
from cooperbench.records.config import Experiment, RunConfig
from cooperbench.records.events import EventLog, ModelCall
from cooperbench.records.results import Usage
from cooperbench.records.rundir import RunDir
from cooperbench.report.document import document_of
from tests.support.runs import add_episode, amend, new_run

TASKS = range(12)


def study_of(path, **arms):
    """A run with these arms, each given as its conditions. It gives the run and its arms."""
    run = RunDir(path)
    planned = {name: Experiment(arm=name, model="m", **each) for name, each in arms.items()}
    RunConfig(study=True, experiments=planned).write(run.config_file, durable=False)
    return run, *planned.values()


def table(study, title):
    return next(each for each in document_of(study).tables if each.title == title)


def test_errors_alone_make_no_finding_about_features(tmp_path):
    run, steady, broken = study_of(tmp_path / "r", steady={}, broken={"git": True})
    for task in TASKS:
        add_episode(run, steady, task=task)
        add_episode(run, broken, "fault" if task > 2 else "pass", task=task)
    study = api.report(run.path, against="steady", endpoint="features")
    (contrast,) = study.contrasts
    assert contrast.adjusted_p < 0.05 and not contrast.significant
    assert contrast.without_errors.difference == 0
    shown = table(study, "Features passed against steady")
    assert "Without errors" in shown.headings and "left out" not in shown.note


def test_errors_beside_ungraded_repeats_are_no_deficit(tmp_path):
    run = new_run(tmp_path / "r")
    for task in TASKS:
        add_episode(run, "solo", task=task)
        add_episode(run, "coop", "fault", task=task)
        add_episode(run, "coop", "ungraded", task=task, repeat=2)
    study = api.report(run.path, against="solo")
    assert not study.deficits and not study.contrasts[0].significant


def test_a_deficit_that_is_only_errors_is_not_won_back(tmp_path):
    arms = {"solo": {"setting": "solo"}, "control": {}, "shared": {"git": True}}
    run, solo, control, shared = study_of(tmp_path / "r", **arms)
    for task in TASKS:
        add_episode(run, solo, task=task)
        add_episode(run, control, "fault" if task > 2 else "pass", task=task)
        add_episode(run, shared, "fault" if task > 10 else "pass", task=task)
    study = api.report(run.path)
    assert "wins back" not in document_of(study).answer[0]
    shown = table(study, "Deficit won back")
    assert (shown.headings[-1], shown.rows[0][-1]) == ("Without errors", "no deficit")


def test_a_design_that_submits_one_tree_after_a_conflict_has_no_rate_of_clean_merges(tmp_path):
    """Both teams conflict half of the time. The second then has an integrator."""
    run, plain, mended = study_of(tmp_path / "r", plain={}, mended={"git": True})
    for task in TASKS:
        add_episode(run, plain, task=task)
        add_episode(run, plain, "merge", task=task, repeat=2)
        add_episode(run, mended, task=task)
        one_tree = add_episode(run, mended, task=task, repeat=2)
        amend(one_tree.eval_file, merge=None, delegated=True, criteria={})
    study = api.report(run.path, against="plain", endpoint=["merge", "own-tests"])
    assert [each.paired for each in study.contrasts] == [None, None]
    assert study.arms[0].clean_merges.met == 12 and study.arms[1].clean_merges is None
    assert table(study, "Team outcomes").rows[1][-3:] == ("does not apply",) * 3


def test_an_episode_that_could_not_be_graded_is_in_no_mean(tmp_path):
    add_episode(run := new_run(tmp_path / "r"))
    slow = add_episode(run, task=2)
    amend(slow.result_file, total_cost=9, duration_seconds=900, uses={"command:send_message": 1})
    amend(slow.eval_file, error="The environment does not build.")
    (arm,) = api.report(run.path).arms
    assert arm.effort.mean_cost == arm.metrics["cost"].value == 1 and arm.effort.total_cost == 10
    assert arm.effort.median_seconds == arm.metrics["time"].value and not arm.uses


def test_sharing_builds_between_pairs_does_not_make_a_team_cheap(tmp_path):
    """Every seat costs $0.50. Each of three builds serves two pairs."""
    run = new_run(tmp_path / "r", settings=("coop", "independent"))
    for feature in (1, 2, 3):
        build = add_episode(run, "independent", "ungraded", features=(feature,))
        call = ModelCall(model="m", purpose="step", usage=Usage(), cost=0.5, seconds=1)
        EventLog(build.events_file).add(call)
    for features in ((1, 2), (1, 3), (2, 3)):
        add_episode(run, "coop", features=features)
        amend(add_episode(run, "independent", features=features).result_file, total_cost=0.5)
    study = api.report(run.path, against="coop", endpoint="cost")
    coop, independent = study.arms
    assert study.contrasts[0].paired.difference == 0
    assert independent.passes_per_dollar == coop.passes_per_dollar
    assert independent.effort.total_cost == sum(api.load(run.path).frame().cost[3:]) == 1.5

    api.export(run.path, format="bundle")
    assert api.report("r.zip", against="coop", endpoint="cost") == study


@pytest.mark.parametrize("pilots_design", ["coop", "best-of"])
def test_a_pilot_of_another_design_is_scaled_by_the_agents_that_play(tmp_path, pilots_design):
    """A team costs $1, and the best of three teams $3."""
    staged = pilots_design == "best-of"
    run, coop, best = study_of(
        tmp_path / "p", coop={}, best={"setting": "best-of", "shape": {"staged": True}}
    )
    amend(add_episode(run, best if staged else coop).result_file, total_cost=3 if staged else 1)
    arms = {"pair": {"setting": "coop"}, "three": {"design": "best-of"}}
    pairs = api.select(repo="shop_task", features=[1, 2], dataset_dir=api.SAMPLE)
    for file in (run.config_file, run.episodes()[0].result_file):
        file.write_text(file.read_text().replace('"m"', '"openai/m"'))
    pair, three = api.forecast(
        pairs, arms=arms, model="openai/m", price=(1, 1), pilot=run.path
    ).arms
    assert (three.cost, three.basis) == (3, "pilot")
    assert pair.basis == ("assumed" if staged else "pilot")
