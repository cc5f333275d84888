"""Small tasks in the official layout, and patches for them, made with real git."""

import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cooperbench.dataset.catalog import Dataset

GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "t@t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}
DOCKERFILE = """\
FROM {base}
COPY repo /workspace/repo
WORKDIR /workspace/repo
RUN git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm base
{extra}
"""
RUNNER = """\
#!/bin/bash
set -e
cleanup() {{ git reset --hard HEAD; git clean -fdx; }}
trap cleanup EXIT
cd /workspace/repo
cleanup
if [[ -n $2 ]]; then git apply "/patches/$2"; fi
git apply "/patches/$1"
{command}
"""


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Executable:
    content: bytes


def git(folder, *args, check=True):
    command = ["git", "-C", str(folder), "-c", "maintenance.auto=false", *args]
    return subprocess.run(command, env=GIT_ENV, check=check, capture_output=True).stdout


def write_files(folder, files):
    """Text, bytes, a Link, an Executable, or None to remove a file."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        elif isinstance(content, Executable):
            path.write_bytes(content.content)
            path.chmod(0o755)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def diff(base, changes):
    """The patch that makes `changes` to the files `base`."""
    return _diff(tuple(base.items()), tuple(changes.items()))


@functools.cache
def _diff(base, changes):
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "-q", "--template=")
        write_files(folder, dict(base))
        git(folder, "add", "-Af")
        tree = git(folder, "write-tree").decode().strip()
        write_files(folder, dict(changes))
        git(folder, "add", "-Af")
        return git(folder, "diff", "--cached", "--binary", "-M", tree)


def make_task(
    root, name, files, features, command, *, base="python:3-slim", extra="", combined=None
):
    """A task `name`/1. `features` holds (gold changes, test changes) for each feature."""
    folder = Path(root, name, "task1")
    write_files(folder / "repo", files)
    everything = combined or {path: text for gold, _ in features for path, text in gold.items()}
    recipe = {
        "Dockerfile": DOCKERFILE.format(base=base, extra=extra),
        "runner.sh": RUNNER.format(command=command),
        "combined.patch": diff(files, everything),
    }
    for number, (gold, tests) in enumerate(features, 1):
        recipe[f"feature{number}/feature.md"] = f"Build feature number {number}.\n"
        recipe[f"feature{number}/feature.patch"] = diff(files, gold)
        recipe[f"feature{number}/tests.patch"] = diff(files, tests)
    write_files(folder, recipe)
    return Dataset(Path(root)).task(name, 1)


WITH_PYTEST = "COPY site /opt/site\nENV PYTHONPATH=/opt/site\nRUN python -m compileall -q /opt/site"


def bring_pytest(task, *packages):
    """Put a copy of our own pytest where WITH_PYTEST finds it, so that no build needs a network."""
    site = task.path / "site"
    site.mkdir()
    for name in ("pytest", "pluggy"):
        metadata = f"Name: {name}\nVersion: {importlib.metadata.version(name)}\n"
        write_files(site, {f"{name}-0.dist-info/METADATA": metadata})
    for name in (
        "pytest",
        "_pytest",
        "pluggy",
        "iniconfig",
        "packaging",
        "pygments",
        "py",
        *packages,
    ):
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name != "__init__.py":
            shutil.copy(origin, site)
            continue

        def unwanted(folder, names):
            needed = ("__init__.py", "_mapping.py", "python.py", "diff.py")
            lexers = folder.endswith("lexers")
            return [n for n in names if n == "__pycache__" or (lexers and n not in needed)]

        shutil.copytree(origin.parent, site / name, ignore=unwanted)
    return task
