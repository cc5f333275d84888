"""A patch file as bytes: undoing what saving did to it, and finding the files that it names."""

import codecs
import os
import re
from collections.abc import Callable

_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_HUNK = re.compile(rb"^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@.*\n", re.MULTILINE)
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


def paths(patch: bytes) -> list[str]:
    """Every path that a git patch names, old and new."""
    found = (path for section in _SECTION.split(normalize(patch)) for path in _paths(section))
    return list(dict.fromkeys(found))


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
