"""Folders that travel between the driver and its workers, which share no disk."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cooperbench
from cooperbench.core.files import digest, write_atomically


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
