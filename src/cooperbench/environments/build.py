"""Replay a Dockerfile in a workshop. Every backend and every `--env` builds this one way."""

import io
import os
import posixpath
import re
import shlex
import ssl
import tarfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cooperbench.environments.dockerfile import Dockerfile, Instruction
from cooperbench.errors import Fault
from cooperbench.sandbox.protocol import Step, Workshop

_MOUNTS = "/mnt/cooperbench"
# The user's settings for reaching package registries. Builds get them, and images keep none.
_NETWORK_SETTINGS = re.compile(
    r"(https?|no|all)_proxy|pip_(index_url|extra_index_url|trusted_host|default_timeout)"
    r"|uv_(default_index|index_url)|npm_config_registry|go(proxy|sumdb)|hf_endpoint",
    re.IGNORECASE,
)
_CERTIFICATE_SETTINGS = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)


def host_access(
    mirrors: Mapping[str, Path], folder: Path
) -> tuple[dict[str, Path], dict[str, str]]:
    """The mounts and variables that give a build the host's clones, proxies and certificates."""
    env = {name: value for name, value in os.environ.items() if _NETWORK_SETTINGS.fullmatch(name)}
    mounts = {}
    if bundle := ssl.get_default_verify_paths().cafile:
        mounts[f"{_MOUNTS}/certificates.pem"] = Path(bundle).resolve()
        env |= dict.fromkeys(_CERTIFICATE_SETTINGS, f"{_MOUNTS}/certificates.pem")
    if mirrors:
        # A file, because git takes `safe.directory` from nowhere else when it serves a clone.
        lines = ["[safe]", "directory = *"]
        for url, clone in mirrors.items():
            mounts[f"{_MOUNTS}/{clone.name}"] = clone
            lines += [f'[url "{_MOUNTS}/{clone.name}"]', f'insteadOf = "{url}"']
        (settings := folder / "gitconfig").write_text("\n".join(lines))
        mounts[f"{_MOUNTS}/gitconfig"] = settings
        env["GIT_CONFIG_SYSTEM"] = f"{_MOUNTS}/gitconfig"
    return mounts, env


class Builder:
    def __init__(
        self,
        workshop: Workshop,
        env: Mapping[str, str],
        build_env: Mapping[str, str],
        log: Path,
        progress: Callable[[str], None],
    ) -> None:
        self.env = dict(env)  # what the image keeps
        self._build_env = dict(build_env)
        self._workshop = workshop
        self._log = log
        self._progress = progress
        self.folder = "/"
        self._shell = ["/bin/sh", "-c"]

    async def replay(self, dockerfile: Dockerfile) -> None:
        for step in dockerfile.instructions:
            variables = self._build_env | self.env
            match step.keyword:
                case "RUN":
                    self._progress(" ".join(step.text.split()))
                    await self.run(step.array() or [*self._shell, step.text], step.place)
                case "WORKDIR":
                    self.folder = posixpath.join(self.folder, " ".join(step.words(variables)))
                case "ENV":
                    self.env |= step.assignments(variables)
                case "ARG":
                    self._build_env |= step.assignments(variables)
                case "SHELL":
                    self._shell = step.words({})
                case "COPY":
                    await self._copy(dockerfile, step)

    async def attempt(self, argv: Sequence[str], stdin: bytes = b"", *, log: bool = True) -> Step:
        enter = 'mkdir -p "$0" && cd "$0" && exec "$@"'
        argv = ["/bin/sh", "-c", enter, self.folder, *argv]
        step = await self._workshop.run(argv, self._build_env | self.env, stdin)
        with self._log.open("ab") as file:
            file.write(f"\n$ {shlex.join(argv[4:])[:400]}\n".encode())
            file.write((step.stdout if log else b"") + step.stderr)
        return step

    async def run(
        self, argv: Sequence[str], what: str, stdin: bytes = b"", *, log: bool = True
    ) -> bytes:
        step = await self.attempt(argv, stdin, log=log)
        if step.exit_code:
            raise self.failure(what, step)
        return step.stdout

    def failure(self, what: str, step: Step) -> Fault:
        lines = (step.stdout[-2000:] + step.stderr).decode(errors="replace").strip().splitlines()
        tail = "\n".join(lines[-12:])
        return Fault(f"{what} failed with exit code {step.exit_code} (see {self._log}):\n{tail}")

    async def write(self, files: Mapping[str, bytes]) -> None:
        for path, content in files.items():
            save = 'mkdir -p "${0%/*}" && cat >"$0" && chmod +x "$0"'
            await self.run(["/bin/sh", "-c", save, path], f"Writing {path}", content)

    async def _copy(self, dockerfile: Dockerfile, step: Instruction) -> None:
        def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            # Installing this package compiles the sample's files. That is no part of the task.
            return None if entry.name.endswith("__pycache__") else entry

        named = step.words(self._build_env | self.env)[-1]
        target = posixpath.join(self.folder, named)
        into = (
            named.endswith(("/", ".")) or not (await self.attempt(["test", "-d", target])).exit_code
        )
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for source in dockerfile.sources(step):
                name = posixpath.join(target, source.name) if into and source.is_file() else target
                archive.add(source, posixpath.normpath(name), filter=as_root)
        await self.run(["tar", "-xf", "-", "-C", "/"], step.place, buffer.getvalue())
