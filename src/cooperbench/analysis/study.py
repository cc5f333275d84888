"""Every figure of a report, as one record. `report --format json` prints it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from cooperbench.analysis import power
from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.arms import arms_of, find_arm
from cooperbench.analysis.caveats import about_rules, warnings_for
from cooperbench.analysis.contrasts import (
    Contrast,
    Leaderboard,
    contrasts_of,
    leaderboards_of,
    name_of,
    partner_contrasts,
)
from cooperbench.analysis.deficit import Baselines, Deficit, parts_of
from cooperbench.analysis.difficulty import Curve, by_difficulty, midpoints
from cooperbench.analysis.estimates import Arms, Difference, Match, Rate, complete_pairs, grouped
from cooperbench.analysis.table import Scope, names_of
from cooperbench.core.errors import InputError
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import RunDir

_GOLD = {True: "conflict", False: "merge cleanly", None: None}
_GROUPINGS: dict[str, Callable[[Episode], str | None]] = {
    "repository": lambda e: e.repo,
    "language": lambda e: e.language,
    "gold patches": lambda e: _GOLD[e.gold_conflict],
    "pairing": lambda e: None if e.is_solo else " + ".join(e.players),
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
    difficulty = midpoints([each for arm in played.values() for each in arm if each.is_solo])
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
