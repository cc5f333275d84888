"""What `run --dry-run` expects a study to detect and to cost."""

import itertools
import random
import shutil
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.analysis import power
from cooperbench.analysis.estimates import Match
from cooperbench.dataset.catalog import SAMPLE
from tests.support import simulation
from tests.support.runs import add_episode, new_run

PRICED = {"model": "openai/m", "price": (2, 10, 0.2, 2.5)}


@pytest.fixture(autouse=True)
def ten_tasks(tmp_path):
    for task in range(10):
        shutil.copytree(SAMPLE / "shop_task/task1", tmp_path / f"dataset/shop_task/task{task}")


def test_without_a_pilot_the_assumptions_are_stated(cli):
    flags = "-n r -m openai/m --price 2,10,0.2,2.5 --setting both --dry-run --max-cost 20"
    shown = cli("run", *flags.split()).out
    # 90 seats, at $0.194 for cached input, $0.075 for new input and $0.09 for output.
    assert "Likely cost: $32.31, if a seat reads 1,000,000 tokens" in shown
    assert "would stop early" in shown
    assert "about 36 points, if differences vary as in the published runs" in shown
    assert not Path("logs").exists()


def test_the_cost_follows_the_price_list_and_the_limits():
    assert api.forecast(name="r", **PRICED, cost_limit=0.1).cost == pytest.approx(6)
    assert api.forecast(name="r", model="openai/no-such-model").cost is None
    assert api.forecast(name="r", agent="oracle").cost == 0
    assert api.forecast(name="r", model="gpt-4o-mini").cost == pytest.approx(60 * 0.08265)


def test_tasks_repeats_and_arms_change_what_is_detectable():
    Path("s.yaml").write_text("name: r\nagent: noop\narms: {a: {}, b: {git: true}, c: {memory: 9}}")
    once, thrice = (api.forecast(study="s.yaml", repeats=n) for n in (1, 3))
    assert thrice.detectable < once.detectable < once.detectable_in_family
    assert api.forecast(study="s.yaml", task=1).detectable is None


def test_a_pilot_gives_the_cost_by_task_and_the_variation(cli, tmp_path):
    pilot, chance = new_run(tmp_path / "logs/pilot", model="openai/m"), random.Random(1)
    for task, features in itertools.product(range(6), [(1, 2), (1, 3)]):
        place = {"task": task, "features": features, "models": ["openai/m"]}
        add_episode(pilot, "solo", **place)
        add_episode(pilot, "coop", "merge" if chance.random() < 0.2 else "pass", **place)
    found = api.forecast(name="r", **PRICED, setting="both", pilot=pilot.path)
    assert [(arm.cost, arm.basis) for arm in found.arms] == [(15, "pilot"), (30, "pilot")]
    assert found.variation_basis == "pilot" and found.variation != power.ASSUMED

    flags = ["-n", "r", "-m", "openai/other", "--price", "1,1", "--pilot", pilot.path]
    shown = cli("run", *flags, "--dry-run").out
    assert "if a seat reads" in shown and "if differences vary as in the pilot" in shown
    assert "--pilot is for --dry-run" in cli("run", *flags).err


def test_a_large_pilot_recovers_the_variation_that_made_it():
    """In coin flips all variation is chance: two episodes differ with a variance of one half."""
    (world,) = simulation.worlds(1, [10] * 100, spread=0)
    found = power.variation_of(Match.of(world.arm("solo", 3), world.arm("coop", 2)))
    assert found.repeat == pytest.approx(0.5**0.5, abs=0.02)
    assert found.task < 0.1 and found.pair < 0.15
