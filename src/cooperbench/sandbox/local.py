"""The `local` backend: Linux namespaces over an overlay file system, with no daemon and no root."""

import asyncio
import contextlib
import functools
import importlib.util
import marshal
import os
import shutil
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.core.files import disk_used
from cooperbench.records.config import Resources
from cooperbench.sandbox import hostimage, processes, terminal
from cooperbench.sandbox.channel import ChannelSandbox
from cooperbench.sandbox.processes import scratch_folder, sweep
from cooperbench.sandbox.protocol import Env, Image, ProcessResult, Sandbox, Workshop

_ADVICE = """\
No agent is ever run unconfined. Change whichever of these applies, or use --backend docker:
- Ubuntu 24.04 and later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
- User namespaces turned off: sudo sysctl user.max_user_namespaces=16384 \
kernel.unprivileged_userns_clone=1
- Inside a container: start it with --privileged
- A cache on NFS or on an overlay: set COOPERBENCH_CACHE to a folder on a local disk
- Linux older than 5.12: upgrade it"""


@functools.cache
def _compiled_launcher() -> bytes:
    """Python would compile a script at each start, which is a fifth of a sandbox's start."""
    source = Path(__file__).with_name("namespaces.py")
    header = importlib.util.MAGIC_NUMBER + bytes(12)  # no flags, date or size
    return header + marshal.dumps(compile(source.read_bytes(), source, "exec"))


class LocalBackend:
    name = "local"
    shows_mounts = True

    def __init__(self, cache: Path, hidden: Iterable[Path] = ()) -> None:
        """`hidden` folders stay out of sight even where they lie inside a host toolchain."""
        self._cache = cache
        ours = [cache, Path.home(), Path.cwd(), Path(__file__).parent.parent]
        self._hidden = [path.resolve() for path in (*hidden, *ours)]

    async def check(self) -> None:
        if sys.platform != "linux" or not shutil.which("unshare"):
            raise InputError(
                "The local backend needs Linux with util-linux's `unshare`. Use --backend docker."
            )
        async with scratch_folder(self._cache, self.name) as folder:
            image = await asyncio.to_thread(hostimage.bare, folder / "base")
            process = await self._start(image, folder, ["true"])
            done = await processes.finish(process)
        if done.exit_code:
            raise InputError(f"This machine lets no sandbox start: {done.error_text}\n{_ADVICE}")

    async def pull(self, reference: str, progress: Callable[[str], None]) -> Image:
        from cooperbench.sandbox import registry  # its HTTP client is slow to import

        return await registry.pull(reference, self._cache / "images", progress)

    @contextlib.asynccontextmanager
    async def workshop(
        self, image: Image, mounts: Mapping[str, Path], folder: Path
    ) -> AsyncIterator[Workshop]:
        dns = {name: Path(name) for name in ("/etc/resolv.conf", "/etc/hosts")}
        shown = {target: path for target, path in {**dns, **mounts}.items() if path.exists()}
        yield _Workshop(self, image, shown, folder / "layer")

    @contextlib.asynccontextmanager
    async def sandbox(self, image: Image, resources: Resources) -> AsyncIterator[Sandbox]:
        async with scratch_folder(self._cache, self.name) as folder:
            process = await self._start(image, folder, ["bash", "-s"], resources)
            async with _channel(process, folder, resources) as sandbox:
                root = f"/proc/{process.pid}/root"
                sandbox.attach = functools.partial(terminal.attach_by_pty, sandbox, root)
                yield sandbox

    @contextlib.asynccontextmanager
    async def read_only_process(self, image: Image, argv: Sequence[str]) -> AsyncIterator[Process]:
        """`argv` as process 1 of a sandbox in which only the temporary folders can be written."""
        async with scratch_folder(self._cache, self.name) as folder:
            process = await self._start(image, folder, argv, read_only=True)
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()

    @contextlib.asynccontextmanager
    async def nested_sandbox(
        self, image: Image, resources: Resources, outer: Process
    ) -> AsyncIterator[tuple[Sandbox, int]]:
        """A sandbox that `outer` can enter, and `outer`'s id for a process in its namespaces."""
        async with scratch_folder(self._cache, self.name) as folder:
            theirs = f"/proc/{outer.pid}/ns"
            enter = [
                *("nsenter", "--preserve-credentials", f"--user={theirs}/user"),
                f"--pid={theirs}/pid_for_children",
                *("sh", "-c", 'echo $$ >"$0" && exec "$@"', f"{folder}/pid"),
                *processes.die_with_parent(),
            ]
            process = await self._start(image, folder, ["bash", "-s"], resources, prefix=enter)
            async with _channel(process, folder, resources) as sandbox:
                yield sandbox, int((folder / "pid").read_text())

    async def has(self, image: Image) -> bool:
        return all(map(os.path.exists, [*image.layers, *image.host_paths]))

    async def remove(self, image: Image) -> None:
        """A built layer lies in its workshop's folder, and goes with it."""

    async def sweep(self) -> None:
        await sweep(self._cache, self.name)

    async def _start(
        self,
        image: Image,
        folder: Path,
        argv: Sequence[str],
        resources: Resources | None = None,
        *,
        build: "_Workshop | None" = None,
        read_only: bool = False,
        prefix: Sequence[str] = (),
    ) -> Process:
        """Start `argv` as process 1, with `folder` for scratch. Only a build has the network."""
        layer = build.layer if build else folder / "layer"

        def overlay(target: str, part: str, *host: str) -> list[object]:
            lowers = [f"{each}/{part}" for each in image.layers if os.path.isdir(f"{each}/{part}")]
            return ["overlay", target, [*lowers, *host], f"{layer}/{part}", f"{folder}/work/{part}"]

        mounts = {"": overlay("", "root")}
        for path in (*hostimage.hidden_within(image.host_paths, self._hidden), *image.hidden):
            mounts[path] = ["hide", path]
        for path in image.host_paths:
            part = hostimage.writable_parts().get(path)
            mounts[path] = overlay(path, part, path) if part else ["show", path, path]
        for target, source in {**image.mounts, **(build.mounts if build else {})}.items():
            mounts[target] = ["show", target, str(source)]
        building = build is not None
        # A user namespace has one user. Root can do without it while it builds on a real image,
        # whose package manager gives files to other users.
        single_user = not (building and os.geteuid() == 0 and not image.host_paths)
        plan = {
            "root": f"{folder}/root",
            "mounts": [mounts[target] for target in sorted(mounts)],
            "network": building,
            "ignore_owners": building and single_user,
            "read_only": read_only,
            # The kernel's hard stop lies well past the limit that the sandbox's watch holds.
            "processes": resources.processes * 2 if resources else 0,
            "argv": list(argv),
            "env": {"HOME": "/root", "HOSTNAME": "sandbox", **image.env},
        }
        (folder / "plan").write_bytes(marshal.dumps(plan))
        (folder / "launcher.pyc").write_bytes(_compiled_launcher())
        flags = ["--mount", "--pid", "--ipc", "--uts", "--kill-child"]
        if not building:
            flags.append("--net")
        if single_user:
            flags += ["--user", "--map-root-user"]
        launcher = [sys.executable, "-I", "-S", f"{folder}/launcher.pyc", f"{folder}/plan"]
        needed = {k: v for k, v in os.environ.items() if k in ("PATH", "LD_LIBRARY_PATH")}
        return await processes.start([*prefix, "unshare", *flags, *launcher], needed)


def _channel(
    process: Process, folder: Path, resources: Resources
) -> contextlib.AbstractAsyncContextManager[ChannelSandbox]:
    measure = functools.partial(asyncio.to_thread, disk_used, folder / "layer")
    return ChannelSandbox.over(process, resources, measure)


@dataclass(frozen=True)
class _Workshop:
    backend: LocalBackend
    image: Image
    mounts: Mapping[str, Path]
    layer: Path

    async def run(self, argv: Sequence[str], env: Env, stdin: bytes = b"") -> ProcessResult:
        image = self.image.model_copy(update={"env": dict(env)})
        async with scratch_folder(self.backend._cache, self.backend.name) as folder:
            process = await self.backend._start(image, folder, argv, build=self)
            return await processes.finish(process, stdin)

    async def commit(self, env: Env) -> Image:
        await asyncio.to_thread(os.sync)  # the overlay was mounted without syncing, for speed
        layers = [str(self.layer), *self.image.layers]
        return self.image.model_copy(update={"layers": layers, "env": dict(env), "setup": []})
