"""A repository's history, as the contributions that were merged into it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from cooperbench.authoring import paths
from cooperbench.authoring.moving import Mover
from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import locked, remove_tree
from cooperbench.core.git import Change, Repository
from cooperbench.dataset import patchfile
from cooperbench.sandbox.environments import upstream

_NUMBER = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)\s*$")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    authored: datetime
    committed: datetime
    subject: str
    body: str

    @property
    def number(self) -> int | None:
        """Its pull request, by the subjects that GitHub gives to merges and squashes."""
        found = _NUMBER.search(self.subject)
        return int(found[1] or found[2]) if found else None


@dataclass(frozen=True)
class Contribution:
    """What leads from the commit `before` to the last of `commits`."""

    before: str
    commits: tuple[Commit, ...]
    number: int | None = None

    @property
    def after(self) -> str:
        return self.commits[-1].id

    @property
    def written(self) -> datetime:
        """When the first of it may have become public."""
        return min(commit.authored for commit in self.commits)

    @property
    def label(self) -> str:
        return f"{self.after[:8]} {self.commits[-1].subject}"


def clone_url(source: str) -> str:
    """The URL that git clones a path or a URL by."""
    if re.match(r"\w+://|\w+@[\w.-]+:", source):
        if re.match(r"https?://[^/]*@", source):
            raise InputError(
                "The URL holds a user name or a token, which would be written into the task. "
                "Leave it out, and let git's credential helper supply it."
            )
        if re.search(r"[\s\"'&|;$`\\]", source):
            raise InputError(f"{source!r} is not a git URL that a Dockerfile can hold.")
        return source
    path = Path(source).expanduser().resolve()
    if not ((path / ".git").exists() or (path / "objects").is_dir()):
        raise InputError(f"{source} is neither a git URL nor the top folder of a git repository.")
    return path.as_uri()


class GitHistory:
    """The host's clone of a repository. Nothing in it is ever checked out or run."""

    def __init__(self, url: str, clone: Path) -> None:
        self.url = url
        self.git = Repository(clone, "HEAD")
        self.mover = Mover(self.git)
        self._edits: dict[tuple[str, str], list[Change]] = {}
        self._ancestors: dict[str, int] = {}

    @classmethod
    async def open(cls, source: str, cache: Path) -> "GitHistory":
        url = clone_url(source)
        history = cls(url, await upstream.mirror(url, cache, ""))
        if not (await history.git.run("for-each-ref", "--count=1")):
            remove_tree(history.git.path)
            raise InputError(f"{source} has no commits.")
        if await history.git.line("rev-parse", "--is-shallow-repository") == "true":
            remove_tree(history.git.path)
            raise InputError(
                f"{source} is a shallow clone, so its history is cut short. "
                "Run `git fetch --unshallow` in it, or give the repository's URL."
            )
        every = (f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes"))
        await history.fetch("+HEAD:refs/upstream/HEAD", *every)
        await history.git.run("update-ref", "--no-deref", "HEAD", "refs/upstream/HEAD")
        return history

    @property
    def name(self) -> str:
        last = urlsplit(self.url).path.rstrip("/").removesuffix("/.git").rpartition("/")[2]
        return re.sub(r"(%..|[^a-z0-9])+", "_", last.removesuffix(".git").lower()).strip("_")

    def at(self, base: str) -> Repository:
        return Repository(self.git.path, base)

    async def fetch(self, *refspecs: str) -> None:
        """Fetch with the user's own git settings, which hold their mirrors and credentials."""
        fetch = "fetch", "--quiet", "--update-head-ok", "--", self.url, *refspecs
        async with locked(self.git.path.with_suffix(".lock")):
            if problem := await upstream.users_git(f"--git-dir={self.git.path}", *fetch):
                raise Fault(f"Cannot fetch {self.url}: {problem}")

    async def commit(self, revision: str) -> Commit:
        done = await self.git.attempt(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
        )
        if done.returncode:
            raise InputError(f"{self.url} has no commit {revision!r} on a branch or a tag.")
        return (await self.log("-1", done.stdout.decode().strip()))[0]

    async def log(self, *revisions: str) -> list[Commit]:
        """The commits of `git log`, parents first."""
        layout = "--format=%H%x00%P%x00%at%x00%ct%x00%s%x00%b"
        raw = await self.git.run("log", "-z", "--topo-order", "--reverse", layout, *revisions, "--")
        fields = iter(raw.decode(errors="replace").split("\0")[:-1])
        return [
            Commit(id, tuple(parents.split()), _time(authored), _time(committed), subject, body)
            for id, parents, authored, committed, subject, body in zip(*[fields] * 6, strict=True)
        ]

    async def ancestors(self, commit: str) -> int:
        """Count a commit's ancestors, to order commits. A rebase gives many the same date."""
        if commit not in self._ancestors:
            self._ancestors[commit] = int(await self.git.line("rev-list", "--count", commit, "--"))
        return self._ancestors[commit]

    async def edits(self, contribution: Contribution) -> list[Change]:
        key = contribution.before, contribution.after
        if key not in self._edits:
            self._edits[key] = await self.at(contribution.before).changes(contribution.after)
        return self._edits[key]

    async def lines_of_tests(self, contribution: Contribution) -> tuple[int, int]:
        """How many lines a contribution adds to test files, and how many it removes."""
        ends = contribution.before, contribution.after
        listing = os.fsdecode(await self.git.run("diff-tree", "-r", "-z", "--numstat", *ends))
        files = re.findall(r"(\d+)\t(\d+)\t([^\0]*)\0", listing)  # a binary file has no counts
        tests = [(int(new), int(old)) for new, old, path in files if paths.kind(path) == "test"]
        return sum(new for new, _ in tests), sum(old for _, old in tests)

    async def added_lines(
        self, contribution: Contribution, wanted: Callable[[str], object]
    ) -> list[str]:
        """The lines that a contribution adds to the files whose paths are `wanted`."""
        if not (files := [e.path for e in await self.edits(contribution) if wanted(e.path)]):
            return []
        ends = contribution.before, contribution.after
        diff = await self.git.run("--literal-pathspecs", "diff-tree", "-p", *ends, "--", *files)
        return patchfile.added_lines(diff)


def contributions(log: Sequence[Commit]) -> list[Contribution]:
    """Each merged branch as one contribution, and each other commit as one, oldest first.

    A branch that itself received pull requests, such as a release branch, is taken apart.
    """
    order = {commit.id: place for place, commit in enumerate(log)}
    unseen = {commit.id: commit for commit in log}

    def branch(tips: Sequence[str]) -> list[Commit]:
        found, queue = {}, list(tips)
        while queue:
            if (id := queue.pop()) in unseen and id not in found:
                found[id] = unseen[id]
                queue += unseen[id].parents
        return sorted(found.values(), key=lambda commit: order[commit.id])

    def walk(tip: str) -> Iterator[Contribution]:
        line = []
        while tip in unseen:
            line.append(commit := unseen.pop(tip))
            tip = commit.parents[0] if commit.parents else ""
        for commit in reversed(line):
            side = branch(commit.parents[1:])
            if any(each.number and (each.parents[1:] or not commit.number) for each in side):
                for parent in commit.parents[1:]:
                    yield from walk(parent)
            elif commit.parents:
                for each in side:
                    del unseen[each.id]
                yield Contribution(commit.parents[0], (*side, commit), commit.number)

    found = list(walk(log[-1].id)) if log else []
    return sorted(found, key=lambda each: each.commits[-1].committed)


def _time(seconds: str) -> datetime:
    return datetime.fromtimestamp(int(seconds or 0), UTC)
