"""Unpack an OCI image's layers into one folder, as an ordinary user.

Every path is resolved as if that folder were the root, so no link can lead a write out of it.
"""

import os
import posixpath
import shutil
import tarfile
from pathlib import Path

import zstandard

from cooperbench.core.errors import InputError
from cooperbench.core.files import remove_tree

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MOST_LINKS = 40


def unpack(layer: Path, root: Path, *, zstd: bool = False) -> None:
    """Lay a tar archive over `root`. Owners, devices and set-user-id bits are not kept."""
    written: set[Path] = set()  # a whiteout hides what lower layers have, never these
    unpacker = zstandard.ZstdDecompressor()
    with (
        layer.open("rb") as file,
        unpacker.stream_reader(file, read_across_frames=True) if zstd else file as stream,
        tarfile.open(fileobj=stream, mode="r|*") as archive,
    ):
        for entry in archive:
            folder, name = posixpath.split(posixpath.normpath(f"/{entry.name}"))
            if not name:
                continue
            parent = _resolve(root, folder)
            if name.startswith(_WHITEOUT):
                hidden = name.removeprefix(_WHITEOUT)
                if name == _OPAQUE:
                    for child in list(parent.iterdir()) if parent.is_dir() else []:
                        _hide(child, written)
                elif hidden not in ("", ".", ".."):
                    _hide(parent / hidden, written)
                continue
            parent.mkdir(parents=True, exist_ok=True)
            path = parent / name
            _extract(archive, entry, path, root)
            while path != root and path not in written:
                written.add(path)
                path = path.parent


def _extract(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path, root: Path) -> None:
    if not (entry.isdir() and _is_folder(path)):
        _remove(path)
    if entry.isdir():
        path.mkdir(exist_ok=True)
        path.chmod(entry.mode & 0o1777 | 0o700)
    elif entry.issym():
        path.symlink_to(entry.linkname)
    elif entry.islnk():
        folder, name = posixpath.split(posixpath.normpath(f"/{entry.linkname}"))
        os.link(_resolve(root, folder) / name, path, follow_symlinks=False)
    elif entry.isfile() and (content := archive.extractfile(entry)):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(entry.mode & 0o777 | 0o400)
        os.utime(path, (entry.mtime, entry.mtime))  # bytecode and build caches depend on it


def _resolve(root: Path, folder: str) -> Path:
    pending, path, links = folder.split("/"), root, 0
    while pending:
        part = pending.pop(0)
        if part == "..":
            path = path if path == root else path.parent
        elif part not in ("", ".") and (path / part).is_symlink():
            if (links := links + 1) > _MOST_LINKS:
                raise InputError(f"The image has a loop of links at {folder}.")
            target = os.readlink(path / part)
            pending[:0] = target.split("/")
            path = root if target.startswith("/") else path
        else:
            path /= part
    return path


def _hide(path: Path, written: set[Path]) -> None:
    if path not in written:
        _remove(path)
    elif _is_folder(path):
        for child in list(path.iterdir()):
            _hide(child, written)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if _is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
