from statistics import fmean

import numpy
import pytest
from scipy import special
from scipy.stats import binom, binomtest, ttest_1samp, ttest_ind

from cooperbench.analysis import stats


@pytest.mark.parametrize(
    "passed, low, high", [(315, 44.5, 52.2), (236, 32.6, 40.0), (41, 4.7, 8.4)]
)
def test_wilson_gives_the_papers_intervals(passed, low, high):
    found = stats.wilson(passed, 652)
    # The first upper bound is 52.147, which the paper gives as 52.2.
    assert [100 * each for each in found] == pytest.approx([low, high], abs=0.06)
    assert found == pytest.approx(tuple(binomtest(passed, 652).proportion_ci(method="wilson")))


def test_areas_give_the_papers_retention():
    middles = [0.05, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.95]
    solo = stats.area(middles, [0.75, 0.58, 0.45, 0.42, 0.35, 0.28, 0.18, 0.10, 0.05])
    coop = stats.area(middles, [0.72, 0.30, 0.18, 0.20, 0.11, 0.13, 0.12, 0.05, 0.05])
    assert (solo, coop) == pytest.approx((0.343, 0.199), abs=0.001)
    assert round(coop / solo, 2) == 0.58


def test_no_interval_claims_a_certainty_that_the_data_lack():
    assert stats.wilson(0, 0) is None
    assert stats.clustered_rate([True, False], ["a", "a"]) is None
    assert stats.clustered_precision([1, 0], ["a", "a"]) is None
    assert stats.clustered_precision([1, 1, 1], "abc") is None
    assert stats.clustered_rate([False] * 30, "abc" * 10) == stats.wilson(0, 3)
    # Tasks that happen to agree do not make the pairs worth more than independent ones.
    low, high = stats.clustered_rate([True, False] * 10, "aabbccddee" * 2)
    assert low < stats.wilson(10, 20)[0] and high > stats.wilson(10, 20)[1]


def test_with_a_pair_to_a_task_the_difference_is_a_paired_t_test():
    differences = [1, 0, 0, 1, -1, 1, 0, 1, 1, 0]
    precision = stats.clustered_precision(differences, range(10))
    interval, p_value = precision.interval(0.4), precision.p_value(0.4)
    expected = ttest_1samp(differences, 0)
    assert interval == pytest.approx(tuple(expected.confidence_interval()))
    assert p_value == pytest.approx(expected.pvalue)


def test_clustered_intervals_cover_95_in_100_where_wilsons_do_not():
    """Thirty tasks of unequal size, as in the dataset, each with its own ease and deficit."""
    random = numpy.random.default_rng(5)
    tasks = numpy.repeat(range(30), [3, 6, 6, 10, 10, 15, 21, 36, 45, 66] * 3)

    def chances(count):
        ease = random.normal(0, 1.2, count)
        return special.expit(ease), special.expit(ease - 1 + random.normal(0, 0.7, count))

    solo_truth, coop_truth = (each.mean() for each in chances(1_000_000))
    covered, trials, labels = numpy.zeros(3), 1500, tasks.tolist()
    for _ in range(trials):
        solo, coop = ((random.random(len(tasks)) < each[tasks]) * 1.0 for each in chances(30))
        found = [
            (stats.clustered_rate(coop.tolist(), labels), coop_truth),
            (
                stats.clustered_precision(solo - coop, labels).interval((solo - coop).mean()),
                solo_truth - coop_truth,
            ),
            (stats.wilson(coop.sum(), len(coop)), coop_truth),
        ]
        covered += [low <= truth <= high for (low, high), truth in found]
    rate, deficit, wilson = covered / trials
    print(f"coverage: rate {rate:.1%}, deficit {deficit:.1%}, Wilson {wilson:.1%}")
    assert 0.935 <= rate <= 0.97 and 0.935 <= deficit <= 0.97
    assert wilson < 0.7


def test_holm_gives_what_p_adjust_gives_in_r():
    # p.adjust(c(0.01, 0.04, NA, 0.03, 0.005, 0.6), "holm")
    found = stats.holm([0.01, 0.04, None, 0.03, 0.005, 0.6])
    assert found == pytest.approx([0.04, 0.09, None, 0.09, 0.025, 0.6])


def test_two_means_is_welchs_test():
    first, second = [3.1, 4.0, 5.2, 4.4], [1.0, 3.9, 2.2]
    expected, difference = ttest_ind(first, second, equal_var=False), fmean(first) - fmean(second)
    precision = stats.two_means(first, second)
    assert precision.interval(difference) == pytest.approx(tuple(expected.confidence_interval()))
    assert precision.p_value(difference) == pytest.approx(expected.pvalue)
    assert stats.two_means([1, 1], [2, 2]) is None and stats.two_means([1], [2, 3]) is None


@pytest.mark.parametrize("repeats", [1, 2, 3, 4, 5, 10, 20])
def test_equal_forks_seldom_differ_whatever_their_pass_rate(repeats):
    """Not simulated: the chance of every outcome is added up."""
    outcomes = [[1] * passes + [0] * (repeats - passes) for passes in range(repeats + 1)]
    differ = numpy.array([[stats.two_shares(a, b)[1] < 0.05 for a in outcomes] for b in outcomes])
    for rate in (0.1, 0.3, 0.5):
        chances = binom.pmf(range(repeats + 1), repeats, rate)
        assert chances @ differ @ chances < 0.071


def test_two_shares_gives_the_interval_of_agresti_and_caffo():
    # (7 + 1) / 12 - (2 + 1) / 12, with 1.96 standard errors of 0.1848 either way.
    interval, p_value = stats.two_shares([1] * 7 + [0] * 3, [1] * 2 + [0] * 8)
    assert interval == pytest.approx((0.0545, 0.7789), abs=1e-3) and 0.02 < p_value < 0.03
