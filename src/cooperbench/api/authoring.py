"""Make tasks from a git history, and add features to them."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import datetime
from pathlib import Path

from cooperbench.agents.models.meter import Account, Meter
from cooperbench.authoring import layout
from cooperbench.authoring.composing import compose
from cooperbench.authoring.context import AuthoringContext, WrittenTask
from cooperbench.authoring.github import GitHub
from cooperbench.authoring.growing import Grower
from cooperbench.authoring.history import GitHistory
from cooperbench.authoring.mining import Miner
from cooperbench.authoring.model import AuthoringModel
from cooperbench.authoring.moving import Mover, Unfit
from cooperbench.authoring.spec import (
    AuthoringOptions,
    GrowSpec,
    HistoryOptions,
    MineSpec,
    NewTaskSpec,
)
from cooperbench.authoring.validator import first_defect
from cooperbench.core.errors import CooperBenchError, FatalFault, InputError
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import SAMPLE, Dataset, Selection
from cooperbench.grading.validation import validate
from cooperbench.records.events import EventLog
from cooperbench.report.tables import dollars
from cooperbench.runner.runtime import grading_of, model_of, price_of, runtime_of
from cooperbench.sandbox.processes import scratch_folder

Say = Callable[[str], None]
_REPOSITORIES_AT_ONCE = 4  # their builds and suites wait for a core as ever


async def new_task(spec: NewTaskSpec, say: Say, show_cost: Say) -> WrittenTask:
    names_changes = spec.pr or spec.range or spec.commits
    if link := re.fullmatch(r"(https?://.+)/pull/(\d+)(/\w*)?([#?].*)?", spec.source):
        if names_changes:
            raise InputError("That URL names a pull request. Give the repository's URL instead.")
        spec = spec.model_copy(update={"source": f"{link[1]}.git", "pr": (int(link[2]),)})
    elif not names_changes:
        raise InputError("Name the changes with --pr, --range or --commits.")
    async with _contexts(spec, say, show_cost) as open_context:
        return await compose(await open_context(spec.source, say), spec)


async def mine_tasks(
    spec: MineSpec, say: Say, show_cost: Say
) -> dict[str, Miner | CooperBenchError]:
    """Each repository's result, or what stopped it. One repository alone raises that instead."""
    sources = list(dict.fromkeys(spec.source))
    results: dict[str, Miner | CooperBenchError] = {}
    owners: dict[Path, str] = {}

    async def mine(source: str) -> Miner:
        prefix = f"{source}: " if len(sources) > 1 else ""
        context = await open_context(source, lambda text: say(prefix + text))
        if (owner := owners.setdefault(context.folder, source)) != source:
            raise InputError(f"{owner} has the same name. Mine this one apart, with --name.")
        miner = Miner(context, spec)
        await miner.find_pools()
        if not spec.dry_run:
            await miner.mine()
        return miner

    async def attempt(source: str) -> None:
        try:
            results[source] = await mine(source)
        except CooperBenchError as error:
            if len(sources) == 1 or isinstance(error, FatalFault):
                raise
            results[source] = error
            say(f"{source} is given up: {error}")

    async with _contexts(spec, say, show_cost) as open_context:
        await for_each(sources, attempt, _REPOSITORIES_AT_ONCE)
    return {source: results[source] for source in sources}


async def grow_task(spec: GrowSpec, say: Say, show_cost: Say) -> WrittenTask | None:
    """The task with its new feature, or None if no attempt was kept."""
    task, *others = Dataset(spec.dataset_dir).tasks(Selection(repo=spec.repo, task=spec.task))
    if others:
        raise InputError(f"{len(others) + 1} tasks match. Name one with -r and -t.")
    if task.path.is_relative_to(SAMPLE.resolve()):
        raise InputError("The bundled sample is part of the package. Copy it, and grow the copy.")
    # A task of the user's own has no published image.
    runtime = runtime_of(spec, "dockerfile" if (task.path / layout.SOURCE_FILE).exists() else None)
    with _metered(spec, spec.model, show_cost) as meter:
        async with (
            scratch_folder(runtime.cache, "local") as scratch,
            runtime.grader(grading_of(spec), say) as grader,
        ):
            collector = await grader.collector(task)
            if reason := first_defect(await validate(collector, list(task.features.values()), 1)):
                raise InputError(f"{task.label} must pass `validate` before it can grow. {reason}")
            grower = Grower(collector.environment, grader, meter, spec.step_limit, scratch, say)
            for attempt in range(1, spec.attempts + 1):
                try:
                    return await grower.attempt(meter.log.path.with_name(f"attempt{attempt}"))
                except Unfit as unfit:
                    say(f"Attempt {attempt} is not kept: {unfit}")
    return None


@contextlib.contextmanager
def _metered(spec: AuthoringOptions, name: str, show_cost: Say) -> Iterator[Meter]:
    """Meter the model `name`. What it was asked and what it cost are kept however the work ends."""
    model = model_of(spec, name, price_of(spec))
    if spec.max_cost and not model.priced:
        raise InputError(f"{name} has no known price, which --max-cost needs. Give --price.")
    folder = spec.log_dir / "authoring" / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder.mkdir(parents=True)
    account = Account(cap=spec.max_cost or None)
    try:
        yield Meter.unlimited(model, EventLog(folder / "events.jsonl"), account)
    finally:
        cost = None if account.unpriced_calls else account.spent
        show_cost(f"Cost: {dollars(cost)}. Logs: {folder}")


@contextlib.asynccontextmanager
async def _contexts(
    spec: HistoryOptions, say: Say, show_cost: Say
) -> AsyncIterator[Callable[[str, Say], Awaitable[AuthoringContext]]]:
    """Gives a function that opens a repository. All of them share one grader and one meter."""
    runtime = runtime_of(spec, "dockerfile")
    with _metered(spec, spec.model, show_cost) if spec.model else contextlib.nullcontext() as meter:
        async with (
            scratch_folder(runtime.cache, "local") as scratch,  # outlives the suites that read it
            runtime.grader(grading_of(spec), say) as grader,
        ):

            async def open_context(source: str, say: Say) -> AuthoringContext:
                history = await GitHistory.open(source, runtime.cache)
                # Never an official task's name, which would bring that task's published image.
                name = spec.name or f"{history.name or 'repo'}_mined_task"
                return AuthoringContext(
                    history=history,
                    mover=Mover(history.git),
                    folder=spec.dataset_dir / name,
                    toolchain=spec,
                    grader=grader,
                    scratch=scratch,
                    say=say,
                    github=None if spec.no_github else GitHub.of(history.url, spec.github_api, say),
                    model=AuthoringModel(meter, say) if meter else None,
                    allow_shown_tests=spec.allow_shown_tests,
                )

            yield open_context
