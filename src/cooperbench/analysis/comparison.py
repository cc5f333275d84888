"""Two runs, pair by pair."""

from cooperbench.analysis.conditions import warnings_for
from cooperbench.analysis.estimates import Difference, tally
from cooperbench.analysis.facts import names_of, pair_label, read_runs
from cooperbench.analysis.matching import Match, complete_pairs, grouped
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import Tally


class Flip(Record):
    """A pair on which the two runs' shares of passes differ."""

    pair: str
    a: Tally
    b: Tally
    change: float  # B minus A


class Contrast(Record):
    setting_a: str
    setting_b: str
    all_a: Tally  # unmatched pairs included
    all_b: Tally
    paired: Difference  # B minus A
    flips: list[Flip]


class Comparison(Record):
    format: int = FORMAT
    a: str
    b: str
    warnings: list[str]
    contrasts: list[Contrast]


def compare(a: RunDir, b: RunDir, *, only_complete: bool = False) -> Comparison:
    """Each setting that both runs hold. Runs of one setting each are compared whatever it is."""
    everything, names = read_runs([a, b], Traits(None)), names_of([a, b])
    pairs = complete_pairs(everything) if only_complete else {e.pair for e in everything}
    kept = [each for each in everything if each.pair in pairs]
    old, new = (grouped((e for e in everything if e.run == n), lambda e: e.setting) for n in names)
    settings = [(setting, setting) for setting in old if setting in new]
    if len(old) == len(new) == 1:
        settings = list(zip(old, new, strict=True))

    contrasts = []
    for ours, theirs in settings:
        b_side, a_side = ([e for e in side if e.pair in pairs] for side in (new[theirs], old[ours]))
        if (match := Match.of(b_side, a_side)).scores:
            contrasts.append(
                Contrast(
                    setting_a=ours,
                    setting_b=theirs,
                    all_a=tally(old[ours]),
                    all_b=tally(new[theirs]),
                    paired=Difference.of(match),
                    flips=_flips(match),
                )
            )
    if not contrasts:
        raise InputError(
            f"{names[0]} ({', '.join(old)}) and {names[1]} ({', '.join(new)}) "
            "have no graded pair in common to compare."
        )
    return Comparison(
        a=names[0], b=names[1], warnings=warnings_for([a, b], kept), contrasts=contrasts
    )


def _flips(match: Match) -> list[Flip]:
    b, a = (grouped(side, lambda e: e.pair) for side in (match.first, match.second))
    flips = [
        Flip(pair=pair_label(pair), a=tally(a[pair]), b=tally(b[pair]), change=new - old)
        for pair, (new, old) in match.scores.items()
        if new != old
    ]
    return sorted(flips, key=lambda flip: -flip.change)
