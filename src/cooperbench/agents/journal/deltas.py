"""The difference between two JSON values, or two files, so that what grows is not saved whole."""

import itertools
import json
from typing import Any

_SHORTEST_COPY = 16  # bytes


def between(old: Any, new: Any) -> Any:
    """What `applied` needs to turn `old` into `new`. None if they are equal."""
    if old == new:
        return None
    if isinstance(old, dict) and isinstance(new, dict):
        changes = {
            key: between(old[key], value) if key in old else {"value": value}
            for key, value in new.items()
        }
        delta: dict[str, Any] = {"keys": {key: each for key, each in changes.items() if each}}
        if gone := [key for key in old if key not in new]:
            delta["gone"] = gone
        return delta
    if isinstance(old, list) and isinstance(new, list):
        common = min(len(old), len(new))
        changed = {str(index): between(old[index], new[index]) for index in range(common)}
        items = {index: each for index, each in changed.items() if each}
        return {"keep": common, "items": items, "add": new[common:]}
    return {"value": new}


def applied(old: Any, delta: Any) -> Any:
    """A new value. It shares its unchanged parts with `old`, so neither may be changed in place."""
    if delta is None:
        return old
    if "value" in delta:
        return delta["value"]
    if "keys" in delta:
        kept = {key: value for key, value in old.items() if key not in delta.get("gone", ())}
        return kept | {key: applied(old.get(key), each) for key, each in delta["keys"].items()}
    items = [applied(old[index], delta["items"].get(str(index))) for index in range(delta["keep"])]
    return items + list(delta["add"])


def patch(old: bytes, new: bytes) -> bytes:
    """What `patched` needs to turn `old` into `new`: spans to copy, and the bytes that are added.

    It goes by lines, which binary files have too, by chance.
    """
    lines = old.splitlines(keepends=True)
    starts = dict(zip(lines, itertools.accumulate(map(len, lines), initial=0), strict=False))
    spans, added = [[0, 0]], bytearray()
    for line in new.splitlines(keepends=True) if old else [new]:
        if old.startswith(line, spans[-1][1]):
            start = spans[-1][1]
        elif line in starts and len(line) >= _SHORTEST_COPY:
            start = starts[line]
        else:
            start = len(old) + len(added)
            added += line
        if start != spans[-1][1]:
            spans.append([start, start])
        spans[-1][1] += len(line)
    return json.dumps(spans).encode() + b"\n" + added


def patched(old: bytes, change: bytes) -> bytes:
    spans, _, added = change.partition(b"\n")
    source = old + added
    return b"".join(source[start:end] for start, end in json.loads(spans))
