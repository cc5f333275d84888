"""Find this machine's own copies of a task's code, which `--env host` must not show.

A later release of the repository holds the answers. A copy is known by the name that one of the
repository's manifests gives, or by having the source files of one of its folders, so a vendored
copy under another name is found too. What the task's toolchain is made of stays.
"""

import asyncio
import collections
import contextlib
import functools
import json
import marshal
import os
import re
import threading
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from cooperbench.core.files import digest, write_atomically
from cooperbench.core.git import Repository
from cooperbench.sandbox.protocol import Image

_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "package.json", "go.mod", "Cargo.toml")
_DECLARED_NAME = r"""^(module +|( *"name" *:| *name *=) *["']?)[-@./[:alnum:]_]+"""
_SOURCE = re.compile(r".+\.(py[ci]?|[cm]?[jt]sx?|go|rs)|package\.json")
_ZIPS = (".whl", ".egg", ".zip", ".pyz", ".pex")
_ARCHIVES = (*_ZIPS, ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".crate")
# Packages, and stores whose content has no names. They are hidden whatever the task.
_STORES = re.compile(r".*/((site|dist)-packages|[^/]*\.git|_cacache|http-v2|share/doc)")
_IN_ANY_FOLDER = {
    "__init__",
    "__main__",
    "conf",
    "conftest",
    "index",
    "lib",
    "main",
    "mod",
    "package",
}
_ENOUGH_FILES = 4  # in common, for a folder of another name to be a copy

# Each folder's source files and archives. A zip file's folders are listed beneath its path.
_Listing = dict[str, list[str]]
_listings: dict[str, _Listing] = {}
_listing_lock = threading.Lock()
_hidden: dict[tuple[str, str], list[str]] = {}  # by image and base commit


async def hide(image: Image, repository: Repository, cache: Path) -> Image:
    """`image` with every copy of the repository's code in its host folders hidden."""
    if (key := (image.model_dump_json(), repository.base)) not in _hidden:
        _hidden[key] = await _outermost_copies(image, repository, cache)
    return image.model_copy(update={"hidden": _hidden[key]})


async def _outermost_copies(image: Image, repository: Repository, cache: Path) -> list[str]:
    manifests = [f":(glob)**/{name}" for name in _MANIFESTS]
    declared = await repository.attempt(
        "grep", "-hoE", "-m1", _DECLARED_NAME, repository.base, "--", *manifests
    )
    names = {
        _plain(re.sub(r"/v\d+$", "", re.split("[ \"'=]", line)[-1]))
        for line in os.fsdecode(declared.stdout).splitlines()
    }
    own = _by_folder(await repository.files(repository.base))
    found = await asyncio.to_thread(lambda: set(_copies(image, own, names, cache / "host")))
    return sorted(path for path in found if found.isdisjoint(map(str, Path(path).parents)))


def _copies(image: Image, own: _Listing, names: set[str], store: Path) -> Iterator[str]:
    own_files = {folder: _stems(files) for folder, files in own.items()}
    holders = collections.defaultdict(list)
    for folder, stems in own_files.items():
        for stem in stems:
            holders[stem].append(folder)

    def is_like_our_own(folder: str, files: list[str]) -> bool:
        shared = collections.Counter(own for stem in _stems(files) for own in holders.get(stem, ()))
        return any(
            count * 2 >= len(own_files[own])
            and (count >= _ENOUGH_FILES or _plain(own) == _plain(folder))
            for own, count in shared.items()
        )

    telling = names | holders.keys()
    tools = tuple(f"{path}/" for path in _toolchain(image))
    needed = {*image.host_paths, *image.env["PATH"].split(":")}
    needed.update(str(parent) for path in tools for parent in Path(path).parents)
    for top in image.host_paths:
        with _listing_lock:
            if top not in _listings:
                _listings[top] = _listing(top, store)
        for folder, files in _listings[top].items():
            archive, zipped, _ = folder.partition("//")
            if not files:
                yield folder
            elif f"{folder}/".startswith(tools) or telling.isdisjoint(_words(folder, *files)):
                continue
            elif names.isdisjoint(map(_plain, folder[len(top) :].split("/"))) and not (
                is_like_our_own(folder, files)
            ):
                named = (name for name in files if _plain(name) in names)
                yield from (archive if zipped else f"{folder}/{name}" for name in named)
            elif folder in needed:
                yield from (f"{folder}/{name}" for name in files)
            else:
                yield archive


def _toolchain(image: Image) -> Iterator[str]:
    """The folders of source that the task's own Python, Go or npm runs on."""
    if python := re.match(r"host: python (\d+\.\d+)", image.identity):
        yield "/usr/share/python-wheels"  # Debian's `venv` takes pip from there
        for path in (*image.host_paths, "/usr/local/lib"):
            yield f"{path}/python{python[1]}"
    if "GOROOT" in image.env:
        yield from map(os.path.realpath, Path(image.env["GOROOT"]).iterdir())
    if image.identity.startswith("host: node"):
        programs = [Path(folder, "npm") for folder in image.env["PATH"].split(":")]
        packages = [path.resolve().parent.parent for path in programs if path.is_symlink()]
        for package in packages:  # Debian keeps npm's dependencies beside it
            yield str(package)
            with contextlib.suppress(OSError, ValueError):
                for name in json.loads((package / "package.json").read_bytes()).get(
                    "dependencies", ()
                ):
                    beside = packages[0].parent / name
                    if beside not in packages and not (package / "node_modules" / name).exists():
                        packages.append(beside)


def _listing(top: str, store: Path) -> _Listing:
    """What lies beneath `top`, with no files for a store. It is kept until a folder changes."""
    saved = store / digest(top)
    with contextlib.suppress(OSError, EOFError, ValueError):
        changed, listing = cast(tuple[dict[str, int], _Listing], marshal.loads(saved.read_bytes()))
        if all(os.stat(folder).st_ctime_ns == then for folder, then in changed.items()):
            return listing
    changed, listing = {}, {}
    for folder, folders, names in os.walk(top):
        if _STORES.fullmatch(folder):
            listing[folder], folders[:] = [], []
            continue
        with contextlib.suppress(OSError):
            changed[folder] = os.stat(folder).st_ctime_ns
        if files := [name for name in names if name.endswith(_ARCHIVES) or _SOURCE.fullmatch(name)]:
            listing[folder] = files
        for path in (f"{folder}/{name}" for name in files if name.endswith(_ZIPS)):
            with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
                inside = _by_folder(archive.namelist())
                listing |= {f"{path}//{name}": files for name, files in inside.items()}
    write_atomically(saved, marshal.dumps((changed, listing)), durable=False)
    return listing


def _by_folder(paths: Iterable[str]) -> _Listing:
    listing: _Listing = {}
    for folder, name in map(os.path.split, paths):
        if _SOURCE.fullmatch(name):
            listing.setdefault(folder, []).append(name)
    return listing


@functools.cache
def _words(folder: str, *files: str) -> set[str]:
    """Every name by which a folder could be known for a copy. Most have none of a task's."""
    return {*map(_plain, [*folder.split("/"), *files]), *_stems(files)}


def _stems(files: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in files} - _IN_ANY_FOLDER


@functools.cache
def _plain(path: str) -> str:
    """A package's name without its version: `a-b` for `x/A_b-1.0.whl`, `a.b@v1` or `a_b.py`."""
    name = re.sub(
        r"[-@]v?\d+\..*|\.(py[ci]?|[cm]?js|pyz|pex|zip|tgz|tar\..*)$", "", path.rpartition("/")[2]
    )
    return re.sub(r"[-_.]+", "-", name).lower()
