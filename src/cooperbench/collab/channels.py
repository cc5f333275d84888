"""An episode's channels, and each seat's door to them."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cooperbench.collab.board import Board, Requests
from cooperbench.collab.command import Command, printed, program
from cooperbench.collab.messages import Messages, Refused
from cooperbench.collab.protocols import Recorder, Team, TeamProtocol
from cooperbench.collab.protocols import state as protocol_state
from cooperbench.collab.remote import Remote
from cooperbench.collab.scratchpad import SHARED, TASKS, Scratchpad
from cooperbench.core.errors import Fault, describe
from cooperbench.core.git import Repository
from cooperbench.records.config import TeamFeatures
from cooperbench.records.events import Event, EventLog, Notified, ProtocolNote
from cooperbench.sandbox.protocol import SCRATCH, Reply, ResourceLimit, Sandbox

# With just this many arguments, these commands take their text from their input.
_TEXT_AFTER = {"coop-send": 1, "coop-broadcast": 0, "coop-request": 2, "coop-respond": 1}

_JOIN = """\
set -e
read -r -d '' settings <<END || true
[user]
name = $SEAT
email = $SEAT@localhost
[remote "origin"]
url = door::origin
fetch = +refs/heads/*:refs/remotes/origin/*
[branch "$SEAT"]
remote = origin
merge = refs/heads/$SEAT
[pull]
rebase = false
END
echo "$settings" >>.git/config
printf -v updates 'update refs/remotes/origin/%s HEAD\\n' main $BRANCHES
git update-ref --stdin <<<"${updates}create refs/heads/$SEAT HEAD"
git symbolic-ref HEAD "refs/heads/$SEAT"
"""


class Channels:
    """Without shared git, each seat still has an `origin`, which is its own alone."""

    def __init__(
        self,
        seats: Sequence[str],
        repository: Repository,
        log: EventLog,
        *,
        messages: Messages | None,
        shared_git: bool,
        team_features: TeamFeatures | None = None,  # None: the setting is not `team`
        protocol: type[TeamProtocol] = TeamProtocol,
        protocol_options: Mapping[str, Any] | None = None,
        is_test: Callable[[str], bool] = lambda _: False,
        recorder: Recorder | None = None,
    ) -> None:
        self._recorder = recorder or Recorder()
        self._just_shared: set[str] = set()
        self._wound_up: list[str] = []
        self.messages = messages
        self._shared_git = shared_git
        self._branches = {seat: seats if shared_git else [seat] for seat in seats}
        shared = Remote(repository, seats, log)
        self._remotes = {
            seat: shared if shared_git else Remote(repository, [seat], log) for seat in seats
        }
        self._team = team = Team(seats, repository, log, messages, is_test, self._recorder)
        self._features = features = team_features
        self.board = Board(seats, log) if features and features.task_list else None
        self._requests = Requests(team, log) if features and features.requests else None
        self._scratchpad = Scratchpad(team) if features and features.scratchpad else None
        self._services: dict[str, dict[str, Command]] = {seat: {} for seat in seats}
        self._broken: Exception | None = None
        with _blaming_the_protocol():
            self._protocol = protocol(team, protocol_options or {})
            self._commands = self._our_commands() | dict(self._protocol.commands())
        if messages:
            messages.screen = self._screen
            messages.on_posted = self._recorder.record_state
        log.listeners.append(self._observe)

    def state(self) -> dict[str, Any]:
        """All that the channels hold, as JSON. It is whole between any two awaits."""
        try:
            protocol: dict[str, Any] = {"attributes": protocol_state.saved(self._protocol)}
        except protocol_state.NotPlainData as error:
            protocol = {"unsaved": str(error)}
        return {
            "team": self._team.state(),
            "wound_up": list(self._wound_up),
            "remotes": {seat: remote.state() for seat, remote in self._remotes.items()},
            "messages": self.messages and self.messages.state(),
            "board": self.board and self.board.tasks,
            "requests": self._requests and self._requests.state(),
            "scratchpad": self._scratchpad and self._scratchpad.state(),
            "protocol": protocol,
        }

    async def restore(self, state: dict[str, Any], saved_at: float) -> None:
        """If `state` has no protocol, as in a fork that changes it, this one starts afresh."""
        self._team.restore(state["team"])
        self._wound_up = list(state["wound_up"])
        for seat, remote in self._remotes.items():
            remote.restore(state["remotes"][seat])
        if self.messages:
            await self.messages.restore(state["messages"], saved_at)
        if self.board:
            self.board.restore(state["board"])
        if self._requests:
            self._requests.restore(state["requests"])
        if self._scratchpad:
            self._scratchpad.restore(state["scratchpad"])
        match state["protocol"]:
            case {"attributes": attributes}:
                protocol_state.restore(self._protocol, attributes)
            case {"unsaved": reason}:
                raise protocol_state.NotPlainData(reason)
            case _:
                self._introduce_protocol()

    def _introduce_protocol(self) -> None:
        for seat in self._team.present:
            with _blaming_the_protocol():
                rules = self._protocol.prompt(seat) or "Work together as you like."
            self._team.tell(seat, f"[The team's rules have changed] From now on:\n{rules}")

    async def refill(self, seat: str) -> None:
        """Put the shared folder back in a restored sandbox."""
        if self._scratchpad:
            await self._scratchpad.refill(seat)

    async def after_command(self, seat: str) -> None:
        """Share what a command wrote before it is journalled as ended."""
        await self._share(seat)
        self._just_shared.add(seat)

    async def connect(self, seat: str, sandbox: Sandbox) -> None:
        remote, services = self._remotes[seat], self._services[seat]
        commands = {**self._commands, "git": remote.git, "pr": remote.pull_request}

        async def door(args: Sequence[str], stdin: bytes) -> Reply:
            if list(args) == ["whoami"]:
                return Reply(0, seat.encode())
            if args and args[0] in services:
                return await services[args[0]](seat, args[1:], stdin)
            if not args or args[0] not in commands:
                return Reply(127, stderr="There is no such command.\n")
            if recalled := self._recorder.recall_call(seat, args):
                return recalled
            if args[0] in self._commands:
                await self._share(seat)  # a message may speak of a file that was just written
            reply = await commands[args[0]](seat, args[1:], stdin)
            self._recorder.record_call(seat, args, reply)
            if args[0] in self._commands:
                await self._show_tasks()
            return reply

        programs = {name: program(name, _TEXT_AFTER.get(name, -1)) for name in self._commands}
        for name in ("git-remote-door", "gh", *(["send_message"] if self.messages else [])):
            programs[name] = _program(name)
        self._team.sandboxes[seat] = sandbox
        if self._scratchpad:
            self._scratchpad.sandboxes[seat] = sandbox
        files = {f"{SCRATCH}/bin/{name}": code for name, code in programs.items()}
        await sandbox.open_door(door, files)
        names = {"SEAT": seat, "BRANCHES": " ".join(self._branches[seat])}
        join = f"{_JOIN}mkdir -p {SHARED}" if self._scratchpad else _JOIN
        if (joined := await sandbox.run(join, env=names, timeout=300)).exit_code != 0:
            raise Fault(f"Cannot set up git for {seat}: {joined.text}")

    def serve(self, seat: str, name: str, service: Command) -> None:
        """Answer `door NAME` for one seat."""
        self._services[seat][name] = service

    def briefing(self, seat: str) -> str:
        """What the protocol adds to a seat's task."""
        if (recorded := self._recorder.recorded_briefing(seat)) is not None:
            return recorded
        with _blaming_the_protocol():
            return self._protocol.prompt(seat)

    def messaging_instructions(self, seat: str) -> str | None:
        with _blaming_the_protocol():
            return self._protocol.messaging_instructions(seat)

    async def step(self, seat: str) -> list[str]:
        """All that a seat is to be shown before its next model call."""
        if seat not in self._just_shared:
            await self._share(seat)
        self._just_shared.discard(seat)
        with _blaming_the_protocol():
            await self._protocol.on_step(seat)
        self._check()
        if self._features and self._features.auto_refresh:
            await self._show_tasks()
        if self._requests:
            self._requests.begin_step(seat)
        # Nothing is awaited once messages are taken, so none is lost if the episode stops here.
        shown = await self.messages.read(seat) if self.messages else []
        shown += self._team.take_notices(seat)
        if self.board and self._features and self._features.auto_refresh:
            shown.append(self.board.digest())
        return shown

    async def wait_for_message(self, seat: str, seconds: float) -> str:
        """The MCP tool of that name."""
        assert self.messages
        call = ["wait_for_message"]
        if not (reply := self._recorder.recall_call(seat, call)):
            reply = printed(*await self.messages.wait(seat, seconds))
            self._recorder.record_call(seat, call, reply)
        return reply.stdout.decode().removesuffix("\n")

    def leave(self, seat: str, *, finished: bool) -> None:
        if seat not in self._team.present:
            return  # it had left before the episode was resumed
        self._team.present.remove(seat)
        if self.messages:
            self.messages.leave(seat, finished=finished)
        if self._requests:
            self._requests.leave(seat)

    async def wind_up(self, seat: str) -> None:
        """A seat has left, and its working tree is about to be saved."""
        if seat in self._wound_up:
            return
        if self._scratchpad:
            await self._scratchpad.withdraw(seat)
        with _blaming_the_protocol():
            await self._protocol.on_leave(seat)
        self._check()
        self._wound_up.append(seat)

    async def announce(self, seat: str, tree: str | None) -> None:
        """Tell a seat's teammates that it has left, and whether they can still get its work."""
        if self.messages:
            note = await self._remotes[seat].holds(seat, tree) if self._shared_git else ""
            self.messages.announce(seat, note)

    def _our_commands(self) -> dict[str, Command]:
        commands: dict[str, Command] = {}
        if messages := self.messages:
            commands |= {
                "send_message": messages.send_message,
                "coop-send": messages.send,
                "coop-broadcast": messages.broadcast,
                "coop-recv": messages.receive,
                "coop-peek": messages.peek,
                "coop-agents": self._agents,
            }
        if board := self.board:
            commands |= {
                "coop-task-create": board.create,
                "coop-task-claim": board.claim,
                "coop-task-update": board.update,
                "coop-task-list": board.show,
            }
        if requests := self._requests:
            commands |= {
                "coop-request": requests.request,
                "coop-respond": requests.respond,
                "coop-pending": requests.pending,
            }
        return commands

    async def _agents(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        return printed(*self._team.seats)

    async def _share(self, seat: str) -> None:
        if self._scratchpad:
            await self._scratchpad.publish(seat)

    async def _show_tasks(self) -> None:
        if self._scratchpad and self.board:
            files = {f"{TASKS}/{t['id']}.json": json.dumps(t).encode() for t in self.board.tasks}
            await self._scratchpad.put(files)

    async def _screen(self, sender: str, to: str, text: str) -> str | None:
        with _blaming_the_protocol():
            return await self._protocol.on_message(sender, to, text)

    def _observe(self, event: Event) -> None:
        """A failure waits for the next step: whoever logged the event may be saving a patch."""
        if not isinstance(event, Notified | ProtocolNote):
            try:
                self._protocol.on_event(event)
            except Exception as error:
                self._broken = self._broken or error

    def _check(self) -> None:
        with _blaming_the_protocol():
            if self._broken:
                raise self._broken


@contextlib.contextmanager
def _blaming_the_protocol() -> Iterator[None]:
    """A protocol's bug must not be scored as an agent's failure."""
    try:
        yield
    except (Fault, Refused, ResourceLimit):
        raise
    except Exception as error:
        raise Fault(f"The protocol failed. {describe(error)}") from error


@functools.cache
def _program(name: str) -> bytes:
    return (Path(__file__).with_name("commands") / name).read_bytes()
