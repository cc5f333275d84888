"""A seat's trajectory as steps, each with its tool calls and what they gave back."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cooperbench.analysis.transcript.edits import FileEdit, edits_of
from cooperbench.analysis.transcript.sessions import TimedMessage, read_session
from cooperbench.records.events import Event, Turn
from cooperbench.records.results import Usage
from cooperbench.records.rundir import EpisodeDir

# The reference tool flattens an agent program's tool calls and results into text.
_FLAT_CALL = re.compile(r"\[tool_use ([^\]\n]+)\] ?(.*)", re.DOTALL)
_FLAT_RESULT = "[tool_result]"


@dataclass
class Call:
    id: str
    name: str
    arguments: dict[str, Any]
    output: str | None = None

    @property
    def edits(self) -> list[FileEdit]:
        """What a call of an editing tool changed. A shell command's changes are in the journal."""
        return edits_of(self.arguments, self.output)

    @property
    def diff(self) -> str:
        return "".join(edit.diff for edit in self.edits)


@dataclass(frozen=True)
class Step:
    """A prompt, or a reply with its tool calls and what they gave back."""

    role: str  # "system", "user" or "agent"
    text: str
    time: float | None = None
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    number: int | None = None  # of a reply, from 1, as `--step` takes it. None for a prompt
    usage: Usage | None = None  # only where a session file gives it


def steps_of(episode: EpisodeDir, seat: str, events: Sequence[Event]) -> list[Step]:
    """From the fullest source: the events, a session file, or the trajectory."""
    turns = [(e.message, e.t, None) for e in events if isinstance(e, Turn) and e.seat == seat]
    trajectory = episode.trajectory(seat)
    messages = trajectory.messages if trajectory else []
    if turns and len(turns) >= len(messages):
        return _steps(turns)
    from_session = _steps(read_session(episode.path / f"{seat}_session.jsonl"))
    # A session file that was copied before its program ended lacks the last calls.
    flat_calls = sum(str(each.get("content")).startswith("[tool_use ") for each in messages)
    if from_session and sum(len(step.calls) for step in from_session) >= flat_calls:
        return from_session
    return steps_in(_unflatten(messages) if flat_calls else messages)


def steps_in(messages: Iterable[dict[str, Any]]) -> list[Step]:
    """Of messages in the Chat Completions form."""
    return _steps((message, None, None) for message in messages)


def _flat_call(message: dict[str, Any]) -> re.Match[str] | None:
    content = message.get("content")
    if message.get("role") != "assistant" or not isinstance(content, str):
        return None
    return _FLAT_CALL.fullmatch(content)


def _unflatten(messages: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Join the blocks of each reply, which the reference tool logs as one message each."""
    reply: dict[str, Any] = {"role": "assistant", "content": [], "tool_calls": []}
    for message in messages:
        text = _text(message.get("content"))
        if call := _flat_call(message):
            reply["tool_calls"].append({"function": {"name": call[1], "arguments": call[2]}})
        elif message.get("role") == "assistant":
            reply["content"] += filter(None, [text])
        else:
            if reply["content"] or reply["tool_calls"]:
                yield reply
                reply = {"role": "assistant", "content": [], "tool_calls": []}
            is_result = text.startswith(_FLAT_RESULT)
            yield (
                {"role": "tool", "content": text[len(_FLAT_RESULT) + 1 :]} if is_result else message
            )
    if reply["content"] or reply["tool_calls"]:
        yield reply


def _steps(messages: Iterable[TimedMessage]) -> list[Step]:
    steps: list[Step] = []
    waiting: list[Call] = []
    replies = 0
    for message, time, usage in messages:
        role, text = message.get("role"), _text(message.get("content"))
        if role == "assistant":
            replies += 1
            calls = [_call(each) for each in message.get("tool_calls") or []]
            reasoning = _text(message.get("reasoning_content")).strip()
            if text or calls or reasoning:
                steps.append(Step("agent", text, time, reasoning, calls, replies, usage))
            waiting += calls
            continue
        if role == "tool":
            wanted = message.get("tool_call_id") or ""
            # Some models use one id for every call. Flattened calls have none, and go in order.
            candidates = reversed(waiting) if wanted else waiting
            if call := next((each for each in candidates if each.id == wanted), None):
                call.output = text
                waiting = [each for each in waiting if each is not call]
                continue
        steps.append(Step("user" if role in ("user", "tool") else "system", text, time))
    return steps


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict):
        return _text(content.get("text", f"[{content.get('type', 'content')}]"))
    return "" if content is None else str(content)


def _call(call: dict[str, Any]) -> Call:
    function = call.get("function") or call.get("custom") or {}
    arguments = _arguments(function.get("arguments", function.get("input")))
    return Call(str(call.get("id") or ""), str(function.get("name") or "tool"), arguments)


def _arguments(given: object) -> dict[str, Any]:
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except ValueError:
        parsed = given
    if isinstance(parsed, dict):
        return parsed
    return {"input": given} if given else {}
