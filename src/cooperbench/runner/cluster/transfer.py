"""How files travel between the driver and its workers, which share no disk.

A folder goes whole. The files of an episode under way are copied as they change.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.files import write_atomically
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import EpisodeDir

# By relative path: how much of a file stays, and what follows that. None: the file is gone.
Growth = dict[str, tuple[int, bytes] | None]
_Seen = dict[str, tuple[int, int]]  # each file's inode and size. Only a log grows in place


class Replication:
    """The worker's end. The driver asks again only once it has written what it was last given."""

    def __init__(self) -> None:
        self.wanted = asyncio.Event()  # set while some episode waits for its files to be copied
        self._sent: dict[int, tuple[Path, _Seen]] = {}  # by ticket
        self._next = asyncio.Event()
        self._last = asyncio.Event()

    @contextlib.contextmanager
    def following(self, ticket: int, folder: EpisodeDir) -> Iterator[None]:
        """The driver has what the folder holds now."""
        self._sent[ticket] = folder.path, _files_in(folder.path)
        try:
            yield
        finally:
            del self._sent[ticket]

    async def wait(self) -> None:
        """Return once the driver has all that is written so far."""
        self.wanted.set()
        await self._next.wait()

    def confirm(self) -> None:
        """The driver has asked again."""
        self._last.set()

    def take(self) -> dict[int, Growth]:
        self.wanted.clear()
        self._last, self._next = self._next, asyncio.Event()
        grown = {ticket: _growth(*sent) for ticket, sent in self._sent.items()}
        return {ticket: growth for ticket, growth in grown.items() if growth}


def _files_in(folder: Path) -> _Seen:
    """Each comes before those that it speaks of. The episode's own result waits for the end."""
    files, order = {}, {"result.json": 0, JOURNAL_FILE: 1}
    for path in sorted(folder.rglob("[!.]*.*"), key=lambda path: order.get(path.name, 2)):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and path != folder / "result.json":
                files[str(path.relative_to(folder))] = (
                    (status := path.stat()).st_ino,
                    status.st_size,
                )
    return files


def _growth(folder: Path, sent: _Seen) -> Growth:
    found = _files_in(folder)
    growth: Growth = {}
    for name in (name for name in found if found[name] != sent.get(name)):
        inode, size = sent.get(name, (0, 0))
        kept = size if inode == found[name][0] and name.endswith(".jsonl") else 0
        with contextlib.suppress(FileNotFoundError), (folder / name).open("rb") as file:
            file.seek(kept)
            growth[name] = kept, file.read()
            sent[name] = found[name][0], file.tell()
    for name in sent.keys() - found.keys():
        growth[name] = None
        del sent[name]
    return growth


def append_growth(folder: Path, growth: Growth) -> None:
    """The driver's end. A full disk is met again, and reported, when the whole folder arrives."""
    for name, change in reversed(growth.items()):
        with contextlib.suppress(OSError):
            if change is None:
                (folder / name).unlink()
            elif change[0]:
                with (folder / name).open("ab") as file:
                    file.write(change[1])
            else:
                write_atomically(folder / name, change[1], durable=False)


@dataclass(frozen=True)
class FolderArchive:
    files: dict[str, tuple[int, bytes]]  # mode and content, by relative path

    @classmethod
    def of(cls, folder: Path) -> "FolderArchive":
        paths = [Path(at, n) for at, _, names in os.walk(folder, followlinks=True) for n in names]
        return cls(
            {
                str(path.relative_to(folder)): (path.stat().st_mode & 0o777, path.read_bytes())
                for path in paths
                if path.is_file()
            }
        )

    def unpack(self, folder: Path, *, last: str = "", durable: bool = True) -> None:
        """`last` names the file that marks the folder as whole."""
        for name in sorted(self.files, key=lambda name: name.endswith(last) + (name == last)):
            mode, content = self.files[name]
            write_atomically(folder / name, content, durable=durable)
            (folder / name).chmod(mode)
