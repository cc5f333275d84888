"""Working trees outside their sandboxes: as designs hold them, and rebuilt on the host."""

import asyncio
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from cooperbench.core.errors import Fault, InputError
from cooperbench.core.git import Repository
from cooperbench.core.text import listed
from cooperbench.grading import merging, patches
from cooperbench.grading.evidence import Strategy
from cooperbench.grading.guards import Guards
from cooperbench.grading.rules import RULES
from cooperbench.grading.submissions import Submission
from cooperbench.records.rundir import EpisodeDir
from cooperbench.sandbox.capture import attributes
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.protocol import REPO, SCRATCH, Sandbox


@dataclass(frozen=True)
class Tree:
    """What a seat left, or a merge of such trees."""

    submission: Submission = field(repr=False)
    note: str = ""  # what its seat wrote in /workspace/note.md
    conflicts: tuple[str, ...] = ()  # of a merge: the files that hold conflict markers
    stage: EpisodeDir | None = field(default=None, repr=False)  # None: it is a merge

    @property
    def diff(self) -> str:
        """All that it changes in the task's base commit."""
        return self.submission.patch.decode(errors="replace")


@dataclass
class Checkout:
    """One of an episode's trees, rebuilt in a repository on the host."""

    repository: Repository
    tree: str
    notes: list[str] = field(default_factory=list)  # for the user: what they might not expect
    branches: dict[str, str] = field(default_factory=dict)  # each seat's commit
    conflicts: tuple[str, ...] = ()

    @classmethod
    async def of_seat(cls, repository: Repository, seat: str, work: Submission) -> Self:
        """A seat's whole tree, with the tests that it wrote."""
        applied = await patches.apply(repository, work.patch, None, as_reference=False)
        if applied.problem:
            raise InputError(f"{seat}'s patch does not apply: {applied.problem}")
        return cls(repository, applied.tree)

    @classmethod
    async def merged(
        cls,
        repository: Repository,
        environment: Environment,
        work: Mapping[str, Submission],
        rule: str,
        *,
        union: bool,
    ) -> Self:
        """The tree that `rule` merges, after the guards. The markers carry the seats' names."""
        guards = await asyncio.to_thread(Guards, environment)
        notes, branches = [], {}
        for seat, submission in work.items():
            applied = await patches.apply(
                repository, submission.patch, guards, as_reference=RULES[rule].as_reference
            )
            if applied.problem:
                raise InputError(
                    f"Nothing was merged, because {seat}'s patch does not apply: {applied.problem}"
                )
            if paths := [each.path for each in applied.dropped]:
                notes.append(f"Grading drops from {seat}'s patch: {listed(paths)}.")
            parents = submission.history.parents if RULES[rule].merges_history else ()
            if parents:
                await repository.unpack(submission.history.pack)
            branches[seat] = await repository.commit(applied.tree, parents)
            await repository.run("update-ref", f"refs/heads/{seat}", branches[seat])
        if len(branches) == 1:
            return cls(repository, applied.tree, notes, branches)

        strategy: Strategy = "union" if union else "naive"
        merged = await merging.merge(repository, list(work), strategy, None)
        conflicts = merged.conflicts
        while merged.unmerged:  # the seats that are left are merged with the markers
            done = set(work) - set(merged.unmerged)
            so_far = await repository.commit(merged.tree, sorted(done))
            merged = await merging.merge(repository, [so_far, *merged.unmerged], strategy, None)
            conflicts = tuple(dict.fromkeys(conflicts + merged.conflicts))
        tree = merged.tree
        if conflicts:
            notes.append(f"Conflicts: {listed(conflicts)}.")
        else:
            tree, _ = await guards.filter(repository, tree)
        return cls(repository, tree, notes, branches, conflicts)

    async def put_into(self, sandbox: Sandbox) -> None:
        """HEAD stays at the base, so that `git diff` shows all the work."""
        tips = [await self.repository.commit(self.tree), *self.branches.values()]
        await sandbox.write(
            {
                f"{SCRATCH}/tree.pack": await self.repository.pack(tips),
                f"{REPO}/.git/info/attributes": await attributes(self.repository),
            }
        )
        commands = [
            f"git unpack-objects -q <{SCRATCH}/tree.pack",
            f"git read-tree --reset -u {self.tree}",
            "git reset --quiet --intent-to-add",
            *(shlex.join(["git", "branch", *branch]) for branch in self.branches.items()),
        ]
        result = await sandbox.run(" && ".join(commands))
        if result.exit_code != 0:
            raise Fault(f"Cannot put the tree into its sandbox: {result.text.strip()[-500:]}")


async def start_from(tree: Tree, repository: Repository, sandbox: Sandbox) -> None:
    """Make `tree` a sandbox's latest commit, on the history that it had."""
    checkout = await Checkout.of_seat(repository, "The starting tree", tree.submission)
    if (history := tree.submission.history).parents:
        await repository.unpack(history.pack)
    checkout.branches["start"] = await repository.commit(checkout.tree, history.parents)
    await checkout.put_into(sandbox)
    if (result := await sandbox.run("git reset --quiet start --")).exit_code != 0:
        raise Fault(f"Cannot start from an earlier tree: {result.text.strip()[-500:]}")
