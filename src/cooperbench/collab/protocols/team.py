"""`Team`: all that a protocol is given. Neither a gold patch nor a hidden test is among that."""

import copy
import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from cooperbench.collab.messages import Messages
from cooperbench.core.errors import CooperBenchError, Fault
from cooperbench.core.git import GitError, Repository
from cooperbench.core.text import shortened
from cooperbench.records.events import EventLog, Notified, ProtocolNote
from cooperbench.sandbox.protocol import SCRATCH, Reply, ResourceLimit, Sandbox

_Message = dict[str, Any]  # in the Chat Completions form
_TREE_STORE = f"{SCRATCH}/trees"
_SHOWN = 2000  # characters of each part of a step, in its text


class OutOfBudget(CooperBenchError):
    """No more model calls may be made. A hook that lets this pass is skipped."""


class ModelAccess(Protocol):
    """Makes protocols' model calls: see `agents.helpers.Helpers`."""

    settled: dict[str, int]

    async def complete(
        self, name: str, messages: Sequence[_Message], tools: Sequence[_Message], model: str | None
    ) -> _Message: ...

    def settle(self, name: str) -> None: ...


class Recorder:
    """What the channels ask of an episode's journal. This one records nothing."""

    def recall_call(self, seat: str, args: Sequence[str]) -> Reply | None:
        """The answer that a call through the door had, if its command is being run again."""
        return None

    def record_call(self, seat: str, args: Sequence[str], reply: Reply) -> None:
        """A call has had its effect. Nothing else has run since."""

    def record_state(self) -> None:
        """The channels have changed in the middle of a call."""

    async def secure(self) -> None:
        """Wait until what is recorded would outlast this machine."""

    async def wait_for_snapshot(self, seat: str) -> None:
        """A protocol is about to act in a seat's sandbox."""

    async def record_tree(self, seat: str) -> None:
        """A protocol has acted in a seat's sandbox."""


@dataclass(frozen=True)
class WatchedStep:
    """One reply of a seat's model, and what came of it. As text, its long parts are shortened."""

    number: int  # from 1
    text: str
    commands: list[str]  # each tool call, as its name and its arguments
    outputs: list[str] = field(default_factory=list)  # with any message that it was then shown

    def __str__(self) -> str:
        parts = [self.text, *(f"$ {each}" for each in self.commands), *self.outputs]
        return "\n".join(shortened(part, _SHOWN) for part in parts if part)


@dataclass
class Team:
    """The seats of one episode. Each protocol has a copy with its own name, and they share all."""

    seats: list[str]
    repository: Repository  # on the host; it has the base commit
    log: EventLog
    messages: Messages | None
    is_test: Callable[[str], bool]  # by the look of a path alone
    recorder: Recorder = field(default_factory=Recorder)
    models: ModelAccess | None = None
    shared_git: bool = False
    merges_history: bool = False  # the seats may share commits, and grading follows those
    name: str | None = None  # of the protocol. The harness's own channels have none

    def __post_init__(self) -> None:
        self.present = list(self.seats)  # those whose agents are still at work
        self.sandboxes: dict[str, Sandbox] = {}
        self.transcripts: dict[str, list[_Message]] = {seat: [] for seat in self.seats}
        self.uses: Counter[str] = Counter()  # of each mechanism, for the result
        self._notices: dict[str, list[str]] = {seat: [] for seat in self.seats}
        self._trees: dict[str, str] = {}  # each seat's last, whose objects the repository has

    def named(self, name: str) -> "Team":
        team = copy.copy(self)
        team.name = name
        return team

    def state(self) -> dict[str, Any]:
        return {
            "present": list(self.present),
            "notices": {seat: list(texts) for seat, texts in self._notices.items()},
            "uses": dict(self.uses),
            "settled": dict(self.models.settled) if self.models else {},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.present[:] = state["present"]
        self._notices |= {seat: list(texts) for seat, texts in state["notices"].items()}
        self.uses.update({name: n for name, n in state.get("uses", {}).items() if n})
        if self.models:
            self.models.settled = dict(state.get("settled", {}))

    def others(self, seat: str) -> list[str]:
        return [other for other in self.present if other != seat]

    def steps(self, seat: str) -> list[WatchedStep]:
        """What a seat has done so far. In `on_step` and `on_leave`, the last has just ended."""
        steps: list[WatchedStep] = []
        for message in self.transcripts[seat]:
            text = str(message.get("content") or "")
            if message.get("role") == "assistant":
                calls = (call.get("function", {}) for call in message.get("tool_calls") or [])
                commands = [f"{call.get('name')} {call.get('arguments')}" for call in calls]
                steps.append(WatchedStep(len(steps) + 1, text, commands))
            elif steps and message.get("role") != "system":
                steps[-1].outputs.append(text)
        return steps

    async def complete(
        self,
        messages: str | Sequence[_Message],
        tools: Sequence[_Message] = (),
        *,
        model: str | None = None,
    ) -> _Message:
        """A metered call of `model`, or of the first seat's. Gives the reply, as a message."""
        if not self.models:
            raise Fault("No model can be called here.")
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        reply = await self.models.complete(self.name or "", messages, tools, model)
        self.recorder.record_state()
        await self.recorder.secure()
        return reply

    async def run(self, seat: str, command: str, **env: str) -> bytes:
        """What bash code prints in a seat's sandbox, unknown to its agent."""
        await self.recorder.wait_for_snapshot(seat)
        output = await self.look(seat, command, **env)
        await self.recorder.record_tree(seat)
        return output

    async def look(self, seat: str, command: str, **env: str) -> bytes:
        """As `run`, for code whose changes the journal need not follow."""
        try:
            return (await self.sandboxes[seat].run(command, env=env, timeout=60)).output
        except ResourceLimit:
            return b""  # that ends the seat itself, and must not end a teammate

    async def tree(self, seat: str) -> str | None:
        """The id in `repository` of a seat's working tree. None if it cannot be read."""
        last = self._trees.get(seat) or await self.repository.base_tree()
        variables = {"FOLDER": _TREE_STORE, "BASE": self.repository.base, "LAST": last}
        output = await self.look(seat, f"{_tree_functions()}read_tree", **variables)
        if not (found := re.match(rb"([0-9a-f]{40})\n", output)):
            return None
        if (tree := found[1].decode()) != last:
            try:
                await self.repository.unpack(output[found.end() :])
                await self.repository.run("rev-list", "--objects", "--quiet", tree, f"^{last}")
            except GitError:
                return None  # a pack from a sandbox may be cut, or lack what it promised
        self._trees[seat] = tree
        return tree

    async def history(self, seat: str) -> list[str]:
        """The commits under a seat's tree that `repository` has, if its merge will follow them."""
        if not self.merges_history:
            return []
        code = f"git rev-list --ignore-missing HEAD MERGE_HEAD ^{self.repository.base} --"
        commits = b"".join(re.findall(rb"(?m)^[0-9a-f]{40}\n", await self.look(seat, code)))
        flags = "--ignore-missing", "--no-walk", "--stdin"
        return (await self.repository.run("rev-list", *flags, stdin=commits)).decode().split()

    async def set_tree(self, seat: str, tree: str) -> bool:
        """Make a seat's working tree, which `tree` has just read, another. Tells if that worked."""
        pack = await self.repository.pack([tree], known=[self._trees[seat]])
        await self.sandboxes[seat].write({f"{_TREE_STORE}.pack": pack})
        variables = {"FOLDER": _TREE_STORE, "BASE": self.repository.base, "TREE": tree}
        return await self.run(seat, f"{_tree_functions()}set_tree", **variables) == b"done\n"

    def tell(self, seat: str, text: str) -> None:
        """Show `text` to a seat before its next model call. It works without messaging too."""
        if seat in self.present:
            self.count("notices")
            self.log.add(Notified(seat=seat, text=text, by=self.name))
            self._notices[seat].append(text)

    def take_notices(self, seat: str) -> list[str]:
        notices, self._notices[seat] = self._notices[seat], []
        return notices

    async def deliver(self, sender: str, to: str, text: str) -> None:
        """Pass on a message that was held."""
        if self.messages:
            await self.messages.deliver(sender, to, text)

    async def wait_for_message(self, seat: str, seconds: float) -> bool:
        """Whether a message for `seat` came in time, while anyone could write. It stays unread."""
        self.count("waits")
        return bool(self.messages and await self.messages.wait_for_message(seat, seconds))

    async def read_messages(self, seat: str) -> list[str]:
        """Take a seat's unread messages, as its agent would be shown them."""
        return await self.messages.read(seat) if self.messages else []

    def note(self, name: str, seat: str | None = None, **details: Any) -> None:
        """Add an event of the protocol's own to the episode's log. `details` must be JSON."""
        self.count(name)
        self.log.add(ProtocolNote(seat=seat, name=name, details=details, by=self.name))

    def count(self, what: str) -> None:
        """Count one act of the protocol's, for the result."""
        if self.name:
            self.uses.update([f"protocol:{self.name}", f"protocol:{self.name}/{what}"])


@functools.cache
def _tree_functions() -> str:
    return Path(__file__).with_name("tree.sh").read_text()
