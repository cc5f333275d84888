"""95% intervals and areas."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy
import scipy  # loads `scipy.special` on first use, in a fraction of the time of `scipy.stats`

Interval = tuple[float, float]


def _critical(freedom: float | None = None) -> float:
    return float(
        scipy.special.ndtri(0.975) if freedom is None else scipy.special.stdtrit(freedom, 0.975)
    )


def wilson(passed: int, total: int) -> Interval | None:
    return _score(passed / total, total, _critical()) if total else None


def _score(rate: float, size: float, z: float) -> Interval:
    weight = z * z / size
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight * weight / 4) / (1 + weight)
    return 0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half


def _jackknife(values: Sequence[float], tasks: Sequence[Hashable]) -> float:
    """The variance of a mean, from leaving out one task at a time.

    The usual sandwich estimate is too small when a few large tasks hold most of the pairs.
    """
    numbers = {task: number for number, task in enumerate(dict.fromkeys(tasks))}
    index = [numbers[task] for task in tasks]
    sums, sizes = numpy.bincount(index, values), numpy.bincount(index)
    means = (sums.sum() - sums) / (sizes.sum() - sizes)
    return float(means.var() * (len(numbers) - 1))


def _freedom(tasks: Sequence[Hashable]) -> float:
    """One less than Kish's effective number of tasks, which unequal sizes bring down."""
    return max(1.0, len(tasks) ** 2 / sum(size**2 for size in Counter(tasks).values()) - 1)


def clustered_rate(passes: Sequence[bool], tasks: Sequence[Hashable]) -> Interval | None:
    """Wilson's interval at the sample size that the tasks are worth. None for a single task."""
    if (count := len(set(tasks))) < 2:
        return None
    rate = sum(passes) / len(passes)
    if rate in (0, 1):  # nothing shows how alike a task's episodes are, so each task counts once
        return _score(rate, count, _critical())
    variance = max(_jackknife(passes, tasks), rate * (1 - rate) / len(passes))
    return _score(rate, rate * (1 - rate) / variance, _critical(_freedom(tasks)))


def clustered_mean(
    differences: Sequence[float], tasks: Sequence[Hashable]
) -> tuple[Interval, float] | None:
    """The interval of a mean paired difference, and its two-sided p-value against zero.

    None for a single task, or when every pair differs by the same amount.
    """
    if len(set(tasks)) < 2 or numpy.ptp(differences) < 1e-12:
        return None
    independent = numpy.var(differences, ddof=1) / len(differences)
    error = math.sqrt(max(_jackknife(differences, tasks), independent))
    mean, half = float(numpy.mean(differences)), error * _critical(_freedom(tasks))
    p_value = float(2 * scipy.special.stdtr(_freedom(tasks), -abs(mean) / error))
    return (max(-1.0, mean - half), min(1.0, mean + half)), p_value


def area(midpoints: Sequence[float], rates: Sequence[float]) -> float:
    """The area under a curve, by trapezoids."""
    return float(numpy.diff(midpoints) @ numpy.add(rates[1:], rates[:-1]) / 2)
