"""Cut a change into the smallest edits that can be taken or left, and put any of them together."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from cooperbench.authoring.drafts import BaseCommit
from cooperbench.authoring.history import Files
from cooperbench.authoring.moving import NOTHING

_DEFINES_TEST = re.compile(
    rb"^\s*((async )?def test|class Test|func (Test|Example)|#\[(\w+::)?test\b"
    rb"|(it|test|describe)[.(])",
    re.MULTILINE,
)


@dataclass(frozen=True, eq=False)
class Piece:
    """`new` in the place of `old`, which starts after `start` lines of the base's file."""

    path: str
    start: int = 0
    old: Sequence[bytes] = ()
    new: Sequence[bytes] = ()  # with neither, the piece is all that happens to the file

    @property
    def size(self) -> int:
        return len(self.old) + len(self.new) or 1

    @property
    def defines_test(self) -> bool:
        return bool(_DEFINES_TEST.search(b"".join(self.new)))

    @property
    def diff(self) -> str:
        lines = [b"-" + line for line in self.old] + [b"+" + line for line in self.new]
        return b"".join(lines).decode(errors="replace").rstrip("\n") or "(the whole file)"


@dataclass(frozen=True)
class Pieces:
    base: BaseCommit
    changed: Files
    originals: Mapping[str, Sequence[bytes]]
    all: Sequence[Piece]

    @classmethod
    async def of(cls, base: BaseCommit, changed: Files) -> "Pieces":
        originals = {}
        pieces: list[Piece] = []
        for path, (mode, blob) in changed.items():
            cut = []
            old_mode, old_blob = base.files.get(path, NOTHING)
            if mode.startswith("100") and (path not in base.files or old_mode == mode):
                old = await base.repository.read(old_blob) if path in base.files else b""
                new = await base.repository.read(blob)
                if b"\0" not in old + new:
                    originals[path] = old.splitlines(keepends=True)
                    cut = list(_cut(path, originals[path], new.splitlines(keepends=True)))
            pieces += cut or [Piece(path)]
        return cls(base, changed, originals, pieces)

    async def files(self, chosen: Collection[Piece]) -> Files:
        """The files that these pieces alone would change."""
        files = {}
        for path in dict.fromkeys(piece.path for piece in self.all if piece in chosen):
            pieces = [piece for piece in self.all if piece.path == path]
            files[path] = self.changed[path]
            if not all(piece in chosen for piece in pieces):
                lines = list(self.originals[path])
                for piece in reversed(pieces):
                    if piece in chosen:
                        lines[piece.start : piece.start + len(piece.old)] = piece.new
                blob = await self.base.repository.write(b"".join(lines))
                files[path] = self.changed[path][0], blob
        return files


def _cut(path: str, old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Piece]:
    for tag, first, last, start, end in SequenceMatcher(None, old, new, False).get_opcodes():
        if tag != "equal":
            head, *rest = _blocks(new[start:end])
            yield Piece(path, first, old[first:last], head)
            yield from (Piece(path, last, (), block) for block in rest)


def _blocks(lines: Sequence[bytes]) -> list[list[bytes]]:
    """Split added lines at blank ones, so that two new functions side by side are two blocks."""
    blocks: list[list[bytes]] = [[]]
    blanks: list[bytes] = []
    outermost = None
    for line in lines:
        if not line.strip():
            blanks.append(line)
            continue
        depth = len(line) - len(line.lstrip())
        if blanks and outermost is not None and depth <= outermost:
            blocks.append([])
        outermost = depth if outermost is None else min(depth, outermost)
        blocks[-1] += [*blanks, line]
        blanks = []
    blocks[-1] += blanks
    return blocks
