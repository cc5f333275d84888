"""Rates, and differences between episodes that are matched pair by pair, with their intervals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from cooperbench.analysis import stats
from cooperbench.analysis.metrics import Measure, Metric, passed, without_errors
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import PairKey
from cooperbench.records.summary import Tally

Arms = Mapping[str, Sequence[Episode]]  # episodes by their arm's name
_K = TypeVar("_K", bound=Hashable)


def grouped(episodes: Iterable[Episode], key: Callable[[Episode], _K]) -> dict[_K, list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return dict(groups)


def changed_tasks(episodes: Iterable[Episode]) -> set[tuple[str, int]]:
    """The tasks whose descriptions or tests are known to differ between any of these episodes."""
    versions = {
        (each.repo, each.task_id, stage, checksum)
        for each in episodes
        for stage, checksum in (("played", each.played_checksum), ("graded", each.graded_checksum))
        if checksum
    }
    counts = Counter(version[:3] for version in versions)
    return {(repo, task_id) for (repo, task_id, _), count in counts.items() if count > 1}


def rounds_of(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """The episodes of each repeat of each arm of each run."""
    return list(grouped(episodes, lambda e: (e.run, e.arm, e.repeat)).values())


def complete_pairs(episodes: Sequence[Episode]) -> set[PairKey]:
    """The pairs that are graded in every round that has a verdict. Forks and swaps have no say."""
    played = [each for each in episodes if each.source is None] or episodes
    graded = [pairs for each in rounds_of(played) if (pairs := {e.pair for e in each if e.graded})]
    return set.intersection(*graded) if graded else set()


def pair_means(episodes: Sequence[Episode], measure: Measure = passed) -> dict[PairKey, float]:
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

    first: list[Episode]
    second: list[Episode]
    scores: dict[PairKey, tuple[float, float]]
    unmatched: int
    pair_weights: list[float] | None = None  # in the order of `scores`. None: all weigh the same
    measure: Measure = passed

    @classmethod
    def of(
        cls, first: Sequence[Episode], second: Sequence[Episode], measure: Measure = passed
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
            {each.pair for each in side if without_errors(self.measure)(each) is not None}
            for side in (self.first, self.second)
        )
        return bool(first & second)

    def without_errors(self) -> "Match | None":
        """The same match, with its errors left out. None if that changes nothing."""
        if self.pair_weights or all(e.outcome != "error" for e in (*self.first, *self.second)):
            return None
        graded = Match.of(self.first, self.second, without_errors(self.measure))
        return graded if graded.scores else None


class Rate(Record):
    counts: Tally
    rate: float | None
    pairs: int
    tasks: int
    wilson: Interval | None
    clustered: Interval | None

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Rate":
        counts = tally(episodes)
        judged = [each for each in episodes if each.outcome != "ungraded"]
        tasks = [each.pair[:2] for each in judged]
        return cls(
            counts=counts,
            rate=counts.rate,
            pairs=len({each.pair for each in judged}),
            tasks=len(set(tasks)),
            wilson=stats.wilson(counts.passed, counts.judged),
            clustered=stats.clustered_rate([each.outcome == "pass" for each in judged], tasks),
        )


class Mean(Record):
    """A metric's mean, over the episodes in which it was measured."""

    value: float
    episodes: int
    clustered: Interval | None = None

    @classmethod
    def of(cls, episodes: Sequence[Episode], metric: Metric) -> "Mean | None":
        measured = [(v, e.pair[:2]) for e in episodes if (v := metric.value(e)) is not None]
        if not (measured and metric.applies_to(episodes)):
            return None
        values, tasks = zip(*measured, strict=True)
        interval = stats.clustered_share if metric.unit == "share" else stats.clustered_mean
        return cls(value=fmean(values), episodes=len(values), clustered=interval(values, tasks))


class Estimate(Record):
    """First minus second, as a mean over the pairs that both have."""

    pairs: int
    tasks: int
    unmatched_pairs: int
    first_mean: float
    second_mean: float
    difference: float
    clustered: Interval | None
    p_value: float | None
    unit: str = "share"
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    # True for forks of one episode. `clustered` is then an interval over their repeats.
    over_repeats: bool = False
    within_task: Interval | None = None  # where all pairs are of one task: an interval over them

    @staticmethod
    def of_match(match: Match, unit: str = "share") -> "Estimate":
        tasks = [pair[:2] for pair in match.scores]
        first, second = match.means
        differences = [ours - theirs for ours, theirs in match.scores.values()]
        precision = stats.clustered_precision(differences, tasks, match.pair_weights)
        interval = precision.interval(first - second) if precision else None
        p_value = precision.p_value(first - second) if precision else None
        if precision is None and len(set(tasks)) > 1:
            # Every pair differs alike. No difference at all is a test too, and counts in a family.
            differs = abs(first - second) > 1e-12
            p_value = stats.unanimous_p_value(len(set(tasks))) if differs else 1.0
        within = None
        if len(set(tasks)) == 1:
            by_pair = stats.clustered_precision(differences, list(match.scores), match.pair_weights)
            within = by_pair.interval(first - second) if by_pair else None
        episodes = (*match.first, *match.second)
        if forks := len(tasks) == 1 and all(e.source and e.source.kind == "fork" for e in episodes):
            interval, p_value = _over_repeats(match, unit) or (None, None)
        return Estimate(
            pairs=len(tasks),
            tasks=len(set(tasks)),
            unmatched_pairs=match.unmatched,
            first_mean=first,
            second_mean=second,
            difference=first - second,
            clustered=stats.clipped(interval) if interval and unit == "share" else interval,
            p_value=p_value,
            unit=unit,
            over_repeats=forks,
            within_task=stats.clipped(within) if within and unit == "share" else within,
            standard_error=precision.standard_error if precision else None,
            degrees_of_freedom=precision.degrees_of_freedom if precision else None,
        )

    def detectable(self, comparisons: int = 1) -> float | None:
        """The smallest true difference that these pairs would show 80% of the time."""
        if self.standard_error is None or self.degrees_of_freedom is None:
            return None
        return stats.Precision(self.standard_error, self.degrees_of_freedom).detectable(comparisons)


class Difference(Estimate):
    """A difference in passes, with the episodes behind it.

    The two means equal the two rates if every pair was tried equally often.
    """

    first: Rate
    second: Rate
    without_errors: Estimate | None = None  # on the graded episodes, if there are errors too

    @classmethod
    def of(cls, match: Match) -> "Difference":
        graded = match.without_errors()
        return cls(
            **dict(Estimate.of_match(match)),
            first=Rate.of(match.first),
            second=Rate.of(match.second),
            without_errors=Estimate.of_match(graded) if graded else None,
        )


def tally(episodes: Sequence[Episode]) -> Tally:
    return Tally.of([each.outcome for each in episodes])


def _over_repeats(match: Match, unit: str) -> tuple[Interval, float] | None:
    """For two forks: the interval of first minus second, and its p-value.

    Forks of one episode share all that came before their step. After it their repeats are
    independent, so they are two samples. None without two repeats a side.
    """
    ours, theirs = (
        [value for each in side if (value := match.measure(each)) is not None]
        for side in (match.first, match.second)
    )
    if min(len(ours), len(theirs)) < 2:
        return None
    if unit == "share":
        return stats.two_shares(ours, theirs)
    precision, difference = stats.two_means(ours, theirs), fmean(ours) - fmean(theirs)
    return (precision.interval(difference), precision.p_value(difference)) if precision else None
