"""A seat's trajectory as steps, each with its tool calls and their edits, from any kind of log."""

import difflib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from cooperbench.records.events import Event, HelperCall, Turn
from cooperbench.records.results import Usage
from cooperbench.records.rundir import EpisodeDir

_WORK_TREE = "/workspace/repo/"
_REPLACEMENTS = (("old_string", "new_string"), ("old_str", "new_str"))
_CONTENTS = ("content", "file_text", "new_str")
_CODEX_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.*)\n?", re.MULTILINE)
_REFUSED = re.compile(r"<tool_use_error>|ERROR|Error:|apply_patch verification failed")
_WRITES_FILES = re.compile(
    r"\bsed +-\w*i|\bperl +-\w*i|\bcat +>|\btee |\.write|\bgit apply|\bpatch +(?:-p|<)"
)
# The reference tool flattens an agent program's tool calls and results into text.
_FLAT_CALL = re.compile(r"\[tool_use ([^\]\n]+)\] ?(.*)", re.DOTALL)
_FLAT_RESULT = "[tool_result]"
# A message in the Chat Completions form, its time, and the tokens of the call that wrote it.
TimedMessage = tuple[dict[str, Any], float | None, Usage | None]


@dataclass(frozen=True)
class FileEdit:
    path: str
    lines: tuple[str, ...]  # each begins with "+", "-" or a space, as in a diff
    step: int = 0  # the number of the step that made it, once that is known

    def is_to(self, path: str) -> bool:
        return f"/{self.path}".endswith(f"/{path}")

    @cached_property
    def texts(self) -> set[str]:
        """Its lines without their marks or indentation, as are `added` and `removed`."""
        return {line[1:].strip() for line in self.lines}

    @cached_property
    def added(self) -> set[str]:
        return {line[1:].strip() for line in self.lines if line.startswith("+")}

    @cached_property
    def removed(self) -> set[str]:
        return {line[1:].strip() for line in self.lines if line.startswith("-")}


def path_in(arguments: dict[str, Any]) -> str | None:
    """The file that a call names, from the root of the repository if it lies there."""
    path = arguments.get("file_path") or arguments.get("path")
    return path.removeprefix(_WORK_TREE) if isinstance(path, str) else None


def _edits_of(arguments: dict[str, Any], output: str | None) -> list[FileEdit]:
    """What a call of Claude Code, OpenHands or Codex changed. A refused call changed nothing."""
    if output and _REFUSED.match(output):
        return []
    if not (path := path_in(arguments)):
        texts = (each for each in arguments.values() if isinstance(each, str))
        return [edit for text in texts if "*** Begin Patch" in text for edit in _codex_edits(text)]
    several = arguments.get("edits")
    parts = several if isinstance(several, list) else [arguments]
    replacements = (_replacement(part) for part in parts if isinstance(part, dict))
    return [FileEdit(path, _diff_lines(*each)) for each in replacements if each]


def _replacement(arguments: dict[str, Any]) -> tuple[str, str] | None:
    for old, new in _REPLACEMENTS:
        if isinstance(arguments.get(old), str):
            return arguments[old], str(arguments.get(new) or "")
    contents = (arguments.get(name) for name in _CONTENTS)
    return next((("", content) for content in contents if isinstance(content, str)), None)


def _diff_lines(old: str, new: str) -> tuple[str, ...]:
    before, after = old.splitlines(), new.splitlines()
    lines = difflib.unified_diff(before, after, n=len(before), lineterm="")
    return tuple(lines)[3:]  # past the two file names and the one hunk's header


def _codex_edits(patch: str) -> list[FileEdit]:
    _, *parts = _CODEX_FILE.split(patch.partition("*** End Patch")[0])
    return [
        FileEdit(
            path.strip().removeprefix(_WORK_TREE),
            tuple(line for line in body.splitlines() if line.startswith(("+", "-", " "))),
        )
        for path, body in zip(parts[::2], parts[1::2], strict=True)
    ]


@dataclass
class Call:
    id: str
    name: str
    arguments: dict[str, Any]
    output: str | None = None

    @property
    def command(self) -> str:
        """What it ran in a shell. Empty for a call of another tool."""
        given = self.arguments.get("command") or self.arguments.get("cmd") or ""
        if path_in(self.arguments):  # OpenHands's editor calls its action a command
            return ""
        return shlex.join(map(str, given)) if isinstance(given, list) else str(given)

    @property
    def writes_files(self) -> bool:
        """Whether its command looks like one that does."""
        return bool(_WRITES_FILES.search(self.command))

    @property
    def edits(self) -> list[FileEdit]:
        """What a call of an editing tool changed. A shell command's changes are in the journal."""
        return _edits_of(self.arguments, self.output)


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

    def calls_with_ids(self, place: int) -> list[tuple[str, Call]]:
        """A call that its log gave no id is named by the step's place and its own."""
        return [(call.id or f"call_{place}_{n}", call) for n, call in enumerate(self.calls, 1)]


def steps_of(episode: EpisodeDir, seat: str, events: Sequence[Event]) -> list[Step]:
    """From the fullest source: the events, a session file, or the trajectory."""
    turns = [(e.message, e.t, None) for e in events if isinstance(e, Turn) and e.seat == seat]
    trajectory = episode.trajectory(seat)
    messages = trajectory.messages if trajectory else []
    if turns and len(turns) >= len(messages):
        return _steps(turns)
    from_session = _steps(_read_session(episode.path / f"{seat}_session.jsonl"))
    # A session file that was copied before its program ended lacks the last calls.
    flat_calls = sum(str(each.get("content")).startswith("[tool_use ") for each in messages)
    if from_session and sum(len(step.calls) for step in from_session) >= flat_calls:
        return from_session
    return steps_in(_unflatten(messages) if flat_calls else messages)


def steps_of_helper(events: Sequence[Event], helper: str) -> list[Step]:
    """What a protocol that calls a model, or one of a program's own agents, said and was told."""
    calls = (each for each in events if isinstance(each, HelperCall) and each.helper == helper)
    return _steps(
        (message, call.t, None)
        for call in calls
        for message in (*(m for m in call.messages if m.get("role") != "assistant"), call.reply)
    )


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


def _read_session(path: Path) -> list[TimedMessage]:
    """The main conversation of Claude Code's session file. Empty unless all of it can be read.

    The reference tool keeps the file beside a flattened trajectory. It has what flattening loses:
    times, token counts, and the ids that pair a result with its call.
    """
    try:
        return list(_messages([json.loads(line) for line in path.read_bytes().splitlines()]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []


def _messages(entries: list[dict[str, Any]]) -> Iterator[TimedMessage]:
    replies: dict[str, dict[str, Any]] = {}  # each block of a reply is an entry of its own
    for entry in entries:
        if entry.get("type") not in ("user", "assistant") or entry.get("isSidechain"):
            continue
        message, time = entry["message"], datetime.fromisoformat(entry["timestamp"]).timestamp()
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if entry["type"] == "user":
            yield from ((_shown(block), time, None) for block in blocks)
            continue
        if message["id"] not in replies:
            reply = {"role": "assistant", "content": [], "reasoning_content": [], "tool_calls": []}
            replies[message["id"]] = reply
            yield reply, time, _usage(message.get("usage"))
        for block in blocks:
            _add_block(replies[message["id"]], block)


def _shown(block: dict[str, Any]) -> dict[str, Any]:
    if block["type"] != "tool_result":
        return {"role": "user", "content": block}
    return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": block.get("content")}


def _add_block(reply: dict[str, Any], block: dict[str, Any]) -> None:
    if block["type"] == "tool_use":
        function = {"name": block["name"], "arguments": block["input"]}
        reply["tool_calls"].append({"id": block["id"], "function": function})
    elif block["type"] == "thinking":
        reply["reasoning_content"].append(block["thinking"])
    elif block["type"] == "text":
        reply["content"].append(block["text"])


def _usage(counts: dict[str, Any] | None) -> Usage | None:
    if not counts:
        return None
    read = counts.get("cache_read_input_tokens") or 0
    written = counts.get("cache_creation_input_tokens") or 0
    return Usage(
        input_tokens=counts["input_tokens"] + read + written,
        output_tokens=counts["output_tokens"],
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
