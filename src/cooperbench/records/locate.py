"""Find the runs and the episodes that a user names, and the dataset that a run was made with."""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from cooperbench.core.errors import InputError, unknown
from cooperbench.core.yamlfile import YamlFile
from cooperbench.dataset.catalog import SAMPLE, Selection, read_subset
from cooperbench.records.bundle import SUFFIX, read_bundle
from cooperbench.records.results import StagePlan
from cooperbench.records.rundir import STAGE_FILE, EpisodeDir, PairKey, RunDir
from cooperbench.records.spec.options import Spec

_S = TypeVar("_S", bound=Spec)


def find_runs(logs: Path, name: str) -> list[RunDir]:
    """The run with this name or path, the runs of a bundle, or one of them as `BUNDLE.zip/RUN`."""
    for path in (logs / name, Path(name)):
        if path.is_file():
            return list(read_bundle(path))
        if path.parent.is_file():
            runs = {run.name: run for run in read_bundle(path.parent)}
            if path.name not in runs:
                raise unknown(f"run in {path.parent}", path.name, runs)
            return [runs[path.name]]
    if name.lower().endswith(SUFFIX) and not (logs / name).exists() and not Path(name).exists():
        raise InputError(f"There is no bundle at {name}.")
    return [RunDir.existing(logs, name)]


def runs_named(names: Iterable[str], log_dir: Path) -> list[RunDir]:
    """Each name is a run, a bundle, a folder of runs, a glob, or several with commas between."""
    return [
        run for text in names for name in names_in(text, log_dir) for run in _find(name, log_dir)
    ]


def names_in(text: str, log_dir: Path) -> list[str]:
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


def selector(selection: Selection, dataset: Path) -> Callable[[PairKey], bool]:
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


def with_own_dataset(spec: _S, run: RunDir) -> _S:
    """The spec with the run's own dataset as its `dataset_dir`, unless the user named one.

    That is the first to hold a task of the run, of: the folder that the run recorded, `./dataset`
    and the bundled sample. If none does, the spec is unchanged.
    """
    if spec.given("dataset_dir"):
        return spec
    recorded = config.dataset_dir if (config := run.config()) else None
    with contextlib.suppress(InputError):  # earlier releases kept it only in the study file
        recorded = recorded or YamlFile.read(run.study_file).data.get("dataset_dir")
    tasks = {f"{each.repo}/task{each.task_id}" for each in (*run.episodes(), *run.builds())}
    for folder in (Path(str(recorded or "dataset")), Path("dataset"), SAMPLE):
        if any(os.path.isdir(folder / task) for task in tasks):
            return spec.model_copy(update={"dataset_dir": folder})
    return spec


def run_of(episode: EpisodeDir) -> RunDir:
    """The run that holds an episode, in any of the layouts."""
    path = episode.whole.path.resolve()
    if episode.repeat > 1:
        return RunDir(path.parents[5])
    return RunDir(path.parents[3 if path.parents[2].name == episode.arm else 2])


def find_episode(log_dir: Path, name: str | Path) -> EpisodeDir:
    """An episode by its folder or a file in it, here or under `log_dir`.

    A run's folder, or any between, will do if it holds only one episode. A stage's folder gives
    that stage.
    """
    found = next((path for path in (Path(name), log_dir / name) if path.exists()), None)
    if found is None:
        raise InputError(
            f"There is no episode {name}. Give its folder, such as logs/RUN/coop/REPO/TASK/f1_f2."
        )
    path = found.resolve().parent if found.is_file() else found.resolve()
    if (path / STAGE_FILE).exists():
        whole = find_episode(log_dir, path.parents[1])
        return whole.stage_named(path.name, StagePlan.read(path / STAGE_FILE))
    episodes = episodes_under(path)
    if not episodes:
        raise InputError(f"{found} is not an episode of a run, and holds none.")
    if len(episodes) > 1:
        example = found / episodes[0].path.relative_to(path)
        raise InputError(f"{found} holds {len(episodes)} episodes. Name one, such as {example}.")
    return episodes[0]


def episodes_under(path: Path) -> list[EpisodeDir]:
    """The run is the nearest folder with a `config.json`, or else is known by the layout alone."""
    roots = [root for root in (path, *path.parents[:6]) if RunDir(root).config_file.exists()][:1]
    if re.fullmatch(r"f\d+(_f\d+)+", path.name):
        roots += reversed(path.parents[2:4])  # with a setting's folder, and without
    for root in [*roots, path]:
        if episodes := [e for e in RunDir(root).episodes() if e.path.is_relative_to(path)]:
            return episodes
    return []
