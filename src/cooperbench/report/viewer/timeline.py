"""An episode's steps, messages and events as one list in the order of time."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from cooperbench.analysis.transcript import Call, LoggedMessage, Step
from cooperbench.records.events import Event

Item = dict[str, Any]
_LONGEST = 20_000  # characters of one text; the episode's folder has the rest
# The steps and the messages show these already.
_SHOWN = {"turn", "command", "model_call", "message_sent", "message_refused", "message_read"}
_ROUTINE = {"episode_started", "episode_ended", "seat_started", "patch_saved"}
_MOMENT = 1e-3  # seconds: keeps an effect behind its cause


def timeline(
    steps: dict[str, list[Step]], messages: Sequence[LoggedMessage], events: Sequence[Event]
) -> list[Item]:
    """Each item has `order`. It has `time` only where the log recorded one."""
    sent: list[float] = []
    for message in messages:
        sent.append(message.time or (sent[-1] if sent else 0.0) + 1)
    items, clocks = [], {}
    for seat, own in steps.items():
        clocks[seat] = _clock(seat, own, messages, sent)
        items += [
            {"type": "step", "seat": seat, "order": order, "time": step.time, **_step(step)}
            for step, order in zip(own, clocks[seat], strict=True)
        ]
    for message, order in zip(messages, sent, strict=True):
        item = {"number": message.number}
        if message.sent_in is not None:
            order = clocks[message.sender][message.sent_in] + _MOMENT / 4
        items.append(
            {"type": "sent", "seat": message.sender, "order": order, "time": message.time} | item
        )
        read = message.read_time
        if message.read_in is not None:
            read = clocks[message.to][message.read_in] + _MOMENT / 2
        if read is not None:
            place = {"seat": message.to, "order": max(read, order), "time": message.read_time}
            items.append({"type": "read"} | place | item)
    items += _events(events)
    return sorted(items, key=lambda item: item["order"])


def _clock(
    seat: str, steps: Sequence[Step], messages: Sequence[LoggedMessage], sent: Sequence[float]
) -> list[float]:
    """When each step came. A log without times is spaced out between the messages' own."""
    if all(step.time for step in steps):
        return [step.time or 0.0 for step in steps]
    known = {-1: min(sent, default=0.0) - 1}
    for message, time in zip(messages, sent, strict=True):
        for who, step in ((message.sender, message.sent_in), (message.to, message.read_in)):
            if who == seat and step is not None:
                known[step] = max(known.get(step, 0.0), time + _MOMENT * (who == message.to))
    known[len(steps)] = max(known.values()) + len(steps)
    places, times = sorted(known), [known[-1]]
    for start, end in itertools.pairwise(places):
        first = times[-1]
        span = max(known[end] - first, _MOMENT * (end - start))
        times += [first + span * n / (end - start) for n in range(1, end - start + 1)]
    return times[1:-1]


def cut(text: str, longest: int = _LONGEST) -> str:
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}\n[… {len(text) - longest:,} characters left out …]\n{text[-half:]}"


def _step(step: Step) -> Item:
    return {
        "role": step.role,
        "text": cut(step.text),
        "reasoning": cut(step.reasoning),
        "calls": [_call(call) for call in step.calls],
    }


def _call(call: Call) -> Item:
    command = call.arguments.get("command")
    named = (call.arguments.get(key) for key in ("command", "cmd", "file_path", "path", "pattern"))
    brief = next((each for each in named if isinstance(each, str)), None)
    whole = command if isinstance(command, str) and len(call.arguments) == 1 else None
    output, status = call.output, None
    try:  # the built-in agent's observation
        shown = json.loads(output or "")
        output, status = str(shown["output"]), shown["returncode"]
    except (ValueError, KeyError, TypeError):
        pass
    return {
        "name": call.name,
        "brief": (brief or _fields(call.arguments))[:200],
        "input": cut(whole or _fields(call.arguments)),
        "output": None if output is None else cut(output),
        "status": status,
    }


def _fields(fields: dict[str, Any]) -> str:
    def text(value: object) -> str:
        if isinstance(value, str):
            return value
        return json.dumps(round(value, 2) if isinstance(value, float) else value)

    return "\n".join(f"{name}: {text(each)}" for name, each in fields.items() if each is not None)


def _events(events: Sequence[Event]) -> Iterator[Item]:
    """By their fields alone, so that a new kind of event needs nothing here."""
    for event in events:
        if event.kind not in _SHOWN | _ROUTINE:
            text = cut(_fields(event.model_dump(exclude={"kind", "t", "seat"})))
            place = {"seat": event.seat, "order": event.t, "time": event.t}
            yield {"type": "event", "kind": event.kind.replace("_", " "), "text": text} | place
