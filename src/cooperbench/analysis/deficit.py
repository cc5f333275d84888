"""A team's deficit: its solo baseline, the parts that sum to it, and how it grows with difficulty.

Sorting episodes by their own outcomes finds a large effect in coin flips: solo passes all of the
"easy" pairs and none of the "hard" ones. So a solo episode's difficulty comes from the other solo
episodes of its pair, in other repeats or arms, and the team's result on that pair goes with it.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import Field

from cooperbench.analysis import stats
from cooperbench.analysis.arms import differences_in_words
from cooperbench.analysis.contrasts import name_of
from cooperbench.analysis.efficiency import Statistic
from cooperbench.analysis.estimates import (
    Arms,
    Difference,
    Estimate,
    Match,
    Rate,
    changed_tasks,
    grouped,
    pair_means,
)
from cooperbench.analysis.metrics import Measure
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.episodes import Episode, player
from cooperbench.records.identity import Identity, differences, members
from cooperbench.records.rundir import PairKey
from cooperbench.records.verdicts import Criterion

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


Stage = Literal[Criterion, "errors"]


@dataclass(frozen=True)
class Baselines:
    """Each team beside the solo arms that were played under the conditions of its members."""

    matches: dict[str, Match]  # solo first, by the team's name
    warnings: list[str]  # why a team has no deficit, or a doubtful one

    @classmethod
    def of(cls, arms: Arms) -> "Baselines":
        played = [arm for arm in arms.values() if arm[0].source is None]
        solos = [arm for arm in played if not arm[0].is_team]
        found = cls({}, [])
        for team in played:
            if solos and team[0].is_team:
                found._add(team, solos)
        return found

    def _add(self, team: Sequence[Episode], solos: Sequence[Sequence[Episode]]) -> None:
        name, baseline = team[0].arm, list[Episode]()
        for member in members(team[0].conditions):
            fitting = [solo for solo in solos if not differences(solo[0].conditions, member)]
            if not fitting:
                self.warnings.append(f"{name} has no deficit: {_why_none(member, solos)}")
                return
            fitting.sort(key=lambda solo: _closeness(solo, team), reverse=True)
            baseline += fitting[0]
            if fitting[1:] and _closeness(fitting[0], team)[:2] == _closeness(fitting[1], team)[:2]:
                self.warnings.append(
                    f"{name} is set against {fitting[0][0].arm}, but {fitting[1][0].arm} would "
                    "fit too. Pool them with --arm, or choose one with --against."
                )
        match = Match.of(baseline, team)
        if match.is_measured:
            self.matches[name] = match
        else:
            same = " on the same task files" if changed_tasks([*baseline, *team]) else ""
            self.warnings.append(
                f"{name} has no deficit: no pair is graded{same} both in it and in "
                f"{name_of(baseline)}."
            )


def _closeness(solo: Sequence[Episode], team: Sequence[Episode]) -> tuple[bool, bool, int]:
    """Prefer an arm with results on the team's pairs, then one of its run, then the larger."""
    pairs, runs = {each.pair for each in team}, {each.run for each in team}
    changed = changed_tasks([*solo, *team])
    shared = sum(e.graded and e.pair in pairs and e.pair[:2] not in changed for e in solo)
    return shared > 0, any(each.run in runs for each in solo), shared


def _why_none(member: Identity, solos: Sequence[Sequence[Episode]]) -> str:
    who = player(member.get("agent"), member.get("model"))
    same_player = [solo[0] for solo in solos if solo[0].players[0] == who]
    if not same_player:
        return f"there is no solo arm of {who}."
    nearest = min(same_player, key=lambda solo: len(differences(solo.conditions, member)))
    listed = "; ".join(differences_in_words(nearest.conditions, member))
    return (
        f"{nearest.arm} differs from it in {listed}, so a gap need not come from teamwork. "
        "--against compares them all the same."
    )


class Part(Record):
    """The share of a team's episodes that is lost at one stage, less solo's share."""

    stage: Stage
    solo_lost: float
    team_lost: float
    difference: float
    clustered: Interval | None


def parts_of(match: Match) -> list[Part]:
    """Split solo minus team by the first criterion that each failure missed.

    A solo agent has nothing to merge, so all its failures are failures to build the features.
    Without own-test results, a team that could not build its features would be blamed for its
    merge, so there are no parts.
    """
    graded = [each for each in match.second if each.graded]
    failures = [each for each in graded if each.outcome == "fail"]
    if any(each.own_tests is None for each in failures or graded):
        return []
    parts = [
        _against_solo(match, "own_tests"),
        _of_teams_alone(match, "merge"),
        _of_teams_alone(match, "merged_tests"),
    ]
    if any(each.outcome == "error" for each in (*match.first, *match.second)):
        parts.append(_against_solo(match, "errors"))
    # A part may be the whole deficit, and one figure has one interval.
    whole = Estimate.of_match(match)
    return [
        part.model_copy(update={"clustered": whole.clustered})
        if part.difference and math.isclose(part.difference, whole.difference)
        else part
        for part in parts
    ]


def _lost_at(stage: Stage) -> Measure:
    def measure(episode: Episode) -> float | None:
        if episode.outcome == "ungraded":
            return None
        if episode.outcome == "error":
            return stage == "errors"
        if episode.outcome == "fail" and not episode.is_team:
            return stage == "own_tests"
        return stage == episode.lost_at

    return measure


def _against_solo(match: Match, stage: Stage) -> Part:
    estimate = Estimate.of_match(Match.of(match.second, match.first, _lost_at(stage)))
    return Part(
        stage=stage,
        solo_lost=estimate.second_mean,
        team_lost=estimate.first_mean,
        difference=estimate.difference,
        clustered=estimate.clustered,
    )


def _of_teams_alone(match: Match, stage: Stage) -> Part:
    """Solo loses nothing here, so the part is a rate, and its interval is a rate's."""
    lost = pair_means(match.second, _lost_at(stage))
    judged = sum(each.outcome != "ungraded" for each in match.second)
    share = fmean(lost.values())
    interval = stats.clustered_rate(list(lost.values()), [pair[:2] for pair in lost], judged)
    return Part(stage=stage, solo_lost=0, team_lost=share, difference=share, clustered=interval)


class Deficit(Record):
    solo: str
    team: str
    paired: Difference  # solo minus team
    curve: Curve
    parts: list[Part] = []  # they sum to the deficit. There are none without own-test results
    detectable: float | None = None  # the deficit that these pairs would show 80% of the time
    speed_up: Statistic | None = None
    control: str | None = None  # another team with this baseline, whose deficit is to be won back
    won_back: Statistic | None = None  # None: the control has no deficit
    won_back_without_errors: Statistic | None = None  # if there are errors
    won_back_has_errors: bool = Field(default=False, exclude=True)
