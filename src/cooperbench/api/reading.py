"""Find the runs that a command reads, and which of their episodes it is about."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from cooperbench.analysis.power import Pilot
from cooperbench.analysis.table import Scope, names_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import write_atomically
from cooperbench.dataset.catalog import Dataset, Selection, read_subset
from cooperbench.records.bundle import SUFFIX, find_runs
from cooperbench.records.episodes import PairKey
from cooperbench.records.locate import with_own_dataset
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


class ArmOptions(ReadingOptions):
    runs: Several[Name] = option(
        (),
        "a run's name under --log-dir, its path, a glob, a folder of runs or a bundle",
        metavar="RUN",
        positional=True,
        repeatable=True,
    )
    arm: Annotated[dict[str, Several[Name]], BeforeValidator(_runs_by_arm)] = option(
        {}, "pool these runs under this name", metavar="NAME=RUN,…", repeatable=True
    )


def runs_named(names: Iterable[str], log_dir: Path) -> list[RunDir]:
    """Each name is a run, a bundle, a folder of runs, a glob, or several with commas between."""
    return [
        run for text in names for name in _listed(text, log_dir) for run in _find(name, log_dir)
    ]


def _listed(text: str, log_dir: Path) -> list[str]:
    if _existing(text, log_dir):
        return [text]
    return [name.strip() for name in text.split(",") if name.strip()] or [text]


def _existing(name: str, log_dir: Path) -> Path | None:
    return next((path for path in (log_dir / name, Path(name)) if name and path.exists()), None)


def _find(name: str, log_dir: Path) -> list[RunDir]:
    if path := _existing(name, log_dir):
        is_folder_of_runs = path.is_dir() and not RunDir(path).config_file.exists()
        inside = _runs_among(path.iterdir()) if is_folder_of_runs else []
        return inside or find_runs(log_dir, name)
    if not glob.has_magic(name):
        return find_runs(log_dir, name)
    for root in (log_dir, Path()):
        if runs := _runs_among(root / each for each in glob.glob(name, root_dir=root)):
            return runs
    raise InputError(f"No run matches {name!r}, in {log_dir} or as a path.")


def _runs_among(paths: Iterable[Path]) -> list[RunDir]:
    """In the order in which people count: run_2 comes before run_10."""
    runs: list[RunDir] = []
    for path in sorted(paths, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p))):
        if path.suffix.lower() == SUFFIX and path.is_file():
            runs += find_runs(Path(), str(path))
        elif (run := RunDir(path)).config_file.is_file() and run.episodes():
            runs.append(run)
    return runs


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
    for pattern in (name for text in texts for name in _listed(text, log_dir)):
        among_named = [run for run in named if fnmatch.fnmatchcase(run.name, pattern)]
        found += among_named or _find(pattern, log_dir)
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
    return replace(scope, selects=_selector(selection, dataset), selection=str(selection))


def _selector(selection: Selection, dataset: Path) -> Callable[[PairKey], bool]:
    """As in `run`, `-f` overrides a subset's own pairs. No task's files are needed."""
    entries = read_subset(selection.subset, dataset) if selection.subset else []

    def in_subset(repo: str, task: int, features: Sequence[int]) -> bool:
        return any(
            selection.features or entry.pairs is None or set(features) in map(set, entry.pairs)
            for entry in entries
            if (entry.repo, entry.task_id) == (repo, task)
        )

    def selects(pair: PairKey) -> bool:
        repo, task, features = pair
        return (
            selection.covers(repo, task)
            and (not selection.features or set(selection.features) == set(features))
            and (not selection.subset or in_subset(*pair))
        )

    return selects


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
