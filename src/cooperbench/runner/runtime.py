"""Where work happens: the folders, the backend and the source of environments."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from cooperbench.agents.models.account import PATIENCE_SECONDS
from cooperbench.core import git
from cooperbench.core.errors import InputError
from cooperbench.core.files import cache_dir
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import Grader
from cooperbench.sandbox.backends import open_backend
from cooperbench.sandbox.environments.environment import Environments, Recipe

_T = TypeVar("_T")


@dataclass(frozen=True)
class Cluster:
    """Play and grade on Ray's workers."""

    address: str | None = None  # None: $RAY_ADDRESS, or else a new cluster on this machine
    episodes_per_cpu: int = 8
    variables: Sequence[str] = ()  # sent to the workers, beside the usual providers' keys

    def __post_init__(self) -> None:
        if self.episodes_per_cpu < 1:
            raise InputError("A worker needs room for one episode at least.")


@dataclass(frozen=True)
class Runtime:
    dataset_dir: Path = Path("dataset")
    log_dir: Path = Path("logs")
    backend: str | None = None
    recipe: Recipe = field(default_factory=Recipe)
    retries: int = 2  # after a fault of the harness, the engine or the provider
    cache: Path = field(default_factory=cache_dir)
    cluster: Cluster | None = None
    provider_wait: float = PATIENCE_SECONDS  # for a provider that answers no call

    @contextlib.asynccontextmanager
    async def environments(self, say: Callable[[str], None]) -> AsyncIterator[Environments]:
        git.executable()
        name = self.backend or ("local" if self.recipe.source == "host" else None)
        backend = await open_backend(name, self.cache, [self.dataset_dir, self.log_dir])
        if not self.backend:
            say(f"Using the {backend.name} backend.")
        await backend.sweep()
        environments = Environments(backend, self.cache, self.recipe, say, self.retries)
        async with contextlib.aclosing(environments):
            yield environments

    @contextlib.asynccontextmanager
    async def grader(self, grading: Grading, say: Callable[[str], None]) -> AsyncIterator[Grader]:
        """A grader on this machine. `dispatch.open_grader` also heeds `cluster`."""
        async with (
            self.environments(say) as environments,
            contextlib.aclosing(Grader(environments, grading)) as grader,
        ):
            yield grader


async def for_each(
    items: Iterable[_T], work: Callable[[_T], Awaitable[None]], at_once: int
) -> None:
    """Work through `items` in order, a few at a time. The first exception ends all of it."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
