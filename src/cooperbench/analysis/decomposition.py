"""Where a deficit comes from: parts that sum to it, each with its interval."""

from statistics import fmean
from typing import Literal

from cooperbench.analysis import stats
from cooperbench.analysis.endpoints import Measure
from cooperbench.analysis.estimates import Estimate
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.matching import Match, pair_means
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.verdicts import Criterion

Stage = Literal[Criterion, "errors"]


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
    failures = [each for each in graded if each.standing == "fail"]
    if any(each.own_tests is None for each in failures or graded):
        return []
    parts = [
        _against_solo(match, "own_tests"),
        _of_teams_alone(match, "merge"),
        _of_teams_alone(match, "merged_tests"),
    ]
    if any(each.standing == "error" for each in (*match.first, *match.second)):
        parts.append(_against_solo(match, "errors"))
    return parts


def _lost_at(stage: Stage) -> Measure:
    def measure(episode: Facts) -> float | None:
        if episode.standing == "ungraded":
            return None
        if episode.standing == "error":
            return stage == "errors"
        if episode.standing == "fail" and episode.is_solo:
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
    judged = sum(each.standing != "ungraded" for each in match.second)
    share = fmean(lost.values())
    interval = stats.clustered_rate(list(lost.values()), [pair[:2] for pair in lost], judged)
    return Part(stage=stage, solo_lost=0, team_lost=share, difference=share, clustered=interval)
