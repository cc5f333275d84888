"""Find one episode by the name that a user gives it."""

import re
from pathlib import Path

from cooperbench.errors import InputError
from cooperbench.records.rundir import EpisodeDir, RunDir


def find_episode(log_dir: Path, name: str | Path) -> EpisodeDir:
    """An episode by its folder or a file in it, here or under `log_dir`.

    A run's folder, or any between, will do if it holds only one episode.
    """
    found = next((path for path in (Path(name), log_dir / name) if path.exists()), None)
    if found is None:
        raise InputError(
            f"There is no episode {name}. Give its folder, such as logs/RUN/coop/REPO/TASK/f1_f2."
        )
    path = found.resolve().parent if found.is_file() else found.resolve()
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
