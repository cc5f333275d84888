"""Cut an episode's journal at a step, and change what its seats have yet to read."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cooperbench.agents.journal import deltas
from cooperbench.agents.journal.rewind import Past, without_last_failures
from cooperbench.collab.inboxes import Message
from cooperbench.core.errors import InputError
from cooperbench.records.base import now
from cooperbench.records.config import Source
from cooperbench.records.events import MessageSent, Notified, ProtocolNote, fields_of
from cooperbench.records.journal import Entry, Faulted, Forked, SeatLeft
from cooperbench.records.steps import EpisodeSteps, is_step

_QUOTED = 60  # characters of a message


@dataclass(frozen=True)
class Changes:
    dropped: Sequence[int] = ()  # messages, by id
    edited: Mapping[int, str] = field(default_factory=dict)
    inserted: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by sender and recipient
    notes: Mapping[str, str] = field(default_factory=dict)  # by seat
    new_models: Sequence[str] = ()  # the seats that get one
    new_protocol: bool = False


def forked(whole: Past, seat: str, step: int, changes: Changes, source: Source) -> Past:
    """The past that each of a fork's episodes carries on from."""
    altered = [*changes.dropped, *changes.edited]
    entries = _cut(whole, seat, step, altered)
    kept = Past(entries, whole.events[: entries[-1].events])
    state = copy.deepcopy(kept.channel_state)
    events = [
        each | {"kept": True} if each["kind"] == "model_call" else each for each in kept.events
    ]

    recipients = [_sending(whole, id)["to"] for id in altered] + [to for _, to in changes.inserted]
    for each in dict.fromkeys([*recipients, *changes.notes, *changes.new_models]):
        if _has_ended(whole, each) and _steps(entries, each) == _steps(whole.entries, each):
            raise InputError(
                f"{each} takes no step after that point, so the change would not reach it. "
                f"Fork from one of its own steps, with --seat {each}."
            )
    for id in altered:
        _alter(state, events, id, changes.edited.get(id))
    for (sender, to), text in changes.inserted.items():
        _insert(state, events, sender, to, text)
    for to, text in changes.notes.items():
        state["team"]["notices"][to].append(text)
        events.append(fields_of(Notified(seat=to, text=text)))
    if changes.new_protocol and state["protocol"] is not None:
        state["protocol"], state["before_fork"] = None, state["protocol"]

    change = deltas.between(kept.channel_state, state)
    return Past([*entries, Forked(source=source, channels=change, events=len(events))], events)


def _cut(whole: Past, seat: str, step: int, altered: Sequence[int]) -> list[Entry]:
    """The entries up to the step. They end sooner if a teammate had read an altered message."""
    entries = EpisodeSteps(whole.entries).after(seat, step).entries
    for id in altered:
        sent = _sending(whole, id)
        if whole.events.index(sent) >= entries[-1].events:
            raise InputError(
                f"Message {id} had not been sent by then. Fork from the step that sent it: "
                f"--seat {sent['seat']} --step {_step_of(whole, sent)}."
            )
        if reading := _event(whole, "message_read", id):
            entries = [e for e in entries if e.events <= whole.events.index(reading)]
        unread = _pending(Past(entries).channel_state, id) is not None
        if not unread or _steps(entries, seat) < step:
            raise InputError(
                f"{sent['to']} had read message {id} by then. Fork from the step that sent it: "
                f"--seat {sent['seat']} --step {_step_of(whole, sent)}."
            )
    return without_last_failures([entry for entry in entries if not isinstance(entry, Faulted)])


def _alter(state: Any, events: list[dict[str, Any]], id: int, text: str | None) -> None:
    """Give an unread message another text or, with None, take it away."""
    message = _pending(state, id)
    assert message
    place = next(n for n, e in enumerate(events) if e["kind"] == "message_sent" and e["id"] == id)
    sent = events[place]
    if text is None:
        state["messages"]["seats"][message["to"]]["pending"].remove(message)
        details = {"id": id, "to": sent["to"], "text": sent["text"]}
        note = ProtocolNote(t=sent["t"], seat=sent["seat"], name="message_dropped", details=details)
        events[place] = fields_of(note)  # in its place, for entries count the events before them
    else:
        message["text"] = text
        events[place] = sent | {"text": text}


def _insert(state: Any, events: list[dict[str, Any]], sender: str, to: str, text: str) -> None:
    if not (messages := state["messages"]):
        raise InputError("That episode has no messaging. Tell a seat something with --note.")
    messages["last_id"] = id = messages["last_id"] + 1
    message = dataclasses.asdict(Message(sender, to, text, now(), id))
    messages["seats"][to]["pending"].append(message | {"arrives_at": 0})
    events.append(fields_of(MessageSent(seat=sender, id=id, to=to, text=text)))


def _pending(state: Any, id: int) -> dict[str, Any] | None:
    boxes = state["messages"]["seats"].values()
    return next((each for box in boxes for each in box["pending"] if each["id"] == id), None)


def _event(past: Past, kind: str, id: int) -> dict[str, Any] | None:
    return next((each for each in past.events if each["kind"] == kind and each["id"] == id), None)


def _sending(past: Past, id: int) -> dict[str, Any]:
    if sent := _event(past, "message_sent", id):
        return sent
    listed = "".join(
        f"\n  {each['id']}: {each['seat']} to {each['to']} in step {_step_of(past, each)}, "
        f"{each['text'][:_QUOTED]!r}"
        for each in past.events
        if each["kind"] == "message_sent"
    )
    raise InputError(f"That episode has no message {id}. It has:{listed or ' none.'}")


def _step_of(past: Past, event: dict[str, Any]) -> int:
    place = past.events.index(event)
    return _steps([entry for entry in past.entries if entry.events <= place], event["seat"])


def _steps(entries: Sequence[Entry], seat: str) -> int:
    return sum(entry.seat == seat and is_step(entry) for entry in entries)


def _has_ended(past: Past, seat: str) -> bool:
    return any(isinstance(entry, SeatLeft) for entry in past.of_seat(seat))
