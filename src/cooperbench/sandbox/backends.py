"""Choose a backend."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from cooperbench.core import plugins
from cooperbench.core.errors import InputError
from cooperbench.sandbox.docker import DockerBackend
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import Backend

GCP_BY_RAY = (
    "On Google Cloud, start a Ray cluster with `ray up docs/ray-gcp.yaml`, and run on its head "
    "with --executor ray --ray-address auto. docs/sandboxes.md has the steps."
)
NAMES = ("local", "docker")  # a cloud is never the default, and is reached only when it is named
_local_works_in: set[Path] = set()  # caches. The check takes a sandbox, so a process makes it once


async def open_backend(name: str | None, cache: Path, hidden: Iterable[Path] = ()) -> Backend:
    """A backend that works here. Without a name: `docker` if an engine answers, else `local`."""
    if name is None:
        with contextlib.suppress(InputError):
            return await open_backend("docker", cache)
    backend: Backend
    if name is None or name == "local":
        backend = LocalBackend(cache, hidden)
        if cache not in _local_works_in:
            await backend.check()
            _local_works_in.add(cache)
        return backend
    if name == "docker":
        backend = DockerBackend(cache)
    elif name == "modal":
        from cooperbench.sandbox.modal import ModalBackend  # its SDK is an extra

        backend = ModalBackend(cache)
    elif name == "gcp":  # the reference tool has one
        raise InputError(f"There is no gcp backend. {GCP_BY_RAY}")
    else:
        backend = plugins.load("backend", name, {}, (*NAMES, "modal"))(cache, hidden)
    await backend.check()
    return backend
