"""The effect of a change in a fork, with an interval over the repeats.

Forks of one episode share all that came before their step. After it their repeats are independent,
so they are two samples. The interval is about that one episode, and about no other pair.
"""

from collections.abc import Sequence
from statistics import fmean

from cooperbench.analysis import stats
from cooperbench.analysis.endpoints import Measure, Unit
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.stats import Interval


def are_forks_of_one_pair(episodes: Sequence[Facts]) -> bool:
    forks = all(each.source and each.source.kind == "fork" for each in episodes)
    return forks and len({each.pair for each in episodes}) == 1


def over_repeats(
    first: Sequence[Facts], second: Sequence[Facts], measure: Measure, unit: Unit
) -> tuple[Interval, float] | None:
    """The interval of first minus second, and its p-value. None without two repeats a side."""
    ours, theirs = (
        [value for each in side if (value := measure(each)) is not None] for side in (first, second)
    )
    if min(len(ours), len(theirs)) < 2:
        return None
    if unit == "share":
        return stats.two_shares(ours, theirs)
    precision, difference = stats.two_means(ours, theirs), fmean(ours) - fmean(theirs)
    return (precision.interval(difference), precision.p_value(difference)) if precision else None


def starting_point(episode: Facts) -> str | None:
    """Where a fork left its source, in words. None for any other episode."""
    source = episode.source
    if source is None or source.kind != "fork":
        return None
    origins = dict.fromkeys(f"{e.run} ({e.arm}, repeat {e.repeat})" for e in source.seats.values())
    step = " ".join(
        f"{key} {source.change[key]}" for key in ("seat", "step") if key in source.change
    )
    return f"{', '.join(origins)} at {step}" if step else ", ".join(origins)
