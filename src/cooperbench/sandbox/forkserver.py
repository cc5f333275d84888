"""A fork server: a task's Python with pytest imported, which `local` sandboxes get a fork of.

Its sandboxes are made as any other is, but in namespaces that are nested in the server's. That lets
a fork move into one, and gives nothing there a way back. `scripts/warm_server.py` is the other end.
"""

import asyncio
import contextlib
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

from cooperbench.core.errors import Fault
from cooperbench.records.base import Record
from cooperbench.records.config import Resources
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import SCRATCH, Image, Sandbox

WARM = f"{SCRATCH}/warm"
_SCRIPTS = {
    f"{WARM}/namespaces.py": Path(__file__).with_name("namespaces.py"),
    f"{WARM}/sitecustomize.py": Path(__file__).with_name("scripts") / "warm_start.py",
    f"{WARM}/warm_server.py": Path(__file__).with_name("scripts") / "warm_server.py",
}
# Python gets the kinds of stream that it has under a runner, and the host's come after them.
_LAUNCH = 'cd "$0" && exec "$@" 3<&0 4>&1 </dev/null >&2'
_ANSWER_SECONDS = 120


class Start(Record):
    """How a runner starts pytest."""

    command: list[str]
    folder: str
    env: dict[str, str]
    plugins: list[str]  # those that pytest loads before any `conftest.py`


class ForkServer:
    def __init__(self, backend: LocalBackend, image: Image, process: Process) -> None:
        self._backend = backend
        self._image = image
        self._process = process
        self._turn = asyncio.Lock()

    @classmethod
    @contextlib.asynccontextmanager
    async def start(
        cls, backend: LocalBackend, image: Image, start: Start
    ) -> AsyncIterator["ForkServer"]:
        mounts = image.mounts | {target: str(file) for target, file in _SCRIPTS.items()}
        path = ":".join(filter(None, [WARM, start.env.get("PYTHONPATH")]))
        own = image.model_copy(update={"mounts": mounts, "env": start.env | {"PYTHONPATH": path}})
        argv = ["bash", "-c", _LAUNCH, start.folder, *start.command]
        async with backend.read_only_process(own, argv) as process:
            server = cls(backend, image, process)
            await server._ask(start.model_dump_json())
            yield server

    @contextlib.asynccontextmanager
    async def sandbox(
        self, resources: Resources, files: dict[str, bytes]
    ) -> AsyncIterator[Sandbox]:
        """A new sandbox with these files, and with a fork of the server waiting in it."""
        nested = self._backend.nested_sandbox(self._image, resources, self._process)
        async with nested as (sandbox, process_id):
            await sandbox.write(files)
            # A cancelled caller must not leave its answer for the next.
            await asyncio.shield(self._ask(str(process_id)))
            yield sandbox

    async def _ask(self, request: str) -> None:
        assert self._process.stdin and self._process.stdout
        async with self._turn:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    self._process.stdin.write(f"{request}\n".encode())
                    if await self._process.stdout.readline() == b"ready\n":
                        return
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
        raise Fault("The warm Python did not start, or stopped answering.")
