"""Backends in a cloud. They are never the default, and are reached only when they are named."""

from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.sandbox.protocol import Backend

CLOUD_BACKENDS = ("modal", "gcp")
GCP_BY_RAY = (
    "On Google Cloud, start a Ray cluster with `ray up docs/ray-gcp.yaml`, and run on its head "
    "with --executor ray --ray-address auto. docs/clusters.md has the steps."
)


def cloud_backend(name: str, cache: Path) -> Backend:
    if name == "gcp":  # the reference tool has one
        raise InputError(f"There is no gcp backend. {GCP_BY_RAY}")
    from cooperbench.sandbox.modal import ModalBackend  # its SDK is an extra

    return ModalBackend(cache)
