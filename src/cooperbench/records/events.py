"""`events.jsonl`: what happened in an episode, one typed line at a time, as it happened."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cooperbench.core.errors import Fault
from cooperbench.records.base import FORMAT, Record, read_log, total_cost, unwritten
from cooperbench.records.results import Ending, HelperResult, Usage


class Event(Record):
    """One line of the log."""

    kind: str
    t: float = Field(default_factory=time.time)  # seconds since the epoch
    seat: str | None = None


class EpisodeStarted(Event):
    kind: Literal["episode_started"] = "episode_started"
    run_id: str
    seats: dict[str, list[int]]  # each seat's features
    conditions: str | None = unwritten(None)  # a digest


class EpisodeEnded(Event):
    kind: Literal["episode_ended"] = "episode_ended"
    fault: str | None


class EpisodeResumed(Event):
    """The episode was restored from its journal. Events that it had not journalled are gone."""

    kind: Literal["episode_resumed"] = "episode_resumed"
    fault: str | None  # that had stopped it. None: it was killed


class EpisodeRestarted(Event):
    """An earlier attempt could not be resumed, and was set aside."""

    kind: Literal["episode_restarted"] = "episode_restarted"
    reason: str


class SeatStarted(Event):
    kind: Literal["seat_started"] = "seat_started"


class SeatEnded(Event):
    kind: Literal["seat_ended"] = "seat_ended"
    ending: Ending
    detail: str | None


class Turn(Event):
    """One message of a seat's transcript, in the Chat Completions form."""

    kind: Literal["turn"] = "turn"
    message: dict[str, Any]


class TokenIds(Record):
    """One model call as its server saw it. Text that is tokenised again may give other ids."""

    prompt: list[int]
    completion: list[int]
    logprobs: list[float] | None = None  # of the completion's tokens, where they were asked for


# "cut": the reply met a limit on tokens. "malformed": the provider could not read its tool call.
Finish = Literal["whole", "cut", "malformed"]


class ModelCall(Event):
    kind: Literal["model_call"] = "model_call"
    model: str
    purpose: str  # "step", "compaction", "resolver" or "helper"; "failed": paid for, and not used
    usage: Usage
    cost: float | None
    seconds: float
    finish: Finish = unwritten("whole")
    # In a fork: the call was copied from the source, which paid for it.
    kept: bool = unwritten(False)
    token_ids: TokenIds | None = unwritten(None)
    helper: str | None = unwritten(
        None
    )  # the protocol, the design or the program's conversation that made it


class HelperCall(Event):
    """What a helper asked its model, and the reply. The `ModelCall` before it has the bill."""

    kind: Literal["helper_call"] = "helper_call"
    helper: str
    key: str  # a digest, by which a resumed episode finds the reply
    shared: int = 0  # how many of its first messages the helper's earlier events show already
    messages: list[dict[str, Any]]  # the rest
    reply: dict[str, Any]


class ModelRetry(Event):
    kind: Literal["model_retry"] = "model_retry"
    reason: str
    wait: float


class HeldUp(Event):
    """A call of `seat` had to wait for its provider, as at a rate limit. The wait ends now."""

    kind: Literal["held_up"] = "held_up"
    seconds: float


class ModelRefused(Event):
    """The gateway or the provider turned down an agent program's request."""

    kind: Literal["model_refused"] = "model_refused"
    reason: str


class CommandRun(Event):
    kind: Literal["command"] = "command"
    command: str
    exit_code: int | None  # None: the harness ended it
    seconds: float


class MessageSent(Event):
    """A message was put in its recipient's inbox. `seat` is the true sender."""

    kind: Literal["message_sent"] = "message_sent"
    id: int
    to: str
    text: str
    broadcast: bool = False  # each recipient of a broadcast has an event of its own


class MessageRefused(Event):
    kind: Literal["message_refused"] = "message_refused"
    to: str
    text: str
    reason: str


class MessageRead(Event):
    """A message was shown to `seat`. One that has no such event was never seen."""

    kind: Literal["message_read"] = "message_read"
    id: int | None  # None: another program put it in the Redis inbox


class Waited(Event):
    kind: Literal["waited"] = "waited"
    on: str
    seconds: float
    outcome: Literal["reply", "departure", "timeout"]


class Notified(Event):
    """The protocol or the board had something to tell `seat`."""

    kind: Literal["notified"] = "notified"
    text: str
    by: str | None = unwritten(None)  # the protocol


class ProtocolNote(Event):
    """Something that the protocol did or found, under a name of its own choice."""

    kind: Literal["protocol"] = "protocol"
    name: str
    details: dict[str, Any] = {}
    by: str | None = unwritten(None)  # the protocol


class Answered(Event):
    """A design asked a model or ran a command. When it resumes, it is given this again."""

    kind: Literal["answered"] = "answered"
    key: str  # a digest of all that it asked
    asked: str
    text: str
    exit_code: int | None = None


class BoardChanged(Event):
    """One entry of `task_log.json`."""

    kind: Literal["board"] = "board"
    action: Literal["create", "claim", "update", "request", "response"]
    details: dict[str, Any] = {}


class ToolCalled(Event):
    """A seat called a tool of one of the arm's MCP servers."""

    kind: Literal["tool_call"] = "tool_call"
    server: str
    tool: str
    arguments: dict[str, Any]
    result: str  # as text, and cut if it is long
    is_error: bool
    seconds: float


class HookRan(Event):
    """An agent program ran one of the arm's hooks."""

    kind: Literal["hook"] = "hook"
    hook: str  # its event and its matcher
    exit_code: int


class Pushed(Event):
    kind: Literal["pushed"] = "pushed"
    ref: str
    commit: str


class Fetched(Event):
    kind: Literal["fetched"] = "fetched"
    refs: dict[str, str]


class PullRequestOpened(Event):
    kind: Literal["pull_request"] = "pull_request"
    title: str
    body: str


class PatchSaved(Event):
    kind: Literal["patch_saved"] = "patch_saved"
    size: int
    left_out: list[str]  # changed files and folders that it lacks. `result.json` says why


def fields_of(event: Event) -> dict[str, Any]:
    """An event as its line in the log has it."""
    return {"format": FORMAT, **event.model_dump()}


def line_of(event: Event) -> bytes:
    return json.dumps(fields_of(event)).encode() + b"\n"


class EventLog:
    """Appends to the file. Nothing is buffered, so a killed process loses no event."""

    def __init__(
        self, path: Path, count: int = 0, repeats: Counter[tuple[str | None, str]] | None = None
    ) -> None:
        """The file holds `count` events. A replay adds `repeats` of them, by seat and kind."""
        self.path = path
        self.count = count
        self._repeats = repeats or Counter()
        self.listeners: list[Callable[[Event], None]] = []

    def add(self, event: Event) -> None:
        if self._repeats[event.seat, event.kind]:
            self._repeats[event.seat, event.kind] -= 1
            return
        try:
            with self.path.open("ab") as file:
                file.write(line_of(event))
        except OSError as error:
            raise Fault(f"Cannot write {self.path}: {error.strerror}.") from error
        self.count += 1
        for listener in self.listeners:
            listener(event)


def read_events(path: Path) -> list[Event]:
    """The events of a log, if there is one, without any line that a crash cut short."""
    kinds = {each.model_fields["kind"].default: each for each in Event.__subclasses__()}
    lines = read_log(path, past_damage=True)
    # A later release may add kinds without changing the format.
    return [kinds[each["kind"]].model_validate(each) for each in lines if each["kind"] in kinds]


def helpers_in(events: Iterable[Event]) -> list[HelperResult]:
    """What each helper spent on each model."""
    calls = defaultdict(list)
    for event in events:
        if isinstance(event, ModelCall) and event.helper:
            calls[event.helper, event.model, event.seat].append(event)
    return [
        HelperResult(
            **dict(sum((call.usage for call in own), Usage())),
            name=name,
            model=model,
            seat=seat,
            calls=len(own),
            cost=total_cost(call.cost for call in own),
        )
        for (name, model, seat), own in calls.items()
    ]
