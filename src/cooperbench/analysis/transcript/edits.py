"""The edits that agent programs make through a tool of their own, read from the tool's call."""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_WORK_TREE = "/workspace/repo/"
_REPLACEMENTS = (("old_string", "new_string"), ("old_str", "new_str"))
_CONTENTS = ("content", "file_text", "new_str")
_CODEX_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.*)\n?", re.MULTILINE)
_REFUSED = re.compile(r"<tool_use_error>|ERROR|Error:|apply_patch verification failed")


@dataclass(frozen=True)
class FileEdit:
    path: str
    lines: tuple[str, ...]  # each begins with "+", "-" or a space, as in a diff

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

    @property
    def diff(self) -> str:
        """As a unified diff without line numbers, which a call does not give."""
        return "\n".join([f"--- a/{self.path}", f"+++ b/{self.path}", "@@", *self.lines, ""])


def path_in(arguments: dict[str, Any]) -> str | None:
    """The file that a call names, from the root of the repository if it lies there."""
    path = arguments.get("file_path") or arguments.get("path")
    return path.removeprefix(_WORK_TREE) if isinstance(path, str) else None


def edits_of(arguments: dict[str, Any], output: str | None) -> list[FileEdit]:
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
