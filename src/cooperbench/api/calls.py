"""Select, run and grade."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

from cooperbench.api.blocking import blocking
from cooperbench.api.options import EvaluateOptions, GradeOptions, RunOptions, StrPath, parsed
from cooperbench.api.runs import Run, RunStopped, find
from cooperbench.cli import cluster, display, grading
from cooperbench.cli import options as given
from cooperbench.cli.run import launch
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Pair
from cooperbench.errors import InputError
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner import batch
from cooperbench.runner.progress import Progress

Patch = str | bytes | Path  # only a Path names a file


def select(
    *,
    subset: StrPath | None = None,
    repo: str | None = None,
    task: int | None = None,
    features: Sequence[int] | None = None,
    team_size: int = 2,
    dataset_dir: StrPath = "dataset",
) -> list[Pair]:
    """The pairs that match. What is left out selects everything."""
    selection = Selection(os.fspath(subset) if subset else None, repo, task, features)
    return Dataset(Path(dataset_dir)).pairs(selection, team_size)


async def arun(
    pairs: Iterable[Pair] | None = None, *, quiet: bool = False, **options: Unpack[RunOptions]
) -> Run:
    """Run agents on `pairs`, or on what the options select, as `cooperbench run` does.

    If it is cancelled or interrupted it first saves the agents' patches. The same call resumes it.
    """
    with parsed("run", options, pairs) as args:
        play = await asyncio.to_thread(launch, args)  # checking a model takes seconds
    stop = asyncio.Event()
    with _watching(quiet) as progress:
        playing = asyncio.create_task(play(progress, stop))
        try:
            ended = await asyncio.shield(playing)
        except asyncio.CancelledError:
            stop.set()
            await playing
            raise
    if ended.stopped:
        raise RunStopped(ended.stopped, Run.of(ended.summary))
    return Run.of(ended.summary)


async def aevaluate(
    run: StrPath, *, quiet: bool = False, **options: Unpack[EvaluateOptions]
) -> Run:
    """Grade a run's episodes where they lie, as `cooperbench eval` does."""
    with parsed("eval", options) as args, _watching(quiet) as progress:
        return Run.of(await grading.evaluating(find(run, args.log_dir), args, progress))


async def agrade(
    pair: Pair, *patches: Patch, quiet: bool = False, **options: Unpack[GradeOptions]
) -> Evaluation:
    """Grade one patch for all of a pair's features, or one for each, by ascending feature id."""
    return (await agrade_many([(pair, patches)], quiet=quiet, **options))[0]


async def agrade_many(
    submissions: Iterable[tuple[Pair, Sequence[Patch]]],
    *,
    quiet: bool = False,
    **options: Unpack[GradeOptions],
) -> list[Evaluation]:
    """Grade many pairs' patches at once. The evaluations come in the same order."""
    entries = [_entry(pair, patches) for pair, patches in submissions]
    if not entries:
        return []
    with parsed("grade", options, [entry.pair for entry in entries]) as args:
        how, runtime = given.grading(args), cluster.runtime(args)
        resolver = await asyncio.to_thread(given.resolver, args)
    verdicts: list[Evaluation] = []
    progress = Progress() if quiet else Progress(display.say)
    await batch.grade_all(
        entries, runtime, how, progress, lambda _, v: verdicts.append(v), resolver
    )
    return verdicts


run = blocking(arun)
evaluate = blocking(aevaluate)
grade = blocking(agrade)
grade_many = blocking(agrade_many)


def _entry(pair: Pair, patches: Sequence[Patch]) -> batch.Entry:
    if isinstance(patches, Patch) or not all(isinstance(each, Patch) for each in patches):
        raise InputError(f"{pair.label} needs a list of patches, each text, bytes or a Path.")
    raw = [p.encode(errors="surrogateescape") if isinstance(p, str) else p for p in patches]
    return batch.Entry.of(pair.task, pair.ids, raw)


def _watching(quiet: bool) -> contextlib.AbstractContextManager[Progress]:
    return contextlib.nullcontext(Progress()) if quiet else display.watching()
