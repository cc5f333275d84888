"""Run a Dockerfile's steps in a writable sandbox. Every backend and `--env` builds this way."""

import asyncio
import contextlib
import os
import posixpath
import re
import shlex
import shutil
import ssl
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.errors import Fault
from cooperbench.sandbox.environments.dockerfile import Dockerfile, Instruction
from cooperbench.sandbox.processes import tar_of, tar_of_programs
from cooperbench.sandbox.protocol import Backend, Image, ProcessResult, Workshop

_MOUNTS = "/mnt/cooperbench"
_UNPACK = ("tar", "-xf", "-", "-C", "/")
# The user's settings for reaching package registries. Builds get them, and images keep none.
_NETWORK_SETTINGS = re.compile(
    r"(https?|no|all)_proxy|pip_(index_url|extra_index_url|trusted_host|default_timeout)"
    r"|uv_(default_index|index_url)|npm_config_registry|go(proxy|sumdb)"
    r"|hf_(endpoint|hub_disable_xet|hub_(etag|download)_timeout)",
    re.IGNORECASE,
)
_CERTIFICATE_SETTINGS = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_PASSING_CAUSE = re.compile(
    r"timed? ?out|ETIMEDOUT|ECONN|EAI_AGAIN|ENOTFOUND|socket hang up|temporar(y|ily)|try again"
    r"|connection (reset|refused|aborted|closed|broken|error)|could not (resolve host|connect)"
    r"|failed to (fetch|download|connect)|is unreachable|(unexpected|early) EOF|IncompleteRead"
    r"|too many requests|bad gateway|service unavailable|internal server error|\bE(429|50[0234])\b"
    r"|hash sum mismatch|Retrying \(|no space left|\bkilled\b",
    re.IGNORECASE,
)


class BuildFailed(Fault):
    """A step failed, and nothing that it printed says that another try could go better."""


def host_access(
    mirrors: Mapping[str, Path], folder: Path
) -> tuple[dict[str, Path], dict[str, str]]:
    """The mounts and variables that give a build the host's clones, proxies and certificates."""
    env = {name: value for name, value in os.environ.items() if _NETWORK_SETTINGS.fullmatch(name)}
    mounts = {}
    if bundle := ssl.get_default_verify_paths().cafile:
        # A copy, because Docker Desktop shares only some of the host's folders.
        mounts[f"{_MOUNTS}/certificates.pem"] = shutil.copyfile(bundle, folder / "certificates.pem")
        env |= dict.fromkeys(_CERTIFICATE_SETTINGS, f"{_MOUNTS}/certificates.pem")
    if mirrors:
        # A file, because git takes `safe.directory` from nowhere else when it serves a clone.
        lines = ["[safe]", "directory = *"]
        for url, clone in mirrors.items():
            mounts[f"{_MOUNTS}/{clone.name}"] = clone
            lines += [f'[url "{_MOUNTS}/{clone.name}"]', f'insteadOf = "{url}"']
        (folder / "gitconfig").write_text("\n".join(lines))
        mounts[f"{_MOUNTS}/gitconfig"] = folder / "gitconfig"
        env["GIT_CONFIG_SYSTEM"] = f"{_MOUNTS}/gitconfig"
    return mounts, env


@dataclass
class Builder:
    workshop: Workshop
    env: dict[str, str]  # what the image keeps
    build_env: dict[str, str]  # what only the build has
    log: Path
    folder: str = "/"

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, backend: Backend, image: Image, mirrors: Mapping[str, Path], folder: Path, log: Path
    ) -> AsyncIterator["Builder"]:
        """Build on `image`. `mirrors` are the host's clones, and `folder` takes the layer."""
        mounts, build_env = await asyncio.to_thread(host_access, mirrors, folder)
        async with backend.workshop(image, mounts, folder) as workshop:
            yield cls(workshop, dict(image.env), build_env, log)

    async def commit(self) -> Image:
        return await self.workshop.commit(self.env)

    async def replay(self, dockerfile: Dockerfile, progress: Callable[[str], None]) -> None:
        shell = ["/bin/sh", "-c"]
        for step in dockerfile.instructions:
            variables = self.build_env | self.env
            match step.keyword:
                case "RUN":
                    progress(" ".join(step.text.split()))
                    await self.run(step.array() or [*shell, step.text], step.place)
                case "WORKDIR":
                    self.folder = posixpath.join(self.folder, " ".join(step.words(variables)))
                case "ENV":
                    self.env |= step.assignments(variables)
                case "ARG" if "=" in step.text:  # a bare name takes the host's value, as a proxy's
                    self.build_env |= step.assignments(variables)
                case "SHELL":
                    shell = step.words({})
                case "COPY":
                    await self._copy(dockerfile, step)

    async def attempt(
        self, argv: Sequence[str], stdin: bytes = b"", *, log: bool = True
    ) -> ProcessResult:
        enter = ["/bin/sh", "-c", 'mkdir -p "$0" && cd "$0" && exec "$@"', self.folder]
        done = await self.workshop.run([*enter, *argv], self.build_env | self.env, stdin)
        heading = f"\n$ {shlex.join(argv)[:400]}\n".encode()
        with self.log.open("ab", buffering=0) as file:
            entry = heading + (done.stdout if log else b"") + done.stderr
            await asyncio.to_thread(file.write, entry)
        return done

    async def run(
        self, argv: Sequence[str], what: str, stdin: bytes = b"", *, log: bool = True
    ) -> bytes:
        if (done := await self.attempt(argv, stdin, log=log)).exit_code:
            raise self.failure(what, done)
        return done.stdout

    def failure(self, what: str, done: ProcessResult) -> Fault:
        printed = (done.stdout[-2000:] + done.stderr).decode(errors="replace").strip()
        tail = "\n".join(printed.splitlines()[-12:])
        by_signal = not 0 < (done.exit_code or 0) < 128
        kind = Fault if by_signal or _PASSING_CAUSE.search(printed) else BuildFailed
        return kind(f"{what} failed with exit code {done.exit_code} (see {self.log}):\n{tail}")

    async def write(self, files: Mapping[str, bytes]) -> None:
        await self.run(_UNPACK, f"Writing {', '.join(files)}", tar_of_programs(files))

    async def _copy(self, dockerfile: Dockerfile, step: Instruction) -> None:
        named = step.words(self.build_env | self.env)[-1]
        target = posixpath.join(self.folder, named)
        is_folder = (await self.attempt(["test", "-d", target])).exit_code == 0
        into_folder = is_folder or named.endswith(("/", "."))
        sources = [
            (posixpath.join(target, path.name) if into_folder and path.is_file() else target, path)
            for path in dockerfile.sources(step)
        ]
        archive = await asyncio.to_thread(tar_of, sources)
        await self.run(_UNPACK, step.place, archive)
