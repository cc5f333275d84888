"""One seat's part of a journal, handed back to its agent as the agent asks for it again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

from cooperbench.journal.errors import CannotResume
from cooperbench.records.journal import (
    Action,
    CommandRan,
    DoorAnswered,
    Entry,
    InboxRead,
    ProgramAsked,
    Snapshot,
)

_A = TypeVar("_A", bound=Action)
_STALL_SECONDS = 2.0  # for an agent that does several things at once to ask for the rest


class Replay:
    """Actions are found by kind and key, oldest first: those that overlapped may swap places."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._actions = [(n, e) for n, e in enumerate(entries) if isinstance(e, Action)]
        self._snapshots = [(n, e.snapshot) for n, e in enumerate(entries) if e.snapshot]
        self._calls = [(n, e) for n, e in enumerate(entries) if isinstance(e, DoorAnswered)]
        # Calls through the door after this entry were made by a command that never ended.
        self._settled = max((n for n, e in self._actions if _ends_commands(e)), default=-1)
        self.repeating = 0  # actions that are being done again now

    @property
    def remaining(self) -> int:
        return len(self._actions) + self.repeating

    @contextlib.asynccontextmanager
    async def take(self, kinds: tuple[type[_A], ...], key: str) -> AsyncIterator[_A | None]:
        """The action's entry. None if it was under way when the journal ended."""
        for index, (_, entry) in enumerate(self._actions):
            if isinstance(entry, kinds) and entry.key == key:
                del self._actions[index]
                self.repeating += 1
                try:
                    yield entry
                finally:
                    self.repeating -= 1
                return
        while self._actions:
            before = len(self._actions)
            await asyncio.sleep(_STALL_SECONDS)
            if len(self._actions) == before and not self.repeating:
                raise CannotResume("its agent did not act as it had before")
        yield None

    def due_snapshots(self) -> list[Snapshot]:
        """Those that were taken before the next action ended. Each is given once."""
        limit = self._actions[0][0] if self._actions else float("inf")
        due = [snapshot for position, snapshot in self._snapshots if position < limit]
        del self._snapshots[: len(due)]
        return due

    def take_call(self, key: str) -> DoorAnswered | None:
        for index, (_, call) in enumerate(self._calls):
            if call.key == key:
                return self._calls.pop(index)[1]
        return None

    def forget_settled_calls(self) -> None:
        self._calls = [
            (position, call) for position, call in self._calls if position > self._settled
        ]

    def forget_calls(self) -> None:
        self._calls = []


def _ends_commands(entry: Action) -> bool:
    return isinstance(entry, CommandRan | InboxRead) or (
        isinstance(entry, ProgramAsked) and entry.main
    )
