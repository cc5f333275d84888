"""Child processes that neither get Ctrl-C nor outlive their caller, and what they are fed."""

import asyncio
import contextlib
import functools
import io
import os
import shutil
import signal
import tarfile
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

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


async def start(argv: Sequence[str], env: Env | None = None) -> Process:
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
    """Feed a process and wait for it. If the caller is cancelled, the process is killed."""

    async def feed() -> None:
        assert process.stdin
        with contextlib.suppress(ConnectionError):
            process.stdin.write(stdin)
            await process.stdin.drain()
        process.stdin.close()

    async def read(stream: asyncio.StreamReader | None) -> bytes:
        assert stream
        if not on_line:
            return await stream.read()
        lines = []
        async for line in stream:
            lines.append(line)
            on_line(line.decode(errors="replace").strip())
        return b"".join(lines)

    try:
        stdout, stderr, _ = await asyncio.gather(read(process.stdout), read(process.stderr), feed())
        return ProcessResult(await process.wait(), stdout, stderr)
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
