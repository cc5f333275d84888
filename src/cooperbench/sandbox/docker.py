"""The `docker` backend, on Docker or Podman, driven through their command lines."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import locked
from cooperbench.records.config import Resources
from cooperbench.sandbox import processes
from cooperbench.sandbox.channel import ChannelSandbox
from cooperbench.sandbox.hostimage import SYSTEM_PATH
from cooperbench.sandbox.imagename import BUSY_PAUSES, ImageName, processor_name, wrong_processor
from cooperbench.sandbox.processes import own_folder, scratch_folder, sweep
from cooperbench.sandbox.protocol import (
    REPO,
    Env,
    Image,
    NoSuchImage,
    ProcessResult,
    Sandbox,
    Workshop,
)
from cooperbench.sandbox.terminal import attach_by_client

_OWNER = "cooperbench.owner"
_OTHER_PLATFORM = re.compile("no matching manifest|no image found in|no match for platform")
_BUSY = re.compile(
    r"too ?many ?requests|Internal Server Error|Bad Gateway|Service Unavailable|Gateway Time-?out"
    r"|\bHTTP (429|50[0234])",
    re.IGNORECASE,
)
_NOT_THERE = re.compile(
    r"manifest unknown|name unknown|pull access denied|access to the resource is denied"
    r"|(manifest for \S+|: \S+:\S+:) not found"
)


class DockerBackend:
    name = "docker"
    shows_mounts = True

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        chosen = os.environ.get("COOPERBENCH_ENGINE") or os.environ.get("MSWEA_DOCKER_EXECUTABLE")
        self._candidates = [chosen] if chosen else ["docker", "podman"]
        self._engine = self._candidates[0]
        self._processor = ""
        self._info: dict[str, Any] = {}

    async def check(self) -> None:
        problems = []
        for engine in filter(shutil.which, self._candidates):
            self._engine = engine
            try:
                done = await asyncio.wait_for(self._attempt("info", "--format", "{{json .}}"), 30)
                info = json.loads(done.stdout or b"{}")
            except (TimeoutError, ValueError):
                problems.append(f"{self._engine} gives no answer.")
                continue
            if processor := info.get("Architecture") or info.get("host", {}).get("arch"):
                self._processor, self._info = processor_name(processor), info
                self._candidates = [self._engine]
                return
            said = " ".join(info.get("ServerErrors") or []) or done.error_text
            problems.append(f"{self._engine}: {said}")
        raise InputError(
            f"No container engine answers. {' '.join(problems) or 'None is installed.'}\n"
            "Start Docker or Podman, and let your user reach it, or use --backend local."
        )

    def image_store(self) -> tuple[str, int | None]:
        """Where the engine keeps images, and the bytes free there: None if that is out of sight."""
        if "graphRootAllocated" in (podman := self._info.get("store", {})):
            return podman["graphRoot"], podman["graphRootAllocated"] - podman["graphRootUsed"]
        folder = self._info.get("DockerRootDir") or podman.get("graphRoot", "")
        containerd = (self._info.get("Containerd") or {}).get("Address", "")
        if (
            "snapshotter" in str(self._info.get("DriverStatus"))
            and "/run/containerd/" in containerd
        ):
            folder = "/var/lib/containerd"  # the system's own containerd holds the images
        machine = self._info.get("Name") or self._info.get("host", {}).get("hostname")
        if machine == socket.gethostname() and os.path.exists(folder):
            return folder, shutil.disk_usage(folder).free
        return f"{folder} on {machine}", None

    async def pull(self, reference: str, progress: Callable[[str], None]) -> Image:
        name = ImageName.parse(reference)
        local_name = reference.removeprefix("http://")
        async with locked(self._cache / "images" / ".locks" / re.sub(r"\W", "-", local_name)):
            if (found := await self._attempt("image", "inspect", local_name)).exit_code:
                await self._download(name, progress)
                found = await self._attempt("image", "inspect", str(name))
        if found.exit_code:
            raise Fault(f"Cannot inspect {reference}: {found.error_text}")
        details = json.loads(found.stdout)[0]
        if (built_for := details["Architecture"]) != self._processor:
            # It may run under emulation, as on a Mac.
            flags = "--rm", "--network=none", "--entrypoint=true"
            if (await self._attempt("run", *flags, details["Id"])).exit_code:
                raise wrong_processor(reference, built_for, self._processor)
        digests = [each.partition("@")[2] for each in details.get("RepoDigests") or []]
        env = dict(each.split("=", 1) for each in details["Config"].get("Env") or [])
        return Image(
            identity=f"{name.repository}@{next(iter(digests), details['Id'])}",
            layers=[details["Id"]],
            env={"PATH": SYSTEM_PATH, **env},
        )

    @contextlib.asynccontextmanager
    async def workshop(
        self, image: Image, mounts: Mapping[str, Path], folder: Path
    ) -> AsyncIterator[Workshop]:
        flags = [f"--volume={source}:{target}:ro" for target, source in mounts.items()]
        # Under SELinux, this lets the build read the mounts without relabelling the host's files.
        flags += ["--security-opt=label=disable", "--entrypoint=sh"]
        async with self._container(image, flags, ["-c", "echo; read _"]) as (name, process):
            assert process.stdout
            try:
                if not await process.stdout.readline():
                    failed = await processes.finish(process)
                    raise Fault(f"Cannot start {image.identity}: {failed.error_text}")
                yield _Workshop(self, name, image)
            finally:
                await processes.finish(process)

    @contextlib.asynccontextmanager
    async def sandbox(self, image: Image, resources: Resources) -> AsyncIterator[Sandbox]:
        flags = ["--network=none", "--hostname=sandbox", "--shm-size=256m", "--entrypoint=env"]
        flags += ["--security-opt=no-new-privileges", "--cap-drop=NET_RAW", "--cap-drop=MKNOD"]
        # The kernel's hard stops lie past the limits that the sandbox's own watch holds.
        if memory := resources.memory_mb:
            flags += [f"--memory={memory * 3 // 2 + 64}m"]
        flags += [f"--pids-limit={resources.processes * 2 or -1}"]
        flags += [f"--volume={source}:{target}:ro" for target, source in image.mounts.items()]
        # `env -i` drops the proxy settings, passwords and all, that engines copy from the user.
        variables = processes.assignments({"HOSTNAME": "sandbox", **image.env})
        args = "-i", *variables, "bash", "-s"
        async with self._container(image, flags, args) as (name, process):

            async def disk_used() -> int:
                size = await self._attempt("inspect", "--size", "--format={{.SizeRw}}", name)
                return int(size.stdout) if size.stdout.strip().isdigit() else 0

            async def attach(command: str) -> int:
                # Ctrl-P, the usual key to detach, belongs to bash.
                flags = "--interactive", "--tty", "--detach-keys=ctrl-^,ctrl-_", f"--workdir={REPO}"
                program = "env", "-i", *variables, "bash", "-c", command
                return await attach_by_client([self._engine, "exec", *flags, name, *program])

            async with ChannelSandbox.over(process, resources, disk_used) as sandbox:
                sandbox.attach = attach
                yield sandbox

    async def has(self, image: Image) -> bool:
        if missing := (await self._attempt("image", "inspect", image.layers[0])).exit_code:
            await self._run("version")  # an engine that is down must not cost a build its files
        return not missing

    async def remove(self, image: Image) -> None:
        if await self.has(image):
            await self._run("image", "rm", "--no-prune", image.layers[0])

    async def sweep(self) -> None:
        async def remove_containers(owner: str) -> None:
            found = await self._run("ps", "--all", "--quiet", f"--filter=label={_OWNER}={owner}")
            if found:
                await self._attempt("rm", "--force", "--volumes", *found.split())

        await sweep(self._cache, self.name, remove_containers)

    @contextlib.asynccontextmanager
    async def _container(
        self, image: Image, flags: Sequence[str], args: Sequence[str]
    ) -> AsyncIterator[tuple[str, asyncio.subprocess.Process]]:
        """A container that ends, and is removed, when its input closes: with this process, too."""
        name = f"cooperbench-{uuid.uuid4().hex[:12]}"
        owner = own_folder(self._cache, self.name).name
        common = ["--interactive", "--rm", "--pull=never", "--log-driver=none", "--user=0:0"]
        common += ["--workdir=/", f"--name={name}", f"--label={_OWNER}={owner}"]
        process = await processes.start(
            [self._engine, "run", *common, *flags, image.layers[0], *args]
        )
        try:
            yield name, process
        finally:
            if process.returncode not in (0, 1):
                await self._attempt("rm", "--force", "--volumes", name)

    async def _download(self, name: ImageName, progress: Callable[[str], None]) -> None:
        progress(f"pulling {name}")
        podman = "podman" in Path(self._engine).name
        flags = ["--tls-verify=false"] if podman and name.plain_http else []

        def report(line: str) -> None:
            if re.search("Pull complete|Copying blob", line):
                progress(f"pulling {name}: {line}")

        for pause in (*BUSY_PAUSES, None):  # an engine does not pass on the wait that was asked for
            process = await processes.start([self._engine, "pull", *flags, str(name)])
            done = await processes.finish(process, on_line=report)
            if pause is None or not (done.exit_code and (busy := _BUSY.search(done.error_text))):
                break
            progress(f"pulling {name}: {name.registry} answers {busy[0]}, so waiting {pause} s")
            await asyncio.sleep(pause)
        if done.exit_code:
            if _OTHER_PLATFORM.search(done.error_text):
                raise wrong_processor(str(name), "other processors", self._processor)
            if _NOT_THERE.search(done.error_text):
                raise NoSuchImage(f"There is no image {name}: {done.error_text}")
            raise Fault(f"Cannot pull {name}: {done.error_text}")

    async def _attempt(self, *args: str, stdin: bytes = b"") -> ProcessResult:
        return await processes.finish(await processes.start([self._engine, *args]), stdin)

    async def _run(self, *args: str) -> str:
        if (done := await self._attempt(*args)).exit_code:
            raise Fault(f"{self._engine} {args[0]} failed: {done.error_text}")
        return done.stdout.decode().strip()


@dataclass(frozen=True)
class _Workshop:
    backend: DockerBackend
    container: str
    image: Image

    async def run(self, argv: Sequence[str], env: Env, stdin: bytes = b"") -> ProcessResult:
        async with scratch_folder(self.backend._cache, self.backend.name) as folder:
            # In a file, because other users can read a command line, and a proxy has a password.
            lines = "".join(f"{name}={value}\n" for name, value in env.items())
            await asyncio.to_thread((folder / "env").write_text, lines)
            flags = "--interactive", f"--env-file={folder}/env"
            return await self.backend._attempt("exec", *flags, self.container, *argv, stdin=stdin)

    async def commit(self, env: Env) -> Image:
        tag = f"localhost/cooperbench-env:{uuid.uuid4().hex[:12]}"
        await self.backend._run("commit", f"--change=LABEL {_OWNER}=none", self.container, tag)
        return self.image.model_copy(update={"layers": [tag], "env": dict(env)})
