"""Append entries to a journal, in the order in which they are added, off the event loop."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from cooperbench.agents.journal import deltas
from cooperbench.core.errors import FatalFault
from cooperbench.records.events import EventLog
from cooperbench.records.journal import Entry, Faulted, Packed, Snapshot, line_of, pack

# Waits until the file, as it now is, has been copied to where the run is kept.
Replicate = Callable[[], Awaitable[None]]
PendingSnapshot = asyncio.Task[Snapshot | None]

_WRITING = concurrent.futures.ThreadPoolExecutor(2, "journal")  # git cannot keep these busy
_PACKED_IN_PLACE = 64 << 10  # bytes, which take about a millisecond


class JournalWriter:
    """An entry may wait for its snapshot. Those after it then wait too, and agents do not."""

    def __init__(
        self, path: Path, log: EventLog, state: Any, events: int, replicate: Replicate | None
    ) -> None:
        """The file's entries so far end with this state of the channels, and this many events."""
        self.channel_state: Callable[[], Any] = lambda: None
        self.is_open = False
        self.is_closed = False  # for good. It is also not open while its episode is being restored
        self._path = path
        self.log = log
        self._state, self._events = state, events  # as of the last entry that was added
        self._events_written = events
        self._replicate = replicate
        self._last_write: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    def add(
        self, entry: Entry, snapshot: PendingSnapshot | None = None, *, with_state: bool = True
    ) -> None:
        """Append `entry` with the channels and the event log as they are, if the writer is open."""
        if self.is_open:
            self.append(entry, snapshot, with_state=with_state)

    def append(
        self, entry: Entry, snapshot: PendingSnapshot | None = None, *, with_state: bool = True
    ) -> None:
        change = None
        if with_state:
            state = self.channel_state()
            change = deltas.between(self._state, state)
            self._state, self._events = state, self.log.count
        entry = entry.model_copy(update={"channels": change, "events": self._events})
        self._last_write = asyncio.create_task(self._write(self._last_write, entry, snapshot))

    def check(self) -> None:
        """Raise the error that has stopped the writing, if one has."""
        if self._error:
            raise self._error

    async def flush(self) -> None:
        """Wait until every entry so far would outlast this process, or cannot be written."""
        if self._last_write:
            await asyncio.shield(self._last_write)

    async def secure(self) -> None:
        """Wait until every entry so far would outlast this machine, where it is a worker."""
        await self.flush()
        self.check()
        if self._replicate:
            await self._replicate()

    async def note_fault(self, fault: str, attempts: int) -> None:
        await self.flush()
        if not isinstance(self._error, FatalFault):
            self._error = None  # a lost snapshot has cut the journal short, and left it whole
            entry = Faulted(fault=fault, attempts=attempts, events=self._events_written)
            await self._write(None, entry, None)

    async def _write(
        self, before: asyncio.Task[None] | None, entry: Entry, snapshot: PendingSnapshot | None
    ) -> None:
        if before:
            await before
        try:
            if snapshot:
                entry = entry.model_copy(update={"snapshot": await snapshot})
            if not self._error:  # an entry after a missing one would tell of what never was
                await asyncio.get_running_loop().run_in_executor(_WRITING, self._put, entry)
                self._events_written = entry.events
        except Exception as error:
            self._error = self._error or error

    def _put(self, entry: Entry) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(line_of(entry))
        except OSError as error:
            raise FatalFault(f"Cannot write {self._path}: {error.strerror}.") from error


async def packed(data: bytes) -> Packed:
    return pack(data) if len(data) <= _PACKED_IN_PLACE else await asyncio.to_thread(pack, data)
