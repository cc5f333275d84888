"""Take snapshots of a seat's repository, and make a new sandbox's repository match them."""

import asyncio
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.git import ABSENT, SUBMODULE, GitError, Repository
from cooperbench.journal.errors import CannotResume
from cooperbench.journal.writer import packed
from cooperbench.records.journal import BaseFile, Snapshot, unpack
from cooperbench.records.steps import APPLY
from cooperbench.sandbox.capture import attributes
from cooperbench.sandbox.protocol import SCRATCH, ResourceLimit, Sandbox

NEW_BYTES = 8 << 20  # of the files that one command makes. Past this, bulk is left out
BULK_BYTES = 1 << 20  # a new file or folder that is larger counts as bulk
DIFF_LIMIT = 64 << 20
_SECONDS = 300
_STORE = f"{SCRATCH}/journal"
_HEAD = "HEAD"


@dataclass(frozen=True)
class _Reading:
    """A repository as the script found it."""

    tree: str
    refs: dict[str, str]
    left_out: list[str]
    changes: list[tuple[str, str, str]]  # each path, with its mode and its blob before
    diff: bytes


class Snapshots:
    """One seat's. No call may overlap another."""

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self._sandbox = sandbox
        self._repository = repository
        # As of the latest snapshot:
        self._tree: str | None = None
        self._refs: dict[str, str] = {}
        self._touched: set[str] = set()
        self._diffs: list[str] = []
        self._commits: list[str] = []
        self._on_host = repository.base, 0  # a tree that the host has, and the diffs in it
        self._given_up = False
        self._unknown = False

    async def open(self) -> bool:
        """Start from the base commit and a new sandbox's refs. Tells if the tree is the base's."""
        self._tree = await self._repository.base_tree()
        await self._install({})
        try:
            output = await self._run("open_store; snapshot")
        except ResourceLimit:
            return False  # the seat's first command meets the limit
        if not output:
            return False
        reading = _parse(output)
        self._refs = reading.refs
        return reading.tree == self._tree

    async def take(self) -> Snapshot | None:
        """What has changed since the latest one, if anything has.

        An agent can make its repository unreadable. That costs it only the chance to resume.
        """
        try:
            reading = await self._read()
            if reading is None:
                was_known, self._unknown = not self._unknown, True
                return Snapshot(tree=None) if was_known else None
            moved = {
                name: reading.refs.get(name)
                for name in self._refs | reading.refs
                if self._refs.get(name) != reading.refs.get(name)
            }
            if not (reading.diff or moved or reading.left_out or self._unknown):
                return None
            commits = await self._new_commits(reading.refs)
        except ResourceLimit:
            self._unknown = True  # the seat's next command meets the limit
            return Snapshot(tree=None)
        snapshot = Snapshot(
            tree=reading.tree,
            diff=await packed(reading.diff) if reading.diff else None,
            paths=[path for path, _, _ in reading.changes],
            base_files=await self._base_files(reading),
            left_out=reading.left_out,
            refs=moved,
            commits=await packed(commits) if commits else None,
        )
        self._note(snapshot)
        return snapshot

    async def restore(self, snapshots: Sequence[Snapshot]) -> None:
        """Move on by `snapshots`. Whatever the commands did differently this time is corrected."""
        for snapshot in snapshots:
            self._note(snapshot)
        if self._unknown:
            return
        # The script compares with a tree that the store holds, which the journal's may not be.
        reading = await self._read(since="$(<$STORE/tree)")
        if reading and (reading.tree, reading.refs) == (self._tree, self._refs):
            return
        if reading and reading.tree != self._tree:
            await self._write({"pack": await self._objects(whole=False)})
            await self._run("check_out")
        if reading and reading.refs != self._refs:
            await self._reset_history(reading.refs)
        reading = await self._read()
        if not reading or reading.tree != self._tree:
            raise CannotResume("its working tree does not match the journal")
        if reading.refs != self._refs:
            raise CannotResume("its git history does not match the journal")

    def check_known(self) -> None:
        if self._unknown:
            raise CannotResume("the journal could not read its working tree")

    def _note(self, snapshot: Snapshot) -> None:
        self._unknown = snapshot.tree is None
        self._tree = snapshot.tree or self._tree
        self._touched.update(snapshot.paths)
        self._refs = {name: id for name, id in (self._refs | snapshot.refs).items() if id}
        if snapshot.diff:
            self._diffs.append(snapshot.diff)
        if snapshot.commits:
            self._commits.append(snapshot.commits)

    async def _read(self, since: str = "$TREE") -> _Reading | None:
        if self._given_up:
            return None
        output = await self._run(f'TREE="{since}"; snapshot')
        if output is None and not self._given_up:
            # The agent has removed objects that the store borrowed, or the store itself.
            await self._install({"pack": await self._objects(whole=True)})
            output = await self._run("open_store; snapshot")
            self._given_up = output is None
        return _parse(output) if output else None

    async def _install(self, files: dict[str, bytes]) -> None:
        settings = await attributes(self._repository)
        await self._write({**files, "functions": _functions(), "info/attributes": settings})

    async def _write(self, files: dict[str, bytes]) -> None:
        await self._sandbox.write({f"{_STORE}/{name}": data for name, data in files.items()})

    async def _run(self, code: str, **variables: str) -> bytes | None:
        """What `code` prints, or None if it fails."""
        limits = {"NEW_BYTES": str(NEW_BYTES), "BULK_BYTES": str(BULK_BYTES)}
        result = await self._sandbox.run(
            f"set -e; . $STORE/functions; {code}",
            env={"STORE": _STORE, "TREE": self._tree or "", **limits, **variables},
            timeout=_SECONDS,
            output_limit=DIFF_LIMIT,
        )
        if result.timed_out or result.truncated:
            self._given_up = True  # every later step would be held up in the same way
        return result.output if result.exit_code == 0 and not result.truncated else None

    async def _new_commits(self, refs: dict[str, str]) -> bytes | None:
        known = _tips(self._refs)
        if not (new := _tips(refs) - known):
            return None
        revisions = "".join(f"{line}\n" for line in [*new, *(f"^{tip}" for tip in known)])
        await self._write({"revisions": revisions.encode()})
        return await self._run("commits")

    async def _base_files(self, reading: _Reading) -> dict[str, BaseFile]:
        first = [c for c in reading.changes if c[0] not in self._touched and c[1] != ABSENT]
        files = {}
        blobs = [blob for _, mode, blob in first if mode != SUBMODULE]
        contents = iter(await self._read_blobs(blobs) if blobs else [])
        for path, mode, blob in first:
            content = blob.encode() if mode == SUBMODULE else next(contents)
            files[path] = BaseFile(mode=mode, content=await packed(content))
        return files

    async def _read_blobs(self, blobs: Sequence[str]) -> list[bytes]:
        names = "".join(f"{blob}\n" for blob in blobs).encode()
        output = await self._repository.run("cat-file", "--batch=%(objectsize)", stdin=names)
        contents, position = [], 0
        for _ in blobs:
            start = output.index(b"\n", position) + 1
            size = int(output[position:start])
            contents.append(output[start : start + size])
            position = start + size + 1
        return contents

    async def _objects(self, *, whole: bool) -> bytes:
        """A pack of the latest snapshot's tree: all of it, or what the base commit lacks."""
        repository, (tree, applied) = self._repository, self._on_host
        try:
            async with repository.index(tree) as env:
                for diff in self._diffs[applied:]:
                    await repository.run(
                        *APPLY, stdin=await asyncio.to_thread(unpack, diff), env=env
                    )
                tree = await repository.line("write-tree", env=env)
        except GitError as error:
            raise CannotResume(f"a change in the journal does not apply. {error}") from error
        self._on_host = tree, len(self._diffs)
        revisions = tree if whole else f"{tree}\n^{await repository.base_tree()}"
        return await repository.run(
            "pack-objects", "-q", "--revs", "--stdout", stdin=f"{revisions}\n".encode()
        )

    async def _reset_history(self, found: dict[str, str]) -> None:
        commands = [
            f"update {name} {self._refs[name]}\n" if name in self._refs else f"delete {name}\n"
            for name in found | self._refs
            if name != _HEAD and found.get(name) != self._refs.get(name)
        ]
        files = {f"history/{n:06}": unpack(each) for n, each in enumerate(self._commits)}
        files["moves"] = os.fsencode("".join(commands))
        await self._write(files)
        await self._run("reset_history", HEAD=self._refs.get(_HEAD, ""))


def _tips(refs: dict[str, str]) -> set[str]:
    return {id for id in refs.values() if not id.startswith("ref:")}


def _parse(output: bytes) -> _Reading:
    head, _, rest = output.partition(b"\0\0")
    listing, *left_out, tree = os.fsdecode(head).split("\0")
    current, *lines = listing.removeprefix("refs ").split("\n")
    refs = {name: id for id, _, name in (line.partition(" ") for line in lines if line)}
    if current:
        refs[_HEAD] = current
    raw, _, diff = rest.partition(b"\0\0")
    fields = os.fsdecode(raw).split("\0") if raw else []
    changes = []
    for meta, path in zip(fields[::2], fields[1::2], strict=True):
        mode, _, blob, *_ = meta.removeprefix(":").split()
        changes.append((path, mode, blob))
    names = [each.removeprefix("left out ") for each in left_out]
    return _Reading(tree.removeprefix("tree "), refs, names, changes, diff)


@functools.cache
def _functions() -> bytes:
    return Path(__file__).with_suffix(".sh").read_bytes()
