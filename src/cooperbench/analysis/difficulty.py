"""A pair's difficulty, and how much of solo's success a team retains across difficulty.

Sorting episodes by their own outcomes finds a large effect in coin flips: solo passes all of the
"easy" pairs and none of the "hard" ones. So each solo episode is sorted by the other solo episodes
of its pair, from other repeats or other arms, and the team's result on that pair goes with it.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from cooperbench.analysis import stats
from cooperbench.analysis.estimates import Match, Rate, changed_tasks, grouped
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.episodes import Episode, PairKey

_BUCKETS = 10


def midpoints(solo_episodes: Sequence[Episode]) -> dict[Path, float]:
    """The middle of each solo episode's bucket, by the episode's path.

    Difficulty is 1 less the mean over arms of the pair's success in its other graded episodes,
    rescaled to [0, 1]. A pair needs two graded episodes, on the same files, to have any.
    """
    raw = {}
    judged = (each for each in solo_episodes if each.outcome != "ungraded")
    for attempts in grouped(judged, lambda e: e.pair).values():
        graded = [each for each in attempts if each.graded]
        is_changed = changed_tasks(attempts)
        for episode in attempts:
            alike = [each for each in graded if not (is_changed and changed_tasks([each, episode]))]
            if len(alike) < 2:
                continue
            others = grouped((each for each in alike if each is not episode), lambda e: e.arm)
            success = [fmean([e.outcome == "pass" for e in arm]) for arm in others.values()]
            raw[episode.path] = 1 - fmean(success)
    low, high = min(raw.values(), default=0), max(raw.values(), default=0)
    found = {}
    for path, value in raw.items():
        scaled = (value - low) / (high - low) if high > low else value
        # Rounded first, so that 1 - 0.9 falls in the bucket that starts at 0.1.
        found[path] = (min(int(round(scaled * _BUCKETS, 9)), _BUCKETS - 1) + 0.5) / _BUCKETS
    return found


def by_difficulty(match: Match, difficulty: Mapping[Path, float]) -> dict[float, Match]:
    """A match of solo with a team, split by the midpoints of the buckets that are not empty.

    A pair's solo episodes may fall in several buckets. It weighs in each by their share.
    """
    solo = [each for each in match.first if each.path in difficulty]
    attempts = Counter((each.pair, each.arm) for each in solo)
    buckets = {}
    for midpoint, episodes in sorted(grouped(solo, lambda e: difficulty[e.path]).items()):
        scores: dict[PairKey, tuple[float, float]] = {}
        weights = []
        for pair, in_bucket in grouped(episodes, lambda e: e.pair).items():
            shares = [1 / attempts[pair, each.arm] for each in in_bucket]
            success = fmean([each.outcome == "pass" for each in in_bucket], shares)
            scores[pair] = success, match.scores[pair][1]
            weights.append(sum(shares))
        team = [each for each in match.second if each.pair in scores]
        buckets[midpoint] = Match(episodes, team, scores, 0, weights)
    return buckets


class Bucket(Record):
    midpoint: float
    solo: Rate
    team: Rate
    # The heights of the curves. They weigh pairs, where the rates above count episodes.
    solo_mean: float = 0.0
    team_mean: float = 0.0


class Curve(Record):
    buckets: list[Bucket]  # empty ones are skipped. There are none without a second solo episode
    solo_area: float
    team_area: float
    retention: float | None
    clustered: Interval | None = None  # of the retention

    @classmethod
    def of(cls, matches: Mapping[float, Match]) -> "Curve":
        solo_area, team_area = _areas(matches)
        retention = team_area / solo_area if solo_area else None
        buckets = [
            Bucket(
                midpoint=midpoint,
                solo=Rate.of(match.first),
                team=Rate.of(match.second),
                solo_mean=match.means[0],
                team_mean=match.means[1],
            )
            for midpoint, match in matches.items()
        ]
        return cls(
            buckets=buckets,
            solo_area=solo_area,
            team_area=team_area,
            retention=retention,
            clustered=None if retention is None else _retention_interval(matches, retention),
        )


def _areas(matches: Mapping[float, Match], without_task: Hashable = None) -> tuple[float, float]:
    points, solo, team = [], [], []
    for midpoint, match in matches.items():
        assert match.pair_weights
        weights = [
            0 if pair[:2] == without_task else weight
            for pair, weight in zip(match.scores, match.pair_weights, strict=True)
        ]
        if any(weights):
            points.append(midpoint)
            solo.append(fmean([score[0] for score in match.scores.values()], weights))
            team.append(fmean([score[1] for score in match.scores.values()], weights))
    return stats.area(points, solo), stats.area(points, team)


def _retention_interval(matches: Mapping[float, Match], retention: float) -> Interval | None:
    """From the jackknife over tasks. None if the curve does not survive the loss of a task."""
    pairs = {pair for match in matches.values() for pair in match.scores}
    sizes = Counter(pair[:2] for pair in sorted(pairs))
    areas = [_areas(matches, task) for task in sizes]
    if not all(solo for solo, _ in areas):
        return None
    variance = stats.jackknife_variance([team / solo for solo, team in areas])
    if variance < 1e-12:
        return None
    freedom = stats.degrees_of_freedom(list(sizes.values()))
    low, high = stats.Precision(math.sqrt(variance), freedom).interval(retention)
    return max(0.0, low), high
