"""A new task's folder: its templates, its `source.json`, and writing it safely.

`source.json` says where a task or a feature came from, and who wrote it.
"""

import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import jinja2

from cooperbench.core.errors import InputError
from cooperbench.core.files import remove_tree, write_atomically
from cooperbench.dataset.tasks import SOURCE_FILE, Feature, Task
from cooperbench.records.base import Record

Split = Literal["none", "commits", "tests", "model"]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
    comment_start_string="{##",  # bash has `${#name}`
)
_TEMPLATES.filters["quote"] = shlex.quote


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
    file = feature.path / SOURCE_FILE
    return FeatureSource.read(file) if file.exists() else None


def feature_files(number: int, description: str, gold: bytes, tests: bytes) -> dict[str, bytes]:
    files = {"feature.md": description.encode(), "feature.patch": gold, "tests.patch": tests}
    return {f"feature{number}/{name}": content for name, content in files.items()}


def refuse_existing(folder: Path) -> None:
    if folder.exists() or folder.is_symlink():
        raise InputError(f"{folder} exists, and is left as it is. Move it, or give another --id.")


def write_files(folder: Path, files: Mapping[str, bytes], *, durable: bool = False) -> None:
    for name, content in files.items():
        write_atomically(folder / name, content, durable=durable)


def stage(files: Mapping[str, bytes], folder: Path, scratch: Path, official: bool = False) -> Task:
    """A copy to try out. It has the name of the task at `folder`, and so its environment."""
    copy = Path(tempfile.mkdtemp(dir=scratch), *folder.parts[-2:])
    write_files(copy, files)
    return replace(Task.load(copy), official=official)


def publish(staged: Path, folder: Path) -> None:
    """Copy a staged folder. It appears whole or not at all, and never in place of another."""
    refuse_existing(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    holder = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
    try:
        write_files(holder / "new", contents(staged), durable=True)
        if (runner := holder / "new/runner.sh").exists():
            runner.chmod(0o755)
        (holder / "new").rename(folder)  # fails on a folder that was filled meanwhile
    finally:
        remove_tree(holder)


def contents(folder: Path) -> dict[str, bytes]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def render(template: str, **variables: object) -> str:
    """The Dockerfile, the runner or a prompt, from its strict template."""
    return _TEMPLATES.get_template(f"{template}.jinja").render(variables)
