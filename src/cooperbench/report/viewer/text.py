"""Agents' text and diffs, at a size that a page can show."""

import re
from typing import Any

Json = dict[str, Any]
LONGEST = 20_000  # characters of one text; the episode's folder has the rest
LONGEST_DIFF = 200_000
LONGEST_REASON = 1000  # in a row of the list
_HUNK_START = re.compile(r"^@@.*\n", re.MULTILINE)
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)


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
