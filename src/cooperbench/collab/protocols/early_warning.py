"""`early-warning`: trial merges tell both agents where their trees have begun to conflict."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from cooperbench.collab.protocols import Team, TeamProtocol, instructions_beside

_CONFLICT = re.compile(r"^<{7} .*?^>{7} [^\n]*", re.MULTILINE | re.DOTALL)
_FILES_SHOWN = 10


class EarlyWarning(TeamProtocol):
    class Options(BaseModel):
        lines: int = Field(default=40, ge=0)  # of each file's conflicts; 0 names the file alone

    instructions = instructions_beside(__file__)

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._trees: dict[str, str] = {}
        self._commits: dict[str, str] = {}  # trees, or in older journals commits
        self._parents: dict[str, list[str]] = {}
        self._reported: dict[tuple[str, str], dict[str, list[str]]] = {}
        self._merging = asyncio.Lock()

    async def on_step(self, seat: str) -> None:
        repository, tree = self.team.repository, await self.team.tree(seat)
        last = self._trees.get(seat) or await repository.base_tree(), self._parents.get(seat, [])
        parents = await self.team.history(seat)
        if tree and (tree, parents) != last:  # a tree that cannot be read keeps its last state
            self._commits[seat], self._parents[seat] = tree, parents
            self._trees.pop(seat, None)
            async with self._merging:
                for other in [other for other in self._commits if other != seat]:
                    await self._compare(min(seat, other), max(seat, other))
            self._trees[seat] = tree  # last: an episode that resumes before this looks again

    async def on_leave(self, seat: str) -> None:
        if self.team.present:
            await self.on_step(seat)

    async def _compare(self, first: str, second: str) -> None:
        commit = self.team.repository.commit
        ours, theirs = [
            await commit(f"{self._commits[each]}^{{tree}}", self._parents.get(each, ()))
            for each in (first, second)
        ]
        merged = await self.team.repository.merge(ours, theirs)
        conflicts = {}
        for path in [path for path in merged.conflicts if not self.team.is_test(path)]:
            blob = await self.team.repository.file(merged.tree, path) or b""
            text = blob.decode(errors="replace").replace(ours, first).replace(theirs, second)
            conflicts[path] = _CONFLICT.findall(text)
        if conflicts == self._reported.get((first, second), {}):
            return
        self._reported[first, second] = conflicts
        name = "conflict" if conflicts else "conflict_cleared"
        self.team.note(name, seats=[first, second], files=list(conflicts))
        for seat, other in ((first, second), (second, first)):
            self.team.tell(seat, self._warning(other, conflicts))

    def _warning(self, other: str, conflicts: Mapping[str, list[str]]) -> str:
        if not conflicts:
            return f"[Merge warning cleared] Your work merges with {other}'s again."
        lines = [f"[Merge warning] Your work conflicts with {other}'s in {', '.join(conflicts)}."]
        for path, blocks in list(conflicts.items())[:_FILES_SHOWN]:
            if shown := "\n".join(blocks).splitlines()[: self.options.lines]:
                lines += ["", f"{path}:", *(line[:200] for line in shown)]
        return "\n".join(lines)
