"""How small a difference in passes a design can show, before its episodes are played."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean, variance

import numpy

from cooperbench.analysis import stats
from cooperbench.analysis.facts import Facts, PairKey
from cooperbench.analysis.matching import Match, grouped
from cooperbench.records.base import Record

MIN_PILOT_TASKS = 5  # with fewer, a pilot says too little about how tasks differ


class Variation(Record):
    """Why the difference between two arms is not the same everywhere, as standard deviations."""

    task: float  # of the true difference, between tasks
    pair: float  # of the true difference, between the pairs of one task
    repeat: float  # of the difference between two single episodes on one pair, by chance

    def precision(self, task_sizes: Collection[int], repeats: int) -> stats.Precision | None:
        """What a report on tasks with so many pairs can expect. None for a single task."""
        if len(task_sizes) < 2:
            return None
        sizes = numpy.array(list(task_sizes), float)
        within_task = self.pair**2 + self.repeat**2 / repeats
        shared = float(numpy.square(sizes / sizes.sum()).sum()) * self.task**2
        standard_error = math.sqrt(shared + within_task / sizes.sum())
        return stats.Precision(standard_error, stats.degrees_of_freedom(sizes))


# Solo against coop, in the six published runs of Claude Sonnet 5 on the flash subset.
ASSUMED = Variation(task=0.27, pair=0.31, repeat=0.27)


def variation_of(match: Match) -> Variation | None:
    """Estimate the three parts from a pilot's graded episodes, by one-way analysis of variance.

    None if the pilot has too few tasks, or no difference that varies. Where it cannot tell two
    parts apart, as without repeats, their sum is split as in `ASSUMED`.
    """
    match = match.without_errors() or match
    differences = {pair: first - second for pair, (first, second) in match.scores.items()}
    tasks: dict[tuple[str, int], list[float]] = {}
    for pair, difference in differences.items():
        tasks.setdefault(pair[:2], []).append(difference)
    if len(tasks) < MIN_PILOT_TASKS or len(set(differences.values())) < 2:
        return None

    sides = [_chance(side) for side in (match.first, match.second)]
    between, within = _between_and_within(list(tasks.values()))
    if all(chance is not None for chance, _ in sides):
        repeat = sum(chance or 0 for chance, _ in sides)
        in_means = sum((chance or 0) * share for chance, share in sides)
    else:
        share = fmean(share for _, share in sides)
        repeat = within * ASSUMED.repeat**2 / (ASSUMED.pair**2 + ASSUMED.repeat**2 * share)
        in_means = repeat * share
    pair_part = max(0.0, within - in_means)
    return Variation(task=math.sqrt(between), pair=math.sqrt(pair_part), repeat=math.sqrt(repeat))


def _chance(episodes: Sequence[Facts]) -> tuple[float | None, float]:
    """The variance between repeats, if there are any, and the share of it in a pair's mean."""
    by_pair = grouped((each for each in episodes if each.graded), lambda e: (e.arm, e.pair))
    outcomes = [[float(e.standing == "pass") for e in each] for each in by_pair.values()]
    variances = [variance(each) for each in outcomes if len(each) > 1]
    return fmean(variances) if variances else None, fmean(1 / len(each) for each in outcomes)


def _between_and_within(tasks: list[list[float]]) -> tuple[float, float]:
    """The variance between the tasks' true means, and between the values of one task."""
    values = [value for task in tasks for value in task]
    count, mean = len(values), fmean(values)
    if count == len(tasks):
        between = ASSUMED.task**2 / (ASSUMED.task**2 + ASSUMED.pair**2 + ASSUMED.repeat**2)
        return variance(values) * between, variance(values) * (1 - between)
    squares = sum((len(task) - 1) * variance(task) for task in tasks if len(task) > 1)
    within = squares / (count - len(tasks))
    among = sum(len(task) * (fmean(task) - mean) ** 2 for task in tasks) / (len(tasks) - 1)
    typical_size = (count - sum(len(task) ** 2 for task in tasks) / count) / (len(tasks) - 1)
    return max(0.0, (among - within) / typical_size), within


def task_sizes(pairs: Collection[PairKey]) -> list[int]:
    return list(Counter(pair[:2] for pair in pairs).values())
