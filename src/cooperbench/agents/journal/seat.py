"""One seat's actions: each is answered from the journal while that lasts, and added to it after."""

import asyncio
import contextlib
import functools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, replace
from typing import Any, TypeVar

from cooperbench.agents.journal import CannotResume, deltas, replay
from cooperbench.agents.journal.replay import Replay
from cooperbench.agents.journal.snapshots import Snapshots
from cooperbench.agents.journal.writer import JournalWriter, PendingSnapshot, packed
from cooperbench.agents.models.clock import AgentClock
from cooperbench.agents.models.meter import Ask
from cooperbench.agents.models.protocol import Completion
from cooperbench.collab.channels import Channels
from cooperbench.core.errors import FatalFault, Fault
from cooperbench.core.files import digest
from cooperbench.core.redaction import without_keys
from cooperbench.core.text import encodable, listed
from cooperbench.records import journal as entries
from cooperbench.records.events import ModelRetry
from cooperbench.records.journal import Action, Entry, pack, unpack
from cooperbench.records.results import Ending
from cooperbench.sandbox.protocol import (
    OUTPUT_LIMIT,
    SCRATCH,
    Door,
    Reply,
    ResourceLimit,
    Result,
    Sandbox,
)

_A = TypeVar("_A", bound=Action)
_PATIENCE_SECONDS = 1800  # for a restore, beside twice the time that the seat had used
_LAST_LOOKS = 10
_NAMED = 20  # of the files, or the processes, that a seat has lost


@dataclass(eq=False)
class SeatJournal:
    _id: str
    sandbox: Sandbox  # what is done here is not journalled
    _snapshots: Snapshots
    clock: AgentClock
    _retries: int  # of a model call that meets a fault
    _channels: Channels
    _writer: JournalWriter
    _wait_for_team: Callable[[], Awaitable[None]]  # no seat goes on until all have passed it
    past: InitVar[Sequence[Entry]]  # this seat's entries
    started: InitVar[entries.Started]

    def __post_init__(self, past: Sequence[Entry], started: entries.Started) -> None:
        self.left = next((entry for entry in past if isinstance(entry, entries.SeatLeft)), None)
        self._caught_up: asyncio.Future[CannotResume | None] = asyncio.Future()
        self.has_past = bool(past)
        self.is_following = False  # False while the sandbox is being prepared
        self.runs_own_tools = False  # its agent is a program inside the sandbox
        self.runs_again = not started.has_files  # only its commands can bring back their files
        self.lost_from_patch: list[str] = []  # too large for the journal, and so not restored
        self._replay = Replay(past)
        kinds = {entry.kind for entry in past}
        self._is_unsure = self.runs_again and "reply" in kinds and "told" not in kinds
        self._date = started.t
        self._patience = _PATIENCE_SECONDS + 2 * self.clock.used
        self._heard = 0
        self._given_up_on: Fault | None = None  # a model call's fault, after all its retries
        self._requests: dict[str, Any] = {}  # a program's latest, with its tools and without
        self._asking = asyncio.Lock()
        self._has_conversations = False  # its program runs several at once
        trees = [entry.snapshot.tree for entry in past if entry.snapshot]
        self._unreached = trees[-1:]  # the journal's last tree, until such a program makes it again
        self._commands = 0  # that are under way
        self._tools_running = False
        self._unchecked = False  # something has run again since the last check of the tree
        self._snapshotting = asyncio.Lock()
        self._snapshot: PendingSnapshot | None = None  # the latest

    @property
    def is_replaying(self) -> bool:
        return not self._caught_up.done() or self._caught_up.result() is not None

    async def run(self, command: str, *, env: Mapping[str, str] | None, **limits: Any) -> Result:
        """Run an agent's code, without journalling it. The output has no secret of `env`."""
        # With these, a command that runs again makes the same commits.
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{self._date:.0f} +0000")
        result = await self.sandbox.run(command, env={**dates, **(env or {})}, **limits)
        return replace(result, output=without_keys(result.output, env))

    def follow(self, *paths: str) -> None:
        """Also keep these files and folders, which an agent program has among the harness's own."""
        self._snapshots.followed += paths

    def expect_conversations(self) -> None:
        """Its program may run several at once, so the sandbox cannot be corrected between steps.

        On a resume, their tools run again in the journal's order, and must make its last tree.
        """
        self._has_conversations = True
        self._replay.keep_order()

    async def begin(self) -> None:
        """Call this before the agent starts."""
        self.is_following = True
        if self.has_past:  # a command that runs again may wait for a teammate's file
            await self._channels.refill(self._id)
        needs_snapshots = self.has_past or not self._writer.is_closed
        is_base = await self._snapshots.open() if needs_snapshots else True
        with self._noting_failure():
            await self._catch_up()
        if not is_base:
            await self.record_tree()
        if not self.is_replaying:
            with self.clock.paused():
                await self._channels.start()

    async def wait_until_restored(self) -> None:
        """Return once every seat of the team has caught up with the journal."""
        while not self._caught_up.done():
            await asyncio.wait([self._caught_up], timeout=self._patience)
            if self._replay.remaining and not self._caught_up.done():
                with self._noting_failure():
                    raise CannotResume(f"that took over {self._patience:.0f} seconds")
        if failure := self._caught_up.result():
            raise failure

    def heard(self, so_far: list[str]) -> list[str]:
        return so_far[: self._heard] if self.is_replaying else so_far

    async def inbox(self, key: str = "") -> list[str]:
        async with self.recalling(entries.InboxRead, key=key) as entry:
            pass
        if entry and self.is_replaying:
            return list(entry.texts)
        texts = entry.texts if entry else await self._channels.step(self._id)
        texts, self._replay.untold = [*texts, *self._replay.untold], []
        if not entry:
            self.record(entries.InboxRead(key=key, texts=list(texts)))
        return texts

    async def completion(self, key: str, purpose: str, call: Ask) -> Completion:
        """`key` tells this call from the seat's others."""
        kinds: tuple[type[Action], ...] = entries.ModelReplied, entries.ModelFailed
        async with self.recalling(*kinds, key=key) as entry:
            pass
        if isinstance(entry, entries.ModelFailed):
            raise replay.error_of(entry)
        if isinstance(entry, entries.ModelReplied):
            return replay.completion_of(entry)
        self._writer.check()
        try:
            completion = await self._until_answered(call)
        except replay.REPLAYED_ERRORS as error:
            self.record(replay.failure_of(error, key, purpose), with_state=False)
            raise
        self.record(
            entries.ModelReplied(
                key=key,
                purpose=purpose,
                usage=completion.usage,
                cost=completion.cost,
                completion=replay.packed_completion(completion),
            )
        )
        if self._snapshots.processes:  # they may have written while the model was thinking
            await self.record_tree()
        await self._writer.secure()  # so that only a call under way can be lost
        return completion

    async def _until_answered(self, call: Ask) -> Completion:
        """A provider's fault has spoilt nothing here, so the call is simply made again."""
        retries = self._retries
        while True:
            try:
                return await call()
            except Fault as error:
                if isinstance(error, FatalFault):
                    raise
                if (retries := retries - 1) < 0:
                    self._given_up_on = error
                    raise
                self._writer.log.add(ModelRetry(seat=self._id, reason=str(error), wait=0))

    def attempts_at(self, fault: Exception) -> int:
        return self._retries + 1 if fault is self._given_up_on else 0

    async def program_request(
        self, key: str, request: Any, conversation: str = "", *, main: bool
    ) -> Any:
        """An agent program's request, as it was the first time. `main`: it offers the tools."""
        main |= self._has_conversations  # the program may act on any reply
        stream = "main" if main else "side"
        if main and self.runs_own_tools and self._requests.keys() <= {"side"}:
            self._snapshots.expect_program()
        stream += conversation
        async with self.recalling(entries.ProgramAsked, key=key) as asked:
            if asked:
                change = json.loads(unpack(asked.request))
                self._requests[stream] = deltas.applied(self._requests.get(stream), change)
                if main and self.runs_own_tools:
                    self._unchecked, self._tools_running = True, False
                return json.loads(json.dumps(self._requests[stream]))
        async with self._asking:  # each entry has the change since the one before it
            before, now = self._requests.get(stream), json.loads(json.dumps(request))
            change = await packed(json.dumps(deltas.between(before, now)).encode())
            entry = entries.ProgramAsked(key=key, main=main, request=change)
            if main and self.runs_own_tools:
                await self.end_command(entry)
                self._tools_running = False
            else:
                self.record(entry)
            self._requests[stream] = now
        return request

    async def tools_begin(self) -> None:
        """A program has its reply, and will act on it."""
        if self.runs_own_tools:
            await self.before_command()
            await self.wait_for_snapshot()
        self._tools_running = self.runs_own_tools

    async def before_command(self) -> None:
        """Let the channels bring the sandbox up to date."""
        if not self.is_replaying:
            with self.clock.paused():
                await self._channels.before_command(self._id)

    @contextlib.asynccontextmanager
    async def command(self) -> AsyncIterator[None]:
        """While this lasts, the tree may be half changed, and is not for the journal."""
        await self.before_command()
        self._commands += 1
        self._unchecked = True
        try:
            await self.wait_for_snapshot()
            yield
        finally:
            self._commands -= 1

    async def end_command(self, entry: Entry) -> None:
        """Add an action that may have changed files. Its snapshot is taken during the next call."""
        await self._channels.after_command(self._id)
        self._record_with_snapshot(entry)

    def _record_with_snapshot(self, entry: Entry) -> None:
        if self._writer.is_open:
            self._snapshot = asyncio.create_task(self._take_snapshot())
            self.record(entry, self._snapshot)

    async def wait_for_snapshot(self) -> None:
        """Nothing may change the tree while it is being read."""
        if self._snapshot and not self._snapshot.done():
            with self.clock.paused():
                await asyncio.wait([self._snapshot])

    async def _take_snapshot(self) -> entries.Snapshot | None:
        async with self._snapshotting:
            return await self._snapshots.take()

    async def record_tree(self) -> None:
        """Journal a change that none of the seat's own actions made."""
        if not (self.is_replaying or self._commands or self._tools_running):
            self._record_with_snapshot(entries.Checkpoint())

    def record_leaving(self, ending: Ending, detail: str | None) -> None:
        self._tools_running = False
        if not self.left:
            self.record(entries.SeatLeft(ending=ending, detail=detail))

    def recall_call(self, args: Sequence[str]) -> Reply | None:
        if call := self._replay.take_call(_call_key(args), digest(*args)):
            return Reply(call.exit_code, unpack(call.stdout), call.stderr)
        if self.is_replaying:
            return Reply(1, stderr="This call is not in the journal.\n")
        return None

    def record_call(self, args: Sequence[str], reply: Reply) -> None:
        is_idle = not (self._commands or self.runs_own_tools)
        key = digest(*args) if self._snapshots.processes else _call_key(args)
        if is_idle:  # a call from the background must not be taken for one that runs again
            key = ""
        stdout = pack(reply.stdout)
        entry = entries.DoorAnswered(
            key=key, exit_code=reply.exit_code, stdout=stdout, stderr=reply.stderr
        )
        if is_idle and (not self._snapshot or self._snapshot.done()):
            self._record_with_snapshot(entry)  # a message may speak of what its job has written
        else:
            self.record(entry)

    @contextlib.asynccontextmanager
    async def recalling(self, *kinds: type[_A], key: str = "") -> AsyncIterator[_A | None]:
        """The entry of an action that was taken before. None for one that is to be taken now."""
        if not self.is_replaying:
            yield None
            return
        with self._noting_failure():
            if self._caught_up.done():
                raise CannotResume("its agent went on after an error")
            async with self._replay.take(kinds, key) as entry:
                if entry:
                    yield entry
                    self._heard, self._date = entry.heard, entry.t
            if entry:
                await self._catch_up()
            elif failure := await asyncio.shield(self._caught_up):
                raise failure
        if self.left and not self.is_replaying:
            await asyncio.Future()  # the seat had ended here, so the episode stops its agent
        if not entry:
            yield None

    async def _catch_up(self) -> None:
        """After the last action, restore the sandbox and wait for the team.

        Where commands run again, each starts from the files that it had the first time.
        """
        if self._has_conversations and self.runs_own_tools:
            if not self.left:
                await self._check_conversations()
                return
            self._replay.forget_actions()  # nothing is left to run, so its files can be put back
        snapshots, final = self._snapshots, not self._replay.remaining
        repeats = self.runs_own_tools or self.runs_again
        if self._replay.repeating or not (final or repeats):
            return
        async with self._snapshotting:
            if final and repeats and self.has_past and not self._tools_running:
                await snapshots.end_processes()
                self._unchecked = True
            if (due := self._replay.due_snapshots()) or self._unchecked:
                self._unchecked = False
                await snapshots.restore(due)
        if not final:
            return
        lost = snapshots.take_lost()
        self.lost_from_patch = snapshots.of_the_submission(lost)
        notice = _notice(snapshots.processes, lost, unchecked=self._is_unsure)
        await self._wait_for_team()
        if notice and not self.left:
            self._replay.untold.append(notice)
            self._record_with_snapshot(entries.Told(text=notice))
            await self.wait_for_snapshot()
        self._caught_up.set_result(None)

    async def _check_conversations(self) -> None:
        snapshots, final = self._snapshots, not self._replay.remaining
        async with self._snapshotting:
            for _ in range(_LAST_LOOKS if final else 1):  # a tool may still be running
                if not self._unreached or await snapshots.is_at(self._unreached[0]):
                    self._unreached = []
                    break
                await asyncio.sleep(0.5 * final)
            if not final:
                return
            if self._unreached:
                raise CannotResume("its agents' commands did not make the same tree again")
            snapshots.assume(self._replay.due_snapshots())
        await self._wait_for_team()
        self._caught_up.set_result(None)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """The episode learns of a failure even if the agent catches it."""
        try:
            yield
        except (CannotResume, ResourceLimit) as error:
            failure = CannotResume(f"{self._id} cannot be restored: {error}")
            if not self._caught_up.done():
                self._caught_up.set_result(failure)
            raise failure from error

    def record(
        self, entry: Entry, snapshot: PendingSnapshot | None = None, *, with_state: bool = True
    ) -> None:
        messages, seat = self._channels.messages, self._id
        heard = len(messages.heard(seat)) if messages else 0
        stamps = {"t": time.time(), "seat": seat, "clock": self.clock.used, "heard": heard}
        entry = entry.model_copy(update=stamps)
        self._writer.add(entry, snapshot, with_state=with_state)
        if isinstance(entry, Action):
            self._date = entry.t
        if isinstance(entry, entries.CommandRan | entries.InboxRead):
            self._replay.forget_calls()


def _call_key(args: Sequence[str]) -> str:
    """A message may quote what differs each time. What git asks for must be exact."""
    return f"git {digest(*args)}" if args[0] == "git" else args[0]


def _notice(processes: Sequence[str], lost: Sequence[str], *, unchecked: bool) -> str | None:
    """What a resumed seat is told, if anything could not come back."""
    lines = []
    for heading, names in (
        ("These background processes have ended", processes),
        ("These could not be brought back, and are missing or out of date", lost),
    ):
        if names:
            lines.append(f"{heading}: {listed(names, _NAMED)}.")
    if unchecked:
        lines.append(
            "Any background process has ended. Files outside the repository, and ignored ones, "
            "were made again by your commands: a random name or value among them is new."
        )
    opening = "[Your sandbox was restarted] It is as you left it, except for this."
    return encodable("\n".join([opening, *lines])) if lines else None


@dataclass(frozen=True)
class JournalledSandbox:
    """The sandbox as an agent is given it: what it does there goes through its journal."""

    journal: SeatJournal

    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        output_limit: int = OUTPUT_LIMIT,
    ) -> Result:
        journal, key = self.journal, digest(command)
        run = functools.partial(
            journal.run, command, env=env, timeout=timeout, output_limit=output_limit
        )
        if not journal.is_following:
            return await run()
        async with journal.recalling(entries.CommandRan, key=key) as entry:
            if entry:
                if journal.runs_again:
                    async with journal.command():
                        await run()
                return Result(entry.exit_code, unpack(entry.output), entry.truncated)
        async with journal.command():
            result = await run()
            output = await packed(result.output)
            await journal.end_command(
                entries.CommandRan(
                    key=key, exit_code=result.exit_code, output=output, truncated=result.truncated
                )
            )
        return result

    async def read(self, path: str, limit: int) -> bytes | None:
        journal, key = self.journal, digest(path)
        if not journal.is_following:
            return await journal.sandbox.read(path, limit)
        async with journal.recalling(entries.FileRead, key=key) as entry:
            if entry:
                return None if entry.content is None else unpack(entry.content)
        await journal.before_command()
        content = await journal.sandbox.read(path, limit)
        journal.record(
            entries.FileRead(key=key, content=None if content is None else await packed(content))
        )
        return content

    async def write(self, files: Mapping[str, bytes]) -> None:
        journal, key = self.journal, digest(*files)
        if not journal.is_following or all(path.startswith(f"{SCRATCH}/") for path in files):
            await journal.sandbox.write(files)  # no snapshot holds these
            return
        async with journal.recalling(entries.FilesWritten, key=key) as entry:
            if entry:
                if journal.runs_again:
                    async with journal.command():
                        await journal.sandbox.write(files)
                return
        async with journal.command():
            await journal.sandbox.write(files)
            await journal.end_command(entries.FilesWritten(key=key))

    async def open_door(self, door: Door, files: Mapping[str, bytes] | None = None) -> None:
        await self.journal.sandbox.open_door(door, files)

    async def settle(self) -> None:
        await self.journal.sandbox.settle()
