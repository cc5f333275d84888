"""The groups of options that several commands take."""

import functools
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from cooperbench.dataset.catalog import Selection
from cooperbench.records.spec.options import (
    Assignments,
    Count,
    FeatureIds,
    Name,
    Option,
    Positive,
    Prices,
    Selector,
    Several,
    Spec,
)

_selection = functools.partial(Option, group="selection", logistics=True)
_provider = functools.partial(Option, group="provider")
_suites = functools.partial(Option, group="test suites")
_sandboxes = functools.partial(Option, group="sandboxes", whole_run=True)
_cluster = functools.partial(Option, group="cluster", logistics=True, whole_run=True)


def _day_or_latest(value: object) -> object:
    if value in (None, "latest"):
        return value
    try:
        return date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise ValueError(f"{value!r} is neither `latest` nor a day, such as 2026-01-31") from None


class LogOptions(Spec):
    log_dir: Annotated[Path, Option("the folder of runs", logistics=True, whole_run=True)] = Path(
        "logs"
    )


class DatasetOptions(Spec):
    dataset_dir: Annotated[Path, _selection("the dataset's folder", whole_run=True)] = Path(
        "dataset"
    )


class TaskOptions(Spec):
    repo: Annotated[
        Selector[Several[str]] | None,
        _selection("a repository, such as pallets_jinja_task; repeatable", "-r", repeatable=True),
    ] = None
    task: Annotated[
        Selector[Several[Count]] | None,
        _selection("a task, by its id; repeatable", "-t", repeatable=True),
    ] = None
    features: Annotated[FeatureIds | None, _selection("feature ids, such as 1,2", "-f")] = None


class SelectionOptions(TaskOptions):
    subset: Annotated[
        Selector[Name] | None,
        _selection("a subset's name, such as lite or flash, or a subset file", "-s"),
    ] = None

    @property
    def selection(self) -> Selection:
        return Selection(self.subset, self.repo, self.task, self.features)


class ProviderOptions(Spec):
    base_url: Annotated[
        str | None, _provider("a server of your own, or a proxy", metavar="URL", logistics=True)
    ] = None
    auth_token: Annotated[
        str | None,
        Field(repr=False),
        _provider(
            "its key (safer: the provider's variable in ./.env)", metavar="KEY", logistics=True
        ),
    ] = None
    price: Annotated[
        Prices | None,
        _provider(
            "US dollars for a million tokens (default: LiteLLM's list)",
            metavar="IN,OUT[,CACHE_READ[,CACHE_WRITE]]",
        ),
    ] = None


class SuiteConditions(Spec):
    test_timeout: Annotated[Positive, _suites("for one suite", metavar="SECONDS")] = 600
    exact: Annotated[bool, _suites("run each task's runner.sh untouched, installs and all")] = False


class RuleConditions(SuiteConditions):
    rule: Annotated[
        str | None,
        _suites("standard (default), strict, paper or reference", teams_only=True),
    ] = None
    resolver: Annotated[
        str | None,
        _suites(
            "a model for the conflicts that a union merge leaves", metavar="MODEL", teams_only=True
        ),
    ] = None


class SandboxOptions(Spec):
    backend: Annotated[
        Name | None,
        _sandboxes(
            "local, docker or modal (default: docker if it answers, else local)", logistics=True
        ),
    ] = None
    env: Annotated[
        Literal["published", "dockerfile", "host"] | None,
        _sandboxes("where a task's file system comes from (default: published)"),
    ] = None
    registry_mirror: Annotated[
        str | None, _sandboxes("pull Docker Hub's images from here", metavar="HOST", logistics=True)
    ] = None
    base_image: Annotated[
        Assignments,
        _sandboxes(
            "build on STAND_IN where a Dockerfile says FROM IMAGE",
            metavar="IMAGE=STAND_IN",
            repeatable=True,
        ),
    ] = {}
    as_of: Annotated[
        str | None,
        BeforeValidator(_day_or_latest),
        _sandboxes(
            "build with the packages of this day, or `latest` (default: the dataset's day)",
            metavar="DATE",
        ),
    ] = None
    retries: Annotated[
        Count,
        _sandboxes(
            "after a fault of the harness, the engine or the provider", metavar="N", logistics=True
        ),
    ] = 2
    no_cache: Annotated[
        bool, _suites("use no evidence from earlier commands", logistics=True, whole_run=True)
    ] = False
    cold: Annotated[
        bool, _suites("start every pytest afresh, never warm", logistics=True, whole_run=True)
    ] = False

    @field_validator("base_image")
    @classmethod
    def _name_images(cls, images: dict[str, object]) -> dict[str, object]:
        for image, stand_in in images.items():
            if not (stand_in and isinstance(stand_in, str)):
                raise ValueError(f"{image} needs a stand-in, as in IMAGE=STAND_IN")
        return images


class SuiteOptions(SuiteConditions, SandboxOptions):
    """For a command that runs test suites, and no agents."""

    concurrency: Annotated[
        Positive | None, _suites("suites at once (default: cores)", "-c", "N", logistics=True)
    ] = None


class ClusterOptions(Spec):
    executor: Annotated[Literal["local", "ray"], _cluster("where episodes and suites run")] = (
        "local"
    )
    ray_address: Annotated[
        str | None,
        _cluster(
            "HOST:PORT or auto (default: $RAY_ADDRESS, else a new cluster on this machine)",
            metavar="ADDRESS",
        ),
    ] = None
    episodes_per_cpu: Annotated[
        Positive | None,
        _cluster("episodes at once on each of Ray's CPUs (default: 8)", metavar="N"),
    ] = None
    forward_env: Annotated[
        Several[str],
        _cluster(
            "send this variable to the workers, beside the usual providers' keys",
            metavar="NAME",
            repeatable=True,
        ),
    ] = ()
