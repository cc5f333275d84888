"""`shared-tree`: the seats work in one tree at once. It serves the design of that name.

Sandboxes share no disk, so the host holds the tree. A seat's sandbox gets it before each command,
and what the command changed goes into it at the command's end.
"""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from cooperbench.collab.protocols import Channel, Team
from cooperbench.core.git import ABSENT, EXECUTABLE, FILE

TURN_SECONDS = 10.0  # after these, a command that still runs lets the others go on
_POLL_SECONDS = 0.05


class SharedTree(Channel):
    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._tree = team.repository.base
        # Each seat's tree when it last had nothing to publish. None, after a resume: it has nothing
        # now, for a command's changes are published in the same entry that journals the command.
        self._held: dict[str, str | None] = dict.fromkeys(team.seats, team.repository.base)
        self._unshared: set[str] = set()
        self._changing = asyncio.Lock()
        self._turn: tuple[str, float] | None = None  # whose it is, and until when

    def state(self) -> str:
        return self._tree

    def restore(self, state: str) -> None:
        self._tree, self._held = state, dict.fromkeys(self._held)

    def team_instructions(self, seat: str) -> str:
        return (
            f"You are {seat}. At this moment you and {' and '.join(self._teammates(seat))} are "
            "working in the same tree,\nprobably in some of the same code. Each of you sees "
            "another's changes once the command that made them\nhas ended, so read a file again "
            "before you write it. Ignored files and `.git` are not shared. Nothing\nis merged at "
            "the end. You succeed only together: that one tree must pass the tests of every "
            "feature."
        )

    async def on_start(self) -> None:
        for seat in self.team.present:  # their trees may hold earlier work
            await self._publish(seat)

    async def before_command(self, seat: str) -> None:
        while self._is_taken(seat):
            await asyncio.sleep(_POLL_SECONDS)
        self._turn = seat, float("inf")
        try:
            async with self._changing:
                await self._pull(seat)
        finally:
            self._turn = seat, time.monotonic() + TURN_SECONDS

    async def after_command(self, seat: str) -> None:
        async with self._changing:
            await self._publish(seat)
        await self.on_step(seat)

    async def on_step(self, seat: str) -> None:
        if self._turn and self._turn[0] == seat:
            self._turn = None

    async def on_leave(self, seat: str) -> None:
        await self.on_step(seat)
        async with self._changing:
            if await self._pull(seat):
                self.team.note("shared tree", seat)  # the last seat to note this is submitted

    def _teammates(self, seat: str) -> list[str]:
        return [other for other in self.team.seats if other != seat]

    def _is_taken(self, seat: str) -> bool:
        if not self._turn or self._turn[0] == seat or time.monotonic() > self._turn[1]:
            return False
        return not (self.team.messages and self.team.messages.is_waiting(self._turn[0]))

    async def _pull(self, seat: str) -> bool:
        """Give a seat the shared tree, with what its background jobs have written since."""
        if not await self._publish(seat):
            return False
        if self._held[seat] != self._tree and await self.team.set_tree(seat, self._tree):
            self._held[seat] = self._tree
        return self._held[seat] == self._tree

    async def _publish(self, seat: str) -> bool:
        """Nothing is awaited once the tree has changed, so a kill cannot apply a change twice."""
        if not (tree := await self.team.tree(seat)):
            if seat not in self._unshared:
                problem = "they are past 8 MB, or git cannot read them"
                self.team.tell(seat, f"[Shared tree] Your changes are not shared: {problem}.")
            self._unshared.add(seat)
            return False
        self._unshared.discard(seat)
        if (held := self._held[seat]) and tree not in (held, self._tree):
            self._tree = tree if held == self._tree else await self._merged(held, tree)
            self.team.count("changes")
        self._held[seat] = tree
        return True

    async def _merged(self, held: str, tree: str) -> str:
        """The shared tree with a seat's changes since `held`. Where they clash, the seat's win."""
        repository = self.team.repository
        start = await repository.commit(f"{held}^{{tree}}")
        shared = await repository.commit(f"{self._tree}^{{tree}}", [start])
        merged = await repository.merge(shared, await repository.commit(tree, [start]))
        entries = [await self._settled(path, start, shared, tree) for path in merged.conflicts]
        result = await repository.edit(merged.tree, [each for each in entries if each[2] != "."])
        await repository.unpack(await repository.pack([result], [shared]))  # for the journal
        return result

    async def _settled(self, path: str, *trees: str) -> tuple[str, str, str]:
        """A conflicted path's entry, from the tree that both had, the shared one and the seat's."""
        repository, entries = self.team.repository, []
        for tree in trees:
            listed = await repository.line("ls-tree", tree, "--", f":(literal){path}")
            mode, kind, blob, *_ = listed.split() or [ABSENT, "", ""]
            entries.append((mode, blob) if kind in ("blob", "commit") else (ABSENT, "0" * 40))
        mode, blob = entries[-1]
        if all(mode in (FILE, EXECUTABLE) for mode, _ in entries):
            for name, (_, each) in zip(("both", "shared", "seat"), entries, strict=True):
                (repository.path / name).write_bytes(await repository.read(each))
            done = await repository.attempt(
                "merge-file", "-p", "--theirs", "shared", "both", "seat"
            )
            blob = blob if done.returncode else await repository.write(done.stdout)
        return mode, blob, path
