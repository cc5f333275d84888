"""The arithmetic of 95% intervals, tests and power. It knows numbers and tasks, not episodes."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy
import scipy  # loads `scipy.special` on first use, in a fraction of the time of `scipy.stats`
from numpy.typing import NDArray

Interval = tuple[float, float]
ALPHA = 0.05  # the share of false findings that a test allows
POWER = 0.8  # how often a difference of the detectable size is found


class Precision(NamedTuple):
    standard_error: float
    degrees_of_freedom: float

    def critical_value(self, alpha: float = ALPHA) -> float:
        return float(scipy.special.stdtrit(self.degrees_of_freedom, 1 - alpha / 2))

    def interval(self, estimate: float) -> Interval:
        margin = self.standard_error * self.critical_value()
        return estimate - margin, estimate + margin

    def skewed_interval(self, estimate: float) -> Interval:
        """For a positive amount with rare large values, which a sample may lack.

        Its mean and its variance are then both low, so this reaches further up: by the
        correction for the skew of a log-normal.
        """
        margin = self.standard_error * self.critical_value() / estimate
        return estimate * math.exp(-margin), estimate * (1 + margin + margin**2)

    def p_value(self, estimate: float) -> float:
        """Of the two-sided t-test against zero."""
        t = abs(estimate) / self.standard_error
        return float(2 * scipy.special.stdtr(self.degrees_of_freedom, -t))

    def detectable(self, comparisons: int = 1) -> float:
        """The true difference that is found 80% of the time, alone among so many comparisons."""
        critical = self.critical_value(ALPHA / comparisons)
        for_power = float(scipy.special.stdtrit(self.degrees_of_freedom, POWER))
        return self.standard_error * (critical + for_power)


def _normal_critical_value() -> float:
    return float(scipy.special.ndtri(1 - ALPHA / 2))


def wilson(passed: int, total: int) -> Interval | None:
    return _score_interval(passed / total, total, _normal_critical_value()) if total else None


def _score_interval(rate: float, size: float, z: float) -> Interval:
    weight = z * z / size
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight * weight / 4) / (1 + weight)
    return 0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half


def _task_totals(
    values: Sequence[float] | NDArray[numpy.float64], tasks: Sequence[Hashable]
) -> NDArray[numpy.float64]:
    numbers = {task: number for number, task in enumerate(dict.fromkeys(tasks))}
    return numpy.bincount([numbers[task] for task in tasks], values).astype(float)


def jackknife_variance(estimates: Sequence[float] | NDArray[numpy.float64]) -> float:
    """The variance of an estimate, from its values with one task left out at a time."""
    return float(numpy.var(estimates) * (len(estimates) - 1))


def degrees_of_freedom(task_sizes: Sequence[float] | NDArray[numpy.float64]) -> float:
    """One less than Kish's effective number of tasks, which unequal sizes bring down."""
    return max(1.0, float(numpy.sum(task_sizes) ** 2 / numpy.square(task_sizes).sum()) - 1)


def _by_task(
    values: Sequence[float], tasks: Sequence[Hashable], weights: NDArray[numpy.float64]
) -> tuple[float, float]:
    """The jackknife variance of a weighted mean, and its degrees of freedom.

    The usual sandwich estimate is too small when a few large tasks hold most of the pairs.
    """
    sums, sizes = _task_totals(weights * values, tasks), _task_totals(weights, tasks)
    without_each = (sums.sum() - sums) / (sizes.sum() - sizes)
    return jackknife_variance(without_each), degrees_of_freedom(sizes)


def clustered_rate(
    shares: Sequence[float], tasks: Sequence[Hashable], episodes: int | None = None
) -> Interval | None:
    """Wilson's interval at the sample size that the tasks are worth. None for a single task.

    A share is one episode's 0 or 1, or a pair's mean; `episodes` is then how many are behind them.
    """
    if (count := len(set(tasks))) < 2:
        return None
    rate = sum(shares) / len(shares)
    if rate in (0, 1):  # nothing shows how alike a task's episodes are, so each task counts once
        return _score_interval(rate, count, _normal_critical_value())
    variance, freedom = _by_task(shares, tasks, numpy.ones(len(shares)))
    variance = max(variance, rate * (1 - rate) / (episodes or len(shares)))
    critical = Precision(math.sqrt(variance), freedom).critical_value()
    return _score_interval(rate, rate * (1 - rate) / variance, critical)


def clustered_precision(
    values: Sequence[float], tasks: Sequence[Hashable], weights: Sequence[float] | None = None
) -> Precision | None:
    """The precision of a mean over pairs. None for a single task, or if all values are equal."""
    if len(set(tasks)) < 2 or numpy.ptp(values) < 1e-12:
        return None
    count = len(values)
    shares = numpy.ones(count) if weights is None else numpy.array(weights, float)
    shares /= shares.sum()
    variance, freedom = _by_task(values, tasks, shares)
    residuals = shares * (values - shares @ values)
    if_independent = residuals @ residuals * count / (count - 1)
    return Precision(math.sqrt(max(variance, if_independent)), freedom)


def clustered_share(shares: Sequence[float], tasks: Sequence[Hashable]) -> Interval | None:
    """As `clustered_rate`. Episodes' shares between 0 and 1 vary less, and so are worth more."""
    mean, variance = float(numpy.mean(shares)), float(numpy.var(shares))
    worth = mean * (1 - mean) / variance if variance > 1e-12 else 1
    return clustered_rate(shares, tasks, round(len(shares) * worth))


def clustered_mean(values: Sequence[float], tasks: Sequence[Hashable]) -> Interval | None:
    """The interval of a mean amount, such as a cost or a time."""
    if (precision := clustered_precision(values, tasks)) is None:
        return None
    mean = float(numpy.mean(values))
    return precision.interval(mean) if min(values) < 0 else precision.skewed_interval(mean)


def clustered_ratio(
    above: Sequence[float], below: Sequence[float], tasks: Sequence[Hashable]
) -> Interval | None:
    """Fieller's interval for the ratio of two means over the same pairs.

    It holds each r for which `above` is not shown to differ from r times `below`. None for a
    single task, without any spread, or if the mean below may be zero: it then has no bounds.
    """
    if len(set(tasks)) < 2:
        return None
    ones, top, bottom = numpy.ones(len(tasks)), numpy.mean(above), numpy.mean(below)
    critical = Precision(1, degrees_of_freedom(_task_totals(ones, tasks))).critical_value()
    both, bounds = numpy.add(above, below).tolist(), list[float]()
    for units in (tasks, range(len(tasks))):  # it is never narrower than for independent pairs
        of_top, of_bottom, of_both = (
            critical**2 * _by_task(values, units, ones)[0] for values in (above, below, both)
        )
        if bottom**2 <= of_bottom:
            return None
        shared = (of_both - of_top - of_bottom) / 2
        quadratic = bottom**2 - of_bottom, 2 * (shared - top * bottom), top**2 - of_top
        bounds += numpy.roots(quadratic).real.tolist()
    return (min(bounds), max(bounds)) if numpy.ptp(bounds) > 1e-6 else None


def clustered_yield(
    passes: Sequence[float], costs: Sequence[float], tasks: Sequence[Hashable]
) -> Interval | None:
    """The interval of all passes over all costs. None for a single task.

    It is never narrower than the rate's own interval, divided by the mean cost.
    """
    if (of_rate := clustered_rate(passes, tasks)) is None:
        return None
    cost, value = float(numpy.mean(costs)), sum(passes) / sum(costs)
    low, high = of_rate[0] / cost, of_rate[1] / cost
    residuals = [(each - value * paid) / cost for each, paid in zip(passes, costs, strict=True)]
    if precision := clustered_precision(residuals, tasks):
        lowest, highest = precision.skewed_interval(value)
        return min(low, lowest), max(high, highest)
    return low, high


def unanimous_p_value(tasks: int) -> float:
    """The sign test's, if every task differs in the same direction. It needs no variance."""
    return min(1.0, 2 * 0.5**tasks)


def two_shares(first: Sequence[float], second: Sequence[float]) -> tuple[Interval, float]:
    """Agresti and Caffo's interval for a difference of two independent shares, and its p-value.

    Each side gains one success and one failure, so that 3 of 3 is not taken for certainty.
    """
    difference = variance = 0.0
    for sign, outcomes in ((1, first), (-1, second)):
        size = len(outcomes) + 2
        share = (sum(outcomes) + 1) / size
        difference += sign * share
        variance += share * (1 - share) / size
    precision = Precision(math.sqrt(variance), math.inf)
    return clipped(precision.interval(difference)), precision.p_value(difference)


def two_means(first: Sequence[float], second: Sequence[float]) -> Precision | None:
    """Welch's precision for a difference of two independent means. None without any spread."""
    if min(len(first), len(second)) < 2 or max(numpy.ptp(first), numpy.ptp(second)) < 1e-12:
        return None
    sizes = numpy.array([len(first), len(second)])
    variances = numpy.array([numpy.var(first, ddof=1), numpy.var(second, ddof=1)]) / sizes
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return Precision(math.sqrt(variances.sum()), float(freedom))


def clipped(interval: Interval) -> Interval:
    """An interval cut to what a difference of two shares can be."""
    return max(-1.0, interval[0]), min(1.0, interval[1])


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's adjusted p-values, in the order given. One that is None was no test, and stays so."""
    tests = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(tests):
        highest = max(highest, min(1.0, p * (len(tests) - rank)))
        adjusted[place] = highest
    return adjusted


def area(midpoints: Sequence[float], rates: Sequence[float]) -> float:
    """The area under a curve, by trapezoids."""
    return float(numpy.diff(midpoints) @ numpy.add(rates[1:], rates[:-1]) / 2)
