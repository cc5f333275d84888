"""An episode's `origin`, and its pull requests.

Sandboxes reach it with `commands/git-remote-door`. Refs live here in memory, and only packs of
objects reach the host's repository, so there is no config or hook for an agent to write.
"""

import re
from collections.abc import Sequence
from typing import Any

from cooperbench.core.git import GitError, Repository
from cooperbench.records.events import EventLog, Fetched, PullRequestOpened, Pushed
from cooperbench.sandbox.protocol import Reply

_PRIVATE = "Nobody can see this {}: `origin` is yours alone. You submit your working tree.\n"


class Remote:
    def __init__(self, repository: Repository, seats: Sequence[str], log: EventLog) -> None:
        self._repository = repository
        self._log = log
        self._is_private = len(seats) == 1
        self._refs = {f"refs/heads/{name}": repository.base for name in ("main", *seats)}
        self._offered = {repository.base}  # a ref may move between a client's list and its fetch
        self._pull_requests: dict[str, PullRequestOpened] = {}

    def state(self) -> dict[str, Any]:
        return {
            "refs": dict(self._refs),
            "offered": dict.fromkeys(self._offered, True),
            "pull_requests": {seat: pr.model_dump() for seat, pr in self._pull_requests.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        """The repository must have been given the objects again."""
        self._refs, self._offered = dict(state["refs"]), set(state["offered"])
        self._pull_requests = {
            seat: PullRequestOpened(**fields) for seat, fields in state["pull_requests"].items()
        }

    async def git(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        match args:
            case ["list"]:
                lines = [f"{commit} {ref}\n" for ref, commit in self._refs.items()]
                return _print("".join(lines) + "@refs/heads/main HEAD\n")
            case ["fetch", *commits] if set(commits) <= self._offered:
                refs = {ref: commit for ref, commit in self._refs.items() if commit in commits}
                pack = await self._repository.pack(commits)
                self._log.add(Fetched(seat=seat, refs=refs))
                return Reply(0, pack)
            case ["push", ref, commit]:
                if refusal := await self._push(seat, ref, commit, stdin):
                    return _print(f"error {ref} {refusal}\n")
                warns = self._is_private and ref == f"refs/heads/{seat}"
                return Reply(0, f"ok {ref}\n".encode(), _PRIVATE.format("branch") if warns else "")
        return Reply(1, stderr="origin has no such thing.\n")

    async def pull_request(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        match args:
            case ["create", _] if self._is_private:
                return _print(_PRIVATE.format("pull request"))
            case ["create", title]:
                warnings = await self._warnings(seat)
                opened = PullRequestOpened(
                    seat=seat, title=title, body=stdin.decode(errors="replace")
                )
                self._log.add(opened)
                self._pull_requests[seat] = opened
                return _print(f"Opened pull request {seat}: {title}\n{warnings}")
            case ["list"]:
                rows = [f"{name}\t{pr.title}\tOPEN\n" for name, pr in self._pull_requests.items()]
                return _print("".join(rows) or "There are no open pull requests.\n")
            case ["view", name] if pr := self._pull_requests.get(name):
                changed = await self._repository.changes(self._tip(name))
                files = "".join(f"  {change.path}\n" for change in changed)
                return _print(f"title: {pr.title}\nauthor: {name}\nfiles:\n{files}\n{pr.body}\n")
            case ["diff", name] if name in self._pull_requests:
                return Reply(0, await self._repository.diff(self._tip(name)))
        return Reply(1, stderr=f"{' '.join(args[1:])} has no open pull request.\n")

    async def holds(self, seat: str, tree: str | None) -> str:
        """Whether a departing seat's branch has its final work, as a sentence for its teammates."""
        if self._tip(seat) == self._repository.base:
            return f"They pushed nothing: origin/{seat} does not hold their work."
        if await self._repository.line("rev-parse", f"{self._tip(seat)}^{{tree}}") == tree:
            return f"origin/{seat} holds their final work."
        return f"origin/{seat} holds only part of their work: they changed files after pushing."

    def _tip(self, seat: str) -> str:
        return self._refs[f"refs/heads/{seat}"]

    async def _push(self, seat: str, ref: str, commit: str, pack: bytes) -> str | None:
        if ref not in (f"refs/heads/{seat}", f"refs/tags/pr/{seat}"):
            return f"you can push only to your own branch, {seat}"
        if not re.fullmatch("[0-9a-f]{40}", commit):
            return "a branch cannot be deleted"
        try:
            await self._repository.unpack(pack)
        except GitError as error:
            if "No space left" in str(error):
                raise
            return "the objects are damaged"
        if not await self._repository.grows_from_base(commit):
            return "your branch must grow from main"
        self._refs[ref] = commit
        self._offered.add(commit)
        self._log.add(Pushed(seat=seat, ref=ref, commit=commit))
        return None

    async def _warnings(self, seat: str) -> str:
        text = ""
        for name in [name for name in self._pull_requests if name != seat]:
            merged = await self._repository.merge(self._tip(seat), self._tip(name))
            if merged.conflicts:
                text += f"Warning: it conflicts with {name}'s in {', '.join(merged.conflicts)}\n"
        return text


def _print(text: str) -> Reply:
    return Reply(0, text.encode(errors="replace"))
