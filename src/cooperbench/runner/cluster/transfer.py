"""How files travel between the driver and its workers, which share no disk.

A folder goes whole. The logs of an episode under way are copied as they grow.
"""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cooperbench
from cooperbench.core.files import digest, write_atomically
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import EpisodeDir

Growth = dict[str, bytes]  # what files have gained, by name


class Replication:
    """The worker's end. The driver asks again only once it has written what it was last given."""

    def __init__(self) -> None:
        self.wanted = asyncio.Event()  # set while some episode waits for its files to be copied
        self._sent: dict[int, dict[Path, int]] = {}  # bytes of each file, by ticket
        self._next = asyncio.Event()
        self._last = asyncio.Event()

    @contextlib.contextmanager
    def following(self, ticket: int, folder: EpisodeDir) -> Iterator[None]:
        """The driver has what the folder holds now."""
        # The journal is read first, so it never speaks of events that are not sent with it.
        files = folder.path / JOURNAL_FILE, folder.events_file
        self._sent[ticket] = {file: file.stat().st_size if file.exists() else 0 for file in files}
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
        grown = {ticket: _growth(sent) for ticket, sent in self._sent.items()}
        return {ticket: growth for ticket, growth in grown.items() if growth}


def _growth(sent: dict[Path, int]) -> Growth:
    growth = {}
    for path in sent:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(sent[path])
            if gained := file.read():
                sent[path] += len(gained)
                growth[path.name] = gained
    return growth


def append_growth(folder: Path, growth: Growth) -> None:
    """The driver's end. A full disk is met again, and reported, when the whole folder arrives."""
    for name in reversed(growth):
        with contextlib.suppress(OSError), (folder / name).open("ab") as file:
            file.write(growth[name])


@dataclass(frozen=True)
class FolderArchive:
    files: dict[str, tuple[int, bytes]]  # mode and content, by relative path

    @classmethod
    def of(cls, folder: Path, wanted: Callable[[Path], bool] = lambda _: True) -> "FolderArchive":
        paths = [Path(at, n) for at, _, names in os.walk(folder, followlinks=True) for n in names]
        return cls(
            {
                str(path.relative_to(folder)): (path.stat().st_mode & 0o777, path.read_bytes())
                for path in paths
                if path.is_file() and wanted(path)
            }
        )

    def unpack(self, folder: Path, *, last: str = "", durable: bool = True) -> None:
        """`last` names the file that marks the folder as whole."""
        for name in sorted(self.files, key=lambda name: name == last):
            mode, content = self.files[name]
            write_atomically(folder / name, content, durable=durable)
            (folder / name).chmod(mode)


@functools.cache
def code_digest() -> str:
    """Names this installation's code, prompts and sample. Other code might give other verdicts."""
    package = Path(cooperbench.__file__).parent
    files = FolderArchive.of(package, lambda path: "__pycache__" not in path.parts).files
    return digest(*(part for name in sorted(files) for part in (name, files[name][1])))
