"""A rate and a paired difference, each with its counts and its intervals."""

from collections.abc import Sequence

from cooperbench.analysis import stats
from cooperbench.analysis.endpoints import Unit
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.forks import are_forks_of_one_pair, over_repeats
from cooperbench.analysis.matching import Match
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.summary import Tally


class Rate(Record):
    counts: Tally
    rate: float | None
    pairs: int
    tasks: int
    wilson: Interval | None
    clustered: Interval | None

    @classmethod
    def of(cls, episodes: Sequence[Facts]) -> "Rate":
        counts = tally(episodes)
        judged = [each for each in episodes if each.standing != "ungraded"]
        tasks = [each.pair[:2] for each in judged]
        return cls(
            counts=counts,
            rate=counts.rate,
            pairs=len({each.pair for each in judged}),
            tasks=len(set(tasks)),
            wilson=stats.wilson(counts.passed, counts.judged),
            clustered=stats.clustered_rate([each.standing == "pass" for each in judged], tasks),
        )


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
    unit: Unit = "share"
    standard_error: float | None = None
    degrees_of_freedom: float | None = None
    # True for forks of one episode. `clustered` is then an interval over their repeats.
    over_repeats: bool = False

    @staticmethod
    def of_match(match: Match, unit: Unit = "share") -> "Estimate":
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
        if forks := are_forks_of_one_pair([*match.first, *match.second]):
            test = over_repeats(match.first, match.second, match.measure, unit)
            interval, p_value = test or (None, None)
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


def tally(episodes: Sequence[Facts]) -> Tally:
    return Tally.of([each.standing for each in episodes])
