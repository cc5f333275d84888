"""A task, its features, and the pairs drawn from them, in the official folder layout."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.core.files import digest, read_text

CONFLICT_REPORT = "gold_conflict_report.json"  # only the official dataset has one
SOURCE_FILE = "source.json"  # only a task or a feature that this package made has one
_TASK_FILES = ("Dockerfile", "runner.sh", "combined.patch")
_FEATURE_FILES = ("feature.md", "feature.patch", "tests.patch")


@dataclass(frozen=True)
class Feature:
    """A description, hidden tests and a gold patch."""

    id: int
    path: Path

    @property
    def description(self) -> str:
        return read_text(self.path / "feature.md")

    @property
    def gold_patch(self) -> bytes:
        return (self.path / "feature.patch").read_bytes()

    @property
    def tests_patch(self) -> bytes:
        return (self.path / "tests.patch").read_bytes()


@dataclass(frozen=True, eq=False)
class Task:
    """A repository at a base commit, with a pool of features."""

    repo: str
    id: int
    path: Path
    features: Mapping[int, Feature]
    revision: str | None = None  # of the dataset, where it is known
    official: bool = False  # its dataset shows this, so a copy elsewhere has to be told

    @classmethod
    def load(cls, path: Path, revision: str | None = None) -> "Task":
        features = {id: Feature(id, folder) for id, folder in numbered(path, "feature").items()}
        in_official_dataset = bool(revision) or (path.parent.parent / CONFLICT_REPORT).exists()
        official = in_official_dataset and not (path / SOURCE_FILE).exists()
        number = int(path.name.removeprefix("task"))
        task = cls(path.parent.name, number, path, features, revision, official)
        for file in task._files():
            if not file.is_file():
                raise InputError(f"Task {task.label} is broken: {file} is missing.")
            if not file.stat().st_size:
                raise InputError(f"Task {task.label} is broken: {file} is empty.")
            if file.suffix != ".patch":
                read_text(file)  # refuses what is not UTF-8
        if not features:
            raise InputError(f"Task {task.label} is broken: {path} has no feature<n> folder.")
        return task

    def _files(self) -> list[Path]:
        return [self.path / name for name in _TASK_FILES] + [
            feature.path / name for feature in self.features.values() for name in _FEATURE_FILES
        ]

    @property
    def label(self) -> str:
        return f"{self.repo}/{self.id}"

    @property
    def dataset_dir(self) -> Path:
        return self.path.parent.parent

    @property
    def image(self) -> str:
        """The official name of this task's published image."""
        return f"akhatua/cooperbench-{repo_slug(self.repo)}:task{self.id}"

    @functools.cached_property
    def dockerfile(self) -> str:
        return read_text(self.path / "Dockerfile")

    @functools.cached_property
    def runner(self) -> str:
        return read_text(self.path / "runner.sh")

    @property
    def combined_patch(self) -> bytes:
        return (self.path / "combined.patch").read_bytes()

    @functools.cached_property
    def checksum(self) -> str:
        """Changes with anything in the task that could change a score."""
        return digest(*(file.read_bytes() for file in self._files()))

    def pair(self, ids: Sequence[int]) -> "Pair":
        if missing := [each for each in ids if each not in self.features]:
            have = ", ".join(map(str, self.features))
            raise InputError(f"Task {self.label} has no feature {missing[0]}. It has {have}.")
        if len(set(ids)) != len(ids):
            raise InputError(f"A feature is named twice in {','.join(map(str, ids))}.")
        return Pair(self, tuple(self.features[each] for each in sorted(ids)))


@dataclass(frozen=True)
class Pair:
    """The features drawn from one task for one attempt, by ascending id."""

    task: Task
    features: tuple[Feature, ...]

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(feature.id for feature in self.features)

    @property
    def label(self) -> str:
        return f"{self.task.label}/{','.join(map(str, self.ids))}"


def repo_slug(repo: str) -> str:
    return repo.replace("_task", "").replace("_", "-")


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    """The subfolders named `<prefix><number>`, in the order of their numbers.

    One that is nearly so named is an error, since it would be left out unseen.
    """
    found: dict[int, Path] = {}
    for child in sorted(each for each in folder.iterdir() if each.is_dir()):
        if match := re.fullmatch(rf"{prefix}([0-9]+)", child.name):
            if (twin := found.setdefault(int(match[1]), child)) != child:
                raise InputError(f"{twin} and {child} have the same number. Rename one.")
        elif match := re.match(rf"\s*{prefix}s?[\W_]*(\d+)", child.name, re.IGNORECASE):
            raise InputError(
                f"{child} would be left out. Name it {prefix}{int(match[1])}, or move it away."
            )
    return dict(sorted(found.items()))
