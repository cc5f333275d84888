"""Stands in for Modal's service, with namespaces on this machine. It never reaches Modal.

Every call is bound to the signature of the SDK's own function first, and the SDK's limits on
arguments and buffers hold. As on Modal, process 1 is not the caller's, and output comes in chunks.
"""

import contextlib
import inspect
import os
import shutil
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

import modal
from modal import exception, io_streams
from modal.container_process import ContainerProcess

from cooperbench.core.files import remove_tree
from cooperbench.sandbox import processes, registry
from cooperbench.sandbox.hostimage import SYSTEM_PATH

_ARGUMENT_BYTES = 1 << 16
_ROUTE = "lo up; ip route add 192.0.2.0/24 dev lo"
_BOOT = """
set -e; cd "$0"; mount --rbind . .; cd "$0"; mkdir -p proc dev/shm run .old
for name in null zero urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
ln -sfn /proc/self/fd dev/fd; mount -t proc proc proc; ip link set lo up
pivot_root . .old; cd /; hash -r; umount -l /.old; rmdir /.old; echo up; "$@"; exit
"""


def like(real, function):
    """`function`, callable only as the SDK's `real` is."""
    signature = inspect.signature(real)
    method = next(iter(signature.parameters), None) in ("self", "cls")

    def checked(*args, **kwargs):
        signature.bind(*[None] * method, *args, **kwargs)
        return function(*args, **kwargs)

    return checked


def like_aio(real, function):
    assert hasattr(real, "aio"), f"{real} has no asynchronous form"
    return SimpleNamespace(aio=like(real, function))


class Writer:
    def __init__(self, stream):
        self._stream, self._buffer, self._ended = stream, bytearray(), False
        self.write = like(io_streams.StreamWriter.write, self._write)
        self.write_eof = like(io_streams.StreamWriter.write_eof, self._write_eof)
        self.drain = like_aio(io_streams.StreamWriter.drain, self._drain)

    def _write(self, data):
        if self._ended:
            raise ValueError("Stdin is closed. Cannot write to it.")
        if len(self._buffer) + len(data) > io_streams.MAX_BUFFER_SIZE:
            raise BufferError("Buffer size exceed limit. Call drain to flush the buffer.")
        self._buffer += data

    def _write_eof(self):
        self._ended = True

    async def _drain(self):
        self._stream.write(bytes(self._buffer))
        self._buffer.clear()
        try:
            await self._stream.drain()
        except ConnectionError as error:
            raise exception.ConflictError("The command has ended.") from error
        if self._ended:
            self._stream.close()


async def _chunks(stream):
    while chunk := await stream.read(16384):
        yield chunk


class Machine:
    def __init__(self, service, root, process, options):
        self._service, self._root, self._process, self.options = service, root, process, options
        self._commands = []
        self.stdin = Writer(process.stdin)
        for name in ("exec", "snapshot_filesystem", "terminate", "detach"):
            setattr(self, name, like_aio(getattr(modal.Sandbox, name), getattr(self, f"_{name}")))

    @property
    def running(self):
        return self._process.returncode is None

    async def _exec(self, *argv, text=True):
        assert not text, "a channel carries bytes"
        if sum(map(len, argv)) > _ARGUMENT_BYTES:
            raise exception.InvalidError("Total length of CMD arguments is too great.")
        pid = self._process.pid
        if not self.running:
            raise exception.NotFoundError("The sandbox has ended.")
        first = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
        spaces = ["--user", "--mount", "--pid", "--net", "--preserve-credentials", "--root", "--wd"]
        enter = [shutil.which("nsenter"), f"--target={first}", *spaces]
        env = {"PATH": SYSTEM_PATH, "MODAL_TASK_ID": "ta-stand-in"}
        self._commands.append(process := await processes.start([*enter, *argv], env))
        return SimpleNamespace(
            stdin=Writer(process.stdin),
            stdout=_chunks(process.stdout),
            stderr=_chunks(process.stderr),
            wait=like_aio(ContainerProcess.wait, process.wait),
        )

    async def _snapshot_filesystem(self, timeout):
        name = f"im-{uuid.uuid4().hex}"
        shutil.copytree(self._root, self._service.folder / name, symlinks=True)
        return self._service.image(name)

    async def _terminate(self):
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        for process in (self._process, *self._commands):
            process.stdin.close()
            await process.wait()
        remove_tree(self._root)

    async def _detach(self):
        pass


class StandIn:
    """Takes the place of the `modal` module. Images last as long as `folder` does."""

    def __init__(self, folder):
        self.folder, self.machines, self.signed_in = folder, [], True
        folder.mkdir(parents=True, exist_ok=True)
        self.App = SimpleNamespace(lookup=like_aio(modal.App.lookup, self._lookup))
        self.Sandbox = SimpleNamespace(
            create=like_aio(modal.Sandbox.create, self._create),
            list=like_aio(modal.Sandbox.list, self._list),
        )
        self.Image = SimpleNamespace(
            from_id=like(modal.Image.from_id, self.image),
            from_registry=like(modal.Image.from_registry, lambda tag: self.image(None, tag)),
            objects=SimpleNamespace(delete=like_aio(modal.Image.objects.delete, self._delete)),
        )

    def image(self, name, tag=None):
        async def build(app):
            if tag:
                pulled = await registry.pull(tag, self.folder / "pulled", print)
                return self.image(os.path.relpath(f"{pulled.layers[0]}/root", self.folder))
            self._place(name)
            return image

        image = SimpleNamespace(object_id=name, build=like_aio(modal.Image.build, build))
        image.entrypoint = like(modal.Image.entrypoint, lambda commands: image)
        return image

    def _place(self, name):
        if not (self.folder / name).exists():
            raise exception.NotFoundError(f"There is no image {name}.")
        return self.folder / name

    async def _lookup(self, name, create_if_missing):
        if not self.signed_in:
            raise exception.AuthError("Token missing.")
        return SimpleNamespace(app_id=f"ap-{name}")

    async def _delete(self, name):
        remove_tree(self._place(name))

    async def _list(self, app_id, tags):
        for machine in self.machines:
            if machine.running and tags.items() <= machine.options["tags"].items():
                yield machine

    async def _create(self, *argv, image, **options):
        root = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(self._place(image.object_id), root, symlinks=True, dirs_exist_ok=True)
        # No build here needs the network. One that Modal would give it is told by its route.
        boot = _BOOT if options["block_network"] else _BOOT.replace("lo up", _ROUTE)
        spaces = ["--user", "--map-root-user", "--mount", "--net", "--pid", "--kill-child"]
        command = ["unshare", *spaces, "bash", "-c", boot, str(root), *argv]
        process = await processes.start(command, {"PATH": SYSTEM_PATH})
        assert await process.stdout.readline(), await process.stderr.read()
        self.machines.append(Machine(self, root, process, options))
        return self.machines[-1]
