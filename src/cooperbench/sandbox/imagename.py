"""The name of an image in a registry, read as Docker reads it."""

import re
from dataclasses import dataclass

from cooperbench.core.errors import InputError

DOCKER_HUB = "docker.io"
BUSY_PAUSES = (1, 2, 4, 8, 15, 30, 60)  # seconds, before each new try at a busy registry


@dataclass(frozen=True)
class ImageName:
    registry: str
    repository: str
    version: str  # a tag or a digest
    plain_http: bool

    @classmethod
    def parse(cls, reference: str) -> "ImageName":
        """`http://` before a name, or a registry on loopback, means that there is no TLS."""
        name = reference.removeprefix("http://")
        registry, slash, rest = name.partition("/")
        if not (slash and re.search(r"[.:]|^localhost$", registry)):
            registry, rest = DOCKER_HUB, name
        parts = re.fullmatch(r"([a-z0-9][\w./-]*)(?::([\w.-]+))?(?:@(sha256:\w+))?", rest)
        if not parts:
            raise InputError(f"{reference!r} is not the name of an image.")
        repository, tag, digest = parts.groups()
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        loopback = bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", registry))
        return cls(registry, repository, digest or tag or "latest", loopback or name != reference)

    @property
    def path(self) -> str:
        return f"{self.repository}{'@' if ':' in self.version else ':'}{self.version}"

    def __str__(self) -> str:
        return f"{self.registry}/{self.path}"


def processor_name(machine: str) -> str:
    """The kernel's name for a processor, as images write it."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


class WrongProcessor(InputError):
    """An image is not built for this machine."""


def wrong_processor(reference: str, built_for: str, machine: str) -> WrongProcessor:
    return WrongProcessor(f"{reference} is built for {built_for}, and this machine is {machine}.")
