"""`task new`: one task, from the changes that the user names."""

import dataclasses
import re
from collections.abc import Sequence

from cooperbench.authoring import layout, splitting
from cooperbench.authoring.context import AuthoringContext
from cooperbench.authoring.history import Commit, Contribution, GitHistory, contributions
from cooperbench.authoring.spec import NewTaskSpec
from cooperbench.authoring.staging import Staging, WrittenTask
from cooperbench.core.errors import Fault, InputError

NamedChange = tuple[Contribution, Sequence[Contribution]]  # with the steps in which it was made


async def _from_range(history: GitHistory, text: str) -> NamedChange:
    if not (ends := re.fullmatch(r"(.*[^.])\.\.([^.].*)?", text)):
        raise InputError(f"{text!r} is not a range of commits, such as v1.0..main.")
    start, end = await history.commit(ends[1]), await history.commit(ends[2] or "HEAD")
    return await _between(history, start.id, end.id, None)


async def _from_commit(history: GitHistory, revision: str) -> NamedChange:
    commit = await history.commit(revision)
    if not commit.parents:
        raise InputError(f"{revision} is the first commit, so there is no base before it.")
    log = await history.log(f"{commit.parents[0]}..{commit.id}")
    change = Contribution(commit.parents[0], tuple(log), commit.number)
    return change, _steps(log[:-1], commit.number)


async def _from_pull_request(context: AuthoringContext, number: int) -> NamedChange:
    """A pull request as it was merged, if the history names it, or else as its branch stands."""
    history = context.history
    merged = [commit for commit in await history.log("HEAD") if commit.number == number]
    if merged:
        return await _from_commit(history, merged[-1].id)
    ref = f"refs/pull/{number}/head"
    try:
        await history.fetch(f"+{ref}:{ref}")
    except Fault as fault:
        raise InputError(
            f"No commit names pull request {number}, and its branch cannot be had. "
            f"Give --range or --commits. {fault}"
        ) from None
    commits = await context.github.commits(number) if context.github else []
    start = await history.commit(f"{commits[0]}^" if commits else "HEAD")
    return await _between(history, start.id, (await history.commit(ref)).id, number)


async def _between(history: GitHistory, start: str, end: str, number: int | None) -> NamedChange:
    log = await history.log(f"{start}..{end}")
    fork = await history.git.attempt("merge-base", start, end)
    if not log or fork.returncode:
        raise InputError(f"No commits lead from {start[:8]} to {end[:8]}.")
    change = Contribution(fork.stdout.decode().strip(), tuple(log), number)
    return change, _steps(log, number)


def _steps(log: Sequence[Commit], number: int | None) -> list[Contribution]:
    return [dataclasses.replace(step, number=step.number or number) for step in contributions(log)]


async def compose(context: AuthoringContext, spec: NewTaskSpec) -> WrittenTask:
    history = context.history
    named = [await _from_pull_request(context, number) for number in spec.pr]
    named += [await _from_commit(history, revision) for revision in spec.commits]
    if spec.range:
        named.append(await _from_range(history, spec.range))
    depth = {change: await history.ancestors(change.before) for change, _ in named}
    first = min(depth, key=depth.__getitem__)
    folder = context.folder_for(first, spec.id)
    layout.refuse_existing(folder)
    staging = await Staging.on(
        context, (await history.commit(spec.base or first.before)).id, folder
    )
    drafts = []
    for change, steps in dict(named).items():
        drafts += await splitting.features(staging, change, None if spec.no_split else steps)
    if not (sound := await staging.check_together(drafts)):
        raise InputError("No feature is left, for the reasons above, so no task was written.")
    return await staging.publish(sound)
