"""`source.json`, in a task's folder and in each feature's: where it came from, and who wrote it."""

from typing import Literal

from cooperbench.dataset.tasks import Feature
from cooperbench.records.base import Record

FILE = "source.json"
Split = Literal["none", "commits", "tests", "model"]


class SourceCommit(Record):
    id: str
    subject: str
    authored_at: str
    committed_at: str


class Licence(Record):
    declared: str | None  # as the repository's manifest names it
    files: list[str]  # copied from the base commit into the task's folder


class TaskSource(Record):
    repository: str
    base: SourceCommit
    language: str | None
    licence: Licence
    harness: str
    created_at: str


class FeatureSource(Record):
    written_by: Literal["upstream", "model"]  # the gold patch and the tests
    description: Literal["draft", "model"]
    model: str | None = None
    split: Split = "none"
    pull_request: int | None = None
    commits: list[SourceCommit] = []
    conflicts_with: list[int] = []  # the earlier features whose gold patches conflict with its own
    # The earlier features whose gold patches fail when merged with its own. None: not recorded.
    needs_coordination_with: list[int] | None = None


def source_of(feature: Feature) -> FeatureSource | None:
    """The official tasks have none."""
    file = feature.path / FILE
    return FeatureSource.read(file) if file.exists() else None
