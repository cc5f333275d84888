"""The groups of options that several commands take."""

import functools
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from cooperbench.dataset.catalog import Selection
from cooperbench.records.spec.options import (
    Assignments,
    Count,
    FeatureIds,
    Name,
    Positive,
    Prices,
    Selector,
    Several,
    Spec,
    option,
)

_selection = functools.partial(option, group="selection", logistics=True)
_provider = functools.partial(option, group="provider")
_suites = functools.partial(option, group="test suites")
_sandboxes = functools.partial(option, group="sandboxes", whole_run=True)
_cluster = functools.partial(option, group="cluster", logistics=True, whole_run=True)


def _day_or_latest(value: object) -> object:
    if value in (None, "latest"):
        return value
    try:
        return date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise ValueError(f"{value!r} is neither `latest` nor a day, such as 2026-01-31") from None


class LogOptions(Spec):
    log_dir: Path = option(Path("logs"), "the folder of runs", logistics=True, whole_run=True)


class DatasetOptions(Spec):
    dataset_dir: Path = _selection(Path("dataset"), "the dataset's folder", whole_run=True)


class TaskOptions(Spec):
    repo: Selector[Several[str]] | None = _selection(
        None, "a repository, such as pallets_jinja_task; repeatable", "-r", repeatable=True
    )
    task: Selector[Several[Count]] | None = _selection(
        None, "a task, by its id; repeatable", "-t", repeatable=True
    )
    features: FeatureIds | None = _selection(None, "feature ids, such as 1,2", "-f")


class SelectionOptions(TaskOptions):
    subset: Selector[Name] | None = _selection(
        None, "a subset's name, such as lite or flash, or a subset file", "-s"
    )

    @property
    def selection(self) -> Selection:
        return Selection(self.subset, self.repo, self.task, self.features)


class ProviderOptions(Spec):
    base_url: str | None = _provider(
        None, "a server of your own, or a proxy", metavar="URL", logistics=True
    )
    auth_token: str | None = _provider(
        None,
        "its key (safer: the provider's variable in ./.env)",
        metavar="KEY",
        logistics=True,
        secret=True,
    )
    price: Prices | None = _provider(
        None,
        "US dollars for a million tokens (default: LiteLLM's list)",
        metavar="IN,OUT[,CACHE_READ[,CACHE_WRITE]]",
    )


class SuiteConditions(Spec):
    test_timeout: Positive = _suites(600, "for one suite", metavar="SECONDS")
    exact: bool = _suites(False, "run each task's runner.sh untouched, installs and all")


class RuleConditions(SuiteConditions):
    rule: str | None = _suites(
        None, "standard (default), strict, paper or reference", teams_only=True
    )
    resolver: str | None = _suites(
        None,
        "a model for the conflicts that a union merge leaves",
        metavar="MODEL",
        teams_only=True,
    )


class SandboxOptions(Spec):
    backend: Name | None = _sandboxes(
        None, "local, docker or modal (default: docker if it answers, else local)", logistics=True
    )
    env: Literal["published", "dockerfile", "host"] | None = _sandboxes(
        None, "where a task's file system comes from (default: published)"
    )
    registry_mirror: str | None = _sandboxes(
        None, "pull Docker Hub's images from here", metavar="HOST", logistics=True
    )
    base_image: Assignments = _sandboxes(
        {},
        "build on STAND_IN where a Dockerfile says FROM IMAGE",
        metavar="IMAGE=STAND_IN",
        repeatable=True,
    )
    as_of: Annotated[str | None, BeforeValidator(_day_or_latest)] = _sandboxes(
        None,
        "build with the packages of this day, or `latest` (default: the dataset's day)",
        metavar="DATE",
    )
    retries: Count = _sandboxes(
        2, "after a fault of the harness, the engine or the provider", metavar="N", logistics=True
    )
    no_cache: bool = _suites(
        False, "use no evidence from earlier commands", logistics=True, whole_run=True
    )
    cold: bool = _suites(
        False, "start every pytest afresh, never warm", logistics=True, whole_run=True
    )

    @field_validator("base_image")
    @classmethod
    def _name_images(cls, images: dict[str, object]) -> dict[str, object]:
        for image, stand_in in images.items():
            if not (stand_in and isinstance(stand_in, str)):
                raise ValueError(f"{image} needs a stand-in, as in IMAGE=STAND_IN")
        return images


class SuiteOptions(SuiteConditions, SandboxOptions):
    """For a command that runs test suites, and no agents."""

    concurrency: Positive | None = _suites(
        None, "suites at once (default: cores)", "-c", "N", logistics=True
    )


class ClusterOptions(Spec):
    executor: Literal["local", "ray"] = _cluster("local", "where episodes and suites run")
    ray_address: str | None = _cluster(
        None,
        "HOST:PORT or auto (default: $RAY_ADDRESS, else a new cluster on this machine)",
        metavar="ADDRESS",
    )
    episodes_per_cpu: Positive = _cluster(8, "episodes at once on each of Ray's CPUs", metavar="N")
    forward_env: Several[str] = _cluster(
        (),
        "send this variable to the workers, beside the usual providers' keys",
        metavar="NAME",
        repeatable=True,
    )
