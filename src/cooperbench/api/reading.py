"""Find the runs that a command reads, and which of their episodes it is about."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from cooperbench.analysis.power import Pilot
from cooperbench.analysis.table import Scope, names_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import write_atomically
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.locate import names_in, runs_named, selector, with_own_dataset
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.groups import DatasetOptions, LogOptions, SelectionOptions
from cooperbench.records.spec.options import Name, Several, option


def _runs_by_arm(value: object) -> object:
    """`NAME=RUN,RUN`, a list of those, or a mapping. A name given twice gathers its runs."""
    if isinstance(value, Mapping):
        return value
    found: dict[str, list[str]] = {}
    for text in value if isinstance(value, list | tuple) else [value]:
        name, _, runs = str(text).partition("=")
        if not (name.strip() and runs):
            raise ValueError(f"{text!r} is not of the form NAME=RUN,RUN")
        found.setdefault(name.strip(), []).append(runs)
    return found


class ReadingOptions(LogOptions, SelectionOptions):
    """Which episodes of the runs are read, and how."""

    dataset_dir: Path | None = option(
        None,
        "for subsets, languages and gold conflicts (default: each run's own)",
        group="selection",
    )
    as_logged: bool = option(
        False, "count the reference tool's verdicts as they stand, even if a seat broke"
    )


def runs_option(default: object) -> Any:
    described = "a run's name under --log-dir, its path, a glob, a folder of runs or a bundle"
    return option(default, described, metavar="RUN", positional=True, repeatable=True)


class ArmOptions(ReadingOptions):
    runs: Several[Name] = runs_option(())
    arm: Annotated[dict[str, Several[Name]], BeforeValidator(_runs_by_arm)] = option(
        {}, "pool these runs under this name", metavar="NAME=RUN,…", repeatable=True
    )


def runs_and_scope(spec: ArmOptions) -> tuple[list[RunDir], Scope]:
    """`--arm` picks among the runs that are named, and brings in those that are not."""
    runs = runs_named(spec.runs, spec.log_dir)
    arm_of: dict[Path, str] = {}
    for arm, texts in spec.arm.items():
        for run in _pooled(texts, runs, spec.log_dir):
            path = run.path.resolve()
            if arm_of.setdefault(path, arm) != arm:
                raise InputError(f"--arm puts {run.name} in both {arm_of[path]} and {arm}.")
            if all(path != each.path.resolve() for each in runs):
                runs.append(run)
    if not runs:
        raise InputError("Name a run, or give --arm NAME=RUN.")
    names = zip(names_of(runs), (run.path.resolve() for run in runs), strict=True)
    arm_names = {name: arm_of[path] for name, path in names if path in arm_of}
    return runs, replace(scope_of(spec, runs), arm_names=arm_names)


def _pooled(texts: Sequence[str], named: Sequence[RunDir], log_dir: Path) -> list[RunDir]:
    found: list[RunDir] = []
    for pattern in (name for text in texts for name in names_in(text, log_dir)):
        among_named = [run for run in named if fnmatch.fnmatchcase(run.name, pattern)]
        found += among_named or runs_named([pattern], log_dir)
    return found


def scope_of(spec: ReadingOptions, runs: Sequence[RunDir] = ()) -> Scope:
    """A dataset that was named must be there. Otherwise each run has its own, which may be gone."""
    named = Dataset(spec.dataset_dir).path if spec.dataset_dir else None
    unnamed = DatasetOptions.of({})
    datasets = {run.path: named or with_own_dataset(unnamed, run).dataset_dir for run in runs}
    scope = Scope(as_logged=spec.as_logged, datasets=datasets)
    selection = spec.selection
    if not str(selection):
        return scope
    dataset = next(iter(datasets.values()), named or unnamed.dataset_dir)
    return replace(scope, selects=selector(selection, dataset), selection=str(selection))


def pilot_of(names: Sequence[str], log_dir: Path) -> Pilot | None:
    return Pilot(Scope().read(runs_named(names, log_dir))) if names else None


def format_of(
    chosen: str | None, output: Path | None, suffixes: Mapping[str, str], usual: str
) -> str:
    if chosen or not output:
        return chosen or usual
    if (found := suffixes.get(output.suffix.lower())) is None:
        raise InputError(f"End {output} in {', '.join(suffixes)}, or give --format.")
    return found


def write_text(output: Path, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    if output.exists() and not output.is_file():  # such as /dev/stdout, never to be replaced
        output.write_bytes(data)
    else:
        write_atomically(output.resolve(), data)
