"""Each statistic on simulated studies: with no effect it finds none, and it has the power it states.

A share near 5% from 400 trials has a standard error of 1.1 points. `benchmarks/null_studies.py` runs
more trials, and larger designs.
"""

import pytest

from tests.support import simulation
from tests.support.simulation import EIGHT_TASKS, FLASH

pytestmark = pytest.mark.slow
TRIALS = 400


def near_five_percent(share):
    return 0.01 <= share <= 0.07


@pytest.mark.parametrize("sizes, repeats", [(FLASH, 1), (FLASH, 3), (EIGHT_TASKS, 1)])
def test_equal_arms_seldom_show_a_deficit(sizes, repeats):
    assert near_five_percent(simulation.false_deficits(TRIALS, sizes, repeats))


def test_each_part_of_a_deficit_covers_its_true_size():
    missed = simulation.false_parts(TRIALS, FLASH)
    assert near_five_percent(missed["own_tests"]) and near_five_percent(missed["merge"])
    assert missed["merged_tests"] == 0


def test_a_family_of_ten_contrasts_seldom_has_any_finding():
    corrected, uncorrected = simulation.false_families(TRIALS, FLASH)
    assert near_five_percent(corrected) and uncorrected > 0.2


def test_equal_skewed_costs_seldom_differ():
    assert near_five_percent(simulation.false_costs(TRIALS, FLASH))


def test_the_means_of_metrics_cover_their_true_values():
    assert all(map(near_five_percent, simulation.false_means(TRIALS, FLASH).values()))


def test_passes_for_a_dollar_and_in_k_attempts_cover_their_true_values():
    assert near_five_percent(simulation.false_yields(TRIALS, FLASH, 0.1))
    assert near_five_percent(simulation.false_pass_at(TRIALS, FLASH, 0.5))


def test_a_team_as_fast_as_solo_seldom_shows_a_speed_up():
    assert near_five_percent(simulation.false_speed_ups(TRIALS, FLASH))


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_share_won_back_covers_its_true_size(share):
    assert all(map(near_five_percent, simulation.false_won_back(TRIALS, FLASH, share)))


def test_a_leaderboard_of_equal_models_seldom_has_a_winner():
    assert near_five_percent(simulation.false_rankings(TRIALS, FLASH))


@pytest.mark.parametrize("spread", [0, 1], ids=["coin flips", "pairs that differ"])
def test_difficulty_makes_no_deficit_and_no_loss_of_retention(spread):
    found = simulation.false_difficulty(TRIALS, FLASH, spread)
    assert near_five_percent(found["buckets"]) and near_five_percent(found["retention"])
    assert found["median retention"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("repeats, arms", [(1, 1), (3, 1), (1, 3)])
def test_the_size_that_a_report_calls_detectable_is_found_four_times_in_five(repeats, arms):
    _, found = simulation.found_of_stated(TRIALS, FLASH, repeats, arms)
    assert 0.75 <= found <= 0.89


@pytest.mark.parametrize("sizes, repeats", [(FLASH, 1), (EIGHT_TASKS, 3)])
def test_the_size_that_a_pilot_forecasts_is_found_four_times_in_five(sizes, repeats):
    _, found = simulation.found_of_forecast(TRIALS, sizes, repeats)
    assert 0.75 <= found <= 0.89
