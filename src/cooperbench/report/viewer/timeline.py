"""An episode's steps, messages and events in the order of time, as a page can show them."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.messages import LoggedMessage
from cooperbench.analysis.transcript import Call, Step, steps_of_helper
from cooperbench.records.events import Event, ModelCall, helpers_in
from cooperbench.records.rundir import EpisodeDir

# The steps and the messages show these already.
_SHOWN = {
    "turn",
    "command",
    "model_call",
    "helper_call",
    "message_sent",
    "message_refused",
    "message_read",
}
_ROUTINE = {"episode_started", "episode_ended", "seat_started", "patch_saved"}
_OBSERVATION = re.compile(
    r"<returncode>(?P<status>-?\d+)</returncode>\n<output>\n(?P<output>.*)</output>"
    r"(?:\n<warning>(?P<warning>[^\n]*)</warning>)?",
    re.DOTALL,
)
_MOMENT = 1e-3  # seconds: keeps an effect behind its cause
Json = dict[str, Any]
LONGEST = 20_000  # characters of one text; the episode's folder has the rest
LONGEST_DIFF = 200_000
LONGEST_REASON = 1000  # in a row of the list
_HUNK_START = re.compile(r"^@@.*\n", re.MULTILINE)
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_DEEPEST = 30

Node = str | list["Node | dict[str, str]"]  # a text, or [tag, attributes, *children]


def timeline(record: EpisodeRecord) -> list[Json]:
    """Each item has a `key` for addresses. Its `time` is None unless the log recorded one."""
    steps = {seat: record.steps(seat) for seat in seats_of(record.episode)}
    messages = [each for each in record.messages if not each.earlier]
    sent: list[float] = []
    for message in messages:
        sent.append(message.time or (sent[-1] if sent else 0.0) + 1)
    ordered: list[tuple[float, Json]] = []
    clocks = {seat: _clock(seat, own, messages, sent) for seat, own in steps.items()}
    for seat, own in steps.items():
        ordered += zip(clocks[seat], _steps(seat, own), strict=True)
    ordered += _helpers_steps(record.events, [item for _, item in ordered])
    for message, order in zip(messages, sent, strict=True):
        if message.time is None and message.sent_in is not None:
            order = clocks[message.sender][message.sent_in] + _MOMENT / 4
        ordered.append((order, _message("sent", message, message.sender, message.time)))
        read = message.read_time
        if message.read_in is not None:
            read = clocks[message.to][message.read_in] + _MOMENT / 2
        if read is not None:
            item = _message("read", message, message.to, message.read_time)
            ordered.append((max(read, order), item))
    posts = {(each.sender, each.time) for each in messages if each.channel}
    # A post stands for its event, unless that is a tool's call, which also has a result.
    events = _events(record.events)
    events = (e for e in events if e["kind"] == "tool call" or (e["seat"], e["time"]) not in posts)
    ordered += [(item["time"], item) for item in events]
    ordered.sort(key=lambda each: each[0])
    return [item | {"key": record.episode.full_name(item["key"])} for _, item in ordered]


def seats_of(episode: EpisodeDir) -> list[str]:
    """Those that played in this folder. The folder of a design with stages has only its events."""
    return [] if episode.shape.staged else episode.seats


def _message(kind: str, message: LoggedMessage, seat: str, time: float | None) -> Json:
    key = f"{'message' if kind == 'sent' else kind}-{message.number + 1}"
    return {"type": kind, "key": key, "seat": seat, "time": time, "message": message.number}


def _helpers_steps(events: Sequence[Event], seats_steps: list[Json]) -> list[tuple[float, Json]]:
    """The steps of helpers that have no seat, each with its time.

    A program's seat has the steps of all its conversations. Each of those is given its `column`.
    """

    def content(step: Json) -> tuple[object, ...]:
        return step["role"], step["text"], *(call["input"] for call in step["calls"])

    own, conversations = [], defaultdict(list)
    for name, seat in dict.fromkeys((each.name, each.seat) for each in helpers_in(events)):
        paid = [e for e in events if isinstance(e, ModelCall) and e.helper == name]
        answered = dict(enumerate((e for e in paid if e.purpose not in ("failed", "lost")), 1))
        for step in _steps(name, steps_of_helper(events, name)):
            if call := answered.get(step["number"]):
                step |= {"cost": call.cost, "tokens": call.usage.model_dump()}
            if seat:
                conversations[content(step)].append((step["time"], name))
            else:
                own.append((step["time"], step))
    for step in seats_steps if conversations else ():
        if candidates := conversations[content(step)]:
            candidates.remove(first := min(candidates))
            step["column"] = first[1]
    return own


def _clock(
    seat: str, steps: Sequence[Step], messages: Sequence[LoggedMessage], sent: Sequence[float]
) -> list[float]:
    """When each step came. A log without times is spaced out between the messages' own."""
    if all(step.time for step in steps):
        return [step.time or 0.0 for step in steps]
    own: dict[int, list[float]] = defaultdict(list)  # a step began before what it sent
    read: dict[int, list[float]] = defaultdict(list)  # and ended after what it read was sent
    for message, time in zip(messages, sent, strict=True):
        if message.sender == seat and message.sent_in is not None:
            own[message.sent_in].append(time)
        if message.to == seat and message.read_in is not None:
            read[message.read_in].append(time)
    known = {-1: min(sent, default=0.0) - 1}
    known |= {step + 1: max(own[step] + read[step]) + 2 * _MOMENT for step in {*own, *read}}
    known |= {step: max(times) + _MOMENT for step, times in read.items() if times}
    known |= {step: min(times) - _MOMENT for step, times in own.items() if times}
    known[len(steps)] = max(known.values()) + len(steps)
    places, times = sorted(known), [known[-1]]
    for start, end in itertools.pairwise(places):
        first = times[-1]
        span = max(known[end] - first, _MOMENT / 1000 * (end - start))
        times += [first + span * n / (end - start) for n in range(1, end - start + 1)]
    return times[1:-1]


def step_key(seat: str, number: int) -> str:
    return f"{seat}-step-{number}"


def _steps(seat: str, steps: Sequence[Step]) -> Iterator[Json]:
    prompts = itertools.count(1)
    for step in steps:
        yield {
            "type": "step",
            "key": step_key(seat, step.number) if step.number else f"{seat}-prompt-{next(prompts)}",
            "seat": seat,
            "number": step.number,
            "time": step.time,
            "role": step.role,
            "text": cut(step.text),
            "reasoning": cut(step.reasoning),
            "calls": [_call(call) for call in step.calls],
            "tokens": step.usage.model_dump() if step.usage else None,
            "cost": None,
            "commands": [],
        }


def _call(call: Call) -> Json:
    command = call.arguments.get("command")
    named = (call.arguments.get(key) for key in ("command", "cmd", "file_path", "path", "pattern"))
    brief = next((each for each in named if isinstance(each, str)), None)
    whole = command if isinstance(command, str) and len(call.arguments) == 1 else None
    output, status = _output_and_status(call.output)
    return {
        "name": call.name,
        "brief": (brief or _fields(call.arguments))[:200],
        "input": cut(whole or _fields(call.arguments)),
        "output": None if output is None else cut(output),
        "status": status,
        "diff": _diff(call),
        "has_id": bool(call.id),
    }


def _output_and_status(shown: str | None) -> tuple[str | None, int | None]:
    """Unwrap what the built-in agent is shown of a command: tagged text, or in older logs JSON."""
    if tagged := _OBSERVATION.fullmatch(shown or ""):
        return "\n".join(filter(None, [tagged["output"], tagged["warning"]])), int(tagged["status"])
    try:
        fields = json.loads(shown or "")
        if "output" not in fields:
            left_out = f"[{fields['elided_chars']} characters are left out]"
            fields["output"] = "\n".join([fields["output_head"], left_out, fields["output_tail"]])
        parts = fields["output"], fields.get("warning")
        return "\n".join(filter(None, parts)), fields["returncode"]
    except (ValueError, KeyError, TypeError):
        return shown, None


def _diff(call: Call) -> Json | None:
    """What an editing tool changed. A call has no line numbers, so a path heads each part."""
    if not (edits := call.edits):
        return None
    text = "".join("\n".join([f"@@ {edit.path}", *edit.lines, ""]) for edit in edits)
    return shown_diff(text, list(dict.fromkeys(edit.path for edit in edits)))


def _fields(fields: dict[str, Any]) -> str:
    def text(value: object) -> str:
        if isinstance(value, str):
            return value
        return json.dumps(round(value, 2) if isinstance(value, float) else value)

    return "\n".join(f"{name}: {text(each)}" for name, each in fields.items() if each is not None)


def _events(events: Sequence[Event]) -> Iterator[Json]:
    """By their fields alone, so that a new kind of event needs nothing here."""
    for number, event in enumerate(events, 1):
        if event.kind not in _SHOWN | _ROUTINE:
            yield {
                "type": "event",
                "key": f"event-{number}",
                "seat": event.seat,
                "time": event.t,
                "kind": event.kind.replace("_", " "),
                "text": cut(_fields(event.model_dump(exclude={"kind", "t", "seat"}))),
            }


def cut(text: str, longest: int = LONGEST) -> str:
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}\n[… {len(text) - longest:,} characters left out …]\n{text[-half:]}"


def shown_diff(text: str, paths: list[str]) -> Json:
    """A diff with its counts of lines, and a line that tells it from other changes to its files."""
    hunks = [hunk for file in _FILE_START.split(text) for hunk in _HUNK_START.split(file)[1:]]
    lines = [line for hunk in hunks for line in hunk.split("\n")]
    added = [line[1:].strip() for line in lines if line.startswith("+")]
    removed = [line[1:].strip() for line in lines if line.startswith("-")]
    names = ", ".join(path.rpartition("/")[2] for path in paths)
    first = next(filter(None, added + removed), "")
    return {
        "text": cut(text, LONGEST_DIFF),
        "brief": f"{names}: {first}".strip(": ")[:200],
        "added": len(added),
        "removed": len(removed),
    }


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.startswith(("https://", "http://"))


_PARSER = _Parser("js-default", {"maxNesting": _DEEPEST}).disable(
    ["image", "escape", "entity", "reference", "lheading", "strikethrough"]
)


def markdown_tree(text: str) -> Node:
    """Markdown as a tree of a few tags, which the page builds without parsing any markup.

    Agents write code into their prose unquoted, so the signs that code uses stay as they were
    typed: `__init__`, `src/*.py`, `\\.` and `&amp;`. HTML is text, and no image is loaded.
    """
    tokens = _PARSER.parse(text)
    if _loses_text(tokens, text):
        return ["pre", {}, text]
    return ["div", {}, *_children(SyntaxTreeNode(tokens))]


def _loses_text(tokens: list[Token], text: str) -> bool:
    """Markdown drops what is nested too deep, and a row's cells beyond the table's heading."""
    inline = [child for token in tokens for child in token.children or []]
    if any(token.level >= _DEEPEST - 1 for token in tokens + inline):
        return True
    kept = "".join(token.content + token.info for token in tokens)
    return sum(map(str.isalpha, kept)) < sum(map(str.isalpha, text))


def _children(parent: SyntaxTreeNode) -> list[Node]:
    return [part for child in parent.children for part in _nodes(child)]


def _nodes(node: SyntaxTreeNode) -> list[Node]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [["br", {}], "\n"]
        case "code_inline":
            return [["code", {}, node.content]]
        case "fence" | "code_block":
            return [["pre", {}, node.content]]
        case "inline":
            return _children(node)
        case "link" if not node.attrs["href"]:
            return ["[", *_children(node), "]()"]
        case "em" | "strong" if not _is_emphasis(node):
            return [node.markup, *_children(node), node.markup]
    tag = "h4" if node.type == "heading" else node.tag
    attributes: dict[str, str] = {}
    if node.type == "link":
        address = str(node.attrs["href"])
        attributes = {"href": address, "title": address, "rel": "noreferrer", "target": "_blank"}
    elif "start" in node.attrs:
        attributes = {"start": str(node.attrs["start"])}
    return [[tag, attributes, *_children(node)]]


def _is_emphasis(node: SyntaxTreeNode) -> bool:
    """Only stars that begin a word are. Others belong to a name, a pattern or a product."""
    before = node.previous_sibling
    previous = before.content[-1:] if before and before.type == "text" else ""
    return node.markup.startswith("*") and previous in ("", " ", "(", '"')
