"""Files that survive a crash: atomic writes, locks that die with their process, content names."""

import asyncio
import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from cooperbench.core.errors import InputError

TEXT_LIMIT = 64 << 20
_BLOCK_BYTES = 512  # the unit of `st_blocks`, on any file system


def cache_dir() -> Path:
    """Where environments, clones, evidence and live sandboxes are kept."""
    if chosen := os.environ.get("COOPERBENCH_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cooperbench").resolve()


def digest(*parts: bytes | str) -> str:
    """A short name for content. Lengths are hashed too, so parts cannot run into each other."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogateescape")
        state.update(b"%d:" % len(data) + data)
    return state.hexdigest()[:24]


def read_text(path: Path, limit: int = TEXT_LIMIT) -> str:
    """A text file of the user's, with or without a byte-order mark or Windows line ends."""
    with _open_text(path) as file:
        size = path.stat().st_size
        if size <= limit:
            text = file.read() if path.is_file() else file.read(limit + 1)  # a pipe has no size
            size = len(text)
    if size > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20:,} MB.")
    return text


def read_lines(path: Path, limit: int) -> Iterator[tuple[int, str]]:
    """The lines of such a file, numbered from 1. `limit` is for each line."""
    with _open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise InputError(
                    f"{path}, line {number} is longer than the limit of {limit >> 20:,} MB."
                )
            yield number, line


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise not_utf8(path, error.object[error.start]) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def not_utf8(name: object, byte: int) -> InputError:
    return InputError(f"{name} is not UTF-8 text (it has the byte {byte:#04x}). Save it so.")


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Leave either the old file or the whole new one. `durable` holds that through a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def try_lock(path: Path, *, shared: bool = False) -> BinaryIO | None:
    """Lock `path` until the returned file is closed or the process dies. None if it is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a+b")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@contextlib.asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Wait for a lock, against other tasks and other processes alike."""
    while (lock := try_lock(path)) is None:
        await asyncio.sleep(0.1)
    with lock:
        yield


def remove_tree(path: Path) -> None:
    """Remove a folder, even one in which a sandbox took away its owner's permissions."""
    shutil.rmtree(path, ignore_errors=True)
    if not path.exists():
        return
    for parent, folders, _ in os.walk(path):
        for name in folders:
            folder = os.path.join(parent, name)
            if not os.path.islink(folder):
                with contextlib.suppress(OSError):
                    os.chmod(folder, stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)


def disk_used(path: Path) -> int:
    """The bytes that a folder takes, while files in it come and go."""
    total = 0
    for parent, folders, names in os.walk(path):
        for name in folders + names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * _BLOCK_BYTES
    return total


@functools.cache
def code_digest() -> str:
    """Names this installation's code, prompts and sample. Other code might give other verdicts."""
    package = Path(__file__).parents[1]
    files = {str(each.relative_to(package)): each for each in package.rglob("*") if each.is_file()}
    names = sorted(name for name in files if "__pycache__" not in name)
    return digest(*(part for name in names for part in (name, files[name].read_bytes())))
