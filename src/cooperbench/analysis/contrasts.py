"""Arms set against each other, in families of tests with Holm's correction.

A family is what a command asks for, the arms of a swap, or a leaderboard.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from cooperbench.analysis import stats
from cooperbench.analysis.arms import names_of_arms
from cooperbench.analysis.estimates import Arms, Estimate, Match, Mean, grouped, pair_means, tally
from cooperbench.analysis.metrics import METRICS, passed_if_graded
from cooperbench.analysis.stats import Interval
from cooperbench.records.base import Record
from cooperbench.records.config import Experiment
from cooperbench.records.episodes import Episode, has_own_partners
from cooperbench.records.identity import GRADING, TEAMS_ONLY, Identity, differences, identity_of
from cooperbench.records.summary import Tally

Sides = tuple[Sequence[Episode], Sequence[Episode]]  # an arm, and what it is set against
_CONTROL = re.compile(r"(?<![a-z])(control|baseline)(?![a-z])", re.IGNORECASE)
TRADE_OFFS = ("cost", "time")  # the metrics that passes are weighed against


class Contrast(Record):
    """One arm minus another, at one endpoint."""

    arm: str
    against: str
    endpoint: str
    paired: Estimate | None  # None: no pair has this endpoint measured in both
    without_errors: Estimate | None = None  # if there are errors, and the endpoint counts them
    adjusted_p: float | None = None  # Holm's, over all the contrasts beside this one
    # The adjusted p is under 0.05, and stays so with the same sign when errors are left out.
    significant: bool = False
    detectable: float | None = None  # the difference that this family would show 80% of the time


def contrasts_of(sides: Sequence[Sides], endpoints: Sequence[str]) -> list[Contrast]:
    """Every comparison at every endpoint, as one family."""
    return _corrected([_contrast(*each, endpoint) for endpoint in endpoints for each in sides])


def name_of(episodes: Iterable[Episode]) -> str:
    """The name of an arm, or the names of those in a mixed team's baseline."""
    return " and ".join(dict.fromkeys(each.arm for each in episodes))


def _contrast(arm: Sequence[Episode], other: Sequence[Episode], name: str) -> Contrast:
    metric = METRICS[name]
    match = Match.of(arm, other, metric.value)
    is_measured = match.is_measured and metric.applies_to([*arm, *other])
    graded = match.without_errors() if metric.counts_errors else None
    return Contrast(
        arm=name_of(arm),
        against=name_of(other),
        endpoint=name,
        paired=Estimate.of_match(match, metric.unit) if is_measured else None,
        without_errors=Estimate.of_match(graded) if graded else None,
    )


def _corrected(family: Sequence[Contrast]) -> list[Contrast]:
    """The contrasts with their adjusted p-values, findings and detectable differences."""
    estimates = [each.paired for each in family]
    checks = [each.without_errors or each.paired for each in family]
    adjusted = stats.holm([each.p_value if each else None for each in estimates])
    checked = stats.holm([each.p_value if each else None for each in checks])
    tests = sum(p is not None for p in adjusted)
    found = []
    for contrast, check, p, check_p in zip(family, checks, adjusted, checked, strict=True):
        if contrast.paired and check and p is not None:
            same_sign = contrast.paired.difference * check.difference > 0
            holds = same_sign and check_p is not None and max(p, check_p) < stats.ALPHA
            detectable = contrast.paired.detectable(tests)
            update = {"adjusted_p": p, "significant": holds, "detectable": detectable}
            contrast = contrast.model_copy(update=update)
        found.append(contrast)
    return found


def controls_of(arms: Arms) -> dict[str, str]:
    """For each team that has a peer, the team that it is set against unless the user names one.

    Peers have the same players and as many features. The choice never looks at their results,
    since the worst of several arms would flatter the rest.
    """
    usual = identity_of(Experiment())

    def plainness(first: Episode) -> tuple[bool, int]:
        return not _CONTROL.search(first.arm), len(differences(first.conditions, usual))

    graded = (arm[0] for arm in arms.values() if any(each.graded for each in arm))
    teams = (first for first in graded if first.is_team and first.source is None)
    controls: dict[str, str] = {}
    for peers in grouped(teams, lambda e: (frozenset(e.players), len(e.features))).values():
        control = min(peers, key=plainness)
        controls |= {each.arm: control.arm for each in peers if each is not control}
    return controls


def partner_contrasts(arms: Arms) -> list[Contrast]:
    """Own minus swapped partners in each arm of a swap, for passes and clean merges, as one family.

    A pair's swapped episodes reuse a few patches, so they are far from independent. They count
    only through their mean, as one observation of that pair.
    """
    sides = []
    swapped = [arm for arm in arms.values() if arm[0].source and arm[0].source.kind == "swap"]
    for own in swapped:
        if own[0].source and has_own_partners(own[0].source):
            folders = {(each.run, each.folder.arm) for each in own}
            beside = [arm for arm in swapped if (arm[0].run, arm[0].folder.arm) in folders]
            sides += [(own, arm) for arm in beside if arm is not own]
    return contrasts_of(sides, ["pass", "merge"])


class Placing(Record):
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
    without_errors: float | None = None  # `rate` on its graded episodes, if there are errors too
    spent: dict[str, Mean] = {}  # of `TRADE_OFFS`, where they were measured


class Leaderboard(Record):
    """Arms in the order of their passes, on the pairs that all of them have."""

    name: str
    pairs: int
    tasks: int
    pairs_left_out: int
    entries: list[Placing]
    contrasts: list[Contrast]  # of every two entries, the higher first, as one family
    # By metric: the arms for which no other passes as often for less, or more often for as much.
    unbeaten: dict[str, list[str]] = {}

    @classmethod
    def of(cls, name: str, arms: Iterable[Sequence[Episode]]) -> "Leaderboard | None":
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
        entries = [_entry(arm, rates, contrasts) for arm in arms]
        return cls(
            name=name,
            pairs=len(shared),
            tasks=len({pair[:2] for pair in shared}),
            pairs_left_out=len({each.pair for each in everything}) - len(shared),
            entries=entries,
            contrasts=contrasts,
            unbeaten={metric: _unbeaten(entries, metric) for metric in TRADE_OFFS},
        )


def leaderboards_of(arms: Arms) -> list[Leaderboard]:
    """A board for each game that several agents or models have played. Forks are on none."""
    games: list[list[Sequence[Episode]]] = []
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


def _game(episode: Episode) -> Identity:
    """The conditions of a team's play and its grading, whoever plays."""
    names = (TEAMS_ONLY | GRADING | {"workload"}) - {"seat", "both_orders"}
    return {name: value for name, value in episode.conditions.items() if name in names}


def _without_players(game: Sequence[Sequence[Episode]]) -> Episode:
    """An episode that stands for a game, so that games can be named as arms are."""
    first = game[0][0]
    return replace(
        first,
        conditions=_game(first),
        players=("any",) * len(first.players),
        given_name=None,
        series=None,
    )


def _rate(arm: Sequence[Episode]) -> float:
    return round(fmean(pair_means(arm).values()), 12)  # so that equal rates compare equal


def _entry(arm: Sequence[Episode], rates: list[float], contrasts: Sequence[Contrast]) -> Placing:
    name, means, counts, rate = arm[0].arm, pair_means(arm), tally(arm), _rate(arm)
    findings = [each for each in contrasts if each.significant]
    beats = [each.against for each in findings if each.arm == name]
    tasks, graded = [pair[:2] for pair in means], pair_means(arm, passed_if_graded)
    return Placing(
        arm=name,
        players=sorted(arm[0].players),
        rank=1 + rates.index(rate),
        rate=rate,
        clustered=stats.clustered_rate(list(means.values()), tasks, counts.judged),
        counts=counts,
        beats=beats,
        best_rank=1 + sum(each.against == name for each in findings),
        worst_rank=len(rates) - len(beats),
        without_errors=fmean(graded.values()) if graded and counts.errors else None,
        spent={name: mean for name in TRADE_OFFS if (mean := Mean.of(arm, METRICS[name]))},
    )


def _unbeaten(entries: Sequence[Placing], metric: str) -> list[str]:
    places = {
        e.arm: (e.rate, round(e.spent[metric].value, 12)) for e in entries if metric in e.spent
    }
    return [
        arm
        for arm, (rate, spent) in places.items()
        if not any(r >= rate and s <= spent and (r, s) != (rate, spent) for r, s in places.values())
    ]
