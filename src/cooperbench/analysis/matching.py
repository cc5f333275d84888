"""Two sets of episodes, matched pair by pair."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from cooperbench.analysis.endpoints import Measure, passed
from cooperbench.analysis.facts import Facts, PairKey, changed_tasks
from cooperbench.errors import InputError

Arms = Mapping[str, Sequence[Facts]]  # episodes by their arm's name
_K = TypeVar("_K", bound=Hashable)


def grouped(episodes: Iterable[Facts], key: Callable[[Facts], _K]) -> dict[_K, list[Facts]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return dict(groups)


def complete_pairs(episodes: Sequence[Facts]) -> set[PairKey]:
    """The pairs that are graded in every run, arm and repeat."""
    rounds = grouped(episodes, lambda e: (e.run, e.arm, e.repeat))
    graded = {key: {e.pair for e in each if e.graded} for key, each in rounds.items()}
    if pairs := set.intersection(*graded.values()):
        return pairs
    run, arm, repeat = fewest = min(graded, key=lambda key: len(graded[key]))
    raise InputError(
        "No pair is graded in every run, so --complete leaves nothing. The fewest, "
        f"{len(graded[fewest])}, are graded in {run} ({arm}, repeat {repeat})."
    )


def pair_means(episodes: Sequence[Facts], measure: Measure = passed) -> dict[PairKey, float]:
    """Each pair's mean over its episodes.

    Episodes of several arms, as in a mixed team's baseline, give the mean of the arms' own means,
    on the pairs that all of them have. So no arm weighs more for having more repeats. A task whose
    files differ between the arms is left out.
    """
    values: dict[str, dict[PairKey, list[float]]] = {}
    for episode in episodes:
        of_arm = values.setdefault(episode.arm, {})
        if (value := measure(episode)) is not None:
            of_arm.setdefault(episode.pair, []).append(value)
    arms = list(values.values())
    shared = set.intersection(*map(set, arms)) if arms else set()
    changed = changed_tasks(episodes)
    pairs = sorted(pair for pair in shared if pair[:2] not in changed)
    return {pair: fmean([fmean(arm[pair]) for arm in arms]) for pair in pairs}


@dataclass(frozen=True)
class Match:
    """Two sets of episodes, cut down to the pairs that both have a value for, on the same files."""

    first: list[Facts]
    second: list[Facts]
    scores: dict[PairKey, tuple[float, float]]
    unmatched: int
    pair_weights: list[float] | None = None  # in the order of `scores`. None: all weigh the same
    measure: Measure = passed

    @classmethod
    def of(
        cls, first: Sequence[Facts], second: Sequence[Facts], measure: Measure = passed
    ) -> "Match":
        ours, theirs = pair_means(first, measure), pair_means(second, measure)
        changed = changed_tasks([*first, *second])
        shared = [pair for pair in ours if pair in theirs and pair[:2] not in changed]
        scores = {pair: (ours[pair], theirs[pair]) for pair in shared}
        return cls(
            [each for each in first if each.pair in scores],
            [each for each in second if each.pair in scores],
            scores,
            len({each.pair for each in (*first, *second)}) - len(scores),
            measure=measure,
        )

    @property
    def means(self) -> tuple[float, float]:
        """A pair weighs no more for having been attempted more often."""
        first, second = zip(*self.scores.values(), strict=True)
        return fmean(first, self.pair_weights), fmean(second, self.pair_weights)

    @property
    def is_measured(self) -> bool:
        """Whether some pair has more than errors on both sides. Errors alone compare nothing."""
        first, second = (
            {each.pair for each in side if each.standing != "error"}
            for side in (self.first, self.second)
        )
        return bool(first & second)

    def without_errors(self) -> "Match | None":
        """The same match of passes, on graded episodes alone. None if that changes nothing."""
        if self.pair_weights or all(e.standing != "error" for e in (*self.first, *self.second)):
            return None
        graded = Match.of(self.first, self.second, lambda e: passed(e) if e.graded else None)
        return graded if graded.scores else None
