"""A patch as the changes that it makes: where they lie, what they define, where two collide."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cooperbench.dataset import patchfile

_NEIGHBOURS = 2  # lines on each side
_GIT_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_PLAIN_SECTION = re.compile(rb"^(?=--- .*\n\+\+\+ .*\n@@ -)", re.MULTILINE)
# What follows "@@ -" in a hunk's header.
_HUNK = re.compile(r"(\d+)(?:,(\d+))? \+\d+(?:,\d+)? @@ ?(.*)")
_DEFINITION = re.compile(
    r"\s*(?:(?:export|default|async|pub(?:\([a-z]+\))?) )*"
    r"(?:(?:def|class|function|fn|struct|enum|trait|interface|func(?: \([^)]*\))?) +(\w+)"
    r"(?=\s*[(:<{\[]| extends| implements)|type (\w+) (?:=|struct|interface)"
    r"|const (\w+) = (?:async )?\()"
)


@dataclass(frozen=True)
class LineChange:
    """One run of removed and added lines. It replaces the base's lines from `start` to `end`."""

    path: str
    start: int
    end: int  # not included, so equal to `start` for an insertion
    removed: tuple[str, ...]
    added: tuple[str, ...]
    within: tuple[str, ...]  # the definitions known to enclose it, outermost first
    neighbours: tuple[str, ...] = ()  # the unchanged lines just above and below it

    @property
    def text(self) -> str:
        return "\n".join([*(f"-{x}" for x in self.removed), *(f"+{x}" for x in self.added)])


@dataclass(frozen=True)
class Patch:
    text: str
    files: dict[str, str]  # each file's section
    changes: list[LineChange]

    @classmethod
    def parse(cls, data: bytes) -> "Patch":
        files, changes = {}, list[LineChange]()
        whole = patchfile.normalize(data)
        # The reference's agents wrote their own patches, and some did so with plain `diff -u`.
        start = _GIT_SECTION if _GIT_SECTION.search(whole) else _PLAIN_SECTION
        for section in start.split(whole):
            if paths := patchfile.paths(section) or _plain_paths(section):
                files[paths[-1]] = text = section.decode(errors="replace")
                changes += _changes(paths[-1], text)
        return cls(data.decode(errors="replace"), files, changes)

    def changes_in(self, path: str) -> list[LineChange]:
        return [change for change in self.changes if change.path == path]

    def base_lines(self, path: str) -> dict[int, str]:
        """The lines of the base's file that the patch shows, by number."""
        return {
            number: line
            for start, _, lines in _hunks(self.files.get(path, ""))
            for number, line in enumerate(_base_side(lines), start)
        }


def _plain_paths(section: bytes) -> list[str]:
    heads = section.split(b"\n", 2)[:2] if _PLAIN_SECTION.match(section) else []
    names = [os.fsdecode(line[4:].partition(b"\t")[0]) for line in heads]
    return [name.partition("/")[2] or name for name in names if name != "/dev/null"]


def defined(line: str) -> str | None:
    found = _DEFINITION.match(line)
    return found[1] or found[2] or found[3] if found else None


def indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _hunks(section: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each hunk's first line in the base, the heading that git gave it, and its lines."""
    for hunk in section.removesuffix("\n").split("\n@@ -")[1:]:
        head, *lines = hunk.split("\n")
        if header := _HUNK.match(head):
            # An empty range is named by the line before it.
            start = int(header[1]) + 1 if header[2] == "0" else int(header[1])
            yield start, header[3], [line for line in lines if not line.startswith("\\")]


def _base_side(lines: Sequence[str]) -> list[str]:
    return [line[1:] for line in lines if not line.startswith("+")]


def _changes(path: str, section: str) -> Iterator[LineChange]:
    for at, heading, lines in _hunks(section):
        above, base = [heading], _base_side(lines)
        for changed, group in itertools.groupby(lines, lambda line: line[:1] in ("+", "-")):
            run = list(group)
            old = tuple(_base_side(run))
            if changed:
                added = tuple(line[1:] for line in run if line[0] == "+")
                first = next((line for line in (*old, *added) if line.strip()), "")
                below = base[len(above) - 1 + len(old) :]
                neighbours = (*above[1:][-_NEIGHBOURS:], *below[:_NEIGHBOURS])
                within = _enclosing(above, first)
                yield LineChange(path, at, at + len(old), old, added, within, neighbours)
            at += len(old)
            above += old


def _enclosing(above: Sequence[str], line: str) -> tuple[str, ...]:
    depth, names = indent(line), list[str]()
    for earlier in reversed(above):
        # A closing bracket at the margin ends a long signature, not the function.
        if earlier.strip() and indent(earlier) < depth and earlier.lstrip()[0] != ")":
            depth = indent(earlier)
            names += filter(None, [defined(earlier)])
    return tuple(reversed(names))


@dataclass(frozen=True)
class Collision:
    """Two seats' changes to the same or neighbouring lines, which git will not merge."""

    path: str
    sides: dict[str, LineChange]  # by seat


def collisions(patches: dict[str, Patch]) -> list[Collision]:
    return [
        Collision(ours.path, {first: ours, second: theirs})
        for first, second in itertools.combinations(patches, 2)
        for ours in patches[first].changes
        if ours.path in patches[second].files
        for theirs in patches[second].changes
        if ours.path == theirs.path
        and ours.start <= theirs.end
        and theirs.start <= ours.end
        and (ours.start, ours.end, ours.added) != (theirs.start, theirs.end, theirs.added)
    ]
