"""`task new`: one task, from the changes that the user names."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.authoring import layout
from cooperbench.authoring.drafts import Draft
from cooperbench.authoring.history import Contribution, History, contributions
from cooperbench.authoring.moving import Unfit
from cooperbench.authoring.splitting import Splitter
from cooperbench.authoring.studio import AuthoringContext, Written
from cooperbench.errors import Fault, InputError


@dataclass(frozen=True)
class Named:
    """A change, and the steps in which it was made."""

    change: Contribution
    steps: Sequence[Contribution]


async def from_range(history: History, text: str) -> Named:
    if not (ends := re.fullmatch(r"(.*[^.])\.\.([^.].*)?", text)):
        raise InputError(f"{text!r} is not a range of commits, such as v1.0..main.")
    start, end = await history.commit(ends[1]), await history.commit(ends[2] or "HEAD")
    return await _between(history, start.id, end.id, None)


async def from_commit(history: History, revision: str) -> Named:
    commit = await history.commit(revision)
    if not commit.parents:
        raise InputError(f"{revision} is the first commit, so there is no base before it.")
    log = await history.log(f"{commit.parents[0]}..{commit.id}")
    change = Contribution(commit.parents[0], tuple(log), commit.number)
    return Named(change, _steps(contributions(log[:-1]), commit.number))


async def from_pull_request(studio: AuthoringContext, number: int) -> Named:
    """As it was merged, where the history says so. Otherwise as its branch stands."""
    history = studio.history
    merged = [commit for commit in await history.log("HEAD") if commit.number == number]
    if merged:
        return await from_commit(history, merged[-1].id)
    ref = f"refs/pull/{number}/head"
    try:
        await history.fetch(f"+{ref}:{ref}")
    except Fault as fault:
        raise InputError(
            f"No commit names pull request {number}, and its branch cannot be had. "
            f"Give --range or --commits. {fault}"
        ) from None
    commits = await studio.github.commits(number) if studio.github else []
    start = await history.commit(f"{commits[0]}^" if commits else "HEAD")
    return await _between(history, start.id, (await history.commit(ref)).id, number)


async def _between(history: History, start: str, end: str, number: int | None) -> Named:
    log = await history.log(f"{start}..{end}")
    fork = await history.git.attempt("merge-base", start, end)
    if not log or fork.returncode:
        raise InputError(f"No commits lead from {start[:8]} to {end[:8]}.")
    change = Contribution(fork.stdout.decode().strip(), tuple(log), number)
    return Named(change, _steps(contributions(log), number))


def _steps(found: Sequence[Contribution], number: int | None) -> list[Contribution]:
    return [dataclasses.replace(step, number=step.number or number) for step in found]


async def compose(
    studio: AuthoringContext,
    named: Sequence[Named],
    *,
    base: str | None = None,
    task_id: int | None = None,
    split: bool = True,
) -> Written:
    history = studio.history
    depth = {each.change: await history.ancestors(each.change.before) for each in named}
    first = min(depth, key=depth.__getitem__)
    folder = studio.folder_for(first, task_id)
    layout.refuse_existing(folder)
    bench = await studio.bench((await history.commit(base or first.before)).id, folder)
    drafts: list[Draft] = []
    for change, steps in {each.change: each.steps for each in named}.items():
        if split:
            drafts += await Splitter(studio, bench).features(change, steps)
            continue
        try:
            drafts.append(await bench.prove(await bench.base.draft(change)))
        except Unfit as reason:
            studio.drop(change, str(reason))
    if not (pool := await bench.settle(drafts, studio.drop)):
        raise InputError("No feature is left, for the reasons above, so no task was written.")
    return await studio.write(bench, pool)
