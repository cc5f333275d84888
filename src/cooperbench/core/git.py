"""Git plumbing on the host, in bare repositories that only the harness writes.

None of the user's git settings, hooks or variables has any effect here.
"""

import asyncio
import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cooperbench.core.errors import Fault, InputError

OLDEST_GIT = (2, 38)  # `merge-tree --write-tree`
# The modes of a tree's entries. ABSENT is for a file that one side of a change does not have.
ABSENT, FILE, EXECUTABLE, LINK, SUBMODULE = "000000", "100644", "100755", "120000", "160000"
APPLY = ("apply", "--cached", "--whitespace=nowarn")
Files = Mapping[str, tuple[str, str]]  # the mode and the blob of each path
_Env = Mapping[str, str] | None

_ENV = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "LC_ALL": "C",
    # A fixed identity and date make a commit's id a function of its content.
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "cooperbench"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "cooperbench@localhost"),
    **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z"),
}


@functools.cache
def executable() -> str:
    """The host's git, checked once for its age."""
    needed = f"git {'.'.join(map(str, OLDEST_GIT))} or newer"
    if not (path := shutil.which("git")):
        raise InputError(f"git is not installed. Install {needed}.")
    version = subprocess.run([path, "version"], capture_output=True, text=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        raise InputError(f"This machine has {version}. Install {needed}.")
    return path


def is_damaged(path: Path) -> bool:
    """Whether a power cut has emptied a file of a bare repository. git never mends that itself."""
    files = [path / "HEAD", path / "config", *path.glob("shallow"), *path.glob("objects/*/*")]
    for file in files:
        with suppress(FileNotFoundError):  # another process may be writing here
            if not file.name.startswith("tmp_") and not file.stat().st_size:
                return True
    return False


@functools.lru_cache(64)
def _answers_about(commit: str) -> dict[tuple[str, ...], bytes]:
    """A commit never changes, so what git has said of it holds in every repository."""
    return {}


class GitError(Fault):
    """A git command failed."""


@dataclass(frozen=True)
class Change:
    """One path that differs between two trees."""

    path: str
    old_mode: str
    new_mode: str
    old: str
    new: str


@dataclass(frozen=True)
class Merged:
    """A merge's tree. Conflicted files are in it, with markers."""

    tree: str
    conflicts: tuple[str, ...]


class Repository:
    """A bare repository that holds a task's base commit, without its history."""

    def __init__(self, path: Path, base: str) -> None:
        self.path = path
        self.base = base

    @classmethod
    def create(cls, path: Path, base: str, borrow: Path | None = None) -> "Repository":
        """Make one, or open it if it is there. It reads the objects of `borrow` as its own."""
        if not (path / "HEAD").exists():
            (path / "objects/info").mkdir(parents=True, exist_ok=True)
            (path / "refs").mkdir(exist_ok=True)
            (path / "config").write_text("[core]\n\tbare = true\n")
            (path / "shallow").write_text(f"{base}\n")
            if borrow:
                objects = os.path.relpath(borrow / "objects", path / "objects")
                (path / "objects/info/alternates").write_text(f"{objects}\n")
            (path / "HEAD").write_text("ref: refs/heads/main\n")
        return cls(path, base)

    async def attempt(
        self, *args: str, stdin: bytes = b"", env: _Env = None
    ) -> subprocess.CompletedProcess[bytes]:
        return await asyncio.to_thread(
            subprocess.run,
            [executable(), *args],
            input=stdin,
            capture_output=True,
            cwd=self.path,
            env={**_ENV, "GIT_DIR": ".", **(env or {})},
            start_new_session=True,  # Ctrl-C must not reach the git that is saving a patch
        )

    async def run(self, *args: str, stdin: bytes = b"", env: _Env = None) -> bytes:
        done = await self.attempt(*args, stdin=stdin, env=env)
        if done.returncode:
            raise GitError(f"git {args[0]}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    async def line(self, *args: str, stdin: bytes = b"", env: _Env = None) -> str:
        return (await self.run(*args, stdin=stdin, env=env)).decode().strip()

    async def base_tree(self) -> str:
        return (await self._ask_once("rev-parse", f"{self.base}^{{tree}}")).decode().strip()

    async def _ask_once(self, *args: str) -> bytes:
        """Git's answer to a question about the base alone."""
        answers = {} if self.base == "HEAD" else _answers_about(self.base)
        if args not in answers:
            answers[args] = await self.run(*args)
        return answers[args]

    @asynccontextmanager
    async def index(self, tree: str) -> AsyncIterator[dict[str, str]]:
        """A temporary index that holds `tree`, as the `env` for further commands."""
        with tempfile.TemporaryDirectory(prefix="index-", dir=self.path) as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            await self.run("read-tree", tree, env=env)
            yield env

    async def edit(self, tree: str, entries: Iterable[tuple[str, str, str]]) -> str:
        """`tree` with each (mode, blob, path) put in. The mode ABSENT removes a path."""
        listing = b"".join(os.fsencode(f"{mode} {blob}\t{path}\0") for mode, blob, path in entries)
        if not listing:
            return tree
        async with self.index(tree) as env:
            command = "update-index", "--replace", "-z", "--index-info"
            await self.run(*command, stdin=listing, env=env)
            return await self.line("write-tree", env=env)

    async def applied(self, tree: str, patches: Iterable[bytes]) -> str:
        """`tree` after each of git's own diffs in turn. Raises GitError if one does not apply."""
        async with self.index(tree) as env:
            for patch in patches:
                await self.run(*APPLY, stdin=patch, env=env)
            return await self.line("write-tree", env=env)

    async def files(self, tree: str) -> Files:
        ask = self._ask_once if tree == self.base else self.run
        listing = os.fsdecode(await ask("ls-tree", "-r", "-z", tree))
        entries = re.findall(r"(\d+) \w+ (\w+)\t([^\0]+)\0", listing)
        return {path: (mode, blob) for mode, blob, path in entries}

    async def changes(self, tree: str) -> list[Change]:
        """What `tree` changes in the base. A rename is a removal and an addition."""
        raw = await self.run("diff-tree", "-r", "-z", "--no-renames", self.base, tree)
        fields = os.fsdecode(raw).split("\0")
        return [
            Change(path, *meta[1:].split()[:4])
            for meta, path in zip(fields[:-1:2], fields[1::2], strict=True)
        ]

    async def diff(self, tree: str) -> bytes:
        """The patch that turns the base into `tree`, binary files included."""
        return await self.run("diff-tree", "-p", "--binary", self.base, tree)

    async def has(self, name: str) -> bool:
        return not (await self.attempt("cat-file", "-e", name)).returncode

    async def read(self, blob: str) -> bytes:
        return await self.run("cat-file", "blob", blob)

    async def file(self, tree: str, path: str) -> bytes | None:
        done = await self.attempt("cat-file", "blob", f"{tree}:{path}")
        return None if done.returncode else done.stdout

    async def write(self, content: bytes) -> str:
        return await self.line("hash-object", "-w", "--stdin", stdin=content)

    async def commit(self, tree: str, parents: Sequence[str] = ()) -> str:
        flags = [flag for parent in parents or [self.base] for flag in ("-p", parent)]
        return await self.line("commit-tree", *flags, "-m", "submission", tree)

    async def merge(self, ours: str, theirs: str, *, union: bool = False) -> Merged:
        """Merge two commits. A union merge keeps both sides of each conflicting text hunk."""
        attributes = Path(__file__).with_name("union.gitattributes") if union else os.devnull
        done = await self.attempt(
            *("-c", f"core.attributesFile={attributes}"),
            *("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs),
        )
        tree, *paths = os.fsdecode(done.stdout).split("\0")
        if done.returncode not in (0, 1) or not tree:
            raise GitError(f"git merge-tree: {done.stderr.decode(errors='replace').strip()}")
        # A clash of directory renames conflicts without naming any file.
        conflicts = tuple(path for path in paths if path) or (".",)
        return Merged(tree, conflicts if done.returncode else ())

    async def pack(self, tips: Iterable[str], known: Iterable[str] = ()) -> bytes:
        """Every object of `tips` that the base and the `known` commits lack."""
        revisions = [*tips, *(f"^{commit}" for commit in (self.base, *known))]
        listing = "".join(f"{revision}\n" for revision in revisions).encode()
        return await self.run("pack-objects", "-q", "--revs", "--stdout", stdin=listing)

    async def unpack(self, pack: bytes) -> None:
        await self.run("unpack-objects", "-q", stdin=pack)

    async def grows_from_base(self, commit: str) -> bool:
        """Whether `commit` descends from the base, and all its objects are here."""
        descends = await self.attempt("merge-base", "--is-ancestor", self.base, commit)
        whole = await self.attempt("rev-list", "--objects", "--quiet", commit, f"^{self.base}")
        return descends.returncode == whole.returncode == 0
