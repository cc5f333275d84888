"""What the harness needs from a sandbox, and from a backend that makes sandboxes."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.records.base import Record
from cooperbench.records.config import Resources

REPO = "/workspace/repo"
SCRATCH = "/run/cooperbench"  # the harness's own files in a live sandbox
OUTPUT_LIMIT = 8 << 20
Env = Mapping[str, str]  # environment variables


@functools.cache
def script(name: str) -> str:
    """One of the scripts that run inside sandboxes. They need bash, git and POSIX tools only."""
    return (Path(__file__).with_name("scripts") / name).read_text()


class ResourceLimit(CooperBenchError):
    """A sandbox went past a limit. Its processes were killed, and its files are still there."""


class NoSuchImage(InputError):
    """The registry answered, and has no image of that name."""


@dataclass(frozen=True)
class Result:
    """A command's standard output and error, interleaved. It has no exit code if it timed out."""

    exit_code: int | None
    output: bytes
    truncated: bool = False

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


@dataclass(frozen=True)
class Reply:
    """What a command that went through the door prints and returns."""

    exit_code: int = 0
    stdout: bytes = b""
    stderr: str = ""


# Answers the `door` program: it gets that program's arguments and its standard input.
Door = Callable[[Sequence[str], bytes], Awaitable[Reply]]


class Sandbox(Protocol):
    """A private copy of an image, with no network."""

    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        env: Env | None = None,
        output_limit: int = OUTPUT_LIMIT,
    ) -> Result:
        """Run bash code in the repository, with a fresh shell and no input. Calls may overlap."""

    async def read(self, path: str, limit: int) -> bytes | None:
        """At most `limit` bytes of a file, or None if there is no such file."""

    async def write(self, files: Mapping[str, bytes]) -> None:
        """Create executable files, and their folders, by absolute path."""

    async def open_door(self, door: Door, files: Mapping[str, bytes] | None = None) -> None:
        """Install the `door` program, which is the only way out, and `files` in the same write."""

    async def settle(self) -> None:
        """Kill every process, and lift the disk limit so that the files can be collected."""


@runtime_checkable
class Attachable(Protocol):
    """A sandbox that `cooperbench shell` can give the user's terminal to."""

    async def attach(self, command: str) -> int:
        """Run bash code in the repository on the user's terminal, and return its exit code."""


class Image(Record):
    """A file system that sandboxes start from."""

    identity: str  # a digest, or a description of the host's toolchain
    layers: list[str]  # newest first; what they name is the backend's business
    env: dict[str, str] = {}
    host_paths: list[str] = []  # `--env host`: the parts of this machine that it shows
    hidden: list[str] = []  # `--env host`: what is covered up within them
    setup: list[str] = []  # `--env host`: commands that stand in for the FROM image's own
    # Host folders that a sandbox shows read-only, by their place in it. A backend that can do
    # this says so with `shows_mounts = True`.
    mounts: dict[str, str] = {}


@dataclass(frozen=True)
class ProcessResult:
    exit_code: int
    stdout: bytes
    stderr: bytes

    @property
    def error_text(self) -> str:
        """The end of its standard error, on one line."""
        return " ".join(self.stderr.decode(errors="replace").split())[-500:]


class Workshop(Protocol):
    """An image being built. It has the network, and never runs an agent's code."""

    async def run(self, argv: Sequence[str], env: Env, stdin: bytes = b"") -> ProcessResult:
        """Run a program as root, in `/`."""

    async def commit(self, env: Env) -> Image:
        """The image as it now is, with these variables."""


class Backend(Protocol):
    name: str

    async def check(self) -> None:
        """Raise an error that says what to change, unless sandboxes can start here."""

    async def pull(self, reference: str, progress: Callable[[str], None]) -> Image:
        """An image by its registry name, downloaded only if it is not here yet."""

    def workshop(
        self, image: Image, mounts: Mapping[str, Path], folder: Path
    ) -> AbstractAsyncContextManager[Workshop]:
        """Build on `image`. `mounts` are read-only, and `folder` may keep the new layer."""

    def sandbox(self, image: Image, resources: Resources) -> AbstractAsyncContextManager[Sandbox]:
        """A sandbox that ends with the context, or with this process."""

    async def has(self, image: Image) -> bool:
        """Whether a built image can still be started."""

    async def remove(self, image: Image) -> None:
        """Free what a built image takes outside its workshop's folder."""

    async def sweep(self) -> None:
        """Remove the sandboxes that dead processes left, and no others."""
