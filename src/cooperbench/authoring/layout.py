"""Write a task's folder. It appears whole or not at all, and never in place of another."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.core.files import remove_tree, write_atomically
from cooperbench.dataset.tasks import Task


def feature_files(number: int, description: str, gold: bytes, tests: bytes) -> dict[str, bytes]:
    files = {"feature.md": description.encode(), "feature.patch": gold, "tests.patch": tests}
    return {f"feature{number}/{name}": content for name, content in files.items()}


def refuse_existing(folder: Path) -> None:
    if folder.exists() or folder.is_symlink():
        raise InputError(f"{folder} exists, and is left as it is. Move it, or give another --id.")


def write_files(folder: Path, files: Mapping[str, bytes], *, durable: bool = False) -> None:
    for name, content in files.items():
        write_atomically(folder / name, content, durable=durable)


def stage(files: Mapping[str, bytes], folder: Path, scratch: Path) -> Task:
    """A copy to try out. It has the name of the task at `folder`, and so its environment."""
    copy = Path(tempfile.mkdtemp(dir=scratch), *folder.parts[-2:])
    write_files(copy, files)
    return Task.load(copy)


def publish(staged: Mapping[str, bytes], folder: Path) -> None:
    refuse_existing(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    holder = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
    try:
        write_files(holder / "new", staged, durable=True)
        if (runner := holder / "new/runner.sh").exists():
            runner.chmod(0o755)
        (holder / "new").rename(folder)  # fails on a folder that was filled meanwhile
    finally:
        remove_tree(holder)


def contents(folder: Path) -> dict[str, bytes]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
