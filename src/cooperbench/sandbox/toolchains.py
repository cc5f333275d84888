"""Find this machine's nearest match for the toolchain of an official language image."""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cooperbench.core.errors import InputError


@dataclass(frozen=True)
class Toolchain:
    description: str  # only the version, until `find` completes it
    paths: Sequence[str] = ()  # what a sandbox must see
    bins: Sequence[str] = ()  # what goes on its PATH
    env: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()


def find(reference: str, recipe: str) -> Toolchain:
    """The toolchain for an image such as `python:3.11-slim`. `recipe` is the Dockerfile's text."""
    name, _, tag = reference.partition("@")[0].rpartition("/")[2].partition(":")
    wanted = match[0] if (match := re.match(r"\d+(\.\d+)?", tag)) else ""
    finders = {"golang": _go, "node": _node, "rust": _rust}
    if name == "python":
        tools = _python(wanted, with_pip="pip" in recipe)
    elif name in finders:
        tools = finders[name]()
    else:
        return Toolchain(f"no toolchain, standing in for {reference}")
    note = "" if _matches(tools.description, wanted) else f", standing in for {wanted}"
    return replace(tools, description=f"{name} {tools.description}{note}")


def _matches(version: str, wanted: str) -> bool:
    return not wanted or f"{version}.".startswith(f"{wanted}.")


def _output(program: str, *args: str) -> list[str]:
    """The lines that a program prints, or none if it is absent or fails."""
    try:
        done = subprocess.run([program, *args], capture_output=True, text=True, cwd="/")
    except OSError:
        return []
    return [] if done.returncode else done.stdout.splitlines()


def _query(program: str, *args: str) -> list[str]:
    """As `_output`, for a program that the task cannot do without."""
    if not (lines := _output(program, *args)):
        raise InputError(f"--env host needs a working `{program}` on PATH for this task.")
    return lines


def _folders_in(prefix: str) -> list[str]:
    """An installation's programs and libraries. Its prefix may be someone's home."""
    names = ("bin", "include", "lib", "lib64", "libexec")
    return [path for name in names if os.path.isdir(path := os.path.join(prefix, name))]


@dataclass(frozen=True)
class Python:
    version: str
    executable: str
    prefix: str


def python_at_hand(wanted: str) -> Python | None:
    """An installed Python of a version such as `3.12`: ours, one on PATH, or one of pyenv's."""
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    candidates = [sys.executable, f"python{wanted}"]
    candidates += glob.glob(f"{glob.escape(pyenv)}/versions/{wanted}.*/bin/python")
    code = (
        "import os, sys; real = os.path.realpath; print(sys.version.split()[0], "
        "real(sys._base_executable), real(sys.base_prefix), sep='\\n')"
    )
    answers = (_output(candidate, "-I", "-c", code) for candidate in candidates)
    return next((Python(*each) for each in answers if each and _matches(each[0], wanted)), None)


def _python(wanted: str, *, with_pip: bool) -> Toolchain:
    python = python_at_hand(wanted) or python_at_hand("")
    assert python
    flag = "" if with_pip else "--without-pip "
    venv = f"{shlex.quote(python.executable)} -m venv {flag}/opt/venv"
    # Without UV_PYTHON, `uv pip install --system` would pass over a virtual environment.
    env = {"UV_PYTHON": "/opt/venv/bin/python"}
    return Toolchain(python.version, _folders_in(python.prefix), ["/opt/venv/bin"], env, [venv])


def _go() -> Toolchain:
    version, root = _query("go", "env", "GOVERSION", "GOROOT")
    root = os.path.realpath(root)
    links = [os.path.realpath(path) for path in Path(root).glob("*") if path.is_symlink()]
    links += [os.path.realpath(path) for path in Path(root).glob("bin/*")]
    program = os.path.realpath(shutil.which("go") or "go")
    env = {"GOROOT": root, "GOPATH": "/go", "GOTOOLCHAIN": "local"}
    paths = list(dict.fromkeys([root, program, *links]))
    return Toolchain(version.removeprefix("go"), paths, [os.path.dirname(program)], env)


def _node() -> Toolchain:
    version, program = _query("node", "-p", "process.versions.node + '\\n' + process.execPath")
    prefix = str(Path(program).parent.parent)
    env = {"NPM_CONFIG_PREFIX": "/opt/npm"}
    return Toolchain(version, _folders_in(prefix), ["/opt/npm/bin", f"{prefix}/bin"], env)


def _rust() -> Toolchain:
    version = _query("rustc", "--version")[0].split()[1]
    prefix = os.path.realpath(_query("rustc", "--print", "sysroot")[0])
    return Toolchain(version, _folders_in(prefix), [f"{prefix}/bin"])
