"""Turn the shared groups of options into the objects that do the work."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cooperbench.agents.models.provider import ProviderModel
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Selection
from cooperbench.grading.collector import Grading, cores
from cooperbench.records.config import Price
from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
    SelectionOptions,
    SuiteOptions,
)
from cooperbench.runner.runtime import Cluster, Runtime
from cooperbench.sandbox.environments.environment import Recipe


def selection_of(spec: SelectionOptions) -> Selection:
    return Selection(spec.subset, spec.repo, spec.task, spec.features)


def runtime_of(spec: SandboxOptions, usual_env: str | None = None) -> Runtime:
    mirror = spec.registry_mirror or os.environ.get("COOPERBENCH_REGISTRY_MIRROR")
    recipe = Recipe(spec.env or usual_env, mirror, spec.base_image, spec.as_of)
    runtime = Runtime(backend=spec.backend, recipe=recipe, retries=spec.retries)
    if isinstance(spec, DatasetOptions):
        runtime = replace(runtime, dataset_dir=spec.dataset_dir)
    if isinstance(spec, LogOptions):
        runtime = replace(runtime, log_dir=spec.log_dir)
    if isinstance(spec, ClusterOptions):
        runtime = replace(runtime, cluster=_cluster_of(spec))
    return runtime


def _cluster_of(spec: ClusterOptions) -> Cluster | None:
    if spec.executor == "ray":
        room = spec.episodes_per_cpu or Cluster.episodes_per_cpu
        return Cluster(spec.ray_address, room, spec.forward_env)
    if spec.ray_address or spec.episodes_per_cpu or spec.forward_env:
        raise InputError("--ray-address, --episodes-per-cpu and --forward-env need --executor ray.")
    return None


def grading_of(spec: SuiteOptions, rule: str = "standard") -> Grading:
    workers = spec.concurrency or cores()
    return Grading(
        rule, spec.exact, spec.test_timeout, workers, reuse=not spec.no_cache, cold=spec.cold
    )


def price_of(spec: ProviderOptions) -> Price | None:
    if not spec.price:
        return None
    return Price.model_validate(dict(zip(Price.model_fields, spec.price, strict=False)))


def model_of(
    spec: ProviderOptions, name: str, price: Price | None, options: Mapping[str, Any] | None = None
) -> ProviderModel:
    """The model `name`, behind the spec's server and key if it has them."""
    access = {"api_base": spec.base_url, "api_key": spec.auth_token}
    given = {key: value for key, value in access.items() if value}
    return ProviderModel(name, {**(options or {}), **given}, price)
