"""Every figure of `report` or `compare`, as the record that `--json` prints.

A comparison is a report of two arms, one from each set of runs, with the pairs that flipped.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from cooperbench.analysis import power
from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.arms import arms_of, differences_in_words, find_arm
from cooperbench.analysis.caveats import about_rules, warnings_for
from cooperbench.analysis.contrasts import (
    Contrast,
    Leaderboard,
    contrasts_of,
    leaderboards_of,
    name_of,
    partner_contrasts,
)
from cooperbench.analysis.deficit import (
    Baselines,
    Curve,
    Deficit,
    by_difficulty,
    midpoints,
    parts_of,
)
from cooperbench.analysis.estimates import (
    Arms,
    Difference,
    Match,
    Rate,
    changed_tasks,
    complete_pairs,
    grouped,
    tally,
)
from cooperbench.analysis.table import Scope, names_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.episodes import Episode, pair_label
from cooperbench.records.identity import Identity, without
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import Tally

_GOLD = {True: "conflict", False: "merge cleanly", None: None}
_GROUPINGS: dict[str, Callable[[Episode], str | None]] = {
    "repository": lambda e: e.repo,
    "language": lambda e: e.language,
    "gold patches": lambda e: _GOLD[e.gold_conflict],
    "pairing": lambda e: " + ".join(e.players) if e.is_team else None,
}


class Slice(Record):
    """One row of a breakdown. It holds the matched pairs, where the team has a solo baseline."""

    by: str
    group: str
    arm: str
    success: Rate
    paired: Difference | None


def _slices_of(episodes: Sequence[Episode], solo: Sequence[Episode] = ()) -> Iterator[Slice]:
    for by, key in _GROUPINGS.items():
        groups = grouped(episodes, key)
        if set(groups) == {None}:
            continue
        for group in sorted(groups, key=lambda group: (group is None, group or "")):
            match = replace(Match.of(solo, groups[group]), unmatched=0)
            yield Slice(
                by=by,
                group=group or "unknown",
                arm=episodes[0].arm,
                success=Rate.of(groups[group]),
                paired=Difference.of(match) if match.is_measured else None,
            )


def _difficulty_slices(buckets: Mapping[float, Match]) -> Iterator[Slice]:
    for midpoint, match in buckets.items():
        paired = Difference.of(match)
        yield Slice(
            by="difficulty",
            group=f"{midpoint - 0.05:.1f} to {midpoint + 0.05:.1f}",
            arm=match.second[0].arm,
            success=paired.second,
            paired=paired if match.is_measured else None,
        )


class Detectable(Record):
    """The smallest difference in passes that each comparison would show 80% of the time."""

    difference: float  # for the least precise comparison, and so for them all
    least: float  # for the most precise one
    # "assumed": nothing in the report shows how differences vary, so `power.ASSUMED` stands in.
    basis: Literal["observed", "assumed"]


class Study(Record):
    format: int = FORMAT
    runs: list[str]
    complete: bool
    pairs: int
    tasks: int
    pairs_left_out: int
    warnings: list[str]
    arms: list[Arm]
    deficits: list[Deficit]
    breakdowns: list[Slice]
    as_logged: bool = False
    selection: str | None = None
    against: str | None = None
    contrasts: list[Contrast] = []
    leaderboards: list[Leaderboard] = []
    swaps: list[Contrast] = []  # own minus swapped partners
    detectable: Detectable | None = None  # None: one task shows no difference, however large


def study(
    runs: Sequence[RunDir],
    scope: Scope | None = None,
    *,
    against: str | None = None,
    endpoints: Sequence[str] = (),
) -> Study:
    scope = scope or Scope()
    whole = arms_of(scope.read(runs))
    everything = [each for arm in whole.values() for each in arm]
    all_pairs = {each.pair for each in everything}
    played = [each for each in everything if each.source is None]
    pairs = complete_pairs(played or everything) if scope.complete else all_pairs
    arms = {name: [each for each in arm if each.pair in pairs] for name, arm in whole.items()}
    arms = {name: arm for name, arm in arms.items() if arm}

    baselines = Baselines.of(arms)
    deficits, breakdowns = _deficits_and_breakdowns(arms, baselines.matches)
    against = None if against is None else find_arm(arms, against)
    contrasts = _contrasts(arms, list(baselines.matches.values()), against, endpoints)
    leaderboards = leaderboards_of(arms)
    swaps = partner_contrasts(arms)
    ranked = [contrast for board in leaderboards for contrast in board.contrasts]
    warnings = [*warnings_for(runs, list(arms.values())), *baselines.warnings]
    if against is not None:
        warnings += about_rules(list(arms.values()))
    return Study(
        runs=names_of(runs),
        complete=scope.complete,
        pairs=len(pairs),
        tasks=len({pair[:2] for pair in pairs}),
        pairs_left_out=len(all_pairs - pairs),
        warnings=warnings,
        arms=[Arm.of(whole[name], pairs) for name in arms],
        deficits=deficits,
        breakdowns=breakdowns,
        as_logged=scope.as_logged,
        selection=scope.selection,
        against=against,
        contrasts=contrasts,
        leaderboards=leaderboards,
        swaps=swaps,
        detectable=_detectable(arms, deficits, [*contrasts, *ranked, *swaps]),
    )


def _deficits_and_breakdowns(
    arms: Arms, matches: Mapping[str, Match]
) -> tuple[list[Deficit], list[Slice]]:
    played = {name: arm for name, arm in arms.items() if arm[0].source is None}
    difficulty = midpoints([each for arm in played.values() for each in arm if not each.is_team])
    in_baselines = {each.arm for match in matches.values() for each in match.first}
    deficits, breakdowns = list[Deficit](), list[Slice]()
    for name, arm in played.items():
        if match := matches.get(name):
            buckets, paired = by_difficulty(match, difficulty), Difference.of(match)
            deficits.append(
                Deficit(
                    solo=name_of(match.first),
                    team=name,
                    paired=paired,
                    curve=Curve.of(buckets),
                    parts=parts_of(match),
                    detectable=paired.detectable(),
                )
            )
            breakdowns += [*_slices_of(match.second, match.first), *_difficulty_slices(buckets)]
        elif name not in in_baselines and any(each.graded for each in arm):
            breakdowns += _slices_of(arm)
    return deficits, breakdowns


def _contrasts(
    arms: Arms, deficits: Sequence[Match], against: str | None, endpoints: Sequence[str]
) -> list[Contrast]:
    """Every arm against the one named. With endpoints alone, each team against its baseline."""
    if against is not None:
        sides = [(arm, arms[against]) for name, arm in arms.items() if name != against]
        if not sides:
            raise InputError(f"There is no arm to set against {against}: it is the only one.")
        return contrasts_of(sides, endpoints or ["pass"])
    if endpoints and not deficits:
        raise InputError(f"No team has a solo baseline. Give --against one of: {', '.join(arms)}.")
    return contrasts_of([(match.second, match.first) for match in deficits], endpoints)


def _detectable(
    arms: Arms, deficits: Sequence[Deficit], contrasts: Sequence[Contrast]
) -> Detectable | None:
    sizes = [each.detectable for each in deficits]
    sizes += [each.detectable for each in contrasts if each.endpoint == "pass"]
    if observed := [size for size in sizes if size is not None]:
        return Detectable(difference=max(observed), least=min(observed), basis="observed")
    graded = max(([each for each in arm if each.graded] for arm in arms.values()), key=len)
    pairs = {each.pair for each in graded}
    repeats = round(len(graded) / len(pairs)) if pairs else 1
    precision = power.ASSUMED.precision(power.task_sizes(pairs), repeats)
    if precision is None:
        return None
    size = precision.detectable()
    return Detectable(difference=size, least=size, basis="assumed")


class Flip(Record):
    """A pair on which the two sides' shares of passes differ."""

    pair: str
    a: Tally
    b: Tally
    change: float  # B minus A


class Counterparts(Record):
    """An arm of B beside the arm of A that it is compared with."""

    setting_a: str
    setting_b: str
    all_a: Tally  # unmatched pairs included
    all_b: Tally
    paired: Difference  # B minus A
    flips: list[Flip]
    arm_a: str = ""
    arm_b: str = ""
    players_a: list[str] = []
    players_b: list[str] = []
    differences: list[str] = []  # each recorded condition in which the two arms differ


class Comparison(Record):
    format: int = FORMAT
    a: str  # its runs' names, with commas between
    b: str
    warnings: list[str]
    contrasts: list[Counterparts]
    runs_a: list[str] = []
    runs_b: list[str] = []
    complete: bool = False
    pairs: int = 0
    pairs_left_out: int = 0  # by --complete
    as_logged: bool = False
    selection: str | None = None
    endpoints: list[Contrast] = []  # every contrast at every endpoint, as one family
    arms: list[Arm] = Field(default=[], exclude=True)  # to show. `report` gives them as JSON


def compare(
    a: Sequence[RunDir],
    b: Sequence[RunDir],
    scope: Scope | None = None,
    *,
    endpoints: Sequence[str] = (),
) -> Comparison:
    scope, runs = scope or Scope(), [*a, *b]
    names = names_of(runs)
    names_a, names_b = names[: len(a)], names[len(a) :]
    everything = [_pooled(each) for each in scope.read(runs)]
    all_pairs = {each.pair for each in everything}
    pairs = complete_pairs(everything) if scope.complete else all_pairs
    arms_a, arms_b = (
        arms_of([each for each in everything if each.run in side]) for side in (names_a, names_b)
    )

    contrasts, sides, shown = [], [], []
    for name_a, name_b in _counterparts(arms_a, arms_b):
        whole_a, whole_b = arms_a[name_a], arms_b[name_b]
        kept_b, kept_a = ([e for e in arm if e.pair in pairs] for arm in (whole_b, whole_a))
        if (match := Match.of(kept_b, kept_a)).is_measured:
            contrasts.append(_side_by_side(whole_a, whole_b, match))
            sides.append((kept_b, kept_a))
            for name, whole in ((f"A: {name_a}", whole_a), (f"B: {name_b}", whole_b)):
                shown.append(Arm.of(whole, pairs).model_copy(update={"name": name}))
    label_a, label_b = ", ".join(names_a), ", ".join(names_b)
    if not contrasts:
        same = ", on the same task files," if changed_tasks(everything) else ""
        raise InputError(
            f"{label_a} ({', '.join(arms_a)}) and {label_b} ({', '.join(arms_b)}) have no graded "
            f"pair in common{same} in arms that match. `report --against` compares any arms."
        )

    warnings = warnings_for(runs, [arm for both in sides for arm in both])
    warnings += [warning for both in sides for warning in about_rules(both)]
    for letter, arms, compared in (
        ("A", arms_a, {each.arm_a for each in contrasts}),
        ("B", arms_b, {each.arm_b for each in contrasts}),
    ):
        if alone := [name for name in arms if name not in compared]:
            warnings.append(f"Nothing on the other side matches {letter}'s {'; '.join(alone)}.")
    return Comparison(
        a=label_a,
        b=label_b,
        warnings=warnings,
        contrasts=contrasts,
        runs_a=names_a,
        runs_b=names_b,
        complete=scope.complete,
        pairs=len(pairs),
        pairs_left_out=len(all_pairs - pairs),
        as_logged=scope.as_logged,
        selection=scope.selection,
        endpoints=contrasts_of(sides, endpoints or ["pass"]),
        arms=shown,
    )


def _pooled(episode: Episode) -> Episode:
    """Runs on one side belong together whatever their names, if they differ in nothing known."""
    if episode.source and episode.source.kind == "fork":
        change = json.dumps(episode.source.model_dump(), sort_keys=True)
        conditions = episode.conditions | {"fork_digest": digest(change)}
        return replace(episode, given_name="fork", conditions=conditions)
    return replace(episode, series="side") if episode.series else episode


def _counterparts(a: Arms, b: Arms) -> list[tuple[str, str]]:
    """One arm on each side, whatever they are. Else arms of one name, or alone in their setting."""
    if len(a) == len(b) == 1:
        return list(zip(a, b, strict=True))
    found = []
    for name, arm in a.items():
        here, there = ([n for n in side if side[n][0].setting == arm[0].setting] for side in (a, b))
        if name in b:
            found.append((name, name))
        elif len(here) == len(there) == 1:
            found.append((name, there[0]))
    return sorted(found)


def _side_by_side(a: Sequence[Episode], b: Sequence[Episode], match: Match) -> Counterparts:
    return Counterparts(
        setting_a=a[0].setting,
        setting_b=b[0].setting,
        all_a=tally(a),
        all_b=tally(b),
        paired=Difference.of(match),
        flips=_flips(match),
        arm_a=a[0].arm,
        arm_b=b[0].arm,
        players_a=sorted(a[0].players),
        players_b=sorted(b[0].players),
        differences=differences_in_words(_conditions(a[0]), _conditions(b[0])),
    )


def _conditions(episode: Episode) -> Identity:
    """With what a fork changed, if it is one."""
    change = episode.source.change if episode.source else {}
    return without(episode.conditions, ["fork_digest"]) | {"change": change}


def _flips(match: Match) -> list[Flip]:
    b, a = (grouped(side, lambda e: e.pair) for side in (match.first, match.second))
    flips = [
        Flip(pair=pair_label(pair), a=tally(a[pair]), b=tally(b[pair]), change=new - old)
        for pair, (new, old) in match.scores.items()
        if new != old
    ]
    return sorted(flips, key=lambda flip: -flip.change)
