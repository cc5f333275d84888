"""`task new`, `task mine` and `task grow`: make tasks from a git history, and add features."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from cooperbench.agents.models.meter import Account, Meter
from cooperbench.agents.models.protocol import Model
from cooperbench.authoring.composing import compose
from cooperbench.authoring.context import AuthoringContext
from cooperbench.authoring.describing import NONE_HIDDEN
from cooperbench.authoring.growing import Grower
from cooperbench.authoring.history import GitHistory
from cooperbench.authoring.mining import Miner
from cooperbench.authoring.moving import Unfit
from cooperbench.authoring.pools import CandidatePool
from cooperbench.authoring.spec import AuthoringOptions, GrowSpec, MineSpec, NewTaskSpec
from cooperbench.authoring.staging import SoundTask, WrittenTask
from cooperbench.cli.signals import drive
from cooperbench.core.errors import CooperBenchError, FatalFault, InputError
from cooperbench.core.files import cache_dir
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import SAMPLE, Dataset, Selection
from cooperbench.dataset.tasks import SOURCE_FILE
from cooperbench.grading.grader import Grader
from cooperbench.records.events import EventLog
from cooperbench.report.console import complain, out, say, show, table
from cooperbench.report.tables import dollars
from cooperbench.runner.runtime import grading_of, helper_model, runtime_of
from cooperbench.sandbox.processes import scratch_folder

_REPOSITORIES_AT_ONCE = 4  # their builds and suites wait for a core as ever


def new(**options: Any) -> int:
    spec = NewTaskSpec.of(options)
    names_changes = spec.pr or spec.range or spec.commits
    if link := re.fullmatch(r"(https?://.+)/pull/(\d+)(/\w*)?([#?].*)?", spec.source):
        if names_changes:
            raise InputError("That URL names a pull request. Give the repository's URL instead.")
        spec = spec.model_copy(update={"source": f"{link[1]}.git", "pr": (int(link[2]),)})
    elif not names_changes:
        raise InputError("Name the changes with --pr, --range or --commits.")

    async def write() -> WrittenTask:
        async with _equipment(spec, spec.model, "dockerfile") as equipment:
            history = await GitHistory.open(spec.source, cache_dir())
            return await compose(AuthoringContext(spec, history, *equipment, say), spec)

    written = drive(write())
    _show_written([written])
    if len(written.task.features) < 2:
        show("One feature makes no pair. Name more changes, or add one with `task grow`.")
    return 0


def grow(**options: Any) -> int:
    grown = drive(_grow(GrowSpec.of(options)))
    if not grown:
        return 1
    *others, number = sorted(grown.task.features)
    conflicts = sum(number in pair for pair in grown.check.conflicts)
    show(
        f"Added feature {number} to {grown.task.label}. "
        f"It conflicts with {conflicts} of the other {len(others)}."
    )
    return 0


async def _grow(spec: GrowSpec) -> WrittenTask | None:
    """The task with its new feature, or None if no attempt was kept."""
    task, *others = Dataset(spec.dataset_dir).tasks(Selection(repo=spec.repo, task=spec.task))
    if others:
        raise InputError(f"{len(others) + 1} tasks match. Name one with -r and -t.")
    if task.path.is_relative_to(SAMPLE.resolve()):
        raise InputError("The bundled sample is part of the package. Copy it, and grow the copy.")
    # A task of the user's own has no published image.
    usual_env = "dockerfile" if (task.path / SOURCE_FILE).exists() else None
    async with _equipment(spec, spec.model, usual_env) as (grader, scratch, meter):
        assert meter
        try:
            environment = (await SoundTask.of(grader, task, repeats=1)).collector.environment
        except Unfit as defect:
            refusal = f"{task.label} must pass `validate` before it can grow. {defect}"
            raise InputError(refusal) from None
        grower = Grower(environment, grader, meter, spec.step_limit, scratch, say)
        for attempt in range(1, spec.attempts + 1):
            try:
                return await grower.attempt(meter.log.path.with_name(f"attempt{attempt}"))
            except Unfit as unfit:
                say(f"Attempt {attempt} is not kept: {unfit}")
    return None


def mine(**options: Any) -> int:
    spec = MineSpec.of(options)
    mined, problems = drive(_mine(spec))
    for source, result in mined.items():
        if len(spec.source) > 1:
            show(source, "bold")
        if spec.dry_run:
            _show_pools(result.pools[: spec.max_tasks], spec.max_features)
        else:
            _show_dropped(result)
    if not spec.dry_run:
        _show_written([task for result in mined.values() for task in result.written])
    for problem in problems:
        complain(problem)
    if problems:
        return 1
    if not spec.dry_run and not any(result.tasks for result in mined.values()):
        dropped = (each.dropped or "" for m in mined.values() for each in m.report().candidates)
        advice = "Try a wider --window."
        if any(reason.startswith(NONE_HIDDEN) for reason in dropped):
            advice += " With -m, no change is dropped for want of a hidden test."
        complain(f"No two nearby changes made a task. {advice}")
        return 1
    return 0


async def _mine(spec: MineSpec) -> tuple[dict[str, Miner], list[str]]:
    """Each repository's search, and what stopped any. One repository alone raises that instead."""
    sources = list(dict.fromkeys(spec.source))
    mined: dict[str, Miner] = {}
    problems: list[str] = []
    owners: dict[Path, str] = {}

    async def search(source: str) -> None:
        def tell(text: str) -> None:
            say(f"{source}: {text}" if len(sources) > 1 else text)

        try:
            history = await GitHistory.open(source, cache_dir())
            context = AuthoringContext(spec, history, grader, scratch, meter, tell)
            if (owner := owners.setdefault(context.folder, source)) != source:
                raise InputError(f"{owner} has the same name. Mine this one apart, with --name.")
            miner = Miner(context, spec)
            await miner.find_pools()
            if not spec.dry_run and (reason := await miner.mine()):
                problems.append(f"{source} was given up: {reason}")
            mined[source] = miner
        except CooperBenchError as error:
            if len(sources) == 1 or isinstance(error, FatalFault):
                raise
            problems.append(f"{source} failed: {error}")
            say(f"{source} is given up: {error}")

    async with _equipment(spec, spec.model, "dockerfile") as (grader, scratch, meter):
        await for_each(sources, search, _REPOSITORIES_AT_ONCE)
    return {source: mined[source] for source in sources if source in mined}, problems


@contextlib.asynccontextmanager
async def _equipment(
    spec: AuthoringOptions, model: str | None, usual_env: str | None
) -> AsyncIterator[tuple[Grader, Path, Meter | None]]:
    """A grader, a scratch folder and the model's meter, which all repositories share."""
    runtime = runtime_of(spec, usual_env)
    chosen = helper_model(spec, model, spec.max_cost)
    with _metered(spec, chosen) if chosen else contextlib.nullcontext() as meter:
        async with (
            scratch_folder(runtime.cache, "local") as scratch,  # outlives the suites that read it
            runtime.grader(grading_of(spec), say) as grader,
        ):
            yield grader, scratch, meter


@contextlib.contextmanager
def _metered(spec: AuthoringOptions, model: Model) -> Iterator[Meter]:
    """What the model was asked and what it cost are kept however the work ends."""
    folder = spec.log_dir / "authoring" / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder.mkdir(parents=True)
    account = Account(cap=spec.max_cost or None)
    try:
        yield Meter.unlimited(model, EventLog(folder / "events.jsonl"), account)
    finally:
        show(f"Cost: {dollars(account.cost)}. Logs: {folder}")


def _show_dropped(result: Miner) -> None:
    reasons = [each.dropped for each in result.report().candidates if each.dropped]
    # A reason's first clause is its kind, and the rest is about one candidate.
    kinds = Counter(re.split(r":| to \S+ that| \w{8}\.$", reason)[0] for reason in reasons)
    out.print(table(("Dropped because", "Changes"), kinds.most_common()))
    show(f"Each change's outcome is in {result.report_file}.")


def _show_pools(pools: Sequence[CandidatePool], size: int) -> None:
    rows = [
        (
            pool.first.before[:8],
            f"{pool.first.written:%Y-%m-%d}",
            len(pool.drafts),
            pool.rank(size).conflicts,
        )
        for pool in pools
    ]
    out.print(table(("Base", "Date", "Candidates", "Conflicting pairs"), rows))
    show("Nothing was built or tested. Pools overlap, and a change joins only one task.")


def _show_written(written: Sequence[WrittenTask]) -> None:
    rows = [
        (
            each.task.label,
            len(each.task.features),
            math.comb(len(each.task.features), 2),
            len(each.check.conflicts),
            len(each.need_coordination),
        )
        for each in sorted(written, key=lambda each: -len(each.need_coordination))
    ]
    if rows:
        out.print(table(("Task", "Features", "Pairs", "Conflicting", "Need coordination"), rows))
    pairs, conflicting = sum(row[2] for row in rows), sum(row[3] for row in rows)
    show(f"New tasks: {len(written)}. Pairs: {pairs}, of which {conflicting} conflict.")
    show(
        f"In {sum(row[4] for row in rows)} the gold patches fail when merged without coordination."
    )
