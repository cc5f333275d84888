"""Which episodes are one arm, what it is called, and which solo arm is a team's baseline."""

import csv
import io

import pytest

from cooperbench import api
from cooperbench.records.config import Experiment, Limits, Player, RunConfig, TeamFeatures
from cooperbench.records.rundir import RunDir
from tests.support.reference_runs import (
    CUT_SHORT,
    NEVER_STARTED,
    reference_episode,
    reference_run,
)
from tests.support.runs import add_episode, new_run


def names(study):
    return [arm["name"] for arm in study["arms"]]


def played(path, setting="coop", outcome="pass", **conditions):
    run = new_run(path, **conditions)
    add_episode(run, setting, outcome, models=[conditions.get("model", "m")])
    return run


def study_run(path, **arms):
    """A run as a study file leaves it, with one pass in each arm."""
    experiments = {name: Experiment(arm=name, model="m", **arms[name]) for name in arms}
    run = RunDir(path)
    RunConfig(experiments=experiments, study=True).write(run.config_file, durable=False)
    for experiment in experiments.values():
        add_episode(run, experiment)
    return run


@pytest.mark.parametrize(
    "conditions, expected",
    [
        ({"model_options": {"temperature": 0.7}}, "coop (temperature 0.7)"),
        ({"agent_options": {"task_template": "Do this:\n{{task}}"}}, "coop (task template #"),
        ({"protocol_options": {"rounds": 2}}, "coop (rounds 2)"),
        ({"team_features": TeamFeatures(task_list=False)}, "coop (team no task list)"),
        ({"messaging": False, "git": True}, "coop (git, no messages)"),
    ],
)
def test_runs_that_differ_in_any_condition_are_two_arms_named_by_it(
    report, tmp_path, conditions, expected
):
    runs = [played(tmp_path / "a"), played(tmp_path / "b", **conditions), played(tmp_path / "c")]
    study = report(*runs)
    usual, other = study["arms"]
    assert (usual["name"], usual["runs"]) == ("coop", ["a", "c"])
    assert other["name"].startswith(expected) and other["spread"] is None
    assert study["warnings"] == []


def test_arms_that_differ_in_protocol_on_purpose_get_no_warning(report, tmp_path):
    study = report(played(tmp_path / "a"), played(tmp_path / "b", protocol="claims"))
    assert names(study) == ["coop (protocol free)", "coop (protocol claims)"]
    assert study["warnings"] == []


@pytest.mark.parametrize(
    "solo, coop, why",
    [
        (
            {"model_options": {"reasoning_effort": "high"}},
            {"model_options": {"reasoning_effort": "low"}},
            "reasoning effort (high against low)",
        ),
        ({}, {"limits": Limits(steps=5)}, "step limit (100 against 5)"),
        ({}, {"model": "other"}, "there is no solo arm of builtin/other"),
    ],
)
def test_a_solo_arm_under_other_conditions_is_no_baseline(report, tmp_path, solo, coop, why):
    runs = played(tmp_path / "a", "solo", **solo), played(tmp_path / "b", "coop", "merge", **coop)
    study = report(*runs)
    (warning,) = study["warnings"]
    assert study["deficits"] == [] and "has no deficit" in warning and why in warning
    (contrast,) = report(*runs, "--against", "solo")["contrasts"]
    assert contrast["paired"]["difference"] == -1


def test_what_only_a_team_has_does_not_part_it_from_its_baseline(report, tmp_path):
    team = played(tmp_path / "b", protocol="claims", git=True, budget="team", message_budget=3)
    study = report(played(tmp_path / "a", "solo"), team)
    assert [(each["solo"], each["team"]) for each in study["deficits"]] == [("solo", "coop")]


def test_a_studys_arms_keep_their_names_and_their_order(report, cli, tmp_path):
    arms = {"warned": {"protocol": "early-warning"}, "free": {}, "again": {}}
    first = study_run(tmp_path / "a", alone={"setting": "solo"}, **arms)
    assert names(report(first)) == ["alone", "warned", "free", "again"]
    assert {each["solo"] for each in report(first)["deficits"]} == {"alone"}

    second = study_run(tmp_path / "b", warned=arms["warned"], free={"git": True})
    runs = {arm["name"]: arm["runs"] for arm in report(first, second)["arms"]}
    assert (runs["warned"], runs["free"], runs["free (git)"]) == (["a", "b"], ["a"], ["b"])


def test_export_has_the_arm_and_each_condition_that_varies(cli, tmp_path):
    hot = {"model_options": {"temperature": 1}, "message_budget": 3}
    study_run(tmp_path / "a", alone={"setting": "solo"}, cold={}, hot=hot)
    rows = {row["arm"]: row for row in csv.DictReader(io.StringIO(cli("export", "a").out))}
    columns = "model_options.temperature", "message_budget"
    assert {arm: [row[name] for name in columns] for arm, row in rows.items()} == {
        "alone": ["", ""],
        "cold": ["", "0"],
        "hot": ["1", "3"],
    }
    assert "step_limit" not in rows["hot"]


def test_unfinished_and_ungraded_episodes_stay_in_their_arm(report, tmp_path):
    first = played(tmp_path / "a")
    add_episode(first, "coop", "unfinished", task=2)
    (arm,) = report(first, played(tmp_path / "b", "coop", "ungraded"))["arms"]
    assert arm["success"]["counts"] == {"passed": 1, "failed": 0, "errors": 1, "ungraded": 1}


def test_verdicts_by_two_rules_are_never_pooled(report, tmp_path):
    first, second = new_run(tmp_path / "a"), new_run(tmp_path / "b", "r2")
    add_episode(first)
    add_episode(second, rule="paper")
    study = report(first, second, "--against", "paper")
    assert names(study) == ["coop (rule standard)", "coop (rule paper)"]
    revisions, rules = study["warnings"]
    assert "r1 in a; r2 in b" in revisions and "different rules" in rules


def test_each_member_of_a_mixed_team_weighs_the_same_in_its_baseline(report, tmp_path):
    x, y = new_run(tmp_path / "x", model="x"), new_run(tmp_path / "y", model="y")
    for repeat in (1, 2, 3):
        add_episode(x, "solo", models="x", repeat=repeat)
    add_episode(x, "solo", models="x", task=2)
    add_episode(y, "solo", "merged_tests", models="y")
    seats = [Player(agent="builtin", model=model) for model in "xy"]
    mixed = new_run(tmp_path / "xy", model="x", seats=seats, both_orders=True)
    add_episode(mixed, "coop", "merge", models="xy")
    add_episode(mixed, "coop", "pass", models="yx", repeat=2)
    add_episode(mixed, "coop", "pass", models="xy", task=2)

    study = report(x, y, mixed)
    (deficit,) = study["deficits"]
    assert deficit["solo"] == "solo (builtin/x) and solo (builtin/y)"
    assert (deficit["paired"]["first_mean"], deficit["paired"]["pairs"]) == (0.5, 1)
    pairings = {e["group"]: e["paired"] for e in study["breakdowns"] if e["by"] == "pairing"}
    assert pairings["builtin/x + builtin/y"]["difference"] == 0.5
    assert pairings["builtin/y + builtin/x"]["difference"] == -0.5
    assert "there is no solo arm of builtin/y" in report(x, mixed)["warnings"][0]


@pytest.fixture
def protocols(tmp_path):
    """Reference runs in one folder. Only their names tell `control` from `msg`."""
    schema = {"name": "fields_v1", "fields": [{"name": "type"}]}
    configs = {
        "control_1": {},
        "control_2": {},
        "msg_2": {},
        "msg_10": {},
        "struct_1": {"message_schema": schema},
        "struct_2": {"message_schema": schema | {"instructions": None}},
        "struct_3": {"message_schema": schema | {"instructions": "Plan first."}},
    }
    for name, config in configs.items():
        reference_episode(reference_run(tmp_path / "logs/all" / name, **config))
    return tmp_path / "logs/all"


def test_reference_runs_are_pooled_by_a_trailing_number_and_what_they_record(report, protocols):
    study = report("all", "--log-dir", protocols.parent)
    assert {arm["name"]: arm["runs"] for arm in study["arms"]} == {
        "control": ["control_1", "control_2"],
        "msg": ["msg_2", "msg_10"],
        "struct": ["struct_1", "struct_2"],
        "struct_3": ["struct_3"],
    }
    control, _, struct, _ = study["arms"]
    assert control["protocol"] is None and "message_schema" not in control["conditions"]
    assert struct["conditions"]["message_schema"] == "fields_v1"
    assert "record few conditions" in study["warnings"][0]


def test_arm_pools_and_parts_runs_as_it_is_told(report, protocols):
    flags = "--arm", "plain=control_*,msg_2", "--arm", "fields=struct_*"
    study = report(*flags, "--log-dir", protocols)
    assert {arm["name"]: len(arm["runs"]) for arm in study["arms"]} == {"plain": 3, "fields": 3}
    assert "fields pools runs that differ in message_schema" in study["warnings"][0]
    study = api.report(protocols, arm={"first": "control_1"})
    assert [arm.name for arm in study.arms][:2] == ["first", "control_2"]


def test_arm_never_pools_settings_or_models(report, tmp_path):
    runs = [reference_run(tmp_path / "logs" / f"r_{model}", model) for model in "xy"]
    for run, setting in [(runs[0], "solo"), (runs[0], "coop"), (runs[1], "coop")]:
        reference_episode(run, setting)
    assert names(report("--arm", "all=r_*", "--log-dir", tmp_path / "logs")) == [
        "all (solo, cc/x)",
        "all (coop, cc/x)",
        "all (coop, cc/y)",
    ]


@pytest.mark.parametrize("with_config", [True, False])
def test_a_reference_run_with_an_unfinished_episode_is_one_arm(report, tmp_path, with_config):
    run = reference_run(tmp_path / "r", message_schema=None)
    for task in (1, 2):
        reference_episode(run, "solo", task=task)
    reference_episode(run)
    reference_episode(run, task=2, seat=None)
    if not with_config:
        run.config_file.unlink()
    _, coop = report(run)["arms"]
    assert (coop["name"], coop["players"]) == ("coop", ["cc/m", "cc/m"])
    assert coop["success"]["counts"] == {"passed": 1, "failed": 0, "errors": 1, "ungraded": 0}


def test_a_reference_seat_in_error_makes_an_error_unless_counted_as_logged(report, cli, tmp_path):
    run = reference_run(tmp_path / "r")
    overflow = CUT_SHORT | {"error": "litellm.ContextWindowExceededError: too long"}
    for task, seat in enumerate([NEVER_STARTED, CUT_SHORT, overflow]):
        reference_episode(run, passed=False, task=task, seat=seat)
    (arm,) = report(run)["arms"]
    assert arm["success"]["counts"] == {"passed": 0, "failed": 1, "errors": 2, "ungraded": 0}
    assert arm["clean_merges"] == {"met": 1, "measured": 1}
    assert "agent2 never started" in cli("report", "r").out

    study = report(run, "--as-logged")
    (arm,) = study["arms"]
    assert (arm["success"]["counts"]["failed"], arm["clean_merges"]["met"]) == (3, 3)
    assert [(each["kind"], each["episodes"], each["as_errors"]) for each in arm["errors"]] == [
        ("never_started", 1, 0),
        ("cut_short", 1, 0),
    ]
    assert "stand as logged" in study["warnings"][0]


def test_of_two_solo_arms_that_fit_the_choice_is_said(report, tmp_path):
    runs = [reference_run(tmp_path / name) for name in ("short", "long", "team")]
    for run, setting in zip(runs, ("solo", "solo", "coop"), strict=True):
        reference_episode(run, setting)
    assert "team is set against short, but long would fit too" in report(*runs)["warnings"][-1]


def test_a_server_or_a_skill_names_an_arm_by_its_name_and_not_by_its_digest(report, tmp_path):
    layer = {"mcp": {"memory": {"command": "npx"}}, "kit": {"skill:review": "ab" * 16}}
    study = report(played(tmp_path / "a"), played(tmp_path / "b", **layer))
    assert names(study) == ["coop", "coop (mcp memory, skill review)"]
