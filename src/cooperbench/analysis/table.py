"""The episode table: which episodes of some runs are in it, and its columns."""

import functools
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from cooperbench.analysis.arms import arms_of, varying
from cooperbench.analysis.metrics import METRICS
from cooperbench.core.errors import InputError
from cooperbench.dataset import patchfile
from cooperbench.dataset.catalog import reported_conflicts
from cooperbench.records.bundle import BundledRun
from cooperbench.records.episodes import Episode, read_episode
from cooperbench.records.identity import flattened
from cooperbench.records.rundir import PairKey, RunDir

_COLUMN_NAMES = {"outcome": "standing", "messages_sent": "messages"}  # where they are not a field's
_COLUMNS = {_COLUMN_NAMES.get(f.name, f.name): f.name for f in fields(Episode) if f.repr}
_TAKEN = ("steps", "seconds", "messages", "input_tokens", "output_tokens")  # a result has these
_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "Python": ".py .pyi",
        "Go": ".go",
        "Rust": ".rs",
        "TypeScript": ".ts .tsx",
        "JavaScript": ".js .jsx .mjs .cjs",
        "Java": ".java",
        "C": ".c .h",
        "C++": ".cc .cpp .hpp",
        "Ruby": ".rb",
    }.items()
    for suffix in suffixes.split()
}


@dataclass(frozen=True)
class Scope:
    """Which episodes a command is about, and how they are read."""

    complete: bool = False
    as_logged: bool = False
    selects: Callable[[PairKey], bool] | None = None  # None: every pair
    selection: str | None = None  # `selects` in words
    arm_names: Mapping[str, str] = field(default_factory=dict)  # from --arm, by the run's name
    datasets: Mapping[Path, Path] = field(default_factory=dict)  # each run's, by its path

    def read(self, runs: Sequence[RunDir]) -> list[Episode]:
        """The selected episodes, before `complete` is applied."""
        episodes, language_of = list[Episode](), functools.cache(_language)
        conflicts_in = functools.cache(reported_conflicts)
        for run, name in zip(runs, names_of(runs), strict=True):
            if not (folders := run.episodes()):
                raise InputError(f"The run in {run.path} has no episodes yet.")
            config, dataset = run.config(), self.datasets.get(run.path)
            for each in (f for f in folders if not self.selects or self.selects(f.pair)):
                episode = read_episode(each, name, config, as_logged=self.as_logged)
                if dataset:
                    language = language_of(dataset / each.repo / f"task{each.task_id}")
                    conflict = _gold_conflict(episode, conflicts_in(dataset))
                    episode = replace(episode, language=language, gold_conflict=conflict)
                if isinstance(run, BundledRun):  # its folder is gone when this process ends
                    place = each.path.relative_to(run.path.parent)
                    episode = replace(episode, path=run.archive / place)
                episodes.append(self._named(episode))
        if not episodes:
            raise InputError(f"No episode of these runs is in the selection: {self.selection}.")
        return episodes

    def _named(self, episode: Episode) -> Episode:
        if episode.run not in self.arm_names or (episode.source and episode.source.kind == "swap"):
            return episode
        return replace(episode, given_name=self.arm_names[episode.run], pooled_by_request=True)


def names_of(runs: Sequence[RunDir]) -> list[str]:
    """Each run's name, or its path where two share a name."""
    for path, count in Counter(run.path.resolve() for run in runs).items():
        if count > 1:
            raise InputError(f"The run in {path} is named twice.")
    names = Counter(run.name for run in runs)
    return [run.name if names[run.name] == 1 else _full_name(run) for run in runs]


def _full_name(run: RunDir) -> str:
    return str(run.archive / run.name if isinstance(run, BundledRun) else run.path)


def row_of(episode: Episode) -> dict[str, Any]:
    """Every value is a scalar. The features are no bare list, which would be read as a number."""
    return {
        **{column: getattr(episode, name) for column, name in _COLUMNS.items()},
        "path": str(episode.path),
        "source": episode.source.kind if episode.source else None,
        "features": "_".join(f"f{each}" for each in episode.features),
        "players": " + ".join(episode.players),
        "endings": " + ".join(episode.endings),
        "pair": episode.label,
        "seats": len(episode.players),
        **{m.column: m.measure(episode) for m in METRICS.values() if m.column not in _COLUMNS},
        **dict.fromkeys(_TAKEN if episode.error_kind == "unfinished" else ()),
    }


def rows_of(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    """A row for each episode, with its arm's name and a column for each condition that varies."""
    named = {each.path: each for arm in arms_of(episodes).values() for each in arm}
    conditions = varying(named[each.path].conditions for each in episodes)
    rows = []
    for episode in (named[each.path] for each in episodes):
        row, values = row_of(episode), flattened(episode.conditions)
        for name in conditions:
            value = values.get(name)
            row.setdefault(name, json.dumps(value) if isinstance(value, list) else value)
        rows.append(row)
    return rows


def _language(task: Path) -> str | None:
    """The language of most of the files that the task's gold patches change."""
    patches = task.glob("feature*/feature.patch")
    paths = [path for file in patches for path in patchfile.paths(file.read_bytes())]
    suffixes = sorted(os.path.splitext(path)[1] for path in paths)
    found = Counter(filter(None, map(_LANGUAGES.get, suffixes)))
    return found.most_common(1)[0][0] if found else None


def _gold_conflict(
    episode: Episode, reported: Mapping[tuple[str, int, int, int], bool]
) -> bool | None:
    """Whether any two of the features' gold patches conflict."""
    pairs = itertools.combinations(sorted(episode.features), 2)
    found = {reported.get((episode.repo, episode.task_id, one, other)) for one, other in pairs}
    if True in found:
        return True
    return None if None in found else False
