"""A fork server: a task's Python with pytest imported, which `local` sandboxes get a fork of.

Its sandboxes are made as any other is, but in namespaces that are nested in the server's. That lets
a fork move into one, and gives nothing there a way back. `scripts/warm_server.py` is the other end.
"""

import asyncio
import contextlib
import json
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path

from cooperbench.errors import Fault
from cooperbench.records.base import Record
from cooperbench.records.config import Resources
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import SCRATCH, Image, Sandbox

WARM = f"{SCRATCH}/warm"
_SCRIPTS = [
    Path(__file__).with_name("namespaces.py"),
    *Path(__file__).with_name("scripts").glob("warm_*.py"),
]
_IMPORT_SECONDS = 600
_FORK_SECONDS = 60


class Preload(Record):
    """How a runner starts pytest, and what to import ahead."""

    python: str
    folder: str
    env: dict[str, str]
    modules: list[str]
    banned: list[str] = []  # neither these, nor any module that imports one of them


class ForkServer:
    def __init__(self, backend: LocalBackend, image: Image, process: Process) -> None:
        self._backend = backend
        self._image = image
        self._process = process
        self._turn = asyncio.Lock()
        self.refused: dict[str, str] = {}  # why, by module. A server that refused any cannot serve

    @classmethod
    @contextlib.asynccontextmanager
    async def start(
        cls, backend: LocalBackend, image: Image, preload: Preload, *, audit: bool = False
    ) -> AsyncIterator["ForkServer"]:
        """With `audit`, a module is also refused for reading a file of the repository."""
        scripts = {f"{WARM}/{file.name}": str(file) for file in _SCRIPTS}
        own = image.model_copy(update={"mounts": image.mounts | scripts, "env": preload.env})
        argv = [preload.python, f"{WARM}/warm_server.py"]
        async with backend.read_only_process(own, argv) as process:
            server = cls(backend, image, process)
            order = json.dumps({**preload.model_dump(), "audit": audit})
            server.refused = json.loads(await server._ask(order, _IMPORT_SECONDS))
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
            if await asyncio.shield(self._ask(str(process_id), _FORK_SECONDS)) != b"ready\n":
                raise Fault("A fork of the warm Python cannot enter its sandbox.")
            yield sandbox

    async def _ask(self, request: str, seconds: float) -> bytes:
        assert self._process.stdin and self._process.stdout
        async with self._turn:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    self._process.stdin.write(f"{request}\n".encode())
                    if answer := await self._process.stdout.readline():
                        return answer
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
        raise Fault("The warm Python stopped answering.")
