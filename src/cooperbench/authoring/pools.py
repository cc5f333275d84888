"""Group a history's candidates into pools, and rank those. This needs only git."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from tree_sitter import Node

from cooperbench.authoring import paths
from cooperbench.authoring.drafts import BaseCommit, Draft
from cooperbench.authoring.history import Contribution
from cooperbench.authoring.moving import Conflict, Unfit
from cooperbench.core import syntax
from cooperbench.core.git import Change, Files, Repository

_NEIGHBOURS = 40  # the later candidates that are tried on one base
_MOST_MISSES = 2  # bases in a row. The next base may be on another branch
_ENOUGH_FEATURES = 3  # past this, a task takes only a feature that conflicts with another
_MOST_FILES_KEPT = 1000
_WORD = re.compile(rb"\w+")


class Rank(NamedTuple):
    hard_conflicts: int
    conflicts: int
    drafts: int
    written: float

    def is_far_below(self, other: "Rank") -> bool:
        """Whether `other` is worth a build. Its tests too will cost it some of its conflicts."""
        return 2 * (self.hard_conflicts + self.conflicts) < other.hard_conflicts + other.conflicts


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
        among = set(kept).issuperset
        conflicts = {pair: kind for pair, kind in self.conflicts.items() if among(pair)}
        kept.sort(key=lambda draft: -sum(kind for pair, kind in conflicts.items() if draft in pair))
        return CandidatePool(self.first, kept, conflicts)

    def best(self, size: int) -> "CandidatePool":
        """With the drafts that would be its task, if all were sound."""
        pool = self.restricted_to(self.drafts[: max(len(self.colliding), size)])
        while len(pool.drafts) > size:
            pool = pool.restricted_to(pool.drafts[:-1])
        return pool.restricted_to(pool.drafts[: max(len(pool.colliding), _ENOUGH_FEATURES)])

    @property
    def colliding(self) -> set[Draft]:
        return {draft for pair in self.conflicts for draft in pair}

    def next_to_try(self, sound: Sequence[Draft], size: int) -> Draft | None:
        """None once the sound drafts make as good a task as the pool is likely to give."""
        proven = self.restricted_to(sound)
        untried = [draft for draft in self.drafts if draft not in sound]
        if len(proven.colliding) >= size:
            return None
        if len(proven.drafts) >= min(size, _ENOUGH_FEATURES):
            untried = [draft for draft in untried if draft in self.colliding]
        # One that conflicts with a proven draft is worth more than one that only might.
        return max(
            untried,
            key=lambda new: sum(self.restricted_to([*sound, new]).conflicts.values()),
            default=None,
        )

    def rank(self, size: int) -> Rank:
        """Conflicts among the best `size` drafts, then their number, then how new they are."""
        best = self.best(size)
        hard_conflicts = list(best.conflicts.values()).count(Conflict.HARD)
        return Rank(
            hard_conflicts, len(best.conflicts), len(best.drafts), self.first.written.timestamp()
        )


class PoolFinder:
    """Finds the pool that starts with each candidate. Give it the candidates newest first.

    A change that does not fit one base seldom fits an older one, so its place goes to another.
    """

    def __init__(self, repository: Repository, window: timedelta) -> None:
        self._window = window
        self._prerequisites = Prerequisites(repository)
        self._misses: dict[Contribution, int] = {}  # of the changes still in play, oldest first
        self.unfit: dict[Contribution, str] = {}  # why, on the nearest base that it did not fit

    async def pool(self, first: Contribution, base: BaseCommit) -> CandidatePool:
        last_day = first.commits[-1].committed + self._window
        near = [
            each
            for each, misses in self._misses.items()
            if misses < _MOST_MISSES and each.commits[-1].committed <= last_day
        ]
        self._misses = {each: self._misses.get(each, 0) for each in [first, *near[:_NEIGHBOURS]]}
        drafts: list[Draft] = []
        for candidate in self._misses:
            try:
                drafts.append(await self._draft(candidate, base, drafts))
                self._misses[candidate] = 0
            except Unfit as reason:
                self._misses[candidate] += 1
                self.unfit.setdefault(candidate, str(reason))
        conflicts = {
            (one, other): kind
            for one, other in itertools.combinations(drafts, 2)
            if (kind := await base.history.mover.conflict(base.files, one.gold, other.gold))
        }
        return CandidatePool(first, drafts, conflicts).restricted_to(drafts)

    async def _draft(
        self, candidate: Contribution, base: BaseCommit, others: Sequence[Draft]
    ) -> Draft:
        edits = await base.history.edits(candidate)
        if name := await self._prerequisites.missing(edits, base.files):
            raise Unfit(f"It uses a name that the base lacks: {name}.")
        draft = await base.draft(candidate)
        if twins := [d for d in others if d.gold == draft.gold or d.tests == draft.tests]:
            raise Unfit(f"It repeats {twins[0].origin.after[:8]}.")
        return draft


@dataclass(frozen=True)
class _File:
    path: str
    content: bytes
    words: Counter[bytes]


class Prerequisites:
    """Finds a name that a change takes from the changes between it and a base.

    Such a change often moves cleanly and then fails its tests. git can tell that without a build.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._files: dict[tuple[str, str], _File] = {}
        self._is_borrowed: dict[tuple[bytes, tuple[Change, ...]], bool] = {}

    async def missing(self, edits: Iterable[Change], base: Files) -> str | None:
        """A name that `edits` use, and that their files declare before them but not in `base`."""
        code = tuple(e for e in edits if syntax.can_parse(e.path) and paths.kind(e.path) != "docs")
        old = await self._read({e.path: (e.old_mode, e.old) for e in code})
        new = await self._read({e.path: (e.new_mode, e.new) for e in code})
        ours = await self._read({e.path: base[e.path] for e in code if e.path in base})
        before, after, in_base = map(_count_words, (old, new, ours))
        for name in sorted(before.keys() - in_base.keys()):
            if after[name] <= before[name]:
                continue
            if (name, code) not in self._is_borrowed:
                was, now = _count_roles(name, old), _count_roles(name, new)
                self._is_borrowed[name, code] = (
                    0 < was["declared"] == now["declared"] and was["used"] < now["used"]
                )
            if self._is_borrowed[name, code]:
                return name.decode()
        return None

    async def _read(self, files: Files) -> list[_File]:
        if len(self._files) > _MOST_FILES_KEPT:
            self._files.clear()
        regular = [(path, blob) for path, (mode, blob) in files.items() if mode.startswith("100")]
        for path, blob in regular:
            if (path, blob) not in self._files:
                content = await self._repository.read(blob)
                self._files[path, blob] = _File(path, content, Counter(_WORD.findall(content)))
        return [self._files[each] for each in regular]


def _count_words(files: Sequence[_File]) -> Counter[bytes]:
    return sum((file.words for file in files), Counter())


def _count_roles(name: bytes, files: Sequence[_File]) -> Counter[str]:
    roles = Counter[str]()
    for file in files:
        for found in re.finditer(rb"\b%s\b" % name, file.content):
            node = syntax.parse(file.path, file.content).descendant_for_byte_range(*found.span())
            if node and "identifier" in node.type:
                roles["declared" if _declares(node) else "used"] += 1
    return roles


def _declares(name: Node) -> bool:
    """Whether this is where a name is defined, imported or assigned, or is made a parameter."""
    parent = name.parent
    if not parent or parent.type in ("keyword_argument", "qualified_type"):
        return False
    if parent.type in ("attribute", "member_expression"):  # as in `self.name = …`
        return name == parent.children[-1] and _declares(parent)
    if parent.type in ("expression_list", "dotted_name"):
        return _declares(parent)
    if "assignment" in parent.type or parent.type.startswith(("short_var", "for_", "range_")):
        return name == parent.child_by_field_name("left")
    if "pattern" in parent.type or "import" in parent.type or parent.type == "parameters":
        return True
    if parent.type in ("typed_parameter", "required_parameter", "optional_parameter"):
        return name == parent.children[0]
    return name in parent.children_by_field_name("name")
