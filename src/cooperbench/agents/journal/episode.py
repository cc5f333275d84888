"""One episode's journal: its seats' journals, its channels, and the objects that reach its host."""

import asyncio
from collections.abc import Sequence

from cooperbench.agents.journal import CannotResume
from cooperbench.agents.journal.rewind import Past
from cooperbench.agents.journal.seat import SeatJournal
from cooperbench.agents.journal.snapshots import Snapshots
from cooperbench.agents.journal.writer import JournalWriter, Replicate, packed
from cooperbench.agents.models.clock import AgentClock
from cooperbench.collab.channels import Channels
from cooperbench.collab.protocols.state import NotPlainData
from cooperbench.collab.protocols.team import Recorder
from cooperbench.core.errors import FatalFault, describe
from cooperbench.core.git import Repository
from cooperbench.records import journal
from cooperbench.records.base import now
from cooperbench.records.events import EpisodeResumed, EventLog
from cooperbench.records.journal import JOURNAL_FILE, unpack
from cooperbench.records.rundir import EpisodeDir
from cooperbench.sandbox.protocol import Reply, Sandbox


class _JournalledRepository(Repository):
    """The host's repository as the channels have it. What they put in it can be put in again."""

    def __init__(self, repository: Repository, writer: JournalWriter) -> None:
        super().__init__(repository.path, repository.base)
        self._writer = writer

    async def unpack(self, pack: bytes) -> None:
        await super().unpack(pack)
        self._writer.add(journal.ObjectsReceived(objects=await packed(pack)))


class EpisodeJournal(Recorder):
    def __init__(
        self, folder: EpisodeDir, log: EventLog, past: Past, replicate: Replicate | None = None
    ) -> None:
        self.folder, self.past = folder, past
        file, events = folder.path / JOURNAL_FILE, past.entries[-1].events if past.entries else 0
        self._writer = JournalWriter(file, log, past.channel_state, events, replicate)
        self.resumed_at: str | None = None
        self._seats: dict[str, SeatJournal] = {}
        self._behind = len(folder.seats)  # the seats that have not caught up
        self._all_caught_up = asyncio.Event()
        self._started = past.started

    def following(self, repository: Repository) -> Repository:
        return _JournalledRepository(repository, self._writer)

    async def open(
        self, started: journal.Started, channels: Channels, repository: Repository
    ) -> None:
        """Begin the journal with `started`, or put the channels back as the journal has them."""
        self.channels, self.repository = channels, repository
        self._writer.channel_state = channels.state
        if not self._started:
            self._started = started
            self._writer.append(started)
            return
        channels.briefings = self._started.briefings
        if started.base_commit != self._started.base_commit:
            raise CannotResume("its environment was built again, with another base commit")
        for entry in self.past.entries:
            if isinstance(entry, journal.ObjectsReceived):
                await repository.unpack(unpack(entry.objects))
        try:
            await channels.restore(self.past.channel_state, self.past.saved_at)
        except NotPlainData as error:
            raise CannotResume(str(error)) from error

    def seat(
        self, id: str, sandbox: Sandbox, snapshots: Snapshots, clock: AgentClock, retries: int
    ) -> SeatJournal:
        assert self._started
        shared = self.channels, self._writer, self._wait_for_team
        self._seats[id] = SeatJournal(
            id, sandbox, snapshots, clock, retries, *shared, self.past.of_seat(id), self._started
        )
        return self._seats[id]

    def close(self) -> None:
        """Add nothing more: what follows a fault is the episode's winding up, and not its play."""
        self._writer.is_closed, self._writer.is_open = True, False

    async def finish(self, fault: Exception | None, *, stopped: bool) -> None:
        self.close()
        if self._started and fault and not stopped and not isinstance(fault, FatalFault):
            await self._writer.note_fault(describe(fault), self.attempts_at(fault) or 1)
        await self._writer.flush()

    def attempts_at(self, fault: Exception) -> int:
        """How often the model call that met this fault was made in place. 0 for any other fault."""
        return max((seat.attempts_at(fault) for seat in self._seats.values()), default=0)

    async def _wait_for_team(self) -> None:
        self._behind -= 1
        if self._behind:
            await self._all_caught_up.wait()
            return
        if self.past.entries:
            for seat in self._seats:
                await self.channels.refill(seat)
            self.resumed_at = now()
            if not self.past.is_new_fork:
                self._writer.log.add(EpisodeResumed(fault=self.past.fault))
        self._writer.is_open = not self._writer.is_closed
        if self.past.entries:
            self._writer.add(journal.Resumed())
        self._all_caught_up.set()

    def recall_call(self, seat: str, args: Sequence[str]) -> Reply | None:
        return self._seats[seat].recall_call(args)

    def record_call(self, seat: str, args: Sequence[str], reply: Reply) -> None:
        self._seats[seat].record_call(args, reply)

    def record_state(self) -> None:
        self._writer.add(journal.Checkpoint())

    async def secure(self) -> None:
        await self._writer.secure()

    async def record_tree(self, seat: str) -> None:
        await self._seats[seat].record_tree()

    async def wait_for_snapshot(self, seat: str) -> None:
        await self._seats[seat].wait_for_snapshot()
