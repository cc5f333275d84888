"""`compare`: a report of two arms, one from each set of runs, with the pairs that flipped."""

import json
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.arms import arms_of, differences_in_words
from cooperbench.analysis.caveats import about_rules, warnings_for
from cooperbench.analysis.contrasts import Contrast, contrasts_of
from cooperbench.analysis.estimates import (
    Arms,
    Difference,
    Match,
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
            contrasts.append(_contrast(whole_a, whole_b, match))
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


def _contrast(a: Sequence[Episode], b: Sequence[Episode], match: Match) -> Counterparts:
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
