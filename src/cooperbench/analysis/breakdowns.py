"""An arm's success, and its deficit, by repository, language, difficulty and pairing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from cooperbench.analysis.estimates import Difference, Rate
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.matching import Match, grouped
from cooperbench.records.base import Record

_GOLD = {True: "conflict", False: "merge cleanly", None: None}
_GROUPINGS: dict[str, Callable[[Facts], str | None]] = {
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


def slices_of(episodes: Sequence[Facts], solo: Sequence[Facts] = ()) -> Iterator[Slice]:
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


def difficulty_slices(buckets: Mapping[float, Match]) -> Iterator[Slice]:
    for midpoint, match in buckets.items():
        paired = Difference.of(match)
        yield Slice(
            by="difficulty",
            group=f"{midpoint - 0.05:.1f} to {midpoint + 0.05:.1f}",
            arm=match.second[0].arm,
            success=paired.second,
            paired=paired if match.is_measured else None,
        )
