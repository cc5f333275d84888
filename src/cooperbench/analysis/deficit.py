"""A team's deficit: the solo arms that it is measured against, and the parts that sum to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from cooperbench.analysis import stats
from cooperbench.analysis.arms import differences_in_words
from cooperbench.analysis.contrasts import name_of
from cooperbench.analysis.difficulty import Curve
from cooperbench.analysis.estimates import (
    Arms,
    Difference,
    Estimate,
    Match,
    changed_tasks,
    pair_means,
)
from cooperbench.analysis.metrics import Measure
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.episodes import Episode, player
from cooperbench.records.identity import Identity, differences, members
from cooperbench.records.verdicts import Criterion

Stage = Literal[Criterion, "errors"]


@dataclass(frozen=True)
class Baselines:
    """Each team beside the solo arms that were played under the conditions of its members."""

    matches: dict[str, Match]  # solo first, by the team's name
    warnings: list[str]  # why a team has no deficit, or a doubtful one

    @classmethod
    def of(cls, arms: Arms) -> "Baselines":
        played = [arm for arm in arms.values() if arm[0].source is None]
        solos = [arm for arm in played if arm[0].is_solo]
        found = cls({}, [])
        for team in played:
            if solos and not team[0].is_solo:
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
    return parts


def _lost_at(stage: Stage) -> Measure:
    def measure(episode: Episode) -> float | None:
        if episode.outcome == "ungraded":
            return None
        if episode.outcome == "error":
            return stage == "errors"
        if episode.outcome == "fail" and episode.is_solo:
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
