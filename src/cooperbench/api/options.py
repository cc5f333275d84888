"""The API's options are the command line's flags, and the same parser reads them.

So the two cannot differ in a default, a check or the way in which a run is put together.
"""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, TypedDict

import yaml

from cooperbench.cli.parser import build_parser
from cooperbench.dataset.catalog import write_subset
from cooperbench.dataset.tasks import Pair
from cooperbench.errors import InputError, unknown
from cooperbench.files import digest
from cooperbench.operations.process import prepare_process

StrPath = str | os.PathLike[str]


class ClusterOptions(TypedDict, total=False):
    executor: Literal["local", "ray"] | None
    ray_address: str | None
    episodes_per_cpu: int | None
    forward_env: Sequence[str] | None


class _Grading(TypedDict, total=False):
    """Flags, with `_` for `-`. None is the same as leaving one out."""

    rule: Literal["standard", "strict", "paper", "reference"] | None
    resolver: str | None
    exact: bool
    test_timeout: int | None
    no_cache: bool
    concurrency: int | None
    base_url: str | None
    auth_token: str | None
    price: Sequence[float] | None
    backend: str | None
    env: Literal["published", "dockerfile", "host"] | None
    registry_mirror: str | None
    base_image: Mapping[str, str] | None
    retries: int | None


class _Selecting(_Grading, total=False):
    subset: StrPath | None
    repo: str | None
    task: int | None
    features: Sequence[int] | None
    dataset_dir: StrPath | None
    log_dir: StrPath | None
    force: bool


class GradeOptions(_Grading, ClusterOptions):
    pass


class EvaluateOptions(_Selecting, ClusterOptions):
    pass


class EpisodeOptions(_Selecting, total=False):
    """What shapes an episode, whoever plays it."""

    name: str | None
    setting: Literal["coop", "solo", "team", "both"] | None
    git: bool
    no_messaging: bool
    redis: str | None
    agents: int | None
    sample: int | None
    seed: int | None
    protocol: str | type | None
    protocol_option: Mapping[str, object] | None
    message_budget: int | None
    message_delay: float | None
    team_no_task_list: bool
    team_no_scratchpad: bool
    team_no_mcp: bool
    team_no_auto_refresh: bool
    team_no_protocol: bool
    agent_config: StrPath | Mapping[str, Any] | None  # the file, or what it would hold
    step_limit: int | None
    time_limit: float | None
    command_timeout: float | None
    budget: Literal["agent", "team"] | None
    memory: int | None
    processes: int | None
    disk: int | None


class RunOptions(EpisodeOptions, ClusterOptions, total=False):
    agent: str | type | None
    model: str | None
    seat: Sequence[str] | None
    both_orders: bool
    repeats: int | None
    no_auto_eval: bool
    eval_concurrency: int | None
    cost_limit: float | None
    max_cost: float | None


_KNOWN = {"run": RunOptions, "eval": EvaluateOptions, "grade": GradeOptions}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"Bad option: {message}")


def check_names(options: Mapping[str, Any], kind: type) -> None:
    for name in options.keys() - kind.__annotations__:
        raise unknown("option", name, kind.__annotations__)


@contextlib.contextmanager
def parsed(
    command: str, options: Mapping[str, Any], pairs: Iterable[Pair] | None = None
) -> Iterator[argparse.Namespace]:
    """A command's arguments. What a flag takes as a file is one while the context lasts."""
    check_names(options, _KNOWN[command])
    prepare_process()
    given = dict(options)
    with tempfile.TemporaryDirectory() as folder:
        if pairs is not None:
            given = _selecting(list(pairs), given, command, Path(folder))
        if isinstance(config := given.get("agent_config"), Mapping):
            given["agent_config"] = file = Path(folder, "agent_config")
            file.write_text(yaml.safe_dump(dict(config)))
        words = [word for name, value in given.items() for word in _words(name, value)]
        yield build_parser(_Parser).parse_args([command, *words])


def _selecting(
    pairs: list[Pair], given: dict[str, Any], command: str, folder: Path
) -> dict[str, Any]:
    if not pairs:
        raise InputError("There are no pairs.")
    if any(given.get(name) is not None for name in ("subset", "repo", "task", "features")):
        raise InputError("Give either pairs, or subset, repo, task and features.")
    datasets = {pair.task.path.parent.parent for pair in pairs}
    if given.get("dataset_dir"):
        datasets.add(Path(given["dataset_dir"]).resolve())
    if len(datasets) > 1:
        raise InputError(f"Use one dataset, not {' and '.join(sorted(map(str, datasets)))}.")
    given = {**given, "dataset_dir": datasets.pop()}
    if command != "grade":
        # A run without a name is named for its subset, and so for these pairs.
        file = folder / f"pairs-{digest(*sorted({pair.label for pair in pairs}))[:8]}.json"
        write_subset(file, pairs)
        given["subset"] = file
    return given


def _words(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    match value:
        case None | False:
            return []
        case True:
            return [flag]
        case type():
            return [f"{flag}={value.__module__}:{value.__qualname__}"]
        case Mapping():
            return [f"{flag}={key}={each}" for key, each in value.items()]
        case [*items] if name in ("features", "price"):
            numbers = (f"{each:.12f}" if isinstance(each, float) else str(each) for each in items)
            return [f"{flag}={','.join(numbers)}"]
        case [*items]:
            return [word for each in items for word in _words(name, each)]
    return [f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"]
