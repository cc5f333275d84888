"""Select, run and grade."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cooperbench.api.blocking import blocking
from cooperbench.api.options import StrPath, dataset_of, with_pairs
from cooperbench.api.runs import Run, RunStopped, find
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair
from cooperbench.operations import grading
from cooperbench.operations import swap as swapping
from cooperbench.operations import validate as validating
from cooperbench.operations.process import prepare_process
from cooperbench.operations.resolve import selection_of
from cooperbench.operations.run import ReadyRun, prepare_run
from cooperbench.operations.validate import Validation
from cooperbench.records.spec.grading import EvalSpec, GradeSpec, TasksSpec, ValidateSpec
from cooperbench.records.spec.studyfile import study_of
from cooperbench.records.spec.swap import SwapSpec
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.runner import batch
from cooperbench.runner.progress import Progress

Patch = str | bytes | Path  # only a Path names a file


def select(
    *,
    subset: StrPath | None = None,
    repo: str | Sequence[str] | None = None,
    task: int | Sequence[int] | None = None,
    features: Sequence[int] | None = None,
    team_size: int = 2,
    dataset_dir: StrPath = "dataset",
) -> list[Pair]:
    """The pairs that match. What is left out selects everything."""
    spec = TasksSpec.of({"subset": subset, "repo": repo, "task": task, "features": features})
    return Dataset(Path(dataset_dir)).pairs(selection_of(spec), team_size)


async def arun(
    pairs: Iterable[Pair | str] | None = None,
    *,
    study: StrPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Run agents on `pairs`, or on what the options select, as `cooperbench run` does.

    With a `study` file, the options replace its shared keys. If it is cancelled or interrupted it
    first saves the agents' patches. The same call resumes it.
    """
    prepare_process()
    spec = study_of(Path(study) if study else None, with_pairs(options, pairs))
    return await play(await asyncio.to_thread(prepare_run, spec), quiet=quiet)


async def play(ready: ReadyRun, *, quiet: bool) -> Run:
    stop = asyncio.Event()
    with _watching(quiet) as progress:
        playing = asyncio.create_task(ready.play(progress, stop))
        try:
            ended = await asyncio.shield(playing)
        except asyncio.CancelledError:
            stop.set()
            await playing
            raise
    if ended.stopped:
        raise RunStopped(ended.stopped, Run.of(ended.summary))
    return Run.of(ended.summary)


async def aevaluate(run: StrPath, *, quiet: bool = False, **options: Any) -> Run:
    """Grade a run's episodes where they lie, as `cooperbench eval` does."""
    prepare_process()
    spec = EvalSpec.of(options)
    with _watching(quiet) as progress:
        return Run.of(await grading.evaluate(find(run, spec.log_dir), spec, progress))


async def agrade(pair: Pair, *patches: Patch, quiet: bool = False, **options: Any) -> Evaluation:
    """Grade one patch for all of a pair's features, or one for each, by ascending feature id."""
    return (await agrade_many([(pair, patches)], quiet=quiet, **options))[0]


async def agrade_many(
    submissions: Iterable[tuple[Pair, Sequence[Patch]]],
    *,
    quiet: bool = False,
    **options: Any,
) -> list[Evaluation]:
    """Grade many pairs' patches at once. The evaluations come in the same order."""
    entries = [_entry(pair, patches) for pair, patches in submissions]
    if not entries:
        return []
    prepare_process()
    spec, dataset = GradeSpec.of(options), dataset_of(entry.pair for entry in entries)
    assert dataset
    verdicts: list[Evaluation] = []
    progress = Progress() if quiet else Progress(console.say)
    await grading.grade(entries, spec, progress, lambda _, each: verdicts.append(each), dataset)
    return verdicts


async def avalidate(*, quiet: bool = False, **options: Any) -> Validation:
    """Check the selected tasks for defects by running them, as `cooperbench validate` does."""
    prepare_process()
    say = (lambda _: None) if quiet else console.say
    return await validating.validate(ValidateSpec.of(options), say)


async def aswap(*runs: StrPath, name: str, quiet: bool = False, **options: Any) -> Run:
    """Grade each seat with its partner from the other repeats, as `cooperbench swap` does."""
    prepare_process()
    spec = SwapSpec.of({"runs": runs, "name": name, **options})
    with _watching(quiet) as progress:
        return Run.of(await swapping.swap(spec, progress))


swap = blocking(aswap)
validate = blocking(avalidate)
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
    return contextlib.nullcontext(Progress()) if quiet else console.watching()
