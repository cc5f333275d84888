"""A feature in the making: a contribution, or a part of one, on a task's base."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cooperbench.authoring import paths
from cooperbench.authoring.history import Contribution, GitHistory
from cooperbench.authoring.layout import Split
from cooperbench.authoring.moving import Unfit
from cooperbench.core.git import ABSENT, Change, Files, Repository

NO_TESTS = "It brings no tests."
_SHORTEST_LINE = 10  # `else:` and `return x` give nothing away


@dataclass(frozen=True, eq=False)
class Draft:
    origin: Contribution
    gold: Files  # only the files that it changes
    tests: Files
    split: Split = "none"
    title: str = ""  # of a part, which its origin's text does not name

    @functools.cached_property
    def sources(self) -> set[str]:
        return {path for path in self.gold if paths.kind(path) == "source"}

    @property
    def label(self) -> str:
        return f"{self.origin.label} ({self.title})" if self.title else self.origin.label


def missing_part(edits: Iterable[Change]) -> str | None:
    """Why these edits cannot be a feature on any base, if their paths show it."""
    kinds = {paths.kind(edit.path) for edit in edits if edit.new_mode != ABSENT}
    if "test" not in kinds:
        return NO_TESTS
    return None if "source" in kinds else "It changes no source."


async def tree_of(repository: Repository, changed: Files, onto: str | None = None) -> str:
    entries = [(mode, blob, path) for path, (mode, blob) in changed.items()]
    return await repository.edit(onto or repository.base, entries)


async def patch_of(repository: Repository, changed: Files) -> bytes:
    return await repository.diff(await tree_of(repository, changed))


def distinctive(code: Iterable[str]) -> list[str]:
    """The lines that are particular to some code. A lone name is only its interface."""
    lines = dict.fromkeys(" ".join(line.split()) for line in code)
    return [line for line in lines if len(line) >= _SHORTEST_LINE and re.search(r"\w\W+\w", line)]


@dataclass(frozen=True)
class BaseCommit:
    """A commit that contributions are moved onto."""

    history: GitHistory
    repository: Repository
    files: Files

    @classmethod
    async def at(cls, history: GitHistory, commit: str) -> "BaseCommit":
        return cls(history, history.at(commit), await history.git.files(commit))

    async def draft(self, origin: Contribution, split: Split = "none") -> Draft:
        edits = await self.history.edits(origin)
        if reason := missing_part(edits):
            raise Unfit(reason)
        moved = await self.history.mover.move(edits, self.files)
        tests = {path: entry for path, entry in moved.items() if paths.kind(path) == "test"}
        gold = {path: entry for path, entry in moved.items() if path not in tests}
        if not (gold and tests):
            raise Unfit("The base has it already.")
        return Draft(origin, gold, tests, split)

    async def in_order(self, drafts: Sequence[Draft]) -> list[Draft]:
        depth = {draft: await self.history.ancestors(draft.origin.after) for draft in drafts}
        return sorted(drafts, key=depth.__getitem__)

    async def combine(self, drafts: Sequence[Draft]) -> Files:
        """Every draft's source at once, by replaying their origins in the history's order."""
        changed: dict[str, tuple[str, str]] = {}
        for origin in dict.fromkeys(draft.origin for draft in await self.in_order(drafts)):
            edits = [e for e in await self.history.edits(origin) if paths.kind(e.path) != "test"]
            try:
                changed |= await self.history.mover.move(edits, {**self.files, **changed})
            except Unfit:
                raise Unfit("It cannot be combined with the other features.") from None
        return changed
