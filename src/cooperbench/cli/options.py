"""Turn parsed flags into the runner's own types."""

import os
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cooperbench.dataset.catalog import Selection
from cooperbench.environments.environment import Recipe
from cooperbench.errors import InputError
from cooperbench.grading.collector import Grading, cores
from cooperbench.models.provider import ProviderModel
from cooperbench.records.config import Price
from cooperbench.runner.runtime import Runtime


def selection(args: Namespace) -> Selection:
    return Selection(args.subset, args.repo, args.task, args.features)


def runtime(args: Namespace, usual_env: str | None = None) -> Runtime:
    mirror = args.registry_mirror or os.environ.get("COOPERBENCH_REGISTRY_MIRROR")
    recipe = Recipe(args.env or usual_env, mirror, dict(args.base_image))
    log_dir = getattr(args, "log_dir", Path("logs"))
    return Runtime(args.dataset_dir, log_dir, args.backend, recipe, args.retries)


def grading(args: Namespace, usual_rule: str | None = None) -> Grading:
    rule = getattr(args, "rule", None) or usual_rule or "standard"
    chosen = Grading(
        rule, args.exact, args.test_timeout, args.workers or cores(), not args.no_cache
    )
    if getattr(args, "resolver", None) and rule not in ("standard", "paper"):
        raise InputError(f"--rule {rule} never uses a resolver. Use standard or paper.")
    return chosen


def price(args: Namespace) -> Price | None:
    return Price(**args.price) if args.price else None


def model(
    args: Namespace, name: str, cost: Price | None, options: Mapping[str, Any] | None = None
) -> ProviderModel:
    access = {"api_base": args.base_url, "api_key": args.auth_token}
    given = {key: value for key, value in access.items() if value}
    return ProviderModel(name, {**(options or {}), **given}, cost)


def resolver(args: Namespace) -> ProviderModel | None:
    """In `run`, --price is for the agents' model, and so for a resolver only if it is that."""
    if not args.resolver:
        return None
    ours = getattr(args, "model", args.resolver) == args.resolver
    return model(args, args.resolver, price(args) if ours else None)
