"""Move a change onto a base that it was not written for.

git refuses to move an edit that lies next to another, and those are just the features that
collide. So where git gives up, edits are placed line by line, then word by word. Whether the
result works is for the tests to say.
"""

import enum
import re
import tempfile
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from cooperbench.authoring import paths
from cooperbench.core import syntax
from cooperbench.core.errors import CooperBenchError
from cooperbench.core.git import ABSENT, Change, Files, Repository

NOTHING = ABSENT, "0" * 40
_MARKER = 41  # longer than a heading's underline is likely to be, and an odd length for one
_CONFLICT = re.compile(
    rb"^<{%d} ours\r?\n(.*?)^\|{%d} old\r?\n(.*?)^={%d}\r?\n(.*?)^>{%d} new\r?\n"
    % ((_MARKER,) * 4),
    re.MULTILINE | re.DOTALL,
)
_WORD = re.compile(rb"[\w\x80-\xff]+|\s+|.", re.DOTALL)
_NO_STATEMENT = re.compile(rb"\s*(from \S+ import [^(]*$|import \w|#|//|/?\*+( |/|$)|$)")
_LONGEST_BY_WORD = 4000  # bytes. Past this, matches between words are mostly chance


class Unfit(CooperBenchError):
    """A candidate cannot be a feature of this task. The message says why."""


class Conflict(enum.IntEnum):
    NONE = 0
    SOFT = 1  # keeping both sides often works: they only add lines, or change imports or comments
    HARD = 2  # it seldom does: they rewrite code, or do not parse together


class Mover:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._moved: dict[tuple[str, str, str], str | None] = {}
        self._conflicts: dict[tuple[str, str, str], Conflict] = {}

    async def move(self, edits: Iterable[Change], onto: Files) -> Files:
        """The files that `edits` change in `onto`. Docs and changelogs are left behind."""
        moved = {}
        for edit in edits:
            if (kind := paths.kind(edit.path)) == "docs":
                continue
            ours = onto.get(edit.path, NOTHING)
            entry = await self._entry(edit, ours)
            if entry is None and kind != "other":  # a lock file, say, may not be needed
                raise Unfit(f"It builds on changes to {edit.path} that the base lacks.")
            if entry and entry != ours:
                moved[edit.path] = entry
        return moved

    async def conflict(self, base: Files, one: Files, other: Files) -> Conflict:
        """The worst conflict that git would find between two changes to `base`, in source files."""
        worst = Conflict.NONE
        for path in one.keys() & other.keys():
            if paths.kind(path) != "source" or one[path] == other[path]:
                continue
            if path not in base or NOTHING in (one[path], other[path]):
                return Conflict.HARD
            key = one[path][1], base[path][1], other[path][1]
            if key not in self._conflicts:
                self._conflicts[key] = await self._conflict_in(path, key)
            worst = max(worst, self._conflicts[key])
        return worst

    async def _conflict_in(self, path: str, blobs: Sequence[str]) -> Conflict:
        status, text = await self._merge(blobs, "--diff3")
        if not status:
            return Conflict.NONE
        rewritten = (line for _, old, _ in _CONFLICT.findall(text) for line in old.splitlines())
        if not all(map(_NO_STATEMENT.match, rewritten)):
            return Conflict.HARD
        _, union = await self._merge(blobs, "--union")
        return Conflict.SOFT if syntax.is_valid(path, union) else Conflict.HARD

    async def _entry(self, edit: Change, ours: tuple[str, str]) -> tuple[str, str] | None:
        old, new = (edit.old_mode, edit.old), (edit.new_mode, edit.new)
        if ours in (old, new):
            return new
        if not all(mode.startswith("100") for mode, _ in (ours, old, new)):
            return None
        key = ours[1], edit.old, edit.new
        if key not in self._moved:
            status, text = await self._merge(key, "--diff3")
            merged = _resolve_conflicts(text) if 0 <= status < 128 else None  # above: a binary file
            if status and merged and not syntax.is_valid(edit.path, merged):
                was_valid = syntax.is_valid(edit.path, await self._repository.read(edit.new))
                merged = None if was_valid else merged
            self._moved[key] = None if merged is None else await self._repository.write(merged)
        blob = self._moved[key]
        return (edit.new_mode, blob) if blob else None

    async def _merge(self, blobs: Sequence[str], *flags: str) -> tuple[int, bytes]:
        contents = await self._repository.run(
            "cat-file", "--batch=%(objectsize)", stdin="\n".join(blobs).encode()
        )
        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/{number}" for number in range(3)]
            for file in files:
                size, _, contents = contents.partition(b"\n")
                Path(file).write_bytes(contents[: int(size)])
                contents = contents[int(size) + 1 :]
            labels = ("-L", "ours", "-L", "old", "-L", "new")
            done = await self._repository.attempt(
                "merge-file", "-p", f"--marker-size={_MARKER}", *flags, *labels, *files
            )
        return done.returncode, done.stdout


def _resolve_conflicts(merged: bytes) -> bytes | None:
    first, *rest = _CONFLICT.split(merged)
    parts = [first]
    for start in range(0, len(rest), 4):
        *sides, after = rest[start : start + 4]
        placed = transplant(*(side.splitlines(keepends=True) for side in sides))
        if placed is None and max(map(len, sides)) <= _LONGEST_BY_WORD:
            placed = transplant(*map(_WORD.findall, sides))
        if placed is None:
            return None
        parts += [*placed, after]
    return b"".join(parts)


def transplant(
    ours: Sequence[bytes], old: Sequence[bytes], new: Sequence[bytes]
) -> list[bytes] | None:
    """`ours` with the edits that lead from `old` to `new`, unless one changes what `ours` lacks."""
    place = {-1: -1, len(old): len(ours)}
    for here, there, size in SequenceMatcher(None, old, ours, False).get_matching_blocks():
        place |= {here + step: there + step for step in range(size)}
    result: list[bytes] = []
    done = 0
    for tag, first, last, start, end in SequenceMatcher(None, old, new, False).get_opcodes():
        if tag == "equal":
            continue
        if first < last:
            at = place.get(first, -1)
            if any(place.get(first + step) != at + step for step in range(last - first)):
                return None
        elif first - 1 in place:
            at = place[first - 1] + 1
        elif first in place:
            at = place[first]
        else:
            return None
        result += [*ours[done:at], *new[start:end]]
        done = at + last - first
    return [*result, *ours[done:]]
