"""Group a history's candidates into pools, and rank those. This needs only git."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from cooperbench.authoring.drafts import BaseCommit, Draft
from cooperbench.authoring.history import Contribution
from cooperbench.authoring.moving import Conflict, Unfit

_NEIGHBOURS = 25  # the candidates that are tried on one base


class Rank(NamedTuple):
    rewrites: int  # the conflicts that are likeliest to need coordination
    conflicts: int
    drafts: int
    written: float

    def is_far_below(self, other: "Rank") -> bool:
        """Whether `other` is worth a build. Its tests too will cost it some of its conflicts."""
        return 2 * (self.rewrites + self.conflicts) < other.rewrites + other.conflicts


@dataclass(frozen=True)
class CandidatePool:
    """The candidates that fit the commit before `first`. None has been run yet."""

    first: Contribution
    drafts: Sequence[Draft]  # those with most conflicts first
    conflicts: Mapping[tuple[Draft, Draft], Conflict]

    def restricted_to(self, drafts: Collection[Draft]) -> "CandidatePool":
        """With only these drafts, less any that then shares no source file with another."""
        kept = [
            draft
            for draft in self.drafts
            if draft in drafts and any(draft.sources & o.sources for o in drafts if o is not draft)
        ]
        conflicts = {pair: kind for pair, kind in self.conflicts.items() if set(pair) <= set(kept)}
        kept.sort(key=lambda draft: -sum(kind for pair, kind in conflicts.items() if draft in pair))
        return CandidatePool(self.first, kept, conflicts)

    def rank(self, size: int) -> Rank:
        """Conflicts among the best `size` drafts, then their number, then how new they are."""
        best = self.restricted_to(self.drafts[:size])
        rewrites = list(best.conflicts.values()).count(Conflict.REWRITES)
        return Rank(rewrites, len(best.conflicts), len(best.drafts), self.first.written.timestamp())


async def find_pool(
    base: BaseCommit, candidates: Sequence[Contribution], window: timedelta
) -> tuple[CandidatePool, dict[Contribution, str]]:
    """The pool that starts with the first candidate, and why each near one is not in it."""
    first = candidates[0]
    drafts: list[Draft] = []
    unfit = {}
    for candidate in candidates[:_NEIGHBOURS]:
        if candidate.commits[-1].committed - first.commits[-1].committed > window:
            break
        try:
            draft = await base.draft(candidate)
            if twins := [d for d in drafts if d.gold == draft.gold or d.tests == draft.tests]:
                raise Unfit(f"It repeats {twins[0].origin.after[:8]}.")
            drafts.append(draft)
        except Unfit as reason:
            unfit[candidate] = str(reason)
    conflicts = {
        (one, other): kind
        for one, other in itertools.combinations(drafts, 2)
        if (kind := await base.mover.conflict(base.files, one.gold, other.gold))
    }
    return CandidatePool(first, drafts, conflicts).restricted_to(drafts), unfit
