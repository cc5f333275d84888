"""Agents and models ranked on the same pairs, with the differences that the data can show."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from cooperbench.analysis import stats
from cooperbench.analysis.arm_names import names_of_arms
from cooperbench.analysis.contrasts import ArmContrast, contrasts_of
from cooperbench.analysis.estimates import tally
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.matching import Arms, pair_means
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.identity import GRADING, TEAMS_ONLY, Identity, differences
from cooperbench.records.summary import Tally


class Entry(Record):
    arm: str
    players: list[str]
    rank: int  # by `rate`. Equal rates share a rank
    rate: float  # the mean over the board's pairs
    clustered: Interval | None
    counts: Tally
    beats: list[str]  # the arms that it is significantly above
    # The ranks that the significant differences leave open.
    best_rank: int
    worst_rank: int


class Leaderboard(Record):
    """Arms that play the same game with other agents or models, on the pairs that all have."""

    name: str
    pairs: int
    tasks: int
    pairs_left_out: int
    entries: list[Entry]
    contrasts: list[ArmContrast]  # of every two entries, the higher first, as one family

    @classmethod
    def of(cls, name: str, arms: Sequence[Sequence[Facts]]) -> "Leaderboard | None":
        """None unless two arms with graded episodes share a pair."""
        arms = [arm for arm in arms if any(each.graded for each in arm)]
        everything = [each for arm in arms for each in arm]
        shared = pair_means(everything).keys()
        if len(arms) < 2 or not shared:
            return None
        arms = [[each for each in arm if each.pair in shared] for arm in arms]
        arms.sort(key=_rate, reverse=True)
        rates = [_rate(arm) for arm in arms]
        contrasts = contrasts_of(list(itertools.combinations(arms, 2)), ["pass"])
        return cls(
            name=name,
            pairs=len(shared),
            tasks=len({pair[:2] for pair in shared}),
            pairs_left_out=len({each.pair for each in everything}) - len(shared),
            entries=[_entry(arm, rates, contrasts) for arm in arms],
            contrasts=contrasts,
        )


def leaderboards_of(arms: Arms) -> list[Leaderboard]:
    """A board for each game that several agents or models have played. Forks are on none."""
    games: list[list[Sequence[Facts]]] = []
    for arm in arms.values():
        if arm[0].source is None:
            for game in games:
                if not any(differences(_game(arm[0]), _game(other[0])) for other in game):
                    game.append(arm)
                    break
            else:
                games.append([arm])
    games = [game for game in games if len({frozenset(arm[0].players) for arm in game}) > 1]
    names = names_of_arms([[_without_players(game)] for game in games])
    boards = [Leaderboard.of(name, game) for name, game in zip(names, games, strict=True)]
    return [board for board in boards if board]


def _game(episode: Facts) -> Identity:
    """The conditions of a team's play and its grading, whoever plays."""
    names = (TEAMS_ONLY | GRADING | {"workload"}) - {"seat", "both_orders"}
    return {name: value for name, value in episode.conditions.items() if name in names}


def _without_players(game: Sequence[Sequence[Facts]]) -> Facts:
    """An episode that stands for a game, so that games can be named as arms are."""
    first = game[0][0]
    return replace(
        first,
        conditions=_game(first),
        players=("any",) * len(first.players),
        given_name=None,
        series=None,
    )


def _rate(arm: Sequence[Facts]) -> float:
    return round(fmean(pair_means(arm).values()), 12)  # so that equal rates compare equal


def _entry(arm: Sequence[Facts], rates: list[float], contrasts: Sequence[ArmContrast]) -> Entry:
    name, means, counts, rate = arm[0].arm, pair_means(arm), tally(arm), _rate(arm)
    findings = [each for each in contrasts if each.significant]
    beats = [each.against for each in findings if each.arm == name]
    tasks = [pair[:2] for pair in means]
    return Entry(
        arm=name,
        players=sorted(arm[0].players),
        rank=1 + rates.index(rate),
        rate=rate,
        clustered=stats.clustered_rate(list(means.values()), tasks, counts.judged),
        counts=counts,
        beats=beats,
        best_rank=1 + sum(each.against == name for each in findings),
        worst_rank=len(rates) - len(beats),
    )
