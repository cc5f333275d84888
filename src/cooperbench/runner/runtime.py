"""Where work happens, and with what: the objects that the shared groups of options stand for."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cooperbench.agents.models.meter import PATIENCE_SECONDS
from cooperbench.agents.models.protocol import Model
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.core import git
from cooperbench.core.errors import InputError
from cooperbench.core.files import cache_dir
from cooperbench.grading.collector import Grading, cores
from cooperbench.grading.grader import Grader
from cooperbench.records.config import Experiment, Price
from cooperbench.records.results import Provenance
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
    SuiteOptions,
)
from cooperbench.records.spec.options import flag
from cooperbench.sandbox.backends import open_backend
from cooperbench.sandbox.environments.environment import Environments, Recipe

ModelFor = Callable[[EpisodeDir, str], Model]  # for an episode and a seat in it
ModelsByArm = Mapping[str, Callable[[str], Model]]  # each gives the model of a LiteLLM name


@dataclass(frozen=True)
class Runtime:
    dataset_dir: Path = Path("dataset")
    log_dir: Path = Path("logs")
    backend: str | None = None
    recipe: Recipe = field(default_factory=Recipe)
    retries: int = 2  # after a fault of the harness, the engine or the provider
    cache: Path = field(default_factory=cache_dir)
    cluster: ClusterOptions | None = None  # None: all is played and graded in this process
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
        """A grader on this machine. `evaluation.open_evaluator` also heeds `cluster`."""
        async with (
            self.environments(say) as environments,
            contextlib.aclosing(Grader(environments, grading)) as grader,
        ):
            yield grader


@dataclass(frozen=True)
class RunSetup:
    """What an executor needs to know of a run. It can be sent to another machine."""

    runtime: Runtime
    grading: Grading | None
    run_name: str = ""
    experiments: Sequence[Experiment] = ()
    model_for: ModelFor | None = None
    redis_url: str | None = None
    named_models: ModelsByArm | None = None


def runtime_of(spec: SandboxOptions, usual_env: str | None = None) -> Runtime:
    mirror = spec.registry_mirror or os.environ.get("COOPERBENCH_REGISTRY_MIRROR")
    recipe = Recipe(spec.env or usual_env, mirror, spec.base_image, spec.as_of)
    runtime = Runtime(backend=spec.backend, recipe=recipe, retries=spec.retries)
    if isinstance(spec, DatasetOptions):
        runtime = replace(runtime, dataset_dir=spec.dataset_dir)
    if isinstance(spec, LogOptions):
        runtime = replace(runtime, log_dir=spec.log_dir)
    if isinstance(spec, ClusterOptions):
        if spec.executor == "ray":
            return replace(runtime, cluster=spec.only(ClusterOptions))
        if spec.ray_address or spec.given("episodes_per_cpu") or spec.forward_env:
            raise InputError(
                "--ray-address, --episodes-per-cpu and --forward-env need --executor ray."
            )
    return runtime


def runtime_like(
    spec: SandboxOptions, provenance: Provenance | None, experiment: Experiment | None
) -> Runtime:
    """Where an episode was played or graded, as far as the options leave that open."""
    if provenance is None:
        return runtime_of(spec)
    used: dict[str, object] = {"env": provenance.env, "as_of": provenance.packages_as_of}
    if experiment:
        used["base_image"] = experiment.base_image
    if provenance.backend == "local":
        used["backend"] = "local"
    # Asking for the published image again finds the environment that was built in its place.
    if provenance.fallback or (provenance.env == "host" and spec.backend not in (None, "local")):
        del used["env"]
    left_open = {name: value for name, value in used.items() if not spec.given(name)}
    return runtime_of(spec.model_copy(update=left_open))


def grading_of(spec: SuiteOptions, rule: str = "standard") -> Grading:
    workers = spec.concurrency or cores()
    return Grading(
        rule, spec.exact, spec.test_timeout, workers, reuse=not spec.no_cache, cold=spec.cold
    )


def price_of(spec: ProviderOptions) -> Price | None:
    if not spec.price:
        return None
    return Price.model_validate(dict(zip(Price.model_fields, spec.price, strict=False)))


def helper_model(
    spec: ProviderOptions, name: str | None, max_cost: float | None = None
) -> ProviderModel | None:
    """A command's one model, such as its judge or its resolver, if it names one."""
    return checked_model(model_of(spec, name, price_of(spec)), max_cost=max_cost) if name else None


def checked_model(model: ProviderModel | None, **limits: float | None) -> ProviderModel | None:
    """The model, if it has the price that these limits need. Each is named by its option."""
    lifted = [f"{flag(option)} 0" for option, dollars in limits.items() if dollars]
    if model and lifted and not model.priced:
        raise InputError(
            f"{model.name} has no known price, so a cost limit cannot be held. Give --price IN,OUT "
            f"in dollars for a million tokens, or set no limit: {' '.join(lifted)}."
        )
    return model


def model_of(
    spec: ProviderOptions, name: str, price: Price | None, options: Mapping[str, Any] | None = None
) -> ProviderModel:
    """The model `name`, behind the spec's server and key if it has them."""
    access = {"api_base": spec.base_url, "api_key": spec.auth_token}
    given = {key: value for key, value in access.items() if value}
    return ProviderModel(name, {**(options or {}), **given}, price)
