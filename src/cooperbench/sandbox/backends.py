"""Choose a backend."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from cooperbench.core import plugins
from cooperbench.core.errors import InputError
from cooperbench.sandbox.cloud import CLOUD_BACKENDS, cloud_backend
from cooperbench.sandbox.docker import DockerBackend
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import Backend

NAMES = ("local", "docker")


async def open_backend(name: str | None, cache: Path, hidden: Iterable[Path] = ()) -> Backend:
    """A backend that works here. Without a name: `docker` if an engine answers, else `local`."""
    if name is None:
        with contextlib.suppress(InputError):
            return await open_backend("docker", cache)
    backend: Backend
    if name is None or name == "local":
        backend = LocalBackend(cache, hidden)
    elif name == "docker":
        backend = DockerBackend(cache)
    elif name in CLOUD_BACKENDS:
        backend = cloud_backend(name, cache)
    else:
        backend = plugins.load("backend", name, {}, (*NAMES, "modal"))(cache, hidden)
    await backend.check()
    return backend
