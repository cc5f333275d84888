"""Rebuild one of an episode's trees from its folder, in a repository on the host."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from cooperbench.core.errors import InputError
from cooperbench.core.git import Repository
from cooperbench.grading import merging, patches
from cooperbench.grading.guards import Guards
from cooperbench.grading.submissions import Submission, read_submission
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.steps import EpisodeSteps
from cooperbench.sandbox.environments.environment import Environment


@dataclass(frozen=True)
class Checkout:
    """What a sandbox is to hold."""

    tree: str
    notes: list[str]  # for the user: how it differs from what they might expect
    conflicts: tuple[str, ...] = ()
    branches: dict[str, str] = field(default_factory=dict)  # each seat's commit


def read_work(
    episode: EpisodeDir, result: EpisodeResult | None, seats: list[str], step: int | None, by: str
) -> dict[str, Submission]:
    """What each of `seats` had made at its end, or when the seat `by` had taken `step` steps."""
    # An episode that is running, or was killed, has a journal but no patches yet.
    needs_journal = step is not None or not all(episode.patch_file(s).exists() for s in seats)
    journal = EpisodeSteps.read(episode) if needs_journal else None
    if step is not None:
        if journal is None:
            raise InputError(
                f"{episode.path} has no step journal, so only its final patches can be opened. "
                "Leave out --step."
            )
        journal = journal.after(by, step)
    return {
        seat: Submission(journal.patch(seat))
        if journal and (step is not None or not episode.patch_file(seat).exists())
        else read_submission(episode, result, seat)
        for seat in seats
    }


async def seat_tree(repository: Repository, seat: str, work: Submission) -> Checkout:
    """A seat's whole tree, with the tests that it wrote."""
    applied = await patches.apply(repository, work.patch, None, as_reference=False)
    if applied.problem:
        raise InputError(f"{seat}'s patch does not apply: {applied.problem}")
    return Checkout(applied.tree, [])


async def merged_tree(
    repository: Repository,
    environment: Environment,
    work: dict[str, Submission],
    rule: str,
    *,
    union: bool,
) -> Checkout:
    """The tree that `rule` merges, after the guards. The markers carry the seats' names."""
    guards = await asyncio.to_thread(Guards, environment)
    notes, branches = [], {}
    for seat, submission in work.items():
        applied = await patches.apply(
            repository, submission.patch, guards, as_reference=rule == "reference"
        )
        if applied.problem:
            raise InputError(
                f"Nothing was merged, because {seat}'s patch does not apply: {applied.problem}"
            )
        if applied.dropped:
            paths = [each.path for each in applied.dropped]
            notes.append(f"Grading drops from {seat}'s patch: {listing(paths)}.")
        parents = submission.history.parents if rule in ("standard", "strict") else ()
        if parents:
            await repository.unpack(submission.history.pack)
        branches[seat] = await repository.commit(applied.tree, parents)
        await repository.run("update-ref", f"refs/heads/{seat}", branches[seat])
    if len(branches) == 1:
        return Checkout(applied.tree, notes, (), branches)

    merged = await merging.merge(repository, list(work), "union" if union else "naive", None)
    if merged.unmerged:
        notes.append(
            f"The merge stopped at {merged.stopped_at}, before {listing(merged.unmerged)}."
        )
    tree = merged.tree
    if not merged.conflicts:
        tree, _ = await guards.filter(repository, tree)
    return Checkout(tree, notes, merged.conflicts, branches)


def listing(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
