"""Follow the files that a seat's git tree does not hold, and put them back in a new sandbox.

They are all the rest of its sandbox: `.git`, ignored files, `/tmp`, the home folder, and whatever
it changes of the image. Of the tree's own files, only the mode and the time are kept here.
"""

import asyncio
import io
import os
import posixpath
import shlex
import stat
import tarfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple

from cooperbench.agents.journal import deltas
from cooperbench.records.journal import FileChange, Snapshot, pack, unpack
from cooperbench.sandbox.capture import folders_of, too_large
from cooperbench.sandbox.protocol import REPO, SCRATCH

STEP_BYTES = 16 << 20  # of the files that one step changes. Past this, the bulk is not kept
SEAT_BYTES = 32 << 20  # of the journal. Past this, a step may change only SMALL_BYTES
SMALL_BYTES = 256 << 10
_ENTRY_BYTES = 100  # of the journal, for a file besides its name and its content
_NAMED_IN_A_FOLDER = 10
_AFTER_NAME = "/\n"  # no name holds a slash
_KINDS = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}

# Runs a function of `snapshots.sh` with these files in its store. None: it failed.
Call = Callable[[str, dict[str, bytes]], Awaitable[bytes | None]]


class Listed(NamedTuple):
    """A file as the scan found it."""

    mode: int
    size: int
    mtime: int
    owner: tuple[int, int]
    stamp: str | None  # any change gives it another. None: it is too new for that to be sure


class _File(NamedTuple):
    mode: int
    mtime: int
    owner: tuple[int, int]
    content: bytes | None  # of a link, its target; of a folder, its names. None: the tree has it


class Files:
    def __init__(self, call: Call, keys: Iterable[str]) -> None:
        """In the journal, a number stands in for each of `keys`, which a file may hold."""
        self.in_tree: set[str] = set()  # by absolute path, like all here
        self.own: set[str] = set()  # the running agent program's, which a restore leaves there
        self.not_kept: set[str] = set()
        self.seen: dict[str, Listed] = {}  # as they were when they last matched the journal
        self._call = call
        ordered = enumerate(sorted(keys, key=lambda key: (-len(key), key)))
        self._stand_ins = {key.encode(): b"\0[key %d]\0" % number for number, key in ordered}
        self._files: dict[str, _File] = {}  # it also has those since deleted: see `_exists`
        self._within: dict[str, set[str]] = {}  # the paths in each of them
        self._missing: set[str] = set()  # what a restore could not bring back
        self._due: set[str] = set()  # noted, and not yet restored
        self._bytes = 0

    async def changes(
        self, listing: Mapping[str, Listed]
    ) -> tuple[dict[str, FileChange], list[str]]:
        """What differs from the journal, and the files and folders that are too large to keep."""
        changed = {
            path: each
            for path, each in listing.items()
            if not self._is_unchanged(path, each) and not _inside(path, self.not_kept)
        }
        room = max(SMALL_BYTES, min(STEP_BYTES, SEAT_BYTES - self._bytes))
        bulk = await asyncio.to_thread(self._bulk, changed, room)
        changed = {path: each for path, each in changed.items() if not _inside(path, bulk)}
        wanted = [path for path in changed if path not in self.in_tree]
        contents = await self._read(wanted, changed) if wanted else {}
        if contents is None:  # they grew meanwhile
            contents, bulk = {}, bulk | self._bulk(changed, 0)
        files = {
            path: _File(each.mode, each.mtime, each.owner, contents.get(path))
            for path, each in changed.items()
            if path in contents or path in self.in_tree
        }
        self.seen = {p: each for p, each in listing.items() if p in files or p not in changed}
        return await asyncio.to_thread(self._differences, files), sorted(bulk)

    def note(self, snapshot: Snapshot) -> None:
        """Take in a snapshot of the journal's."""
        for path, change in snapshot.files.items():
            content = None
            if change.content is not None:
                content = deltas.patched(self._hidden(self._content(path)), unpack(change.content))
                for key, stand_in in self._stand_ins.items():
                    content = content.replace(stand_in, key)
            self._files[path] = _File(change.mode, change.mtime, change.owner, content)
            names = (
                os.fsdecode(content or b"").split(_AFTER_NAME) if stat.S_ISDIR(change.mode) else []
            )
            self._within[path] = {posixpath.join(path, name) for name in names[:-1]}
            self._bytes += _ENTRY_BYTES + len(path) + len(change.content or "")
        self._due.update(snapshot.files)
        if bulk := set(snapshot.not_kept):  # half of a build would be worse than none of it
            self._files = {p: file for p, file in self._files.items() if not _inside(p, bulk)}
        self.not_kept = {path for path in self.not_kept | bulk if self._exists(path)}

    async def restore(self, listing: Mapping[str, Listed]) -> list[str]:
        """Make the sandbox's files the journal's. Gives those that were written, for `check`."""
        files = {
            path: file
            for path, file in self._files.items()
            if (path in self._due or not self._is_unchanged(path, listing.get(path)))
            and self._exists(path)
        }
        self._due.clear()
        if not files:
            return []
        folders = [path for path, file in files.items() if stat.S_ISDIR(file.mode)]
        present = _names(await self._call("make_way", {"folders": _joined(folders)}) or b"")
        removed = [
            path
            for path, file in files.items()
            if file.content is not None and not stat.S_ISDIR(file.mode)
        ]
        for folder in (each for each in folders if not each.startswith(f"{SCRATCH}/")):
            absent = self._within[folder] - present[folder] - self.in_tree - self.not_kept
            self._missing |= (absent := absent - files.keys())
            # If it lacks something, it may be of another build, which needs what it has instead.
            if not absent or _inside(folder, {REPO}):
                removed += sorted(present[folder] - self._within[folder] - self.own)
        given = {
            "removed": _joined(removed),
            "files.tar": await asyncio.to_thread(_archive, files),
            "attributes": _attributes(files),
        }
        await self._call("put_back", given)
        return list(files)

    def check(self, written: Iterable[str], listing: Mapping[str, Listed]) -> None:
        """`listing` is the sandbox just after a restore."""
        for path in written:
            found, file = listing.get(path), self._files[path]
            if found:
                self.seen[path] = found
            has_bytes = file.content is not None and not stat.S_ISDIR(file.mode)
            if has_bytes and (found and found.size) != len(self._content(path)):
                self._missing.add(path)

    def take_lost(self) -> list[str]:
        """What has not come back. From here on, the journal follows it as it is."""
        lost = sorted(path for path in self.not_kept | self._missing if self._exists(path))
        self.not_kept, self._missing = set(), set()
        return lost

    def _is_unchanged(self, path: str, found: Listed | None) -> bool:
        return bool(found and found.stamp and self.seen.get(path) == found)

    def _exists(self, path: str) -> bool:
        """Whether every folder above a path had it, when the journal last saw that folder."""
        while path != "/":
            folder = posixpath.dirname(path)
            if folder in self._files and path not in self._within[folder]:
                return False
            path = folder
        return True

    def _content(self, path: str) -> bytes:
        file = self._files.get(path)
        return (file and file.content) or b""

    def _hidden(self, content: bytes) -> bytes:
        for key, stand_in in self._stand_ins.items():
            content = content.replace(key, stand_in)
        return content

    def _bulk(self, changed: Mapping[str, Listed], room: int) -> set[str]:
        """What to leave out, for the rest to fit. In the repository that is a whole folder."""
        sizes = {
            f"{path}/." if stat.S_ISDIR(each.mode) else path: each.size * stat.S_ISREG(each.mode)
            for path, each in changed.items()
            if path not in self.in_tree
        }
        if not (large := too_large(sizes, self.in_tree, room)):
            return set()
        kept = [path for path, file in self._files.items() if not stat.S_ISDIR(file.mode)]
        kept += [path for path in sizes if path not in large and not path.endswith("/.")]
        outside = (path for path in kept if not path.startswith(f"{REPO}/"))
        in_use = {folder for path in (*self.in_tree, *outside) for folder in folders_of(path)}
        groups = defaultdict(set)
        for path in large:
            folders = folders_of(path)[2:]  # never all of one such as /tmp
            groups[next((each[:-1] for each in folders if each not in in_use), path)].add(path)
        bulk = set()
        for place, paths in groups.items():
            is_one = place.startswith(f"{REPO}/") or len(paths) > _NAMED_IN_A_FOLDER
            bulk |= {place} if is_one else paths
        return {path for path in bulk if not path.endswith("/.")}

    async def _read(
        self, paths: list[str], listed: Mapping[str, Listed]
    ) -> dict[str, bytes] | None:
        """The contents of those that are still as they were listed, in kind."""
        folders = [path for path in paths if stat.S_ISDIR(listed[path].mode)]
        others = [path for path in paths if not stat.S_ISDIR(listed[path].mode)]
        given = {"folders": _joined(folders), "wanted": _joined(others)}
        if (output := await self._call("contents", given)) is None:
            return None
        names, _, archive = output.partition(b"//\0")
        present, contents = _names(names), {}
        for folder in folders:
            lines = (posixpath.basename(path) + _AFTER_NAME for path in sorted(present[folder]))
            contents[folder] = os.fsencode("".join(lines))
        try:
            with tarfile.open(fileobj=io.BytesIO(archive + bytes(1024)), ignore_zeros=True) as tar:
                for member in tar:
                    path = f"/{member.name}"
                    kind = tarfile.REGTYPE if member.islnk() else member.type
                    if path in listed and kind == _KINDS[stat.S_IFMT(listed[path].mode)]:
                        file = None if member.issym() else tar.extractfile(member)
                        contents[path] = file.read() if file else os.fsencode(member.linkname)
        except (tarfile.TarError, KeyError):
            return None
        return contents

    def _differences(self, files: Mapping[str, _File]) -> dict[str, FileChange]:
        changes = {}
        for path, file in files.items():
            old = self._files.get(path)
            if old and stat.S_ISDIR(file.mode):  # its time alone is not worth an entry
                old = old._replace(mtime=file.mtime)
            if file != old:
                content = None
                if file.content is not None:
                    before, after = map(self._hidden, (self._content(path), file.content))
                    content = pack(deltas.patch(before, after))
                changes[path] = FileChange(**{**file._asdict(), "content": content})
        return changes


def listing_of(scanned: bytes, since: int, now: int) -> dict[str, Listed]:
    """The files that have changed since that time, from the lines that `scan` printed."""
    listing = {}
    for line in os.fsdecode(scanned).removesuffix("\n").split("\n//")[1:]:
        mode, size, mtime, user, group, inode, ctime, _, clock, _, path = line.split(" ", 10)
        if int(ctime) >= since and stat.S_IFMT(int(mode, 16)) in _KINDS:
            # BusyBox gives whole seconds, so a second change within one would not show.
            is_sure = not clock.endswith(".000000000") or int(ctime) < now
            stamp = f"{inode} {ctime} {clock}" if is_sure else None
            owner = int(user), int(group)
            listing[path] = Listed(int(mode, 16), int(size), int(mtime), owner, stamp)
    return listing


def _inside(path: str, places: set[str]) -> bool:
    return bool(places) and any(each[:-1] in places for each in folders_of(f"{path}/."))


def _joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _names(output: bytes) -> dict[str, set[str]]:
    """The paths that `find` printed, by their folder."""
    present = defaultdict(set)
    for path in os.fsdecode(output).split("\0")[:-1]:
        present[posixpath.dirname(path)].add(path)
    return present


def _archive(files: Mapping[str, _File]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, file in sorted(files.items()):
            if file.content is None or path == "/":
                continue
            entry = tarfile.TarInfo(path[1:])
            entry.type, entry.mode = _KINDS[stat.S_IFMT(file.mode)], stat.S_IMODE(file.mode)
            entry.mtime, (entry.uid, entry.gid) = file.mtime, file.owner
            if entry.issym():
                entry.linkname = os.fsdecode(file.content)
            entry.size = len(file.content) * entry.isreg()
            archive.addfile(entry, io.BytesIO(file.content))
    return buffer.getvalue()


def _attributes(files: Mapping[str, _File]) -> bytes:
    """Bash code that gives the tree's files their modes and times, which git does not keep."""
    commands = defaultdict(list)
    for path, file in files.items():
        if file.content is None and stat.S_ISREG(file.mode):
            commands[f"chmod {stat.S_IMODE(file.mode):o}"].append(path)
            commands[f"touch -c -d @{file.mtime}"].append(path)
    lines = (
        f"printf '%s\\0' {shlex.join(paths)} | xargs -0 {code}\n"
        for code, paths in commands.items()
    )
    return os.fsencode("".join(lines))
