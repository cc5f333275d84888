"""`swap`."""

from collections import Counter

import pytest

from cooperbench import api
from tests.conftest import ON_SAMPLE
from tests.support.gold import applying
from tests.support.modelserver import SUBMIT, Refuse


def play(cli, server, shop, name, *flags, note="", second=None):
    """A team that agrees on a file's text. Its seats conflict with those of any other team."""
    shared = f"echo 'NOTE = \"{note}\"' >shop/agreed.py"
    gold = {n: f"{shared}; {applying(shop.features[n].gold_patch)} && {SUBMIT}" for n in (1, 3)}
    server.play(agent1=[gold[1]], agent2=[second or gold[3]])
    cli("run", "-n", name, *ON_SAMPLE, "-f", "1,3", *server.flags, "--no-auto-eval", *flags)


def test_seats_are_graded_with_every_other_repeats_partner(cli, server, shop):
    play(cli, server, shop, "a", note="one")
    play(cli, server, shop, "b", note="two")
    play(cli, server, shop, "broken", "--retries", 0, second=Refuse(418))
    play(cli, server, shop, "other", "--step-limit", 9)
    calls, flags = len(server.requests), ("-n", "s", "--rule", "strict", *ON_SAMPLE)
    ran = cli("swap", "a", "b", "broken", "other", *flags)
    assert ran.status == 0 and "were errors" in ran.err and "no other repeat" in ran.err

    run = api.load("s")
    found = {
        tuple(seat.run for seat in each.result().source.seats.values()): each.outcome
        for each in run.episodes
    }
    assert found == {("a", "a"): "pass", ("b", "b"): "pass", ("a", "b"): "fail", ("b", "a"): "fail"}
    assert {arm: tally.rate for (arm, _), tally in run.tallies.items()} == {
        "coop-step-limit-100, own partners": 1,
        "coop-step-limit-100, swapped partners": 0,
    }
    assert run.cost == 0 and len(server.requests) == calls
    assert "keep their verdicts" in cli("swap", "a", "b", "broken", "other", *flags).err
    assert "holds other episodes" in cli("swap", "a", "b", *flags[2:], "-n", "a").err
    assert "is made from other episodes" in cli("swap", "s", *flags[2:], "-n", "t").err
    assert cli("report", "s").status == 0


def test_a_team_of_three_has_one_seat_replaced_at_a_time():
    options = {"dataset_dir": api.SAMPLE, "backend": "local", "quiet": True}
    run = api.run(repo="shop_task", agents=3, agent="noop", repeats=2, no_auto_eval=True, **options)
    teams = [each.result().source.seats for each in api.swap(run, name="s", **options).episodes]
    assert len({str(team) for team in teams}) == 8
    assert Counter(len({seat.repeat for seat in team.values()}) for team in teams) == {1: 2, 2: 6}


@pytest.mark.parametrize(
    ("flags", "said"), [(("--git", "--repeats", 2), "shared git"), ((), "nothing to swap")]
)
def test_what_cannot_be_swapped_is_refused_with_the_reason(cli, flags, said):
    cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "-a", "noop", "--no-auto-eval", *flags)
    ran = cli("swap", "r", "-n", "s", *ON_SAMPLE)
    assert ran.status == 1 and said in ran.err
