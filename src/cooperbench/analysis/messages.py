"""What the seats told each other, and at which of its steps each recipient was shown it.

Every channel counts. Words on the board, in a pull request, in a protocol's command or in a call
to an MCP server are a *post*: a message to every teammate, which was read where its text appears
in their steps.
"""

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from cooperbench.analysis.transcript import Step
from cooperbench.core.redaction import strings_in
from cooperbench.records.base import read_json
from cooperbench.records.events import (
    BoardChanged,
    Event,
    MessageRead,
    MessageRefused,
    MessageSent,
    ProtocolNote,
    PullRequestOpened,
    ToolCalled,
    Turn,
)
from cooperbench.records.rundir import EpisodeDir

_ESCAPES = re.compile(r"\\\\*(?:u[0-9a-fA-F]{4}|[nrt])")
_NOT_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_FIELD_NAME = re.compile(r"^\w+: ", re.MULTILINE)
_OPENING = 200  # letters by which a message is known where long output was cut
_POST_OPENING = 150  # characters. The board's digest shows little more of a note


@dataclass(frozen=True)
class LoggedMessage:
    number: int  # from 0
    sender: str
    to: str
    text: str
    time: float | None
    read: bool | None  # None: the log does not say
    read_time: float | None = None
    refusal: str | None = None  # why the harness did not deliver it
    # In a log without events: where its text appears in the two lists of steps.
    sent_in: int | None = None
    read_in: int | None = None
    sent_step: int | None = None  # the number of the sender's step that sent it
    read_step: int | None = None  # how many steps the recipient had taken when it was shown it
    channel: str | None = None  # of a post, such as "board" or "plan proposed"
    earlier: tuple[str, int] | None = None  # its stage and its number there, if that is another

    def read_before(self, step: int) -> bool:
        """Whether the log shows that the recipient had read it when it wrote that step."""
        return self.read_step is not None and self.read_step < step


def messages_of(
    episode: EpisodeDir, events: Sequence[Event], steps: Callable[[str], list[Step]]
) -> list[LoggedMessage]:
    """Every message and then every post, one for each recipient.

    `steps` gives a seat's, and is asked only at need.
    """
    trajectory = functools.cache(lambda seat: _SearchableSteps(steps(seat)))
    if any(isinstance(event, MessageSent | MessageRefused) for event in events):
        messages = _from_events(events, trajectory)
    else:
        messages = _from_conversation(episode, trajectory)
    posts = _from_posts(episode, events, trajectory)
    return messages + [replace(post, number=n) for n, post in enumerate(posts, len(messages))]


def remembered(
    message: LoggedMessage, stage: EpisodeDir, number: int, steps: list[Step]
) -> LoggedMessage:
    """A message of an earlier stage, as it stands before the recipient's `steps` in a later one."""
    prompts = list(itertools.takewhile(lambda step: not step.number, steps))
    recalled = _SearchableSteps(prompts).shown_in(message.text) is not None
    return replace(
        message,
        number=number,
        earlier=(stage.path.name, message.number),
        sent_step=0,
        read=recalled or (None if message.read else message.read),  # it may have been forgotten
        read_step=0 if recalled else None,
    )


class _SearchableSteps:
    """Finds a message in a trajectory, however often a shell or JSON has quoted it."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps

    @functools.cached_property
    def _typed(self) -> list[str]:
        return [
            _letters(" ".join([step.text, *(json.dumps(call.arguments) for call in step.calls)]))
            if step.role == "agent"
            else ""
            for step in self.steps
        ]

    @functools.cached_property
    def _shown(self) -> list[str]:
        return [
            _letters(" ".join(call.output or "" for call in step.calls))
            if step.role == "agent"
            else _letters(step.text)
            for step in self.steps
        ]

    def typed_in(self, text: str, start: int = 0) -> int | None:
        """A message with fields was typed as flags, so its longest field stands for it."""
        whole = _find(text, self._typed, start)
        if whole is not None:
            return whole
        return _find(max(_FIELD_NAME.split(text), key=len), self._typed, start)

    def shown_in(self, text: str, start: int = 0) -> int | None:
        return _find(text, self._shown, start)

    def at(self, time: float | None) -> int:
        """The place of the reply that was being acted on at that time. 0 without times."""
        replies = ((n, step.time) for n, step in enumerate(self.steps) if step.number)
        return max((n for n, began in replies if began and time and began <= time), default=0)

    def taken_by(self, index: int | None) -> int | None:
        """How many steps the seat had taken, up to and with the one at `index`."""
        if index is None:
            return None
        return max(step.number or 0 for step in self.steps[: index + 1])


def _from_events(
    events: Sequence[Event], trajectory: Callable[[str], _SearchableSteps]
) -> list[LoggedMessage]:
    messages: list[LoggedMessage] = []
    unread: dict[tuple[str | None, int | None], int] = {}
    taken: Counter[str | None] = Counter()  # has no entry for a seat that has logged no turn yet
    for event in events:
        if isinstance(event, Turn):
            taken[event.seat] += int(event.message.get("role") == "assistant")
        elif isinstance(event, MessageSent | MessageRefused):
            fields = len(messages), event.seat or "", event.to, event.text, event.t
            message = LoggedMessage(*fields, read=False, sent_step=taken.get(event.seat))
            if isinstance(event, MessageRefused):
                message = replace(message, refusal=event.reason)
            else:
                unread[event.to, event.id] = message.number
            messages.append(message)
        elif isinstance(event, MessageRead) and (event.seat, event.id) in unread:
            message = messages[unread.pop((event.seat, event.id))]
            step = taken.get(event.seat)
            if step is None:  # an agent that hands over its whole trajectory when it ends
                steps = trajectory(message.to)
                step = steps.taken_by(steps.shown_in(message.text))
            messages[message.number] = replace(
                message, read=True, read_time=event.t, read_step=step
            )
    return messages


def _from_conversation(
    episode: EpisodeDir, trajectory: Callable[[str], _SearchableSteps]
) -> list[LoggedMessage]:
    """Without events, a message was read if its text is in what the recipient was shown."""
    messages: list[LoggedMessage] = []
    last_sent: dict[str, int] = {}
    for said in episode.conversation():
        sender = trajectory(said.sender) if said.sender in episode.seats else _SearchableSteps([])
        sent_in = sender.typed_in(said.message, last_sent.get(said.sender, 0))
        if sent_in is not None:
            last_sent[said.sender] = sent_in
        everyone = [seat for seat in episode.seats if seat != said.sender]
        for to in [said.to] if said.to and said.to in episode.seats else everyone:
            recipient = trajectory(to)
            # An inbox keeps its order: a message was not read before an earlier one.
            earlier = [m.read_in or 0 for m in messages if (m.sender, m.to) == (said.sender, to)]
            read_in = recipient.shown_in(said.message, max(earlier, default=0))
            known = bool(recipient.steps and _letters(said.message))
            messages.append(
                LoggedMessage(
                    len(messages),
                    said.sender,
                    to,
                    said.message,
                    said.timestamp,
                    read=read_in is not None if known else None,
                    sent_in=sent_in,
                    read_in=read_in,
                    sent_step=sender.taken_by(sent_in),
                    read_step=recipient.taken_by(read_in),
                )
            )
    return messages


def _from_posts(
    episode: EpisodeDir, events: Sequence[Event], trajectory: Callable[[str], _SearchableSteps]
) -> Iterator[LoggedMessage]:
    seen = set()
    for event in events or _logged_board(episode):
        channel, text = _post_in(event)
        sender = event.seat or ""
        if sender not in episode.seats or not _letters(text) or (sender, text) in seen:
            continue
        sent_in = trajectory(sender).typed_in(text)
        if sent_in is None and isinstance(event, ProtocolNote):
            continue  # the protocol's words about a seat, and not the seat's own
        seen.add((sender, text))
        sent_step = trajectory(sender).taken_by(sent_in)
        for to in (seat for seat in episode.seats if seat != sender):
            steps = trajectory(to)
            read_in = steps.shown_in(text.split("\n\n")[0][:_POST_OPENING], steps.at(event.t))
            yield LoggedMessage(
                *(0, sender, to, text, event.t),
                read=read_in is not None if steps.steps else None,
                sent_in=sent_in,
                read_in=read_in,
                sent_step=sent_step,
                read_step=steps.taken_by(read_in),
                channel=channel,
            )


def _post_in(event: Event) -> tuple[str, str]:
    """An event's channel, and the words in it that may be its seat's. Most events have none."""
    match event:
        case PullRequestOpened():
            return "pull request", f"{event.title}\n\n{event.body}".strip()
        case ToolCalled() if not event.is_error:  # a teammate is known to have read the longest
            words = sorted(strings_in(event.arguments), key=len, reverse=True)
            return f"{event.server} {event.tool}", "\n\n".join(words)
        case BoardChanged():
            given = (event.details.get(name) for name in ("title", "note", "body"))
            return "board", str(next(filter(None, given), ""))
        case ProtocolNote() if not event.name.startswith("message_"):
            texts = (each for each in event.details.values() if isinstance(each, str))
            return event.name.replace("_", " "), max(texts, key=len, default="")
    return "", ""


def _logged_board(episode: EpisodeDir) -> list[Event]:
    """The reference tool's `task_log.json`, as events."""
    file = episode.path / "task_log.json"
    return [
        BoardChanged(t=entry.get("ts") or 0, seat=entry.get("by"), action="update", details=entry)
        for entry in (read_json(file) if file.exists() else [])
    ]


def _letters(text: str) -> str:
    return _ESCAPES.sub("", text).encode("ascii", "ignore").translate(None, _NOT_LETTERS).decode()


def _find(message: str, texts: Sequence[str], start: int) -> int | None:
    """The first of `texts` from `start` that holds the whole message, or else its opening."""
    letters = _letters(message)
    for needle in (letters, letters[:_OPENING]) if letters else ():
        for index in range(start, len(texts)):
            if needle in texts[index]:
                return index
    return None
