"""Merge the seats' commits: plainly, by union, or with a resolver for each conflict."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from cooperbench.core.git import EXECUTABLE, FILE, Merged, Repository
from cooperbench.grading.evidence import Strategy

_CONTEXT_LINES = 5
_MOST_CONFLICTS = 50  # that one merge may put to a resolver


class Resolver(Protocol):
    @property
    def name(self) -> str: ...

    async def resolve(self, path: str, before: str, block: str, after: str) -> str | None:
        """The text to stand in place of `block`, which has git's markers. None gives up."""


@dataclass(frozen=True)
class TeamMerge(Merged):
    unmerged: tuple[str, ...] = ()  # the commits that were still to come at a conflict


async def merge(
    repository: Repository, commits: Sequence[str], strategy: Strategy, resolver: Resolver | None
) -> TeamMerge:
    """Merge each commit with all before it. The first conflict that remains ends the merge.

    Seats that have merged each other's work go first, and one that conflicts waits for those that
    do not. So a conflict that any seat has resolved stays resolved.
    """
    shared = await _shared_commits(repository, commits)
    so_far, *rest = sorted(commits, key=lambda commit: -shared[commit])
    while True:
        commit = rest[0]
        for candidate in rest if any(shared.values()) else ():
            if not (await repository.merge(candidate, so_far)).conflicts:
                commit = candidate
                break
        rest.remove(commit)
        # The later seat is "ours", so its lines come first in a union, as in the reference tool.
        merged = await repository.merge(commit, so_far, union=strategy == "union")
        if merged.conflicts and strategy == "resolver" and resolver:
            merged = await _resolve(repository, merged, commit, so_far, resolver)
        if merged.conflicts:
            return TeamMerge(merged.tree, merged.conflicts, tuple(rest))
        if not rest:
            return TeamMerge(merged.tree, ())
        so_far = await repository.commit(merged.tree, [commit, so_far])


async def _shared_commits(repository: Repository, commits: Sequence[str]) -> dict[str, int]:
    """How many commits of each one's history another has too. Two merge alike in either order."""
    if len(commits) == 2:
        return dict.fromkeys(commits, 0)
    histories = [
        (await repository.line("rev-list", f"{commit}^@", f"^{repository.base}")).split()
        for commit in commits
    ]
    holders = Counter(each for history in histories for each in history)
    return {
        commit: sum(holders[each] > 1 for each in history)
        for commit, history in zip(commits, histories, strict=True)
    }


async def _resolve(
    repository: Repository, merged: Merged, ours: str, theirs: str, resolver: Resolver
) -> Merged:
    # git labels the markers with the commits' ids, which no file's own text can hold.
    block = re.compile(rf"(^<{{7}} {ours}.*?^>{{7}} {theirs}[^\n]*\n)", re.MULTILINE | re.DOTALL)
    changed = await repository.changes(merged.tree)
    changes = {each.path: each for each in changed if each.new_mode in (FILE, EXECUTABLE)}
    files = {}
    for path in merged.conflicts:
        content = await repository.read(changes[path].new) if path in changes else b""
        files[path] = block.split(content.decode(errors="surrogateescape"))
    counts = [len(parts) // 2 for parts in files.values()]
    if not all(counts) or sum(counts) > _MOST_CONFLICTS:  # none: a binary or a deleted file
        return merged

    edits = []
    for path, parts in files.items():
        for position in range(1, len(parts), 2):
            before = "".join(parts[position - 1].splitlines(True)[-_CONTEXT_LINES:])
            after = "".join(parts[position + 1].splitlines(True)[:_CONTEXT_LINES])
            conflict = parts[position].replace(ours, "one").replace(theirs, "other")
            shown = (t.encode(errors="replace").decode() for t in (path, before, conflict, after))
            if (answer := await resolver.resolve(*shown)) is None:
                return merged
            parts[position] = re.sub(r"\r?\n", "\r\n", answer) if "\r\n" in conflict else answer
        blob = await repository.write("".join(parts).encode(errors="surrogateescape"))
        edits.append((changes[path].new_mode, blob, path))
    return Merged(await repository.edit(merged.tree, edits), ())
