"""Take an agent's submission out of its sandbox: the working tree, committed or not.

Only a pack of git objects crosses to the host, which never runs git on the agent's repository.
"""

import asyncio
import os
import posixpath
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from cooperbench.core.errors import Fault
from cooperbench.core.git import ABSENT, SUBMODULE, Change, GitError, Repository
from cooperbench.dataset import patchfile
from cooperbench.sandbox.protocol import SCRATCH, Result, Sandbox, script

# Binary files grow by a quarter in a patch, so this keeps one under the grader's own limit.
NEW_FILES_LIMIT = 48 << 20
# Only for the host's memory: no patch that the grader takes comes near it.
TRACKED_FILES_LIMIT = 1 << 30
_READ_LIMIT = 2 * TRACKED_FILES_LIMIT
_SECONDS = 900
_NO_CONVERSION = b"* -text -eol -crlf -ident -filter !working-tree-encoding\n"
_BULK_FILES = 100  # a new folder with more is kept or left out as one
_HEADER_BYTES = 150  # what a file takes in a patch, besides its content and its name
_NAMED_IN_A_FOLDER = 10
_NAMED = 200


@dataclass(frozen=True)
class Captured:
    tree: str
    left_out: dict[str, str]  # the reason, for each changed file or folder that the tree lacks
    parents: list[str]  # the agent's own commits under the tree, if they were asked for


async def capture(sandbox: Sandbox, repository: Repository, *, history: bool = False) -> Captured:
    """Copy the working tree into `repository`. The sandbox's repository is left as it is."""
    folder = f"{SCRATCH}/snapshot-{secrets.token_hex(4)}"

    async def attempt(stage: str) -> Result:
        command = f". {folder}/snapshot.sh {stage} {repository.base}"
        env = {"LC_ALL": "C", "COOPERBENCH_SNAPSHOT": folder}
        return await sandbox.run(command, timeout=_SECONDS, env=env)

    async def run(stage: str) -> str:
        if (result := await attempt(stage)).exit_code != 0:
            raise Fault(f"Cannot read the working tree: {result.text.strip()[-500:]}")
        return result.text

    async def read(name: str) -> bytes:
        return await sandbox.read(f"{folder}/{name}", _READ_LIMIT) or b""

    async def read_paths(name: str) -> list[str]:
        return [path.removeprefix("./") for path in os.fsdecode(await read(name)).split("\0")[:-1]]

    base = await repository.files(repository.base)
    files = {
        "snapshot.sh": script("snapshot.sh").encode(),
        "base": _joined(f"{mode} {blob}\t{path}" for path, (mode, blob) in base.items()),
        "submodules": _joined(path for path, (mode, _) in base.items() if mode == SUBMODULE),
        **{f"git/{name}": content for name, content in (await git_folder(repository)).items()},
    }
    await sandbox.write({f"{folder}/{name}": content for name, content in files.items()})
    await run("list")
    sizes = dict(
        zip(await read_paths("present"), map(int, (await read("sizes")).split()), strict=True)
    )
    oversize = await asyncio.to_thread(_oversize, sizes, base)
    chosen = [path for path in sizes if path not in oversize]
    if oversize:
        await sandbox.write({f"{folder}/present": _joined(chosen)})
    tree = _ids(await run("pack"))[-1]
    await repository.unpack(await read("tree.pack"))
    changes = await repository.changes(tree)
    copies = await _copies_of_the_patch(repository, changes)
    tree = await repository.edit(tree, [(ABSENT, each.old, each.path) for each in copies])

    kept = {each.path for each in changes if each.new_mode != ABSENT and each not in copies}
    in_submodules = await read_paths("in-submodules")
    # A folder counts if nothing in it does: a file was removed from it.
    explained = {parent[:-1] for path in in_submodules for parent in folders_of(path)}
    reasons = {
        **{path: "git refuses its name" for path in chosen if path not in base},
        **dict.fromkeys(await read_paths("ignored"), "ignored by git"),
        **{path: "inside a submodule" for path in in_submodules if path not in explained},
        **oversize,
        **{each.path: "a copy of the patch itself" for each in copies},
    }
    reasons = {path: reason for path, reason in reasons.items() if path not in kept}
    left_out = await asyncio.to_thread(name_left_out, reasons, {*kept, *base})

    parents = []
    if history and (result := await attempt("history")).exit_code == 0:
        try:
            await repository.unpack(await read("history.pack"))
            parents = [each for each in _ids(result.text) if await repository.grows_from_base(each)]
        except GitError:
            pass  # the agent wrecked its history, so its tree stands on the base
    return Captured(tree, left_out, parents)


async def git_folder(repository: Repository) -> dict[str, bytes]:
    """The files of an empty git folder of our own, with which to read a sandbox's working tree."""
    return {
        "HEAD": b"ref: refs/heads/main\n",
        "config": b"",
        "refs/.keep": b"",
        "objects/info/alternates": b"",
        "info/attributes": await attributes(repository),
    }


async def attributes(repository: Repository) -> bytes:
    """An `info/attributes` under which git takes files as bytes, whatever `.gitattributes` says.

    The exceptions are the files that the base's own attributes converted when they were checked
    out. They are converted back, or they would count as changed on every line.
    """
    paths = _joined(await repository.files(repository.base))
    if b".gitattributes\0" not in paths:
        return _NO_CONVERSION
    async with repository.index(repository.base) as env:
        command = "check-attr", "--cached", "--stdin", "-z", "--all"
        fields = (await repository.run(*command, stdin=paths, env=env)).split(b"\0")[:-1]
    found: dict[bytes, dict[bytes, bytes]] = defaultdict(dict)
    for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        found[path][name] = value

    lines = [_NO_CONVERSION]
    for path, values in found.items():
        pattern = _quoted(b"/" + re.sub(rb"[][*?\\]", rb"\\\g<0>", path))
        if values.get(b"eol") == b"crlf" and values.get(b"text") != b"unset":
            stored = await repository.read(f"{repository.base}:{os.fsdecode(path)}")
            if not re.search(rb"[\r\0]", stored):
                lines.append(b"%s text eol=crlf\n" % pattern)
        if values.get(b"ident") == b"set":
            lines.append(b"%s ident\n" % pattern)
        if (encoding := values.get(b"working-tree-encoding", b"unset")) != b"unset":
            lines.append(b"%s working-tree-encoding=%s\n" % (pattern, encoding))
    return b"".join(lines)


async def _copies_of_the_patch(repository: Repository, changes: list[Change]) -> list[Change]:
    """New files in the top folder that hold a diff of the tree's own changes.

    Agents run `git diff > patch.txt`, as other harnesses ask. Two such files always conflict.
    """
    changed, copies = {each.path for each in changes}, []
    for each in changes:
        if each.old_mode == ABSENT and re.fullmatch(r"[^/]+\.(txt|patch|diff)", each.path):
            text = await repository.read(each.new)
            if text.startswith(b"diff --git ") and not changed.isdisjoint(patchfile.paths(text)):
                copies.append(each)
    return copies


def _oversize(sizes: Mapping[str, int], tracked: Collection[str]) -> dict[str, str]:
    """The changed files that no patch can hold, with the reason. New files never crowd out old."""
    new = {path: size for path, size in sizes.items() if path not in tracked}
    old = {path: size for path, size in sizes.items() if path in tracked}
    return {
        path: f"past the limit of {limit >> 20:,} MB for {kind} files"
        for kind, files, limit in (
            ("new", new, NEW_FILES_LIMIT),
            ("tracked", old, TRACKED_FILES_LIMIT),
        )
        for path in too_large(files, tracked, limit)
    }


def _quoted(pattern: bytes) -> bytes:
    return b'"%s"' % re.sub(rb"[^\w/.-]", lambda found: b"\\%03o" % found[0][0], pattern)


def _joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _ids(output: str) -> list[str]:
    return re.findall(r"^[0-9a-f]{40}$", output, re.MULTILINE)


def folders_of(path: str) -> list[str]:
    """`a/b/c` gives `a/` and `a/b/`."""
    return [path[: end + 1] for end, letter in enumerate(path[:-1]) if letter == "/"]


def too_large(sizes: Mapping[str, int], tracked: Iterable[str], limit: int) -> set[str]:
    """The files to leave out, so that the rest take at most `limit` bytes.

    What an agent wrote is small beside what it installed or built, though single files of it need
    not be. So files are weighed with their like: the rest of a bulk folder such as `node_modules/`,
    or else their neighbours of the same suffix. The lightest go in first.
    """
    weights = {path: size + _HEADER_BYTES + 3 * len(path) for path, size in sizes.items()}
    if sum(weights.values()) <= limit:
        return set()
    bulk = _bulk_folders(sizes) - {folder for path in tracked for folder in folders_of(path)}
    groups = defaultdict(list)
    for path in sorted(weights, key=lambda path: (weights[path], path)):
        by_suffix = f"{posixpath.dirname(path)}/*{posixpath.splitext(path)[1]}"
        group = next((folder for folder in folders_of(path) if folder in bulk), by_suffix)
        groups[group].append(path)
    totals = {group: sum(weights[path] for path in paths) for group, paths in groups.items()}

    left_out, room = set(), limit
    for group in sorted(groups, key=totals.__getitem__):
        if group in bulk and totals[group] > room:
            left_out.update(groups[group])
            continue
        for path in groups[group]:
            if weights[path] > room:
                left_out.add(path)
            else:
                room -= weights[path]
    return left_out


def _bulk_folders(paths: Iterable[str]) -> set[str]:
    """Folders of many files, but not those that only hold such a folder and a few files more."""
    counts = Counter(folder for path in paths for folder in folders_of(path))
    bulk = {folder for folder, count in counts.items() if count > _BULK_FILES}
    holders = {
        parent
        for folder in bulk
        for parent in folders_of(folder)
        if 2 * counts[folder] > counts[parent]
    }
    return bulk - holders


def name_left_out(reasons: Mapping[str, str], kept: Collection[str]) -> dict[str, str]:
    """A reason for each path. A folder with no `kept` file in it stands for many of its own."""
    in_patch = {folder for path in kept for folder in folders_of(path)}
    groups = defaultdict(list)
    for path, reason in sorted(reasons.items()):
        folder = next((each for each in folders_of(path) if each not in in_patch), path)
        groups[folder, reason].append(path)

    named = {}
    for (folder, reason), paths in groups.items():
        if len(paths) > _NAMED_IN_A_FOLDER and folder not in named:
            named[folder] = f"{reason} ({len(paths):,} files)"
        else:
            named |= dict.fromkeys(paths, reason)
    if len(named) <= _NAMED:
        return named
    # Thousands of loose files, such as objects beside their sources: the rarer suffixes are named.
    by_suffix = defaultdict(list)
    for path, reason in named.items():
        by_suffix[posixpath.splitext(path)[1], reason].append(path)
    for (suffix, reason), paths in by_suffix.items():
        if len(paths) > _NAMED_IN_A_FOLDER:
            for path in paths:
                del named[path]
            named[paths[0]] = f"{reason}, with {len(paths) - 1:,} more like it (*{suffix})"
    return named
