"""What a study can show and what it will cost, before it is played: from a pilot, or assumed."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean, variance

import numpy

from cooperbench.analysis import stats
from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.deficit import Baselines
from cooperbench.analysis.estimates import Match, grouped
from cooperbench.core.errors import InputError
from cooperbench.records.base import Record
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import PairKey

MIN_PILOT_TASKS = 5  # with fewer, a pilot says too little about how tasks differ
TaskKey = tuple[str, int]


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


def _chance(episodes: Sequence[Episode]) -> tuple[float | None, float]:
    """The variance between repeats, if there are any, and the share of it in a pair's mean."""
    by_pair = grouped((each for each in episodes if each.graded), lambda e: (e.arm, e.pair))
    outcomes = [[float(e.outcome == "pass") for e in each] for each in by_pair.values()]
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


class TaskCosts:
    """The expected cost of an episode, by its task."""

    def __init__(self, costs: Sequence[tuple[TaskKey, float]]) -> None:
        self._mean = fmean(cost for _, cost in costs)
        self._by_task: dict[TaskKey, list[float]] = {}
        for task, cost in costs:
            self._by_task.setdefault(task, []).append(cost)

    def of(self, task: TaskKey) -> float:
        """The overall mean counts as one more episode, so one lucky episode makes no task cheap."""
        return fmean([self._mean, *self._by_task.get(task, ())])


class Pilot:
    def __init__(self, episodes: Sequence[Episode]) -> None:
        played = [each for each in episodes if each.source is None]
        if not any(each.finished for each in played):
            raise InputError("The pilot has no finished episode. A fork or a swap is no pilot.")
        self._arms = arms_of(played)
        # An independent pair's cost is a share of builds, which says little of any other study.
        self._priced = [
            each
            for arm in self._arms.values()
            for each in arm
            if each.finished and each.cost is not None and not each.folder.is_assembled
        ]

    def variation(self) -> Variation | None:
        """The mean over its deficits, or else over every arm against the first.

        None unless two arms share enough tasks.
        """
        first, *others = self._arms.values()
        matches = list(Baselines.of(self._arms).matches.values())
        matches = matches or [Match.of(arm, first) for arm in others]
        found = [each for m in matches if m.is_measured and (each := variation_of(m))]
        if not found:
            return None
        parts = {
            name: math.sqrt(fmean(getattr(each, name) ** 2 for each in found))
            for name in Variation.model_fields
        }
        return Variation(**parts)

    def costs_like(
        self, name: str, setting: str, players: Sequence[str], agents: int
    ) -> TaskCosts | None:
        """For an arm, from the nearest episodes by the same agents and models, seat for seat.

        `players` is its usual team. Its design may have more `agents`, as with several attempts.
        """
        by_them = [each for each in self._priced if set(each.players) == set(players)]
        in_setting = [each for each in by_them if each.setting == setting]
        of_one_stage = [each for each in by_them if not each.folder.shape.staged]
        nearest = [each for each in in_setting if each.arm == name] or in_setting or of_one_stage
        seats = len(players) if in_setting else agents
        costs = [(e.pair[:2], (e.cost or 0) * seats / len(e.players)) for e in nearest]
        return TaskCosts(costs) if costs else None

    def pair_cost(self, task: TaskKey) -> float:
        """Of one more pair of this task, attempted once in each of the pilot's arms."""
        return sum(
            TaskCosts([(each.pair[:2], each.cost or 0) for each in arm]).of(task)
            for arm in grouped(self._priced, lambda e: e.arm).values()
        )
