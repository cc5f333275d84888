"""What an arm gets for its money and its time: the figures that are no plain mean of a metric."""

import math
from collections.abc import Sequence
from statistics import fmean, median_low

from cooperbench.analysis import stats
from cooperbench.analysis.estimates import Match, grouped
from cooperbench.analysis.metrics import METRICS, Measure, passed
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record, total_cost
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import PairKey


class Statistic(Record):
    value: float
    clustered: Interval | None
    pairs: int
    tasks: int

    @classmethod
    def over(cls, pairs: Sequence[PairKey], value: float, interval: Interval | None) -> "Statistic":
        tasks = {pair[:2] for pair in pairs}
        return cls(value=value, clustered=interval, pairs=len(set(pairs)), tasks=len(tasks))


def passes_per_dollar(episodes: Sequence[Episode]) -> Statistic | None:
    """Errors are paid for, and ungraded episodes do not count. None if the cost is unknown or 0."""
    judged = [each for each in episodes if each.outcome != "ungraded"]
    if not (total := total_cost(each.attempt_cost for each in judged)):
        return None
    passes, costs = [e.outcome == "pass" for e in judged], [e.attempt_cost or 0 for e in judged]
    interval = stats.clustered_yield(passes, costs, [each.pair[:2] for each in judged])
    return Statistic.over([each.pair for each in judged], sum(passes) / total, interval)


def pass_at(episodes: Sequence[Episode]) -> dict[int, Statistic]:
    """For each k, the chance that any of k attempts at a pair passes. It takes repeats.

    So that the figures rise with k, all are on the pairs that have the usual number of attempts,
    or more. An error is an attempt that did not pass.
    """
    by_pair = grouped((each for each in episodes if each.outcome != "ungraded"), lambda e: e.pair)
    usual = median_low(map(len, by_pair.values())) if by_pair else 0
    counts = {
        pair: (len(attempts), sum(each.outcome != "pass" for each in attempts))
        for pair, attempts in by_pair.items()
        if len(attempts) >= usual > 1
    }
    found, attempts = {}, sum(tried for tried, _ in counts.values())
    for k in range(1, usual + 1) if counts else ():
        chances = [1 - math.comb(lost, k) / math.comb(tried, k) for tried, lost in counts.values()]
        interval = stats.clustered_rate(chances, [pair[:2] for pair in counts], attempts // k)
        found[k] = Statistic.over(list(counts), fmean(chances), interval)
    return found


def speed_up(solo: Sequence[Episode], team: Sequence[Episode]) -> Statistic | None:
    """Solo's mean time over the team's, on the graded episodes of matched pairs."""
    time = METRICS["time"].measure
    found = _ratio(Match.of(solo, team, lambda e: time(e) if e.graded else None).scores)
    if found and found.clustered:
        low, high = found.clustered
        return found.model_copy(update={"clustered": (max(0.0, low), high)})
    return found


def won_back(
    solo: Sequence[Episode],
    control: Sequence[Episode],
    team: Sequence[Episode],
    measure: Measure = passed,
) -> Statistic | None:
    """A team's gain over the control team, as a share of the control's deficit.

    It is on the pairs that all three have. None if the control has no deficit there.
    """
    gains, deficits = (Match.of(arm, control, measure).scores for arm in (team, solo))
    matched = Match.of(solo, team, measure).scores
    return _ratio(
        {
            pair: (passes - of_control, deficits[pair][0] - of_control)
            for pair, (passes, of_control) in gains.items()
            if pair in deficits and pair in matched
        }
    )


def _ratio(values: dict[PairKey, tuple[float, float]]) -> Statistic | None:
    """The sum of each pair's first value over that of its second, if the latter is positive."""
    above, below = [each[0] for each in values.values()], [each[1] for each in values.values()]
    if sum(below) < 1e-9:
        return None
    interval = stats.clustered_ratio(above, below, [pair[:2] for pair in values])
    return Statistic.over(list(values), sum(above) / sum(below), interval)
