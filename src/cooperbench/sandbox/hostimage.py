"""`--env host`: a stand-in for a Dockerfile's FROM image, made of this machine's own programs.

It shows `/usr` and one language's toolchain. Everything else is new and nearly empty.
"""

import contextlib
import functools
import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.sandbox.protocol import Image

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_STAND_INS = "/opt/host/bin"
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
# The parts of /etc that programs need and that hold no secret.
_ETC = (
    *("alternatives", "ca-certificates", "crypto-policies", "fonts", "ld.so.*", "mime.types"),
    *("os-release", "pki/ca-trust", "pki/tls/cert*", "protocols", "services", "terminfo"),
    *("ssl/cert*", "ssl/openssl.cnf"),
)
_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_PACKAGE_MANAGER = """#!/bin/sh
echo "--env host uses this machine's system packages, and skips: ${0##*/} $*" >&2
"""


def bare(layer: Path) -> Image:
    """An image with this machine's `/usr` and no toolchain."""
    root = layer / "root"
    for folder in ("etc", "root", "run", "tmp", "var/tmp", "var/lib", "usr", _STAND_INS[1:]):
        (root / folder).mkdir(parents=True)
    for folder in ("tmp", "var/tmp"):
        (root / folder).chmod(0o1777)
    for name, content in _FILES.items():
        (root / name).write_text(content)
    for name in ("apt-get", "apt", "apk", "dnf", "yum"):
        (stand_in := root / _STAND_INS[1:] / name).write_text(_PACKAGE_MANAGER)
        stand_in.chmod(0o755)
    shown = []
    folders = [f"/{name}" for name in _PROGRAM_FOLDERS]
    folders += [f"/usr/{name}" for name in (*_PROGRAM_FOLDERS, "include", "libexec", "share")]
    for path in (*folders, "/usr/local"):
        if os.path.islink(path):
            (root / path[1:]).symlink_to(os.readlink(path))
        elif os.path.isdir(path):
            shown.append(path)
    env = {"PATH": f"{_STAND_INS}:{SYSTEM_PATH}", "LANG": "C.UTF-8"}
    return Image(identity="host", layers=[str(layer)], env=env, host_paths=shown)


def standing_in_for(reference: str, layer: Path, recipe: str) -> Image:
    """An image with this machine's nearest match for the toolchain that `reference` has."""
    image = bare(layer)
    for pattern in _ETC:
        for path in glob.glob(f"/etc/{pattern}"):
            _copy(path, layer / "root" / path[1:])
    # An ordinary user cannot change what root owns, even in an overlay. Copies in our own layer
    # hand over the folders that Dockerfiles write to, and the two files that they replace.
    for path, part in writable_parts().items():
        (layer / part).mkdir()
        for child in Path(path).iterdir():
            if child.is_dir() and not child.is_symlink():
                (layer / part / child.name).mkdir()
        for pattern in ("python", "python*/EXTERNALLY-MANAGED"):
            for file in Path(path).glob(pattern):
                if not file.is_dir():
                    _copy(str(file), layer / part / file.relative_to(path))
    tools = find_toolchain(reference, recipe)
    extra = [path for path in tools.paths if not _inside(path, image.host_paths)]
    return Image(
        identity=f"host: {tools.description}",
        layers=image.layers,
        env={**image.env, **tools.env, "PATH": ":".join([_STAND_INS, *tools.bins, SYSTEM_PATH])},
        host_paths=[*image.host_paths, *(path for path in extra if not _inside(path, extra))],
        setup=list(tools.setup),
    )


@functools.cache
def writable_parts() -> dict[str, str]:
    """The host's folders that get an overlay, each with its name in a layer.

    The kernel refuses to overlay a folder that has a mount beneath it. That one is read-only.
    """
    table = Path("/proc/self/mounts").read_text(errors="replace")
    mounted = [line.split()[1] for line in table.splitlines()]
    return {
        path: path[1:].replace("/", "-")
        for path in ("/usr/bin", "/usr/lib", "/usr/local")
        if os.path.isdir(path) and not any(_inside(mount, [path]) for mount in mounted)
    }


def hidden_within(shown: Sequence[str], private: Sequence[Path]) -> Iterator[str]:
    """What must be covered up inside the `shown` folders."""
    for path in map(str, private):
        if _inside(path, shown) and path not in ("/usr/local/bin", "/usr/local/lib"):
            yield path
    yield from _installed_packages(tuple(shown))


@functools.cache
def _installed_packages(shown: tuple[str, ...]) -> list[str]:
    """The host's Python packages may hold a later release of the task's repository."""
    libraries = [path for path in shown if os.path.basename(path) in ("lib", "lib64")]
    if "/usr/local" in shown:
        libraries += ["/usr/local/lib", "/usr/local/lib64"]
    patterns = [f"{glob.escape(folder)}/python*/*-packages" for folder in libraries]
    return sorted({os.path.realpath(path) for each in patterns for path in glob.glob(each)})


def _inside(path: str, folders: Sequence[str]) -> bool:
    return any(path.startswith(f"{folder}/") for folder in folders)


def _copy(source: str, target: Path) -> None:
    """Copy as much as this user may read."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(PermissionError, shutil.Error):
        if os.path.isdir(source) and not os.path.islink(source):
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy(source, target, follow_symlinks=False)


@dataclass(frozen=True)
class Toolchain:
    description: str  # only the version, until `find_toolchain` completes it
    paths: Sequence[str] = ()  # what a sandbox must see
    bins: Sequence[str] = ()  # what goes on its PATH
    env: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()


def find_toolchain(reference: str, recipe: str) -> Toolchain:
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
