"""`early-warning`: trial merges tell both agents where their trees have begun to conflict."""

import asyncio
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from cooperbench.collab.protocols import Team, TeamProtocol, instructions_beside
from cooperbench.core.git import GitError
from cooperbench.sandbox.protocol import SCRATCH

_SNAPSHOT = Path(__file__).with_suffix(".sh").read_text()
_CONFLICT = re.compile(r"^<{7} .*?^>{7} [^\n]*", re.MULTILINE | re.DOTALL)
_FILES_SHOWN = 10


class EarlyWarning(TeamProtocol):
    class Options(BaseModel):
        lines: int = Field(default=40, ge=0)  # of each file's conflicts; 0 names the file alone

    instructions = instructions_beside(__file__)

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._trees: dict[str, str] = {}
        self._commits: dict[str, str] = {}
        self._reported: dict[tuple[str, str], dict[str, list[str]]] = {}
        self._merging = asyncio.Lock()

    async def on_step(self, seat: str) -> None:
        if tree := await self._look_at(seat):
            async with self._merging:
                for other in [other for other in self._commits if other != seat]:
                    await self._compare(min(seat, other), max(seat, other))
            self._trees[seat] = tree  # last: an episode that resumes before this looks again

    async def on_leave(self, seat: str) -> None:
        if self.team.present:
            await self.on_step(seat)

    async def _look_at(self, seat: str) -> str | None:
        """The seat's tree, if it has changed. One that cannot be read keeps its last state."""
        repository = self.team.repository
        last = self._trees.get(seat) or await repository.base_tree()
        output = await self.team.run(
            seat, _SNAPSHOT, FOLDER=f"{SCRATCH}/early-warning", BASE=repository.base, LAST=last
        )
        if not (found := re.match(rb"([0-9a-f]{40}) ([0-9a-f]{40})\n", output)):
            return None
        try:
            await repository.unpack(output[found.end() :])
        except GitError:
            return None
        self._commits[seat] = found[2].decode()
        return found[1].decode()

    async def _compare(self, first: str, second: str) -> None:
        ours, theirs = self._commits[first], self._commits[second]
        try:
            merged = await self.team.repository.merge(ours, theirs)
        except GitError:
            return  # a pack from a sandbox may lack what it promised
        conflicts = {}
        for path in [path for path in merged.conflicts if not self.team.is_test(path)]:
            blob = await self.team.repository.attempt("cat-file", "blob", f"{merged.tree}:{path}")
            text = blob.stdout.decode(errors="replace").replace(ours, first).replace(theirs, second)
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
