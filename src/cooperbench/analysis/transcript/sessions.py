"""Claude Code's session file, which the reference tool keeps beside a flattened trajectory.

It has what flattening loses: times, token counts, and the ids that pair a result with its call.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from cooperbench.records.results import Usage

# A message in the Chat Completions form, its time, and the tokens of the call that wrote it.
TimedMessage = tuple[dict[str, Any], float | None, Usage | None]


def read_session(path: Path) -> list[TimedMessage]:
    """The main conversation. Empty if there is no such file, or any of it cannot be read."""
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
