"""Append entries to a journal, in the order in which they are added, off the event loop."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from cooperbench.errors import FatalFault
from cooperbench.journal import deltas
from cooperbench.records.events import EventLog
from cooperbench.records.journal import Entry, Packed, line_of, pack

# Waits until the file, as it now is, has been copied to where the run is kept.
Replicate = Callable[[], Awaitable[None]]

_WRITING = concurrent.futures.ThreadPoolExecutor(1, "journal")  # one thread keeps the order
_PACKED_IN_PLACE = 64 << 10  # bytes, which take about a millisecond


class JournalWriter:
    def __init__(self, path: Path, log: EventLog, replicate: Replicate | None = None) -> None:
        self.channel_state: Callable[[], Any] = lambda: None
        self.saved_state: Any = None  # as the entries so far give it
        self.saved_events = 0
        self.is_open = False
        self._path = path
        self._log = log
        self._replicate = replicate
        self._last_write: concurrent.futures.Future[None] | None = None
        self._error: OSError | None = None

    def add(self, entry: Entry, *, with_state: bool = True) -> None:
        """Append `entry` with the channels and the event log as they are, if the writer is open."""
        if self.is_open:
            self.append(entry, with_state=with_state)

    def append(self, entry: Entry, *, with_state: bool) -> None:
        change = None
        if with_state:
            state = self.channel_state()
            change = deltas.between(self.saved_state, state)
            self.saved_state, self.saved_events = state, self._log.count
        stamps = {"channels": change, "events": self.saved_events}
        self._last_write = _WRITING.submit(self._write, entry.model_copy(update=stamps))

    async def flush(self) -> None:
        """Wait until every entry so far would outlast this process."""
        if self._last_write:
            await asyncio.shield(asyncio.wrap_future(self._last_write))
        if self._error:
            raise FatalFault(f"Cannot write {self._path}: {self._error.strerror}.")

    async def secure(self) -> None:
        """Wait until every entry so far would outlast this machine, where it is a worker."""
        await self.flush()
        if self._replicate:
            await self._replicate()

    def _write(self, entry: Entry) -> None:
        if self._error:
            return  # an entry after a missing one would describe a state that never was
        try:
            with self._path.open("ab") as file:
                file.write(line_of(entry))
        except OSError as error:
            self._error = error


async def packed(data: bytes) -> Packed:
    return pack(data) if len(data) <= _PACKED_IN_PLACE else await asyncio.to_thread(pack, data)
