import json

import pytest

from cooperbench.records.rundir import logged_cost
from tests.support.modelserver import CALL_COST, Refuse, Say
from tests.support.runs import CHECK, DISCOUNT, add_episode, calls, new_run
from tests.support.teams import DISCOUNTS, SHIPS, play

SAID = [("agent1", "agent2", "Prices are whole\ncents from now on."), ("agent2", "agent1", "Okay.")]


def label(gap="expectation", quotes=("Prices are whole cents", "+    assert items")):
    return {"gap": gap, "summary": "agent2 kept dollars.", "quotes": list(quotes)}


@pytest.fixture
def run(tmp_path):
    run = new_run(tmp_path / "logs/r")
    add_episode(run, "coop", "merged_tests", patches=(DISCOUNT, CHECK), said=SAID)
    add_episode(run, features=(1, 3))
    return run


@pytest.fixture
def judge(cli, server, run):
    def ask(reply, *flags):
        server.respond = lambda _: reply
        return cli("diagnose", "r", "--judge", *server.flags[1:], *flags)

    return ask


def test_a_reading_is_billed_once_kept_and_marked_as_a_models(judge, cli, server, run):
    reply = Say(calls(("call_0", "label", label())))
    first, second = (json.loads(judge(reply, "--json").out) for _ in range(2))
    assert len(server.requests) == 1
    assert (first["judge_cost"], second["judge_cost"]) == (pytest.approx(CALL_COST), 0)
    assert logged_cost(run.episodes()[0].path / "judge/calls.jsonl") == pytest.approx(CALL_COST)
    (found,) = second["episodes"]
    assert (found["gap"], found["source"]) == ("expectation", "gpt-4o")
    said, changed = found["reading"]["finding"]["quotes"]
    assert (said["message"], said["text"]) == (0, "Prices are whole\ncents")
    assert (changed["seat"], changed["path"]) == ("agent2", "shop/cart.py")

    assert "expectation (labelled by gpt-4o)" in cli("diagnose", "r").out
    assert "The labels by a model are those of gpt-4o" in cli("report", "r").out
    add_episode(run, "coop", "own_tests")  # another verdict: the label no longer explains it
    assert "gpt-4o" not in cli("report", "r").out + cli("diagnose", "r").out


@pytest.mark.parametrize(
    "content, reason",
    [
        (json.dumps(label(quotes=["Prices are whole cents", "I shall use dollars"])), "not in the"),
        (json.dumps(label(quotes=["are"])), "too short"),
        (json.dumps(label(quotes=[])), "quotes nothing"),
        (json.dumps(label("laziness")), "not a label"),
        ("They should have talked.", "not a label"),
    ],
)
def test_a_reading_without_true_quotes_is_rejected(judge, content, reason):
    ran = judge(Say({"role": "assistant", "content": content}), "--json")
    (found,) = json.loads(ran.out)["episodes"]
    assert (found["gap"], found["source"]) == ("unmeasured", "detectors")
    assert reason in found["reading"]["rejected"]


def test_a_refused_key_leaves_the_detectors_labels(judge):
    ran = judge(Refuse(401))
    assert ran.status == 1 and "The judge stopped" in ran.err
    assert "shop_task/1/1,2: unknown; gap not measured" in ran.out


def test_the_judge_stops_at_max_cost(judge, server, run):
    add_episode(run, "coop", "merged_tests", features=(2, 3))
    ran = judge(Say(calls(("call_0", "label", label()))), "--max-cost", "0.001", "-c", "1")
    assert ran.status == 1 and "--max-cost" in ran.err and len(server.requests) == 1


def test_the_judge_is_given_the_facts_and_may_not_blame_a_late_reader(cli, server, tmp_path):
    script = [("agent2", SHIPS), ("agent1", "total() is mine, keep out."), ("agent1", DISCOUNTS)]
    play(tmp_path / "logs/late", *script)
    blame = label(quotes=["total() is mine"]) | {"seat": "agent2"}
    server.respond = lambda _: Say(calls(("call_0", "label", blame)))
    ran = cli("diagnose", "late", "--judge", *server.flags[1:], "--json")
    assert "after its last edit" in json.loads(ran.out)["episodes"][0]["reading"]["rejected"]
    (request,) = server.requests
    for fact in (
        "the body of total: the same lines rewritten",
        "agent2 wrote it in step 1",
        "read after step 1",
    ):
        assert fact in str(request)
