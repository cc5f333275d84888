"""One seat's part in an episode: its agent works, and then what it left is saved."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.agents.journal import CannotResume
from cooperbench.agents.journal.episode import EpisodeJournal
from cooperbench.agents.journal.seat import SeatJournal
from cooperbench.agents.models.meter import Account
from cooperbench.agents.models.protocol import ContextTooLong
from cooperbench.agents.protocol import Agent, Program, Seat, SelfReport, ending_of
from cooperbench.core.errors import FatalFault, Fault, describe
from cooperbench.core.files import write_atomically
from cooperbench.core.redaction import without_keys
from cooperbench.core.tasks import cancel_all
from cooperbench.records import events
from cooperbench.records.results import Ending, SeatResult
from cooperbench.runner.recording import write_seat
from cooperbench.sandbox.capture import capture

NOTE = "/workspace/note.md"  # what a seat of a stage writes here is given to its design
STOPPED = "The run was stopped before the episode ended."
_NOTE_LIMIT = 32 << 10


class Faults:
    """An episode's fault. One in any seat halts the others, for paying them would be waste."""

    def __init__(self, journal: EpisodeJournal) -> None:
        self.fault: Exception | None = None
        self.occurred = asyncio.Event()
        self._journal = journal

    def record(self, error: Exception) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not self.fault or isinstance(error, FatalFault):
            self.fault = error
        self._journal.close()
        self.occurred.set()


@dataclass(frozen=True)
class SeatRunner:
    agent: Agent
    seat: Seat
    journal: SeatJournal
    episode: EpisodeJournal
    faults: Faults
    stop: asyncio.Event
    account: Account

    async def run(self) -> SeatResult | None:
        """None if the seat was not restored. The patch of its last attempt then stays as it is."""
        seat, channels, faults = self.seat, self.episode.channels, self.faults
        seat.log.add(events.SeatStarted(seat=seat.id))
        ending, detail = await self._work()
        if self.journal.is_replaying and self.episode.past.entries:
            return None
        if seat.report:
            self._take_report(seat.report)
        channels.leave(seat.id, finished=ending == "submitted")
        self.journal.record_leaving(ending, detail)
        saved: dict[str, object] = {}
        try:
            await self.journal.wait_for_snapshot()
            await seat.sandbox.settle()
            try:
                await channels.wind_up(seat.id)
                await self.journal.record_tree()
            except Fault as error:  # the work is still saved
                faults.record(error)
            saved = await self._save()
            await self.journal.wait_for_snapshot()
        except Exception as error:
            faults.record(error)
            ending, detail = "fault", detail or describe(error)
        seat.log.add(events.SeatEnded(seat=seat.id, ending=ending, detail=detail))
        self.episode.record_state()
        result = await asyncio.to_thread(write_seat, self.episode.folder, seat, ending, detail)
        version = self.agent.version if isinstance(self.agent, Program) else None
        return result.model_copy(update={**saved, "agent_version": version})

    async def _work(self) -> tuple[Ending, str | None]:
        working, timing = asyncio.create_task(self._act()), asyncio.create_task(self._time())
        reasons = self.stop, self.faults.occurred
        halts = [asyncio.create_task(event.wait()) for event in reasons]
        tasks: Sequence[asyncio.Task[object]] = [working, timing, *halts]
        try:
            done, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            if timing in done and timing.exception():
                return self._ending(timing.exception())
            if (left := self.journal.left) and not self.journal.is_replaying:
                self.seat.transcript[:] = self.episode.past.transcript(self.seat.id)
                return left.ending, left.detail
            if working in done:
                return self._ending(working.exception())
            if timing not in done:
                self.faults.record(Fault(STOPPED))
                return "interrupted", None
            return self._out_of_time()
        finally:
            await cancel_all(*tasks)

    async def _act(self) -> None:
        await self.journal.begin()
        if self.journal.left and not self.journal.is_replaying:
            return
        await self.agent.run(self.seat)

    async def _time(self) -> None:
        """Return when the seat's time is up. Its clock stands still while it is being restored."""
        await self.journal.wait_until_restored()
        if not self.journal.left:
            await self.journal.clock.run_out(self.seat.experiment.limits.seconds)

    def _out_of_time(self) -> tuple[Ending, str | None]:
        seat, seconds = self.seat, self.seat.experiment.limits.seconds
        silent = seat.meter and not (seat.meter.steps or seat.transcript)
        if silent and isinstance(self.agent, Program):
            return self._ending(Fault(f"The agent made no model call in {seconds:g} seconds."))
        return "time_limit", f"The limit of {seconds:g} seconds is reached."

    def _ending(self, error: BaseException | None) -> tuple[Ending, str | None]:
        if isinstance(error, ContextTooLong) and self.seat.meter and not self.seat.meter.steps:
            error = Fault(f"The first prompt is too long, so the agent had no turn. {error}")
        ending, detail = ending_of(error)
        if self.journal.is_replaying and ending != "fault":
            reason = f"its agent ended sooner than before. {detail or ''}".strip()
            return self._ending(CannotResume(f"{self.seat.id} cannot be restored: {reason}"))
        if ending == "fault" and isinstance(error, Exception):
            self.faults.record(error)
        return ending, detail

    def _take_report(self, report: SelfReport) -> None:
        self.episode.close()  # it has no record of what such an agent did
        self.account.spent += report.cost or 0.0
        self.seat.log.add(
            events.ModelCall(
                seat=self.seat.id,
                model=(self.seat.player and self.seat.player.model) or "",
                purpose="reported",
                usage=report.usage,
                cost=report.cost,
                seconds=0,
            )
        )

    async def _save(self) -> dict[str, object]:
        """Write the patch. Gives what the seat's result says of it."""
        seat, folder, repository = self.seat, self.episode.folder, self.episode.repository
        has_history = seat.experiment.git or seat.stage.has_start
        snapshot = await capture(self.journal.sandbox, repository, history=has_history)
        if folder.stage and (note := await self.journal.sandbox.read(NOTE, _NOTE_LIMIT)):
            note = without_keys(note, seat.variables)
            await asyncio.to_thread(write_atomically, folder.note_file(seat.id), note)
        parents = [parent for parent in snapshot.parents if parent != repository.base]
        patch = seat.report.patch if seat.report else await repository.diff(snapshot.tree)
        left_out = {} if seat.report else snapshot.left_out
        if self.journal.left and self.journal.lost_from_patch:  # it is too late to tell the seat
            was_saved = self.episode.past.repeated_events[seat.id, "patch_saved"]
            if was_saved and folder.patch_file(seat.id).exists():
                patch = folder.patch(seat.id)
            else:
                reason = "too large for the journal, from which the episode was resumed"
                left_out = left_out | dict.fromkeys(self.journal.lost_from_patch, reason)
        await asyncio.to_thread(write_atomically, folder.patch_file(seat.id), patch)
        if parents:
            history = await repository.pack(parents)
            await asyncio.to_thread(write_atomically, folder.history_file(seat.id), history)
        seat.log.add(events.PatchSaved(seat=seat.id, size=len(patch), left_out=list(left_out)))
        await self.episode.channels.announce(seat.id, snapshot.tree)
        return {"patch_lines": patch.count(b"\n"), "parents": parents, "left_out": left_out}
