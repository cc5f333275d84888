"""From `run` to a report and a diagnosis, through real sandboxes, messages and grading."""

import json

import pytest

from cooperbench.analysis.diagnosis.detectors import detect
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.cli.results import show_deficit
from cooperbench.records.rundir import RunDir
from tests.support.modelserver import SUBMIT

DISCOUNT = (
    "sed -i -e 's/^def total(items/&, discount=0/' "
    "-e 's|^    return amount|& - amount * discount // 100|' shop/cart.py"
)
SHIPPING = (
    "sed -i -e 's/^def total(items/&, shipping=0/' "
    "-e 's/^    return amount.*/& + (shipping if items else 0)/' shop/cart.py"
)
CHECK = (
    "sed -i '/^    return sum/i\\    if any(q < 0 for _, _, q in items):\\n"
    '        raise ValueError("negative quantity")\' shop/cart.py'
)


def test_one_command_runs_both_settings_twice_and_gives_the_deficit(play, cli, capsys, tmp_path):
    scripts = {"solo": [DISCOUNT, SHIPPING], "agent1": [DISCOUNT], "agent2": [SHIPPING]}
    play("--setting", "both", "--repeats", 2, features="1,2", **scripts)
    show_deficit(RunDir(tmp_path / "logs/r"))
    assert "100.0 points on 1 matched pair: solo 100.0%, coop 0.0%" in capsys.readouterr().out
    assert cli("diagnose", "r").out.count("communication, uninformed") == 2
    solo, coop = json.loads(cli("report", "r", "--json").out)["arms"]
    assert [each["rate"] for each in solo["spread"]["repeats"]] == [1, 1]
    assert coop["lost_at"]["merge"] == 2
    assert {"gap": "communication", "by_detectors": 2, "by_model": 0} in coop["gaps"]["counts"]


@pytest.mark.parametrize("budget, team_steps", [("agent", 8), ("team", 4)])
def test_a_team_budget_gives_solo_and_coop_the_same_total(play, cli, budget, team_steps):
    busy = dict.fromkeys(("solo", "agent1", "agent2"), ["true"] * 9)
    play("--setting", "both", "--step-limit", 4, "--budget", budget, "--no-auto-eval", **busy)
    arms = json.loads(cli("report", "r", "--json").out)["arms"]
    assert [arm["effort"]["steps"] for arm in arms] == [4, team_steps]


def talk(first, second):
    """Each waits until it has heard the other, and only then makes its change."""

    def until_heard(to, text, work):
        def step(request):
            heard = f"from {to}" in json.dumps(request["messages"][2:])
            if not heard:
                return "sleep 0.2"
            return SUBMIT if "sed -i" in json.dumps(request["messages"][2:]) else work

        return [f"send_message {to} '{text}'", *[step] * 90]

    return {
        "agent1": until_heard("agent2", *first),
        "agent2": until_heard("agent1", *second),
    }


@pytest.mark.parametrize(
    "reply, gap", [("Noted.", "expectation"), ("I will not touch total().", "commitment")]
)
def test_scripted_teams_show_their_gaps(play, cli, reply, gap):
    play(features="1,2", **talk(("I am changing total().", DISCOUNT), (reply, SHIPPING)))
    (found,) = json.loads(cli("diagnose", "r", "--json").out)["episodes"]
    assert found["gap"] == gap


def test_a_team_that_coordinates_shows_no_gap(play):
    first = "I will add `discount` to total() in shop/cart.py. I will not touch subtotal()."
    second = "My check goes in subtotal(). I will not change total()."
    case = EpisodeRecord(play(**talk((first, DISCOUNT), (second, CHECK))))
    assert case.verdict.both_passed and [each.read for each in case.messages] == [True, True]
    assert detect(case, []) == []
