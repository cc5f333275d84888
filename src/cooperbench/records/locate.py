"""Find an episode by the name that a user gives it, and the dataset that a run was made with."""

import contextlib
import os
import re
from pathlib import Path
from typing import TypeVar

from cooperbench.core.errors import InputError
from cooperbench.core.yamlfile import YamlFile
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.results import StagePlan
from cooperbench.records.rundir import STAGE_FILE, EpisodeDir, RunDir
from cooperbench.records.spec.options import Spec

_S = TypeVar("_S", bound=Spec)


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
    episodes = _episodes_under(path)
    if not episodes:
        raise InputError(f"{found} is not an episode of a run, and holds none.")
    if len(episodes) > 1:
        example = found / episodes[0].path.relative_to(path)
        raise InputError(f"{found} holds {len(episodes)} episodes. Name one, such as {example}.")
    return episodes[0]


def _episodes_under(path: Path) -> list[EpisodeDir]:
    """The run is the nearest folder with a `config.json`, or else is known by the layout alone."""
    roots = [root for root in (path, *path.parents[:6]) if RunDir(root).config_file.exists()][:1]
    if re.fullmatch(r"f\d+(_f\d+)+", path.name):
        roots += reversed(path.parents[2:4])  # with a setting's folder, and without
    for root in [*roots, path]:
        if episodes := [e for e in RunDir(root).episodes() if e.path.is_relative_to(path)]:
            return episodes
    return []
