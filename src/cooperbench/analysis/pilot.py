"""What a pilot run says of a study to come: how its differences vary, and what it will cost."""

import math
from collections.abc import Sequence
from statistics import fmean

from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.baselines import Baselines
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.matching import Match, grouped
from cooperbench.analysis.power import Variation, variation_of
from cooperbench.errors import InputError
from cooperbench.spec.settings import SETTINGS

TaskKey = tuple[str, int]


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
    def __init__(self, episodes: Sequence[Facts]) -> None:
        played = [each for each in episodes if each.source is None]
        if not any(each.finished for each in played):
            raise InputError("The pilot has no finished episode. A fork or a swap is no pilot.")
        self._arms = arms_of(played)
        # An independent pair's cost is a share of builds, which says little of any other study.
        self._priced = [
            each
            for arm in self._arms.values()
            for each in arm
            if each.finished and each.cost is not None and not SETTINGS[each.setting].builds_once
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

    def costs_like(self, name: str, setting: str, players: Sequence[str]) -> TaskCosts | None:
        """For an arm, from the nearest episodes by the same agents and models, seat for seat."""
        by_them = [each for each in self._priced if set(each.players) == set(players)]
        in_setting = [each for each in by_them if each.setting == setting]
        nearest = [each for each in in_setting if each.arm == name] or in_setting or by_them
        costs = [(e.pair[:2], (e.cost or 0) * len(players) / len(e.players)) for e in nearest]
        return TaskCosts(costs) if costs else None

    def pair_cost(self, task: TaskKey) -> float:
        """Of one more pair of this task, attempted once in each of the pilot's arms."""
        return sum(
            TaskCosts([(each.pair[:2], each.cost or 0) for each in arm]).of(task)
            for arm in grouped(self._priced, lambda e: e.arm).values()
        )
