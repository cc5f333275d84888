"""Seats apart from features."""

import json
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.records.spec.run import RunSpec
from cooperbench.runner.selection import roles_of
from tests.studies.conftest import ON_SHOP
from tests.support.gold import applying
from tests.support.modelserver import seat_of

SUPERVISED = [{"shown": "all", "prompt": "You supervise."}, {}, {}]


def play(**options):
    (episode,) = api.run(**{**ON_SHOP, "features": [1, 3], "quiet": True, **options}).episodes
    return episode


def task_of(server, seat):
    return server.seen_by(seat)[1]["content"]


@pytest.mark.parametrize(
    ("workload", "agents", "shares"),
    [
        (4, 2, [(1, 2), (3, 4)]),
        (5, 3, [(1, 2), (3, 4), (5,)]),
        (2, 3, [(1,), (2,), ()]),
        (3, 3, []),
    ],
)
def test_features_are_dealt_in_runs(workload, agents, shares):
    roles = roles_of(RunSpec.of({"workload": workload, "agents": agents}))
    assert [role.features for role in roles] == shares


def test_hidden_partners_leave_no_trace_in_the_prompt(server, scripted, shop):
    def first_step(request):
        number = (
            1 if shop.features[1].description.strip() in request["messages"][1]["content"] else 3
        )
        return f"{applying(shop.features[number].gold_patch)}; command -v send_message"

    server.play(solo=[first_step])  # to the server, a seat that is not named is `solo`
    assert play(**scripted, hide_partners=True).outcome == "pass"
    said = json.dumps([request["messages"][:2] for request in server.requests]).lower()
    assert not any(word in said for word in ("agent1", "agent2", "teammate", "merge", "message"))
    assert "bin/send_message" not in json.dumps(server.requests)


def test_a_seat_with_two_features_must_pass_both_alone(server, scripted, shop, one_attempt):
    gold = {n: applying(each.gold_patch) for n, each in shop.features.items()}
    server.play(agent1=[gold[1]], agent2=[gold[2]])
    roles = [{"features": [1, 3]}, {"features": [2]}]
    episode = play(**scripted, features=[1, 2, 3], roles=roles)
    assert shop.features[3].description in task_of(server, "agent1")
    assert shop.features[3].description not in task_of(server, "agent2")
    verdict = episode.evaluation()
    assert [each.passed for each in verdict.own] == [True, True, False]
    assert (verdict.failure.seat, verdict.failure.feature_id) == ("agent1", 3)
    assert sorted(f.name for f in episode.path.glob("*.patch")) == ["seat1.patch", "seat2.patch"]


def test_workers_are_told_by_their_supervisor_and_own_tests_do_not_apply(
    server, scripted, shop, cli
):
    def obey(request):
        order = next(
            m["content"] for m in request["messages"] if m["content"].startswith("[Message")
        )
        return applying(shop.features[int(order[-1])].gold_patch)

    orders = "send_message agent2 'Build 3'; send_message agent3 'Build 1'"
    server.play(agent1=[orders], agent2=[obey], agent3=[obey])
    waiting = {"protocol": "instructed", "protocol_option": {"wait": ["agent2", "agent3"]}}
    episode = play(**scripted, **waiting, roles=SUPERVISED, name="r")
    for feature in (1, 3):
        assert shop.features[feature].description in task_of(server, "agent1")
        assert shop.features[feature].description not in task_of(server, "agent2")
    assert task_of(server, "agent1").endswith("You supervise.")
    assert "You supervise." not in task_of(server, "agent2")
    for rule in ("standard", "strict", "paper", "reference"):
        run = api.evaluate("r", rule=rule, dataset_dir=api.SAMPLE, backend="local")
        verdict = run.episodes[0].evaluation()
        assert verdict.outcome == "pass" and verdict.delegated
        assert verdict.criteria.own_tests is None
    assert [said.to for said in episode.conversation()] == ["agent2", "agent3"]
    for command in (("report", "r"), ("export", "r"), ("view", "r", "--export", "site")):
        assert cli(*command).status == 0


def test_workers_do_not_wait_for_each_other_once_their_supervisor_has_left(scripted):
    option = {"wait": ["agent2", "agent3"], "wait_seconds": 600}
    waiting = {"protocol": "instructed", "protocol_option": option, "time_limit": 120}
    result = play(**scripted, **waiting, roles=SUPERVISED, no_auto_eval=True).result()
    assert [seat.ending for seat in result.seats.values()] == ["submitted"] * 3


def test_a_delegated_failure_is_not_put_down_to_own_tests(cli, one_attempt):
    verdict = play(agent="noop", roles=SUPERVISED, name="r").evaluation()
    assert verdict.failure.criterion == "merged_tests" and verdict.criteria.own_tests is None
    assert cli("diagnose", "r").status == 0


def test_an_integrator_with_no_feature_has_no_tests_of_its_own():
    verdict = play(agent="oracle", setting="team", rule="strict", agents=3, workload=2).evaluation()
    assert verdict.outcome == "pass" and verdict.criteria.own_tests and not verdict.delegated


def test_a_protocol_replaces_the_messaging_instructions(server, scripted):
    option = {"messaging": "Use `coop-send NAME 'FILES: …'`."}
    play(
        **scripted,
        protocol="instructed",
        protocol_option=option,
        message_budget=2,
        no_auto_eval=True,
    )
    task = task_of(server, "agent1")
    assert option["messaging"] in task and "send_message" not in task and "2 messages" in task


def test_a_seat_can_wait_for_a_message_and_a_departure_ends_the_wait(server, scripted):
    server.play(agent1=["send_message agent2 hello"], agent2=["coop-recv --wait"] * 2)
    play(**scripted, no_auto_eval=True)
    seen = json.dumps(server.seen_by("agent2"))
    assert seen.count("hello") == 1 and "agent1 has completed" in seen
    assert {seat_of(request) for request in server.requests} == {"agent1", "agent2"}


def test_an_agent_program_gets_its_own_prompt(scripted):
    config = {"agent": {"command": 'cp "$COOPERBENCH_PROMPT_FILE" "$COOPERBENCH_SEAT.txt"'}}
    roles = [{"prompt": "You go first."}, {"task_template": "Only this, {{ agent_id }}."}]
    episode = play(**scripted, agent="command", agent_config=config, roles=roles, no_auto_eval=True)
    first, second = (Path(episode.path, f"agent{n}.patch").read_text() for n in (1, 3))
    assert "You go first." in first and "# Your task" in first
    assert "Only this, agent2." in second and "# Your task" not in second
