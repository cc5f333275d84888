"""A dataset folder: its tasks, subsets and report of conflicts, and selecting pairs from it."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, model_validator

from cooperbench.core.errors import InputError, first_problem, unknown
from cooperbench.core.files import read_text, write_atomically
from cooperbench.dataset.tasks import CONFLICT_REPORT, Pair, Task, numbered

SAMPLE = Path(__file__).with_name("sample")
REVISION_FILE = "REVISION"
# `groups` is the reference's word for larger sets. `features` is one, as `tasks --json` prints it.
_PAIR_KEYS = ("pairs", "groups", "features")


@dataclass(frozen=True)
class Selection:
    """The `-s`, `-r`, `-t` and `-f` flags. What is left out selects everything."""

    subset: str | None = None
    repo: str | Sequence[str] | None = None
    task: int | Sequence[int] | None = None
    features: Sequence[int] | None = None

    @property
    def repos(self) -> Sequence[str]:
        return [self.repo] if isinstance(self.repo, str) else self.repo or ()

    @property
    def task_ids(self) -> Sequence[int]:
        return [self.task] if isinstance(self.task, int) else self.task or ()

    def covers(self, repo: str, task_id: int) -> bool:
        """Whether `-r` and `-t` take this task."""
        return repo in (self.repos or [repo]) and task_id in (self.task_ids or [task_id])

    def __str__(self) -> str:
        """As in "subset flash, task 26,27". Empty where it selects everything."""
        chosen = {
            "subset": [self.subset] if self.subset else (),
            "repo": self.repos,
            "task": self.task_ids,
            "features": self.features,
        }
        return ", ".join(f"{k} {','.join(map(str, v))}" for k, v in chosen.items() if v)


class SubsetEntry(BaseModel):
    repo: str
    task_id: int
    pairs: list[list[int]] | None = None  # absent: every pair; empty: none

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, entry: Any) -> Any:
        """An unknown key may be meant for `pairs`, without which every pair is selected."""
        if not isinstance(entry, dict):
            return entry
        known = ("repo", "task_id", *_PAIR_KEYS)
        for key in entry:
            if key not in known:
                raise unknown("key", key, known)
        match [key for key in _PAIR_KEYS if entry.get(key) is not None]:
            case [key]:
                return {**entry, "pairs": [entry[key]] if key == "features" else entry[key]}
            case [first, second, *_]:
                raise ValueError(f"Give either {first} or {second}.")
        return entry


class _Subset(BaseModel):
    tasks: list[SubsetEntry]


class Dataset:
    """`<repo>/task<id>/` folders, and `subsets/<name>.json`. Tasks are read when first used."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        folders = sorted(self.path.iterdir()) if self.path.is_dir() else []
        found = {folder.name: numbered(folder, "task") for folder in folders if folder.is_dir()}
        self._repos = {repo: tasks for repo, tasks in found.items() if tasks}
        if not self._repos:
            raise InputError(
                f"There is no dataset in {path}. Download it with `cooperbench prepare`, "
                "or name its folder with --dataset-dir."
            )
        marker = self.path / REVISION_FILE
        self.revision = read_text(marker).strip() if marker.exists() else None
        self._tasks: dict[Path, Task] = {}

    def task(self, repo: str, task_id: int) -> Task:
        if repo not in self._repos:
            raise unknown("repository", repo, self._repos)
        if (folder := self._repos[repo].get(task_id)) is None:
            raise unknown(f"{repo} task", str(task_id), map(str, self._repos[repo]))
        if folder not in self._tasks:
            self._tasks[folder] = Task.load(folder, self.revision)
        return self._tasks[folder]

    def tasks(self, selection: Selection) -> list[Task]:
        """The selected tasks, whether or not they have enough features for a pair."""
        entries = self._entries(selection)
        return list(dict.fromkeys(self.task(entry.repo, entry.task_id) for entry in entries))

    def pairs(self, selection: Selection, size: int = 2) -> list[Pair]:
        """The selected pairs. `-f` overrides a subset's own list."""
        entries = self._entries(selection)
        pairs: dict[Pair, None] = {}
        for entry in entries:
            task = self.task(entry.repo, entry.task_id)
            groups: Iterable[Sequence[int]]
            if selection.features:
                if len(entries) > 1 and not set(selection.features) <= set(task.features):
                    continue
                groups = [selection.features]
            elif entry.pairs is not None:
                groups = entry.pairs
            else:
                groups = itertools.combinations(task.features, size)
            for ids in groups:
                if len(ids) < 2:
                    raise InputError(f"A pair needs two features or more, not {list(ids)}.")
                pairs[task.pair(ids)] = None
        if not pairs:
            raise InputError(f"No pair in {self.path} matches the selection.")
        return list(pairs)

    def _entries(self, selection: Selection) -> list[SubsetEntry]:
        for repo in selection.repos:
            if repo not in self._repos:
                raise unknown("repository", repo, self._repos)
        if selection.subset:
            entries = read_subset(selection.subset, self.path)
        else:
            ids = ((repo, task_id) for repo, tasks in self._repos.items() for task_id in tasks)
            entries = [SubsetEntry(repo=repo, task_id=task_id) for repo, task_id in ids]
        entries = [each for each in entries if each.repo in (selection.repos or [each.repo])]
        known = {str(entry.task_id) for entry in entries}
        for task_id in map(str, selection.task_ids):
            if known and task_id not in known:
                raise unknown("task", task_id, known)
        chosen = [entry for entry in entries if selection.covers(entry.repo, entry.task_id)]
        for repo in selection.repos:
            if all(entry.repo != repo for entry in chosen):
                raise InputError(f"No task of {repo} matches the selection ({selection}).")
        return chosen


def read_subset(name: str, dataset: Path) -> list[SubsetEntry]:
    """The subset with this name in the dataset's `subsets/`, or in the file with this path."""
    known = {file.stem: file for file in (dataset / "subsets").glob("*.json")}
    file = known.get(name) or Path(name)
    if file.suffix.lower() not in (".json", ".jsonl"):
        raise unknown("subset", name, known)
    text = read_text(file)
    try:
        match values := _json_values(text):
            case []:
                raise ValueError("it is empty")
            case [list() as entries]:
                values = entries
            case [dict() as whole] if "task_id" not in whole:
                return _Subset.model_validate(whole).tasks
        return _Subset.model_validate({"tasks": values}).tasks  # as `tasks --json` prints them
    except (ValueError, RecursionError) as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{file} is not a subset: {problem}") from None


def _json_values(text: str) -> list[Any]:
    """The one value of a JSON file, or each of a JSONL file."""
    decoder, values, end = json.JSONDecoder(object_pairs_hook=_without_repeats), [], 0
    while start := re.compile(r"\S").search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    return values


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in items).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is there twice")
    return dict(items)


def write_subset(path: Path, pairs: Iterable[Pair]) -> None:
    """Save pairs as a subset file, which `-s` takes by its path or, in `subsets/`, its name."""
    grouped: dict[Task, list[list[int]]] = {}
    for pair in pairs:
        grouped.setdefault(pair.task, []).append(list(pair.ids))
    tasks = [SubsetEntry(repo=t.repo, task_id=t.id, pairs=ids) for t, ids in grouped.items()]
    write_atomically(path, _Subset(tasks=tasks).model_dump_json(indent=1).encode())


class _Merge(BaseModel):
    repo: str
    task_id: int
    f1: int
    f2: int
    has_conflict: bool | None = None


class _Report(BaseModel):
    all_results: list[_Merge]


def reported_conflicts(dataset: Path) -> dict[tuple[str, int, int, int], bool]:
    """By repository, task and two feature ids, the lower first. Without a report it is empty."""
    if not (file := dataset / CONFLICT_REPORT).exists():
        return {}
    try:
        merges = _Report.model_validate_json(read_text(file)).all_results
    except ValidationError as error:
        raise InputError(f"{file} is damaged: {first_problem(error)}") from None
    return {
        (each.repo, each.task_id, min(each.f1, each.f2), max(each.f1, each.f2)): each.has_conflict
        for each in merges
        if each.has_conflict is not None
    }
