"""Narrow a failure of merged patches to the teammates' hunks that cause it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cooperbench.git import Repository

_T = TypeVar("_T")
MOST_TRIALS = 40  # of a suite, for one episode


@dataclass(frozen=True)
class Hunk:
    header: bytes  # of its file
    body: bytes  # empty for a change of a binary file, a mode or a name


async def hunks_between(repository: Repository, old: str, new: str) -> list[Hunk]:
    diff = await repository.run("diff-tree", "-p", "--binary", old, new)
    hunks = []
    for section in re.split(rb"(?m)^(?=diff --git )", diff)[1:]:
        header, *bodies = re.split(rb"(?m)^(?=@@ -)", section)
        hunks += [Hunk(header, body) for body in bodies or [b""]]
    return hunks


async def tree_with(repository: Repository, tree: str, hunks: Sequence[Hunk]) -> str | None:
    """`tree` with some hunks of a diff from it. None if those do not apply without the rest."""
    files: dict[bytes, bytes] = {}
    for hunk in hunks:
        files[hunk.header] = files.get(hunk.header, hunk.header) + hunk.body
    if not files:
        return tree
    async with repository.index(tree) as env:
        patch = b"".join(files.values())
        done = await repository.attempt("apply", "--cached", stdin=patch, env=env)
        return None if done.returncode else await repository.line("write-tree", env=env)


async def fewest_to_remove(
    items: Sequence[_T], passes_without: Callable[[list[_T]], Awaitable[bool]]
) -> tuple[list[_T], bool]:
    """A few items whose removal is enough, and whether each of them was shown to be needed.

    Removing all of them must pass. This is delta debugging on what is taken out, not on what is
    left in: half of a patch can fail for want of its other half, but a pass is always a true sign.
    """
    removed, size, trials = list(items), len(items), 0
    while size > 1:
        size = (size + 1) // 2
        start = 0
        while start < len(removed):
            fewer = removed[:start] + removed[start + size :]
            if trials == MOST_TRIALS:
                return removed, False
            trials += 1
            if fewer and await passes_without(fewer):
                removed = fewer
                if size == 1:  # a hunk that stayed out may have needed only this one
                    start = 0
            else:
                start += size
    return removed, True
