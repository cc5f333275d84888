"""The `modal` backend. Each sandbox is one of Modal's, and a built image is a snapshot there."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from cooperbench.core.errors import FatalFault, Fault, InputError, describe
from cooperbench.records.config import Resources
from cooperbench.sandbox import registry
from cooperbench.sandbox.channel import ChannelSandbox
from cooperbench.sandbox.imagename import ImageName
from cooperbench.sandbox.processes import assignments, own_folder, sweep, tar_of
from cooperbench.sandbox.protocol import Env, Image, ProcessResult, Sandbox, Workshop, script

try:
    import modal
    from modal import exception
    from modal.container_process import ContainerProcess
    from modal.io_streams import StreamWriter
except ImportError:
    raise InputError("--backend modal needs: pip install 'cooperbench-harness[modal]'") from None

_APP = "cooperbench"
_OWNER = "cooperbench.owner"
_LIFETIME_SECONDS = 24 * 3600  # the most that Modal allows
_SNAPSHOT_SECONDS = 900
_HEARTBEAT_SECONDS = 60
# A sandbox is billed until it ends, so it ends by itself once the harness falls silent.
_WHILE_ALIVE = f'while [ -n "$(timeout {5 * _HEARTBEAT_SECONDS} head -c 1)" ]; do :; done'
_STAMP = "/.cooperbench-built"
# A sandbox's user namespace has one user, who could not write to another's files.
_BEFORE_SNAPSHOT = (
    f'rm -rf "$@" && touch {_STAMP} && '
    r"find / -xdev \( -path /proc -o -path /sys -o -path /dev \) -prune -o "
    r"\( ! -user 0 -o ! -group 0 \) -exec chown -h 0:0 {} +"
)
_KIB_WRITTEN = f"find / -xdev -type f -newer {_STAMP} -exec du -k {{}} + 2>/dev/null | cut -f1"
_CHUNK = 1 << 20  # the SDK refuses to buffer more than a few of these


class ModalBackend:
    name = "modal"

    def __init__(self, cache: Path) -> None:
        self._cache = cache

    async def check(self) -> None:
        try:
            self._app = await modal.App.lookup.aio(_APP, create_if_missing=True)
        except exception.Error as error:
            advice = "Run `modal setup`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET."
            raise InputError(f"Modal cannot be used: {error}\n{advice}") from error

    async def pull(self, reference: str, progress: Callable[[str], None]) -> Image:
        """The registry is asked for the digest and the variables. Modal fetches the layers."""
        name = ImageName.parse(reference)
        # A Modal sandbox shows an image's own variables only mixed with Modal's.
        image, _ = await registry.describe(name, "amd64", progress)
        progress(f"Modal is pulling {name}")
        with _as_faults():
            pinned = modal.Image.from_registry(f"{name.registry}/{image.identity}")
            built = await pinned.entrypoint([]).build.aio(self._app)
        return image.model_copy(update={"layers": [built.object_id]})

    @contextlib.asynccontextmanager
    async def workshop(
        self, image: Image, mounts: Mapping[str, Path], folder: Path
    ) -> AsyncIterator[Workshop]:
        async with self._machine(image, network=True) as machine:
            if mounts:
                archive = await asyncio.to_thread(tar_of, mounts.items())
                await _execute_or_fail(machine, ["tar", "-xof", "-", "-C", "/"], archive)
            yield _Workshop(machine, image, list(mounts))

    @contextlib.asynccontextmanager
    async def sandbox(self, image: Image, resources: Resources) -> AsyncIterator[Sandbox]:
        # Modal's hard stop lies past the limit that the sandbox's own watch holds.
        memory = (128, resources.memory_mb * 3 // 2 + 256) if resources.memory_mb else None
        async with self._machine(image, network=False, memory=memory) as machine:

            async def disk_used() -> int:
                sizes = (await _execute(machine, ["sh", "-c", _KIB_WRITTEN])).stdout.split()
                return sum(int(size) for size in sizes if size.isdigit()) * 1024

            variables = assignments(image.env)
            argv = ["sh", "-c", script("modal_enter.sh"), "sh", *variables, "bash", "-s"]
            with _as_faults():
                process = ModalProcess(await machine.exec.aio(*argv, text=False))
            as_asyncio = cast(asyncio.subprocess.Process, process)
            async with ChannelSandbox.over(as_asyncio, resources, disk_used) as sandbox:
                yield sandbox

    async def has(self, image: Image) -> bool:
        with _as_faults():
            try:
                await modal.Image.from_id(image.layers[0]).build.aio(self._app)
            except exception.NotFoundError:  # snapshots expire
                return False
        return True

    async def remove(self, image: Image) -> None:
        with _as_faults(), contextlib.suppress(exception.NotFoundError):
            await modal.Image.objects.delete.aio(image.layers[0])

    async def sweep(self) -> None:
        async def terminate_all(owner: str) -> None:
            left = modal.Sandbox.list.aio(app_id=self._app.app_id, tags={_OWNER: owner})
            async for machine in left:
                await machine.terminate.aio()

        with _as_faults():
            await sweep(self._cache, self.name, terminate_all)

    @contextlib.asynccontextmanager
    async def _machine(
        self, image: Image, *, network: bool, memory: tuple[int, int] | None = None
    ) -> AsyncIterator[modal.Sandbox]:
        with _as_faults():
            machine = await modal.Sandbox.create.aio(
                *("sh", "-c", _WHILE_ALIVE),
                app=self._app,
                image=modal.Image.from_id(image.layers[0]),
                tags={_OWNER: own_folder(self._cache, self.name).name},
                timeout=_LIFETIME_SECONDS,
                workdir="/",
                memory=memory,
                block_network=not network,
            )
        heartbeats = asyncio.create_task(_send_heartbeats(machine))
        try:
            yield machine
        finally:
            heartbeats.cancel()
            with contextlib.suppress(exception.Error):  # unheard, it ends all the same
                await machine.terminate.aio()
                await machine.detach.aio()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _Workshop:
    machine: modal.Sandbox
    image: Image
    copies: Sequence[str]  # of the host's clones, which hold the commits after the base

    async def run(self, argv: Sequence[str], env: Env, stdin: bytes = b"") -> ProcessResult:
        return await _execute(self.machine, ["env", "-i", *assignments(env), *argv], stdin)

    async def commit(self, env: Env) -> Image:
        await _execute_or_fail(self.machine, ["sh", "-c", _BEFORE_SNAPSHOT, "sh", *self.copies])
        with _as_faults():
            snapshot = await self.machine.snapshot_filesystem.aio(_SNAPSHOT_SECONDS)
        return self.image.model_copy(update={"layers": [snapshot.object_id], "env": dict(env)})


async def _send_heartbeats(machine: modal.Sandbox) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        with contextlib.suppress(exception.Error):
            machine.stdin.write(b".")
            await machine.stdin.drain.aio()


async def _execute(
    machine: modal.Sandbox, argv: Sequence[str], stdin: bytes = b""
) -> ProcessResult:
    with _as_faults():
        remote = await machine.exec.aio(*argv, text=False)
        process = ModalProcess(remote)
        try:
            process.stdin.write(stdin)
            await process.stdin.drain()
            stdout, stderr = await process.communicate()
        finally:
            process.kill()
        if process.broken:
            raise Fault(f"Modal cut a command's output short: {describe(process.broken)}")
        return ProcessResult(await remote.wait.aio(), stdout, stderr)


async def _execute_or_fail(machine: modal.Sandbox, argv: Sequence[str], stdin: bytes = b"") -> None:
    if (done := await _execute(machine, argv, stdin)).exit_code:
        raise Fault(f"A build on Modal failed: {done.error_text}")


@contextlib.contextmanager
def _as_faults() -> Iterator[None]:
    try:
        yield
    except (exception.AuthError, exception.PermissionDeniedError) as error:
        raise FatalFault(f"Modal refuses the account: {error}") from error
    except (exception.Error, ConnectionError) as error:
        raise Fault(f"Modal failed: {describe(error)}") from error


class _Input:
    def __init__(self, writer: StreamWriter) -> None:
        self._writer = writer
        self._waiting = bytearray()
        self._closed = False

    def write(self, data: bytes) -> None:
        self._waiting += data

    def close(self) -> None:
        self._closed = True

    async def drain(self) -> None:
        if self._closed:
            raise ConnectionResetError("The input is closed.")
        try:
            while self._waiting:
                self._writer.write(bytes(self._waiting[:_CHUNK]))
                del self._waiting[:_CHUNK]
                await self._writer.drain.aio()
        except exception.Error as error:
            raise ConnectionResetError(str(error)) from error

    async def end(self) -> None:
        with contextlib.suppress(exception.Error):  # the command may have ended first
            self._writer.write_eof()
            await self._writer.drain.aio()


class ModalProcess:
    """A command in a Modal sandbox, with the interface of an asyncio subprocess."""

    def __init__(self, process: ContainerProcess[bytes]) -> None:
        self._process = process
        self.stdin = _Input(process.stdin)
        self.stdout, self.stderr = asyncio.StreamReader(), asyncio.StreamReader()
        self._pumps = [
            asyncio.create_task(self._pump(process.stdout, self.stdout)),
            asyncio.create_task(self._pump(process.stderr, self.stderr)),
        ]
        self.broken: Exception | None = None  # why the output was cut short

    async def communicate(self) -> tuple[bytes, bytes]:
        await self.stdin.end()
        return await self.stdout.read(), await self.stderr.read()

    def kill(self) -> None:
        """Stop listening. The command itself ends with its sandbox."""
        for pump in self._pumps:
            pump.cancel()

    async def wait(self) -> None:
        await asyncio.wait(self._pumps)

    async def _pump(self, source: AsyncIterable[bytes], reader: asyncio.StreamReader) -> None:
        try:
            async for chunk in source:
                reader.feed_data(chunk)
        except Exception as error:
            self.broken = error
        finally:
            reader.feed_eof()
