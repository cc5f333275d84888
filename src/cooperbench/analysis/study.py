"""Every figure of `report` or `compare`, as the record that `--json` prints.

A comparison is a report of two arms, one from each set of runs, with the pairs that flipped.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from cooperbench.analysis import power
from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.arms import arms_of, differences_in_words, find_arm
from cooperbench.analysis.caveats import about_rules, commonest_error, names_of_rounds, warnings_for
from cooperbench.analysis.contrasts import (
    Contrast,
    Leaderboard,
    contrasts_of,
    controls_of,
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
from cooperbench.analysis.efficiency import speed_up, won_back
from cooperbench.analysis.estimates import (
    Arms,
    Difference,
    Match,
    Rate,
    changed_tasks,
    complete_pairs,
    grouped,
    rounds_of,
    tally,
)
from cooperbench.analysis.metrics import passed_if_graded
from cooperbench.analysis.table import Scope, names_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.core.text import listed
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.episodes import Episode, series_of
from cooperbench.records.identity import Identity, without
from cooperbench.records.rundir import RunDir, pair_label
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
                paired=Difference.of(match) if match.scores else None,
            )


def _difficulty_slices(buckets: Mapping[float, Match]) -> Iterator[Slice]:
    for midpoint, match in buckets.items():
        paired = Difference.of(match)
        yield Slice(
            by="difficulty",
            group=f"{midpoint - 0.05:.1f} to {midpoint + 0.05:.1f}",
            arm=match.second[0].arm,
            success=paired.second,
            paired=paired,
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
    ranking: Leaderboard | None = None  # of all arms. None: no two are graded on shared pairs
    dataset_revisions: list[str] = []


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
    kept, warnings = _kept(everything, scope)
    arms = {name: [each for each in arm if each.path in kept] for name, arm in whole.items()}
    arms = {name: arm for name, arm in arms.items() if arm}
    pairs = {each.pair for each in everything if each.path in kept}

    baselines = Baselines.of(arms)
    against = None if against is None else find_arm(arms, against)
    controls = controls_of(arms)
    if against is not None and arms[against][0].is_team:
        controls = {name: against for name in arms if name != against}
    deficits, breakdowns = _deficits_and_breakdowns(arms, baselines.matches, controls)
    contrasts = _contrasts(arms, list(baselines.matches.values()), controls, against, endpoints)
    played = [arm for arm in arms.values() if arm[0].source is None]
    leaderboards = leaderboards_of(arms)
    swaps = partner_contrasts(arms)
    ranked = [contrast for board in leaderboards for contrast in board.contrasts]
    warnings += [*warnings_for(runs, list(arms.values())), *baselines.warnings]
    warnings += about_rules(played if against is None else list(arms.values()))
    return Study(
        runs=names_of(runs),
        complete=scope.complete,
        pairs=len(pairs),
        tasks=len({pair[:2] for pair in pairs}),
        pairs_left_out=len({each.pair for each in everything} - pairs),
        warnings=warnings,
        arms=[Arm.of(whole[name], kept) for name in arms],
        deficits=deficits,
        breakdowns=breakdowns,
        as_logged=scope.as_logged,
        selection=scope.selection,
        against=against,
        contrasts=contrasts,
        leaderboards=leaderboards,
        swaps=swaps,
        detectable=_detectable(arms, deficits, [*contrasts, *ranked, *swaps]),
        ranking=Leaderboard.of("all arms", played or arms.values()),
        dataset_revisions=_revisions(runs),
    )


def _kept(episodes: Sequence[Episode], scope: Scope) -> tuple[set[Path], list[str]]:
    """The episodes that --complete leaves, and a warning if it leaves out whole rounds."""
    if not scope.complete:
        return {each.path for each in episodes}, []
    rounds, pairs = rounds_of(episodes), complete_pairs(episodes)
    empty = [each for each in rounds if not any(episode.graded for episode in each)]
    graded = [found for each in rounds if (found := [e for e in each if e.graded])]
    if not graded:
        raise InputError("No episode is graded, so --complete leaves nothing.")
    if not pairs:
        first, *others = min(graded, key=len)
        raise InputError(
            "No pair is graded in every run, so --complete leaves nothing. The fewest, "
            f"{1 + len(others)}, are graded in {first.run} ({first.arm}, repeat {first.repeat})."
        )
    kept = {e.path for e in episodes if e.pair in pairs} - {e.path for each in empty for e in each}
    warning = (
        f"Nothing is graded in {names_of_rounds(empty, episodes)}, which --complete leaves out."
    )
    return kept, [warning] if empty else []


def _revisions(runs: Sequence[RunDir]) -> list[str]:
    configs = filter(None, (run.config() for run in runs))
    return sorted({config.dataset_revision for config in configs if config.dataset_revision})


def _deficits_and_breakdowns(
    arms: Arms, matches: Mapping[str, Match], controls: Mapping[str, str]
) -> tuple[list[Deficit], list[Slice]]:
    played = {name: arm for name, arm in arms.items() if arm[0].source is None}
    difficulty = midpoints([each for arm in played.values() for each in arm if not each.is_team])
    in_baselines = {each.arm for match in matches.values() for each in match.first}
    deficits, breakdowns = list[Deficit](), list[Slice]()
    for name, arm in played.items():
        if match := matches.get(name):
            buckets, paired = by_difficulty(match, difficulty), Difference.of(match)
            deficit = Deficit(
                solo=name_of(match.first),
                team=name,
                paired=paired,
                curve=Curve.of(buckets),
                parts=parts_of(match),
                detectable=paired.detectable(),
                speed_up=speed_up(match.first, match.second),
            )
            deficits.append(_with_won_back(deficit, match, matches.get(controls.get(name, ""))))
            breakdowns += [*_slices_of(match.second, match.first), *_difficulty_slices(buckets)]
        elif name not in in_baselines and any(each.graded for each in arm):
            breakdowns += _slices_of(arm)
    return deficits, breakdowns


def _with_won_back(deficit: Deficit, team: Match, control: Match | None) -> Deficit:
    """Both matches have solo first. Teams with different baselines have no deficit in common."""
    if control is None or name_of(control.first) != deficit.solo:
        return deficit
    arms = team.first, control.second, team.second
    has_errors = any(tally(arm).errors for arm in arms)
    found = {
        "control": name_of(control.second),
        "won_back": won_back(*arms),
        "won_back_without_errors": won_back(*arms, passed_if_graded) if has_errors else None,
        "won_back_has_errors": has_errors,
    }
    return deficit.model_copy(update=found)


def _contrasts(
    arms: Arms,
    deficits: Sequence[Match],
    controls: Mapping[str, str],
    against: str | None,
    endpoints: Sequence[str],
) -> list[Contrast]:
    """Every arm against the one named, or teams against solo at endpoints, or their controls."""
    if against is not None:
        sides = [(arm, arms[against]) for name, arm in arms.items() if name != against]
        if not sides:
            raise InputError(f"There is no arm to set against {against}: it is the only one.")
        return contrasts_of(sides, endpoints or ["pass"])
    if endpoints and deficits:
        return contrasts_of([(match.second, match.first) for match in deficits], endpoints)
    if endpoints and not controls:
        raise InputError(f"No team has a solo baseline. Give --against one of: {', '.join(arms)}.")
    sides = [(arms[team], arms[control]) for team, control in controls.items()]
    return contrasts_of(sides, endpoints or ["pass"])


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
    flips: list[Flip]  # on the graded episodes
    error_flips: list[Flip]  # the pairs that differ only because of errors
    ranking: Leaderboard | None = Field(exclude=True)  # to show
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
    dataset_revisions: list[str] = []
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
    of_a, of_b = ([e for e in everything if e.run in side] for side in (names_a, names_b))
    for side, episodes in ((names_a, of_a), (names_b, of_b)):
        if tally(episodes).errors == len(episodes):
            raise InputError(
                f"There is nothing but errors in {listed(side)}, so there is nothing to compare. "
                f"The most common: {commonest_error(episodes)}"
            )
    kept, warnings = _kept(everything, scope)
    pairs = {each.pair for each in everything if each.path in kept}
    arms_a, arms_b = arms_of(of_a), arms_of(of_b)

    contrasts, sides, shown, compared = [], [], [], []
    for name_a, name_b in _counterparts(arms_a, arms_b):
        whole_a, whole_b = arms_a[name_a], arms_b[name_b]
        if name_a == name_b:
            whole_a, whole_b = _named_by_runs(whole_a, whole_b, len(arms_a) == len(arms_b) == 1)
        kept_b, kept_a = ([e for e in arm if e.path in kept] for arm in (whole_b, whole_a))
        if (match := Match.of(kept_b, kept_a)).is_measured:
            contrasts.append(_side_by_side(whole_a, whole_b, match))
            sides.append((kept_b, kept_a))
            shown += [Arm.of(whole_a, kept), Arm.of(whole_b, kept)]
            compared += [("A", name_a), ("B", name_b)]
    label_a, label_b = ", ".join(names_a), ", ".join(names_b)
    if not contrasts:
        same = ", on the same task files," if changed_tasks(everything) else ""
        raise InputError(
            f"{label_a} ({', '.join(arms_a)}) and {label_b} ({', '.join(arms_b)}) have no graded "
            f"pair in common{same} in arms that match. `report --against` compares any arms."
        )

    warnings += warnings_for(runs, [arm for both in sides for arm in both])
    warnings += [warning for both in sides for warning in about_rules(both)]
    for letter, arms in (("A", arms_a), ("B", arms_b)):
        if alone := [name for name in arms if (letter, name) not in compared]:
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
        pairs_left_out=len({each.pair for each in everything} - pairs),
        as_logged=scope.as_logged,
        selection=scope.selection,
        endpoints=contrasts_of(sides, endpoints or ["pass"]),
        dataset_revisions=_revisions(runs),
        arms=shown,
    )


def _named_by_runs(
    a: list[Episode], b: list[Episode], alone: bool
) -> tuple[list[Episode], list[Episode]]:
    """Two arms that are alike, under names that say whose they are. Repeats share a name."""
    runs = [list(dict.fromkeys(each.run for each in arm)) for arm in (a, b)]
    series = [sorted({series_of(run) for run in each}) if each[1:] else each for each in runs]
    names = [listed(each) for each in (series if series[0] != series[1] else runs)]
    first, second = (
        [replace(each, arm=name if alone else f"{each.arm} in {name}") for each in arm]
        for arm, name in zip((a, b), names, strict=True)
    )
    return first, second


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
    flips = _flips(Match.of(match.first, match.second, passed_if_graded))
    flipped = {each.pair for each in flips}
    return Counterparts(
        setting_a=a[0].setting,
        setting_b=b[0].setting,
        all_a=tally(a),
        all_b=tally(b),
        paired=Difference.of(match),
        flips=flips,
        error_flips=[each for each in _flips(match) if each.pair not in flipped],
        ranking=Leaderboard.of("both arms", (match.first, match.second)),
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
