"""Child processes and scratch folders, none of which outlives the process that made them."""

import asyncio
import atexit
import contextlib
import functools
import io
import os
import shutil
import signal
import tarfile
import tempfile
import time
import uuid
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path

from cooperbench.core.files import remove_tree, try_lock
from cooperbench.sandbox.protocol import Env, ProcessResult


@functools.cache
def die_with_parent() -> list[str]:
    setpriv = shutil.which("setpriv")
    return [setpriv, "--pdeathsig", "KILL"] if setpriv else []


def assignments(env: Env) -> list[str]:
    """The variables as `env` and `export` take them, with a HOME unless they have one."""
    return [f"{name}={value}" for name, value in {"HOME": "/root", **env}.items()]


def tar_of(sources: Iterable[tuple[str, Path]]) -> bytes:
    """An archive of the host's files and folders, each under its new name and owned by root."""

    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        # Installing this package compiles the sample's files. That is no part of the task.
        return None if entry.name.endswith("__pycache__") else entry

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, source in sources:
            archive.add(source, os.path.normpath(name), filter=as_root)
    return buffer.getvalue()


def tar_of_programs(files: Mapping[str, bytes]) -> bytes:
    """An archive of executable files, by their absolute paths."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode, entry.mtime = len(content), 0o755, int(time.time())
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


async def start(argv: Sequence[str], env: Env | None = None) -> Process:
    """Start a program that does not get the user's Ctrl-C."""
    return await asyncio.create_subprocess_exec(
        *die_with_parent(),
        *argv,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=env,
        start_new_session=True,
    )


async def finish(
    process: Process, stdin: bytes = b"", on_line: Callable[[str], None] | None = None
) -> ProcessResult:
    """Feed a process, or pass on each line that it prints. If cancelled, it is killed."""

    async def relay(stream: asyncio.StreamReader | None) -> bytes:
        assert stream and on_line
        lines = []
        async for line in stream:
            lines.append(line)
            on_line(line.decode(errors="replace").strip())
        return b"".join(lines)

    try:
        if on_line:
            stdout, stderr = await asyncio.gather(relay(process.stdout), relay(process.stderr))
        else:
            stdout, stderr = await process.communicate(stdin)
        return ProcessResult(await process.wait(), stdout, stderr)
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise


@functools.cache
def own_folder(cache: Path, backend: str) -> Path:
    """This process's scratch folder. A lock, which dies with the process, marks it as alive."""
    while True:
        folder = cache / "live" / backend / uuid.uuid4().hex[:12]
        lock = try_lock(folder.with_suffix(".lock"))
        if lock and folder.with_suffix(".lock").exists():  # or a sweep took it just now
            break
    folder.mkdir(mode=0o700)
    atexit.register(lock.close)
    atexit.register(remove_tree, folder)
    return folder


@contextlib.asynccontextmanager
async def scratch_folder(cache: Path, backend: str) -> AsyncIterator[Path]:
    """A folder that goes with the context or, after a crash, with the next sweep."""
    folder = Path(tempfile.mkdtemp(dir=own_folder(cache, backend)))
    try:
        yield folder
    finally:
        await asyncio.to_thread(remove_tree, folder)


async def sweep(
    cache: Path, backend: str, remove_sandboxes: Callable[[str], Awaitable[None]] | None = None
) -> None:
    """Remove each dead process's folder, after the sandboxes that carry its name."""
    for marker in (cache / "live" / backend).glob("*.lock"):
        if lock := try_lock(marker):
            with lock:
                if remove_sandboxes:
                    await remove_sandboxes(marker.stem)
                await asyncio.to_thread(remove_tree, marker.with_suffix(""))
                marker.unlink(missing_ok=True)
