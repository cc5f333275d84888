"""Take snapshots of a seat's sandbox, and make a new sandbox match them."""

import asyncio
import functools
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.agents.journal import CannotResume
from cooperbench.agents.journal.files import Files, Listed, listing_of
from cooperbench.agents.journal.writer import packed
from cooperbench.core.git import ABSENT, SUBMODULE, GitError, Repository
from cooperbench.core.redaction import keys_in, redact
from cooperbench.records.journal import BaseFile, Snapshot, unpack
from cooperbench.sandbox.capture import git_folder
from cooperbench.sandbox.protocol import REPO, SCRATCH, Env, ResourceLimit, Sandbox

NEW_BYTES = 8 << 20  # of the files that one command makes. Past this, bulk is left out
BULK_BYTES = 1 << 20  # a new file or folder that is larger counts as bulk
DIFF_LIMIT = 64 << 20
_SECONDS = 300
_STORE = f"{SCRATCH}/journal"
_HEAD = "HEAD"


@dataclass(frozen=True)
class _Reading:
    """A sandbox as the script found it."""

    tree: str
    refs: dict[str, str]
    left_out: list[str]
    changes: list[tuple[str, str, str]]  # each path, with its mode and its blob before
    removed: list[str]
    diff: bytes
    processes: dict[str, tuple[str, str]]  # by id: the parent's id, and the command
    listing: dict[str, Listed]


class Snapshots:
    """One seat's. No call may overlap another."""

    def __init__(
        self, sandbox: Sandbox, repository: Repository, born: float, variables: Env | None = None
    ) -> None:
        """`born` is a time on this machine at which the sandbox did not exist yet.

        The secrets among its commands' `variables` are kept out of the files that are saved.
        """
        self.followed: list[str] = []  # an agent program's files among the harness's own
        self._sandbox = sandbox
        self._repository = repository
        self._born, self._opened = born, 0
        self._scan = {"BORN": "0", "AGE": "none", "SKIP": ""}
        self._keys = keys_in(variables)
        self._files = Files(self._call, self._keys)
        self._standing: set[str] = set()  # the processes that no command of the agent's started
        self._program: set[str] | None = set()  # an agent program's own. None: still to be read
        # As of the latest snapshot:
        self.processes: list[str] = []
        self._left_out: list[str] = []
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
        base = await self._repository.files(self._repository.base)
        self._files.in_tree = {f"{REPO}/{path}" for path in base if base[path][0] != SUBMODULE}
        await self._install({})
        try:
            if not (probed := await self._run("probe")):
                return False
            now, age, skip = probed.decode().removesuffix("\n").split(" ")
            self._opened = int(now) - 1  # the sandbox's clock need not be this machine's
            born = self._opened - int(time.time() - self._born) - 1
            self._scan = {"BORN": str(born), "AGE": age, "SKIP": skip}
            output = await self._run("open_store; scan; snapshot")
        except ResourceLimit:
            return False  # the seat's first command meets the limit
        if not output:
            return False
        reading = await asyncio.to_thread(_parse, output, self._opened)
        self._refs, self._files.seen = reading.refs, reading.listing
        self._standing = set(reading.processes)
        return reading.tree == self._tree

    def expect_program(self) -> None:
        """What the next reading finds has been started or written by an agent program itself."""
        self._program = None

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
            self._follow_tree([path for path, _, _ in reading.changes], reading.removed)
            files, not_kept = await self._files.changes(reading.listing)
            processes = self._background(reading)
            news = reading.diff, moved, reading.left_out, files, not_kept, self._unknown
            if not any(news) and processes == self.processes:
                return None
            commits = await self._new_commits(reading.refs)
        except ResourceLimit:
            self._unknown = True  # the seat's next command meets the limit
            return Snapshot(tree=None)
        snapshot = Snapshot(
            tree=reading.tree,
            diff=await packed(reading.diff) if reading.diff else None,
            paths=[path for path, _, _ in reading.changes],
            removed=reading.removed,
            base_files=await self._base_files(reading),
            left_out=reading.left_out,
            refs=moved,
            commits=await packed(commits) if commits else None,
            files=files,
            not_kept=not_kept,
            processes=None if processes == self.processes else processes,
        )
        self._note(snapshot)
        return snapshot

    async def restore(self, snapshots: Sequence[Snapshot]) -> None:
        """Move on by `snapshots`. Whatever the sandbox has that differs from them is corrected."""
        self.assume(snapshots)
        if self._unknown:
            return
        if self._left_out:
            escaped = (re.sub(r"[][*?\\ ]", r"\\\g<0>", path) for path in self._left_out)
            await self._write({"info/exclude": os.fsencode("".join(f"/{e}\n" for e in escaped))})
        # The script compares with a tree that the store holds, which the journal's may not be.
        reading = await self._with_tree(await self._read(since="$(<$STORE/tree)"))
        if reading and (written := await self._files.restore(reading.listing)):
            reading = await self._with_tree(await self._read())
            self._files.check(written, reading.listing if reading else {})
        if reading and reading.refs != self._refs:
            await self._reset_history(reading.refs)
            reading = await self._read()
        if not reading or reading.tree != self._tree:
            raise CannotResume("its working tree does not match the journal")
        if reading.refs != self._refs:
            raise CannotResume("its git history does not match the journal")

    async def is_at(self, tree: str | None) -> bool:
        """Whether the working tree is that one. Nothing is corrected."""
        reading = await self._read(since="$(<$STORE/tree)")
        return bool(reading and reading.tree == tree)

    def assume(self, snapshots: Sequence[Snapshot]) -> None:
        """Move on by `snapshots`, whose changes have been made again in the sandbox."""
        for snapshot in snapshots:
            self._note(snapshot)

    async def end_processes(self) -> None:
        """End what commands that were run again have left in the background."""
        for _ in range(5):  # one may start another meanwhile
            reading = await self._read(since="$(<$STORE/tree)")
            if not (reading and (found := self._background(reading))):
                return
            await self._run(f"kill -9 {' '.join(each.split()[0] for each in found)}")

    def take_lost(self) -> list[str]:
        """The files and folders that have not come back. Call it after the last `restore`."""
        if self._unknown:
            raise CannotResume("the journal could not read its working tree")
        return self._files.take_lost()

    def of_the_submission(self, lost: Sequence[str]) -> list[str]:
        """Those of the lost files and folders that a patch would have held, by its names."""
        bulk = {path: Path(REPO, path) for path in self._left_out}
        return [
            name
            for name, path in bulk.items()
            if any(path.is_relative_to(each) or Path(each).is_relative_to(path) for each in lost)
        ]

    async def _with_tree(self, reading: _Reading | None) -> _Reading | None:
        """Make the working tree the journal's. Gives the reading after that."""
        if reading and reading.tree != self._tree:
            await self._write({"pack": await self._objects(whole=False)})
            await self._run("check_out")
            return await self._read()
        return reading

    def _background(self, reading: _Reading) -> list[str]:
        """The processes that commands have left, each as its id and its command line."""
        program = self._program or set()
        # What a finished command leaves is adopted by process 1, whose own helpers look like it.
        parents, found = {"1", *program}, list[str]()
        _, supervisor = reading.processes.get("1", ("", ""))
        others = reading.processes.keys() - self._standing - program
        others = {id for id in others if reading.processes[id][1] != supervisor}
        while children := {id for id in others if reading.processes[id][0] in parents}:
            found += children
            parents, others = children, others - children
        commands = (
            (id, redact(reading.processes[id][1], self._keys)) for id in sorted(found, key=int)
        )
        return [
            f"{id} {'bash' if 'COOPERBENCH_JOB' in line else line[:80]}" for id, line in commands
        ]

    def _follow_tree(self, changed: Sequence[str], removed: Sequence[str]) -> None:
        self._files.in_tree.update(f"{REPO}/{path}" for path in changed)
        self._files.in_tree.difference_update(f"{REPO}/{path}" for path in removed)

    def _note(self, snapshot: Snapshot) -> None:
        self._unknown = snapshot.tree is None
        self._tree = snapshot.tree or self._tree
        self._touched.update(snapshot.paths)
        self._left_out += snapshot.left_out
        self._follow_tree(snapshot.paths, snapshot.removed)
        self._files.note(snapshot)
        if snapshot.processes is not None:
            self.processes = snapshot.processes
        self._refs = {name: id for name, id in (self._refs | snapshot.refs).items() if id}
        if snapshot.diff:
            self._diffs.append(snapshot.diff)
        if snapshot.commits:
            self._commits.append(snapshot.commits)

    async def _read(self, since: str = "$TREE") -> _Reading | None:
        if self._given_up:
            return None
        output = await self._run(f'TREE="{since}"; scan; snapshot')
        if output is None and not self._given_up:
            # The agent has removed objects that the store borrowed, or the store itself.
            await self._install({"pack": await self._objects(whole=True)})
            output = await self._run("open_store; scan; snapshot")
            self._given_up = output is None
        if not output:
            return None
        reading = await asyncio.to_thread(_parse, output, self._opened)
        if self._program is None:
            self._program = reading.processes.keys() - self._standing
            self._files.own = set(reading.listing)
        return reading

    async def _call(self, function: str, files: dict[str, bytes]) -> bytes | None:
        await self._write(files)
        return await self._run(function, gives_up=False)

    async def _install(self, files: dict[str, bytes]) -> None:
        await self._write(
            {**await git_folder(self._repository), **files, "functions": _functions()}
        )

    async def _write(self, files: dict[str, bytes]) -> None:
        await self._sandbox.write({f"{_STORE}/{name}": data for name, data in files.items()})

    async def _run(self, code: str, *, gives_up: bool = True, **variables: str) -> bytes | None:
        """What `code` prints, or None if it fails."""
        limits = {"NEW_BYTES": str(NEW_BYTES), "BULK_BYTES": str(BULK_BYTES)}
        variables |= {**self._scan, "FOLLOWED": " ".join(self.followed)}
        result = await self._sandbox.run(
            f"set -e; . $STORE/functions; {code}",
            env={"LC_ALL": "C", "STORE": _STORE, "TREE": self._tree or "", **limits, **variables},
            timeout=_SECONDS,
            output_limit=DIFF_LIMIT,
        )
        if gives_up and (result.timed_out or result.truncated):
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
            diffs = await asyncio.to_thread(list, map(unpack, self._diffs[applied:]))
            tree = await repository.applied(tree, diffs)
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


def _parse(output: bytes, since: int) -> _Reading:
    scanned, _, output = output.partition(b"\0")
    now, *running = scanned.partition(b"\n//")[0].decode(errors="replace").split("\n")
    processes = {id: (parent, line) for id, parent, line in (e.split(" ", 2) for e in running if e)}
    head, _, rest = output.partition(b"\0\0")
    listing, *left_out, tree = os.fsdecode(head).split("\0")
    current, *lines = listing.removeprefix("refs ").split("\n")
    refs = {name: id for id, _, name in (line.partition(" ") for line in lines if line)}
    if current:
        refs[_HEAD] = current
    raw, _, diff = rest.partition(b"\0\0")
    fields = os.fsdecode(raw).split("\0") if raw else []
    changes, removed = [], []
    for meta, path in zip(fields[::2], fields[1::2], strict=True):
        mode, new_mode, blob, *_ = meta.removeprefix(":").split()
        changes.append((path, mode, blob))
        if new_mode in (ABSENT, SUBMODULE):
            removed.append(path)
    names = [each.removeprefix("left out ") for each in left_out]
    files = listing_of(scanned, since, int(now))
    return _Reading(
        tree.removeprefix("tree "), refs, names, changes, removed, diff, processes, files
    )


@functools.cache
def _functions() -> bytes:
    return Path(__file__).with_suffix(".sh").read_bytes()
