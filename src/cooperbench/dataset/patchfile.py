"""A patch file as bytes: undoing what saving did to it, and finding the files that it names."""

import codecs
import os
import re
from collections.abc import Callable

from cooperbench.core.errors import InputError
from cooperbench.core.files import not_utf8

_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_HUNK = re.compile(rb"^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@.*\n", re.MULTILINE)
# What may follow a hunk, though it begins as a hunk's line does: a file's header, a mail's end.
_AFTER_A_HUNK = re.compile(rb"--- .*\n\+\+\+ |-- ?\n|---\n")
_COLOURED = re.compile(rb"^\x1b\[[0-9;]*m(diff |--- |@@ -)", re.MULTILINE)
_QUOTED = rb'"(?:[^"\\]|\\.)*"'


def normalize(patch: bytes) -> bytes:
    """The same patch without an editor's byte-order mark, line ends or trimming of its end."""
    patch = patch.removeprefix(codecs.BOM_UTF8)
    # A patch of a CRLF file has them in its content only. On every line, they are an editor's.
    if patch.count(b"\r\n") == patch.count(b"\n"):
        patch = patch.replace(b"\r\n", b"\n")
    if patch and not patch.endswith(b"\n"):
        patch += b"\n"
    # Stripping white space from the end takes blank context lines, which the last hunk counts.
    if hunk := _HUNK.match(patch, patch.rfind(b"\n@@ -") + 1):
        marks = [line[:1] for line in patch[hunk.end() :].split(b"\n")[:-1]]
        context = marks.count(b" ") + marks.count(b"")
        old = int(hunk[1] or 1) - context - marks.count(b"-")
        new = int(hunk[2] or 1) - context - marks.count(b"+")
        if 0 < old == new <= 3:
            patch += b" \n" * old
    return patch


def check_readable(patch: bytes, name: object) -> None:
    """Refuse a patch that was spoilt in saving. That says nothing of the work in it."""
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise not_utf8(name, patch[0])
    if patch[:2].count(0) == 1:  # the same without its byte-order mark
        raise not_utf8(name, 0)
    if _COLOURED.search(patch):
        raise InputError(f"{name} has colour codes. Make it with `git diff --no-color`.")


def uncounted_line(patch: bytes) -> int | None:
    """The number of a changed line past the end that its hunk's header gives. git ignores those."""
    for hunk in _HUNK.finditer(patch):
        old, new, position = int(hunk[1] or 1), int(hunk[2] or 1), hunk.end()
        while end := patch.find(b"\n", position) + 1:
            mark = patch[position : position + 1]
            counted = old > 0 or new > 0
            if mark not in (b" +-\\\n" if counted else b" +-\\"):
                break
            if not counted and _AFTER_A_HUNK.match(patch, position):
                break
            if not counted and mark in b"+-":
                return patch.count(b"\n", 0, end)
            if mark in b" \n-":
                old -= 1
            if mark in b" \n+":
                new -= 1
            position = end
    return None


def paths(patch: bytes) -> list[str]:
    """Every path that a git patch names, old and new."""
    found = (path for section in _SECTION.split(normalize(patch)) for path in _paths(section))
    return list(dict.fromkeys(found))


def added_lines(patch: bytes) -> list[str]:
    lines = patch.decode(errors="replace").split("\n")
    return [line[1:].rstrip() for line in lines if re.match(r'\+(?!\+\+ "?(b/|/dev/null))', line)]


def without(patch: bytes, unwanted: Callable[[str], object]) -> tuple[bytes, list[str]]:
    """The patch less each file's section that names an unwanted path, and those paths."""
    kept, dropped = [], []
    for section in _SECTION.split(patch):
        if found := [path for path in _paths(section) if unwanted(path)]:
            dropped += found
        else:
            kept.append(section)
    if dropped and not any(map(_paths, kept)):
        kept = []  # at most a mail header is left
    return b"".join(kept), list(dict.fromkeys(dropped))


def _paths(section: bytes) -> list[str]:
    if not section.startswith(b"diff --git "):
        return []
    header = section[:20000].partition(b"\n@@")[0]
    if moved := re.findall(rb"^(?:rename|copy) (?:from|to) (.*)$", header, re.MULTILINE):
        return [_unquote(name) for name in moved]
    # Otherwise the line names one path twice, which settles where a name with spaces ends.
    names = header.partition(b"\n")[0].removeprefix(b"diff --git ")
    return [_unquote(names[: len(names) // 2]).partition("/")[2]]


def _unquote(name: bytes) -> str:
    if re.fullmatch(_QUOTED, name):
        name = name[1:-1].decode("unicode_escape", errors="replace").encode("latin-1", "replace")
    return os.fsdecode(name)
