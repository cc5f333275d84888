"""An agent receives a seat and acts in it. The harness owns everything except the thinking."""

import errno
import functools
import json
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel

from cooperbench.agents.journal.seat import SeatJournal
from cooperbench.agents.models.meter import Budget, LimitReached, Meter
from cooperbench.agents.models.protocol import (
    ChatMessage,
    Completion,
    ContextTooLong,
    Model,
    PromptRefused,
    Tool,
)
from cooperbench.collab.channels import Channels
from cooperbench.collab.inboxes import Inboxes
from cooperbench.collab.kit import Kit
from cooperbench.collab.messages import Messages
from cooperbench.collab.scratchpad import TASKS
from cooperbench.core import plugins
from cooperbench.core.errors import Fault, InputError, describe
from cooperbench.core.files import digest
from cooperbench.dataset.tasks import Feature, Task
from cooperbench.records.config import Experiment, Player
from cooperbench.records.events import CommandRun, EventLog, Turn, read_events
from cooperbench.records.results import LEAD, Compaction, Ending, Usage
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.conditions import Role
from cooperbench.sandbox.protocol import ResourceLimit, Result, Sandbox

_M = TypeVar("_M", bound=BaseModel)


@dataclass(frozen=True)
class EpisodeInfo:
    """What an agent that makes its own sandbox is told of its episode."""

    run_id: str
    folder: EpisodeDir
    inboxes: Inboxes
    backend: str


@dataclass(frozen=True)
class SelfReport:
    """Such an agent's own word on what it made and spent."""

    patch: bytes
    usage: Usage
    cost: float | None
    steps: int


@dataclass(frozen=True)
class Stage:
    """What a design has chosen for the seats that play at one time."""

    roles: Mapping[str, Role] = field(default_factory=dict)  # by seat
    budgets: Mapping[str, Budget] = field(default_factory=dict)  # by seat, and by helper
    steps: Mapping[str, int] = field(default_factory=dict)  # the most that each is told it has
    recaps: Mapping[str, str] = field(default_factory=dict)  # of each seat's earlier stage
    has_start: bool = False  # its trees hold earlier work
    keeps_edits: bool = True
    protocols: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # beside the arm's
    models: Sequence[str] | None = None  # on which a program may start agents. None: it may not


@dataclass
class Seat:
    """One agent's place. Whatever it leaves in the sandbox's working tree is its submission."""

    id: str
    task: Task
    features: Sequence[Feature]
    teammates: Sequence[str]
    experiment: Experiment
    sandbox: Sandbox
    log: EventLog
    messages: Messages | None  # None: there is no messaging
    meter: Meter | None  # None: the agent needs no model
    transcript: list[ChatMessage] = field(default_factory=list)
    channels: Channels | None = None
    player: Player | None = None
    episode: EpisodeInfo | None = None
    report: SelfReport | None = None  # if set, it stands in for the working tree and the meter
    journal: SeatJournal | None = None  # answers from the record while a resumed seat catches up
    tools: list[Tool] | None = None  # all that its model was offered. None: it was never called
    compactions: list[Compaction] = field(default_factory=list)
    before_step: Callable[[], Awaitable[None]] | None = None  # with which a trainer sets the pace
    stage: Stage = field(default_factory=Stage)
    model_named: Callable[[str], Model] | None = None  # gives one of `stage.models`

    def __post_init__(self) -> None:
        if self.channels:
            self.channels.team.transcripts[self.id] = self.transcript

    @property
    def role(self) -> str | None:
        if not self.experiment.shape.has_lead:
            return None
        return "lead" if self.id == LEAD else "member"

    @property
    def offers_mcp(self) -> bool:
        return bool(self.role and self.messages and self.experiment.team_features.mcp)

    @property
    def mcp_servers(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """The tools of each of the arm's MCP servers, as MCP lists them."""
        return self.channels.servers.tools if self.channels and self.channels.servers else {}

    @property
    def kit(self) -> Kit | None:
        """The arm's instructions, skills and hooks, if it has any."""
        return self.channels.kit if self.channels else None

    @property
    def is_replaying(self) -> bool:
        """Whether it is resumed, and its journal holds more of what it did."""
        return bool(self.journal and self.journal.is_replaying)

    @property
    def variables(self) -> dict[str, str]:
        """The environment of its commands."""
        if not (self.role and self.episode):
            return self.experiment.sandbox_env
        return {
            "CB_TEAM_RUN_ID": self.episode.run_id,
            "CB_TEAM_AGENT_ID": self.id,
            "CB_TEAM_AGENTS": ",".join(self.episode.folder.seats),
            "CB_TEAM_ROLE": self.role,
            "CB_TEAM_TASKS_DIR": TASKS,
            **self.experiment.sandbox_env,
        }

    @property
    def assignment(self) -> str:
        """What the agent is told to build: its own features, and nobody else's."""
        if len(self.features) == 1:
            return self.features[0].description
        parts = (f"## Feature {each.id}\n\n{each.description}" for each in self.features)
        return "\n\n---\n\n".join(parts)

    async def run(self, command: str, *, before: str = "") -> Result:
        """Run bash code in the sandbox, within the limit on one command's time.

        `before` sets up its shell, and is left out of the log.
        """
        began = time.monotonic()
        result = await self.sandbox.run(
            f"{before}\n{command}" if before else command,
            timeout=self.experiment.limits.command_seconds,
            env=self.variables,
        )
        seconds = time.monotonic() - began
        self.log.add(
            CommandRun(seat=self.id, command=command, exit_code=result.exit_code, seconds=seconds)
        )
        return result

    async def complete(
        self, messages: Sequence[ChatMessage], tools: Sequence[Tool] = (), purpose: str = "step"
    ) -> Completion:
        """Call the seat's model. At a limit this raises, and the agent should let that pass."""
        if self.meter is None:
            raise TypeError("An agent that calls a model must set `needs_model = True`.")
        self.record_tools(tools)
        call = functools.partial(self.meter.complete, messages, tools, purpose)
        if not self.journal:
            return await call()
        key = digest(purpose, json.dumps([messages, tools], default=str))
        return await self.journal.completion(key, purpose, call)

    def check_limits(self) -> None:
        """Raise at a limit. Before `inbox`, it leaves unread a message that no model would see."""
        if self.meter and not self.is_replaying:
            self.meter.budget.claim(step=False)

    async def inbox(self, conversation: str = "") -> list[str]:
        """What is new from teammates, the protocol and the board. Call it before each step."""
        if self.before_step:
            await self.before_step()
        if self.journal:
            return await self.journal.inbox(conversation)
        if self.channels:
            return await self.channels.step(self.id)
        return await self.messages.read(self.id) if self.messages else []

    def heard(self) -> list[str]:
        """All that teammates have said to this seat so far."""
        heard = self.messages.heard(self.id) if self.messages else []
        return self.journal.heard(heard) if self.journal else heard

    def record(self, message: ChatMessage) -> ChatMessage:
        """Add a message to the trajectory, and give it back.

        After a resume, a prompt or an output gets back the words that the model first saw, which
        another release may have chosen.
        """
        first = next(self._recorded_before, {})
        if first.get("role") == message.get("role") != "assistant":
            message.update(first)
        self.transcript.append(message)
        self.log.add(Turn(seat=self.id, message=message))
        return message

    @functools.cached_property
    def _recorded_before(self) -> Iterator[ChatMessage]:
        # The gateway does this for a program in the sandbox, whose calls may come in another order.
        resumed = self.journal and self.journal.has_past and not self.journal.runs_own_tools
        events = read_events(self.log.path) if resumed else []
        return (each.message for each in events if isinstance(each, Turn) and each.seat == self.id)

    def record_tools(self, tools: Sequence[Tool]) -> None:
        """Add schemas to the trajectory. One replaces an earlier one of its name."""
        known = [*(self.tools or ()), *tools]
        self.tools = list({_name_of(tool): tool for tool in known}.values())


def _name_of(tool: Tool) -> str:
    return str(tool.get("function", {}).get("name") or json.dumps(tool, default=str))


class Agent(Protocol):
    """One instance serves every seat of a run, so it keeps no state of its own."""

    needs_model: ClassVar[bool]

    def __init__(self, options: Mapping[str, Any]) -> None:
        """`options` is --agent-config's `agent` section. Bad ones raise an InputError."""

    async def run(self, seat: Seat) -> None:
        """Returning submits. After any other exception the agent has crashed, and is graded."""


@runtime_checkable
class Program(Protocol):
    """An agent that must be installed. Its errors here come before anything is paid for."""

    version: str | None

    async def install(self, cache: Path) -> Mapping[str, Path]:
        """Called for each episode. Returns the folders to show in its sandbox, by their place."""

    async def prepare(self, seat: Seat) -> None:
        """Make a seat's sandbox ready, before any agent of the episode starts."""


def checked_options(schema: type[_M], given: Mapping[str, Any]) -> _M:
    return plugins.checked("agent", schema, given, ("step_limit", "cost_limit", "time_limit"))


_MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)


def ending_of(error: BaseException | None) -> tuple[Ending, str | None]:
    """The ending, and its cause, for what an agent's `run` raised. "fault" spoils the episode."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case None:
            return "submitted", None
        case LimitReached():
            return error.ending, str(error)
        case ResourceLimit():
            return "resource_limit", str(error)
        case PromptRefused():
            return "refused", str(error)
        case ContextTooLong():
            return "context_limit", str(error)
        case Fault() | InputError():
            return "fault", describe(error)
        case OSError() if error.errno in _MACHINE_ERRORS or _raised_by_the_harness(error):
            return "fault", describe(error)
    return "crashed", describe(error)


def _raised_by_the_harness(error: BaseException) -> bool:
    """Whether the harness's code was running, and not a plug-in's own that it had called."""
    ours = [
        frame.f_globals.get("__name__", "").startswith("cooperbench.")
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    while ours and ours[0]:  # the frames that started the agent
        ours.pop(0)
    return not ours or any(ours)
