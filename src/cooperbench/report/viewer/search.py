"""The text of a run's episodes, kept in the cache so that a search need not parse their logs."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cooperbench
from cooperbench.core.files import cache_dir, digest, remove_tree, write_atomically
from cooperbench.records.bundle import BundledRun
from cooperbench.records.rundir import RunDir

# In the order in which they are searched. An episode's excerpt is from the first that matches.
SCOPES = ("messages", "replies", "commands", "patches", "tests", "output", "prompts")
_EXCERPT_BEFORE, _EXCERPT_AFTER = 30, 160
_LETTERS = bytes(byte if bytes([byte]).isalpha() else ord(" ") for byte in range(256)).lower()
_KEPT_SECONDS = 14 * 24 * 3600  # since a run was last viewed


@dataclass(frozen=True)
class EpisodeText:
    """A file with a line of JSON, a line of the episode's distinct words, and each scope's text.

    The words are a small part of the file, and rule out most episodes that lack a phrase.
    """

    file: Path
    version: str  # of the episode's files and of the code that read them
    labels: dict[str, Any]  # what else came of reading the whole episode: its diagnosis

    @classmethod
    def saved(cls, file: Path, version: str) -> "EpisodeText | None":
        try:
            with file.open("rb") as opened:
                head = json.loads(opened.readline())
                opened.readline()
                whole = opened.tell() + sum(head["sizes"]) == opened.seek(0, os.SEEK_END)
        except (FileNotFoundError, ValueError):
            return None
        return cls(file, version, head["labels"]) if whole and head["version"] == version else None

    @classmethod
    def save(
        cls, file: Path, version: str, texts: dict[str, list[str]], labels: dict[str, Any]
    ) -> "EpisodeText":
        parts = [_distinct_lines(texts.get(scope, [])).encode(errors="replace") for scope in SCOPES]
        head = {"version": version, "labels": labels, "sizes": [len(part) for part in parts]}
        words = b" ".join(_words(b"\n".join(parts)))
        lines = [json.dumps(head).encode(), words, b"".join(parts)]
        write_atomically(file, b"\n".join(lines), durable=False)
        return cls(file, version, labels)

    def read(self, scope: str = "") -> Iterator[tuple[str, bytes]]:
        """The name and the text of one scope, or of each."""
        with self.file.open("rb") as opened:
            head, _ = json.loads(opened.readline()), opened.readline()
            for name, size in zip(SCOPES, head["sizes"], strict=True):
                if scope in ("", name):
                    yield name, opened.read(size)
                else:
                    opened.seek(size, os.SEEK_CUR)

    def find(self, phrase: str, scope: str = "") -> tuple[str, str] | None:
        """The scope and the surroundings of the phrase's first match. A to Z match either case."""
        needle = phrase.encode(errors="replace").lower()
        with self.file.open("rb") as opened:
            _, words = opened.readline(), opened.readline()
        if not all(word in words for word in _words(needle)):
            return None
        for name, text in self.read(scope):
            if (at := text.lower().find(needle)) >= 0:
                before = text[max(0, at - _EXCERPT_BEFORE) : at].rpartition(b"\n")[2]
                after = text[at : at + len(needle) + _EXCERPT_AFTER].partition(b"\n")[0]
                return name, (before + after).decode(errors="ignore")
        return None


def _words(text: bytes) -> set[bytes]:
    """The runs of the letters A to Z, in lower case."""
    return set(text.translate(_LETTERS).split())


def _distinct_lines(texts: Iterable[str]) -> str:
    """A phrase lies within a line, and agents read the same lines many times."""
    lines = (line.strip() for text in texts for line in text.split("\n"))
    return "\n".join(dict.fromkeys(lines))


def text_folder(run: RunDir) -> Path:
    """Where a run's text is cached. That of runs which nobody has viewed lately is removed."""
    root = cache_dir() / "viewer"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A bundle is unpacked to a new place each time.
    place = run.archive / run.name if isinstance(run, BundledRun) else run.path
    folder = root / digest(str(place.resolve()))
    folder.mkdir(exist_ok=True)
    folder.touch()
    for other in root.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another viewer removed it first
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                remove_tree(other)
    return folder


def reader_version() -> str:
    """Changes with any code that decides what is cached."""
    source = Path(cooperbench.__file__).parent
    packages = ("records", "analysis", "report/viewer")
    files = sorted(file for package in packages for file in (source / package).rglob("*.py"))
    return digest(cooperbench.__version__, *(file.read_bytes() for file in files))
