"""Choose a backend."""

from collections.abc import Iterable
from pathlib import Path

from cooperbench import plugins
from cooperbench.errors import InputError
from cooperbench.sandbox.cloud import OFFSITE, open_offsite
from cooperbench.sandbox.docker import DockerBackend
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import Backend

NAMES = ("local", "docker")


async def open_backend(name: str | None, cache: Path, hidden: Iterable[Path] = ()) -> Backend:
    """A backend that works here. Without a name: `docker` if an engine answers, else `local`."""
    if name in OFFSITE:
        return await open_offsite(name, cache)
    if name is None:
        try:
            return await open_backend("docker", cache)
        except InputError:
            name = "local"
    backend: Backend
    if name in NAMES:
        backend = DockerBackend(cache) if name == "docker" else LocalBackend(cache, hidden)
    else:
        backend = plugins.load("backend", name, {}, (*NAMES, "modal"))(cache, hidden)
    await backend.check()
    return backend
