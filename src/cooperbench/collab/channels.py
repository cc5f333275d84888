"""An episode's channels, and each seat's door to them."""

import asyncio
import contextlib
import functools
import json
from collections import Counter
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterator,
    Mapping,
    Sequence,
)
from pathlib import Path
from typing import Any

from cooperbench.collab.board import Board, Requests
from cooperbench.collab.command import Command, failed, printed, program
from cooperbench.collab.kit import Files, Kit
from cooperbench.collab.mcp import Servers
from cooperbench.collab.messages import Messages, Refused
from cooperbench.collab.protocols import Channel, TeamProtocol, protocol_class
from cooperbench.collab.protocols import state as protocol_state
from cooperbench.collab.protocols.state import NotPlainData
from cooperbench.collab.protocols.team import ModelAccess, OutOfBudget, Recorder, Team
from cooperbench.collab.remote import Remote
from cooperbench.collab.scratchpad import TASKS, Scratchpad
from cooperbench.core.errors import CooperBenchError, Fault, InputError, describe
from cooperbench.core.git import Repository
from cooperbench.core.redaction import replaced
from cooperbench.records.config import TeamFeatures
from cooperbench.records.events import Event, EventLog, HelperCall, Notified, ProtocolNote
from cooperbench.records.spec.conditions import FREE, short_name
from cooperbench.records.spec.servers import McpServer
from cooperbench.sandbox.protocol import SCRATCH, Reply, ResourceLimit, Sandbox

_GIT_EVENTS = {"pushed": "git:push", "fetched": "git:fetch", "pull_request": "git:pull_request"}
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
    """What connects an episode's seats. It calls the hooks of its channels and its protocols."""

    def __init__(
        self,
        seats: Sequence[str],
        repository: Repository,
        log: EventLog,
        *,
        messages: Messages | None,
        shared_git: bool,  # without it, each seat still has an `origin`, which is its own alone
        team_features: TeamFeatures | None = None,  # None: the setting is not `team`
        protocols: Mapping[str, Mapping[str, Any]] | None = None,  # the options of each, by name
        of_design: Collection[str] = (),  # those of them that no fork changes. They come last
        models: ModelAccess | None = None,
        servers: Mapping[str, McpServer] | None = None,
        command_seconds: float = 0,
        kit: Files | None = None,
        is_test: Callable[[str], bool] = lambda _: False,
        recorder: Recorder | None = None,
        merges_history: bool = False,
    ) -> None:
        self.messages = messages
        self.briefings: Mapping[str, str] = {}  # those that a resumed episode began with
        self._recorder = recorder or Recorder()
        self.team = team = Team(
            list(seats), repository, log, messages, is_test, self._recorder, models, shared_git
        )
        team.merges_history = merges_history
        shared = Remote(repository, seats, log)
        self._remotes = {
            seat: shared if shared_git else Remote(repository, [seat], log) for seat in seats
        }
        features = team_features
        self.board = Board(team, {}) if features and features.task_list else None
        self._shows_board = bool(features and features.auto_refresh)
        self._scratchpad = Scratchpad(team, {}) if features and features.scratchpad else None
        requests = Requests(team, {}) if features and features.requests else None
        self.servers = Servers(team, servers, command_seconds) if servers else None
        self.kit = Kit(team, kit) if kit else None
        own: dict[str, Channel | None]
        own = {"board": self.board, "requests": requests, "scratchpad": self._scratchpad}
        own |= {"mcp": self.servers, "kit": self.kit}
        self._own: dict[str, Channel] = {name: each for name, each in own.items() if each}
        with _blaming_the_protocol():
            self._protocols = [
                protocol_class(name)(team.named(short_name(name)), options)
                for name, options in (protocols or {}).items()
                if name != FREE
            ]
            self._commands = self._all_commands()
        # A design's channel saves its own state, and so outlasts a fork's change of protocols.
        self._channels = self._own | {
            str(each.team.name): each for each in self._protocols if isinstance(each, Channel)
        }
        self._plain = [each for each in self._protocols if not isinstance(each, Channel)]
        self._of_design = {short_name(name) for name in of_design}
        self._stand_ins = protocol_state.stand_ins(protocols or {}) if self._plain else {}
        self._services: dict[str, dict[str, Command]] = {seat: {} for seat in seats}
        self._just_shared: set[str] = set()
        self._wound_up: list[str] = []
        self._saved: set[str] = set()  # the seats whose work is saved
        self._done: list[str] = []  # the hooks that a resume must not call again
        self._running: Counter[str] = Counter()  # hooks, by protocol
        self._starting = asyncio.Lock()
        self._has_started = False
        self._is_counted = True  # False: it was resumed from a journal without counts
        self._broken: Exception | None = None
        if messages:
            messages.screen = self._screen
            messages.on_posted = self._recorder.record_state
        log.listeners.append(self._observe)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """The MCP servers run for as long as this lasts."""
        async with contextlib.AsyncExitStack() as stack:
            if self.messages:
                stack.push_async_callback(self.messages.close)
            if self.servers:
                await self.servers.open(stack)
            stack.push_async_callback(self._end_early)
            yield

    @property
    def uses(self) -> dict[str, int]:
        """How often each mechanism was used. One that was there and never used has a zero."""
        offered = [f"command:{name}" for name in self._commands if name[0] != "_"]
        offered += [f"protocol:{each.team.name}" for each in self._protocols]
        offered += _GIT_EVENTS.values() if self.team.shared_git else []
        offered += [name for channel in self._channels.values() for name in channel.offered()]
        counts = dict.fromkeys(offered, 0) | self.team.uses
        return dict(sorted(counts.items())) if self._is_counted else {}

    def state(self) -> dict[str, Any]:
        """All that the channels hold, as JSON. It is whole between any two awaits."""
        return {
            "team": self.team.state(),
            "wound_up": list(self._wound_up),
            "done": list(self._done),
            "is_counted": self._is_counted,
            "remotes": {seat: remote.state() for seat, remote in self._remotes.items()},
            "messages": self.messages and self.messages.state(),
            **{name: each.state() for name, each in self._channels.items()},
            "protocol": replaced([*map(protocol_state.saved, self._plain)], self._stand_ins),
        }

    async def restore(self, state: dict[str, Any], saved_at: float) -> None:
        """If `state` has no protocols, as in a fork that changes them, the arm's start afresh."""
        self.team.restore(state["team"])
        self._wound_up, self._is_counted = list(state["wound_up"]), state.get("is_counted", False)
        for seat, remote in self._remotes.items():
            remote.restore(state["remotes"][seat])
        if self.messages:
            await self.messages.restore(state["messages"], saved_at)
        for name, channel in self._channels.items():
            channel.restore(state[name])
        protocols, saved = self._plain, state["protocol"]
        self._done = list(state.get("done", ()))
        if saved is None:
            for seat in self.team.present:
                rules = self._prompts(seat) or "Work together as you like."
                self.team.tell(seat, f"[The team's rules have changed] From now on:\n{rules}")
            kept = self._of_design if "before_fork" in state else ()
            protocols = [each for each in protocols if each.team.name in kept]
            saved = state["before_fork"][-len(protocols) :] if protocols else []
            self._done = [label for label in self._done if label.partition(": ")[2] in kept]
        states = saved if isinstance(saved, list) else [saved]  # older journals have just one
        states = replaced(states, {stand_in: key for key, stand_in in self._stand_ins.items()})
        try:
            for protocol, own in zip(protocols, states, strict=False):
                protocol_state.restore(protocol, own)
        except NotPlainData as error:
            raise NotPlainData(f"its protocol cannot be restored: {error}") from None

    async def connect(self, seat: str, sandbox: Sandbox) -> None:
        """Give a seat's sandbox its door, its commands and its branch."""
        remote, services = self._remotes[seat], self._services[seat]
        git = {"git": remote.git, "pr": remote.pull_request}

        async def door(args: Sequence[str], stdin: bytes) -> Reply:
            name = args[0] if args else ""
            if list(args) == ["whoami"]:
                return Reply(0, seat.encode())
            if name in services:
                return await services[name](seat, args[1:], stdin)
            if name not in git and name not in self._commands:
                return Reply(127, stderr="There is no such command.\n")
            if recalled := self._recorder.recall_call(seat, args):
                return recalled
            command = git.get(name) or functools.partial(self._run_command, name)
            reply = await command(seat, args[1:], stdin)
            self._recorder.record_call(seat, args, reply)
            if name not in git:
                await self._show_tasks()
            return reply

        programs = {name: program(name, _TEXT_AFTER.get(name, -1)) for name in self._commands}
        for name in ("git-remote-door", "gh", *(["send_message"] if self.messages else [])):
            programs[name] = _program(name)
        self.team.sandboxes[seat] = sandbox
        files = {f"{SCRATCH}/bin/{name}": code for name, code in programs.items()}
        await sandbox.open_door(door, files)
        branches = self.team.seats if self.team.shared_git else [seat]
        names = {"SEAT": seat, "BRANCHES": " ".join(branches)}
        if (joined := await sandbox.run(_JOIN, env=names, timeout=300)).exit_code != 0:
            raise Fault(f"Cannot set up git for {seat}: {joined.text}")
        for channel in self._channels.values():
            await channel.connect(seat)

    def serve(self, seat: str, name: str, service: Command) -> None:
        """Answer `door NAME` for one seat."""
        self._services[seat][name] = service

    async def refill(self, seat: str) -> None:
        """Put the shared folder back in a restored sandbox."""
        if self._scratchpad:
            await self._scratchpad.refill(seat)

    def briefing(self, seat: str) -> str:
        """What the protocols add to a seat's task."""
        return self.briefings[seat] if seat in self.briefings else self._prompts(seat)

    def replacements(self, seat: str) -> dict[str, str | None]:
        """What the protocols say in place of parts of a seat's task, by the template's names."""
        found: dict[str, str | None] = {}
        for name in ("messaging_instructions", "team_instructions"):
            with _blaming_the_protocol():
                texts = [getattr(each, name)(seat) for each in self._protocols]
            given = [text for text in texts if text is not None]
            found[name] = "\n\n".join(given) if given else None
        return found

    async def start(self) -> None:
        """Start the protocols, unless they have started. Every seat waits for that."""
        async with self._starting:
            if not self._has_started:
                self._has_started = True
                await self._call_once("start", lambda each: each.on_start())

    async def step(self, seat: str) -> list[str]:
        """All that a seat is to be shown before its next model call."""
        await self.start()
        if seat not in self._just_shared:
            await self._share(seat)
        self._just_shared.discard(seat)
        await self._call_once(f"step {seat}", lambda each: each.on_step(seat))
        if self._shows_board:
            await self._show_tasks()
        # Nothing is awaited once messages are taken, so none is lost if the episode stops here.
        shown = await self.messages.read(seat) if self.messages else []
        shown += self.team.take_notices(seat)
        if self.board and self._shows_board:
            shown.append(self.board.digest())
        self._done = [each for each in self._done if not each.startswith(f"step {seat}:")]
        return shown

    async def before_command(self, seat: str) -> None:
        for channel in self._channels.values():
            await channel.before_command(seat)

    async def after_command(self, seat: str) -> None:
        """Share what a command wrote before it is journalled as ended."""
        for channel in self._channels.values():
            await channel.after_command(seat)
        self._just_shared.add(seat)

    async def wait_for_message(self, seat: str, seconds: float) -> str:
        """The MCP tool of that name."""
        assert self.messages
        call = ["wait_for_message"]
        if not (reply := self._recorder.recall_call(seat, call)):
            reply = printed(*await self.messages.wait(seat, seconds))
            self.team.uses["tool:team/wait_for_message"] += 1
            self._recorder.record_call(seat, call, reply)
        return reply.stdout.decode().removesuffix("\n")

    def leave(self, seat: str, *, finished: bool) -> None:
        if seat not in self.team.present:
            return  # it had left before the episode was resumed
        self.team.present.remove(seat)
        if self.messages:
            self.messages.leave(seat, finished=finished)

    async def wind_up(self, seat: str) -> None:
        """A seat has left, and its working tree is about to be saved."""
        if seat not in self._wound_up:
            await self.start()
            await self._call_once(f"leave {seat}", lambda each: each.on_leave(seat))
            self._wound_up.append(seat)

    async def announce(self, seat: str, tree: str | None) -> None:
        """A seat's work is saved. Tell its teammates that it left, and if they can get that."""
        if self.messages:
            note = await self._remotes[seat].holds(seat, tree) if self.team.shared_git else ""
            self.messages.announce(seat, note)
        self._saved.add(seat)
        if self._saved.issuperset(self.team.seats):
            await self._call_once("end", lambda each: each.on_end())

    async def _end_early(self) -> None:
        if self._has_started and not self._saved.issuperset(self.team.seats):
            with contextlib.suppress(CooperBenchError):  # the episode has a fault already
                await self._call_once("end", lambda each: each.on_end())

    @property
    def _all(self) -> list[TeamProtocol]:
        return [*self._own.values(), *self._protocols]

    def _prompts(self, seat: str) -> str:
        with _blaming_the_protocol():
            return "\n\n".join(filter(None, (each.prompt(seat) for each in self._all)))

    def _all_commands(self) -> dict[str, tuple[Team, Command]]:
        """Each command, with its protocol's team. A protocol may replace one of the harness's."""
        ours = self.messages.commands() if self.messages else {}
        commands = {name: (self.team, command) for name, command in ours.items()}
        for protocol in self._all:
            for name, command in protocol.commands().items():
                if name in commands and (other := commands[name][0].name):
                    raise InputError(f"{other} and {protocol.team.name} both add a command {name}.")
                commands[name] = protocol.team, command
        return commands

    async def _run_command(self, name: str, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        await self._share(seat)  # a message may speak of a file that was just written
        team, command = self._commands[name]
        reply = failed(f"{name} cannot answer: its limits are spent.")
        with self._hook(team):
            reply = await command(seat, args, stdin)
        team.count("commands")
        if name[0] != "_":
            team.uses[f"command:{name}"] += 1
        return reply

    async def _call_once(
        self, occasion: str, hook: Callable[[TeamProtocol], Awaitable[None]]
    ) -> None:
        """Call a hook of each protocol, unless that was done before the episode was resumed."""
        for channel in self._own.values():
            await hook(channel)
        for protocol in self._protocols:
            if (label := f"{occasion}: {protocol.team.name}") not in self._done:
                with self._hook(protocol.team):
                    await hook(protocol)
                self._done.append(label)
        with _blaming_the_protocol():
            if self._broken:
                raise self._broken

    @contextlib.contextmanager
    def _hook(self, team: Team) -> Iterator[None]:
        """Run a protocol's code. Where it has no budget left for a model, the episode goes on."""
        name = team.name or ""
        self._running[name] += 1
        try:
            with _blaming_the_protocol():
                yield
        except OutOfBudget:
            team.uses[f"protocol:{name}/out_of_budget"] += 1
        except Fault as error:
            self._broken = self._broken or error  # no teammate should pay for another step
            raise
        finally:
            self._running[name] -= 1
        if team.models and not self._running[name]:
            team.models.settle(name)

    async def _share(self, seat: str) -> None:
        if self._scratchpad:
            await self._scratchpad.publish(seat)

    async def _show_tasks(self) -> None:
        if self._scratchpad and self.board:
            files = {f"{TASKS}/{t['id']}.json": json.dumps(t).encode() for t in self.board.tasks}
            await self._scratchpad.put(files)

    async def _screen(self, sender: str, to: str, text: str) -> str | None:
        """Each protocol gets the text that the one before it gave."""
        for protocol in self._protocols:
            shaped: str | None = text
            try:
                with self._hook(protocol.team):
                    shaped = await protocol.on_message(sender, to, text)
            except Refused:
                protocol.team.count("message_refused")
                raise
            if shaped != text:
                name = "message_held" if shaped is None else "message_changed"
                protocol.team.note(name, sender, to=to, text=text)
            if shaped is None:
                return None
            text = shaped
        return text

    def _observe(self, event: Event) -> None:
        """A failure waits for the next step: whoever logged the event may be saving a patch."""
        if isinstance(event, HelperCall) and event.seat is None:
            self.team.named(event.helper).count("model_calls")
        if self.team.shared_git and event.kind in _GIT_EVENTS:
            self.team.uses[_GIT_EVENTS[event.kind]] += 1
        for protocol in [] if isinstance(event, Notified | ProtocolNote) else self._all:
            try:
                protocol.on_event(event)
            except Exception as error:
                self._broken = self._broken or error


@contextlib.contextmanager
def _blaming_the_protocol() -> Iterator[None]:
    """A protocol's bug must not be scored as an agent's failure."""
    try:
        yield
    except (Fault, InputError, OutOfBudget, Refused, ResourceLimit):
        raise
    except Exception as error:
        raise Fault(f"The protocol failed. {describe(error)}") from error


@functools.cache
def _program(name: str) -> bytes:
    return (Path(__file__).with_name("commands") / name).read_bytes()
