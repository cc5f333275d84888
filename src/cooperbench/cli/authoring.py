"""`task new`, `task mine` and `task grow`."""

import contextlib
import re
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from cooperbench.authoring import composing, origins
from cooperbench.authoring.adviser import Adviser
from cooperbench.authoring.github import GitHub
from cooperbench.authoring.growing import Grower
from cooperbench.authoring.history import History
from cooperbench.authoring.mining import Miner, Search
from cooperbench.authoring.moving import Mover, Unfit
from cooperbench.authoring.pools import CandidatePool
from cooperbench.authoring.setups import Overrides
from cooperbench.authoring.studio import AuthoringContext, Written
from cooperbench.cli import display, options
from cooperbench.dataset.catalog import SAMPLE, Dataset, Selection
from cooperbench.errors import InputError
from cooperbench.models.meter import Account, Budget, Meter
from cooperbench.records.config import Limits
from cooperbench.records.events import EventLog
from cooperbench.report.terminal import dollars, table
from cooperbench.sandbox.owners import scratch_folder


def new(args: Namespace) -> int:
    if link := re.fullmatch(r"(https?://.+)/pull/(\d+)(/\w*)?([#?].*)?", args.source):
        if args.pr or args.range or args.commits:
            raise InputError("That URL names a pull request. Give the repository's URL instead.")
        args.source, args.pr = f"{link[1]}.git", [int(link[2])]
    if not (args.pr or args.range or args.commits):
        raise InputError("Name the changes with --pr, --range or --commits.")

    async def work(meter: Meter | None) -> Written:
        async with _studio(args, meter) as studio:
            history = studio.history
            named = [await composing.from_pull_request(studio, n) for n in args.pr or ()]
            named += [await composing.from_commit(history, each) for each in args.commits or ()]
            named += [await composing.from_range(history, args.range)] if args.range else []
            return await composing.compose(
                studio, named, base=args.base, task_id=args.id, split=not args.no_split
            )

    with _metered(args) as meter:
        written = display.drive(work(meter))
        _show_written([written])
    if len(written.task.features) < 2:
        display.show("One feature makes no pair. Name more changes, or add one with `task grow`.")
    return 0


def grow(args: Namespace) -> int:
    task, *others = Dataset(args.dataset_dir).tasks(Selection(repo=args.repo, task=args.task))
    if others:
        raise InputError(f"{len(others) + 1} tasks match. Name one with -r and -t.")
    if task.path.is_relative_to(SAMPLE.resolve()):
        raise InputError("The bundled sample is part of the package. Copy it, and grow the copy.")
    # A task of the user's own has no published image.
    runtime = options.runtime(args, "dockerfile" if (task.path / origins.FILE).exists() else None)

    async def work(meter: Meter) -> int:
        async with (
            runtime.grader(options.grading(args), display.say) as grader,
            scratch_folder(runtime.cache, "local") as scratch,
        ):
            grower = await Grower.of(task, grader, meter, args.step_limit, scratch, display.say)
            for attempt in range(1, args.attempts + 1):
                try:
                    grown = await grower.attempt(meter.log.path.with_name(f"attempt{attempt}"))
                except Unfit as reason:
                    display.complain(f"Attempt {attempt} is not kept: {reason}")
                    continue
                number = max(grown.task.features)
                clashes = sum(number in pair for pair in grown.check.conflicts)
                display.show(
                    f"Added feature {number} to {task.label}. "
                    f"It conflicts with {clashes} of the other {len(task.features)}."
                )
                return 0
        return 1

    with _metered(args) as meter:
        assert meter
        return display.drive(work(meter))


def mine(args: Namespace) -> int:
    if args.max_features < 2:
        raise InputError("A pair needs two features, so --max-features must be 2 or more.")
    window = timedelta(days=min(args.window, 36500))
    search = Search(args.branch, args.since, args.until, window, args.max_tasks, args.max_features)

    async def work(meter: Meter | None) -> int:
        async with _studio(args, meter) as studio:
            miner = Miner(studio, search)
            prospects = await miner.survey()
            if args.dry_run:
                _show_prospects(prospects[: args.max_tasks], args.max_features)
                return 0
            await miner.mine(prospects)
        fates = miner.report().candidates
        # A reason's first clause is its kind, and the rest is about one candidate.
        kinds = Counter(
            re.split(r":| to \S+ that| \w{8}\.$", f.dropped)[0] for f in fates if f.dropped
        )
        display.out.print(table(("Dropped because", "Changes"), kinds.most_common()))
        display.show(f"Each change's fate is in {miner.report_file}.")
        _show_written(miner.written)
        if not miner.tasks:
            display.complain("No two nearby changes made a task. Try a wider --window.")
        return 0 if miner.tasks else 1

    with _metered(args) as meter:
        return display.drive(work(meter))


@contextlib.contextmanager
def _metered(args: Namespace) -> Iterator[Meter | None]:
    """The model, if one is named. What it was asked and what it cost are kept however it ends."""
    if not args.model:
        yield None
        return
    model = options.model(args, args.model, options.price(args))
    if args.max_cost and not model.priced:
        raise InputError(f"{args.model} has no known price, which --max-cost needs. Give --price.")
    folder: Path = args.log_dir / "authoring" / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder.mkdir(parents=True)
    account = Account(cap=args.max_cost or None)
    unlimited = Budget(Limits(steps=0, cost=0))
    try:
        yield Meter(model, None, EventLog(folder / "events.jsonl"), unlimited, account)
    finally:
        cost = None if account.unpriced_calls else account.spent
        display.show(f"Cost: {dollars(cost)}. Logs: {folder}")


@contextlib.asynccontextmanager
async def _studio(args: Namespace, meter: Meter | None) -> AsyncIterator[AuthoringContext]:
    runtime, say = options.runtime(args, "dockerfile"), display.say
    history = await History.open(args.source, runtime.cache)
    async with (
        runtime.grader(options.grading(args), say) as grader,
        scratch_folder(runtime.cache, "local") as scratch,
    ):
        yield AuthoringContext(
            history,
            Mover(history.git),
            # Never an official task's name, which would bring that task's published image.
            runtime.dataset_dir / (args.name or f"{history.name or 'repo'}_mined_task"),
            Overrides(args.language, args.image, args.install, args.test),
            grader,
            scratch,
            say,
            None if args.no_github else GitHub.of(history.url, args.github_api, say),
            Adviser(meter, say) if meter else None,
        )


def _show_prospects(prospects: Sequence[CandidatePool], size: int) -> None:
    rows = [
        (
            each.first.before[:8],
            f"{each.first.written:%Y-%m-%d}",
            len(each.drafts),
            each.rank(size)[0],
        )
        for each in prospects
    ]
    display.out.print(table(("Base", "Date", "Candidates", "Conflicting pairs"), rows))
    display.show("Nothing was built or tested. Pools overlap, and a change joins only one task.")


def _show_written(written: Sequence[Written]) -> None:
    rows = [
        (
            each.task.label,
            len(each.task.features),
            len(each.check.conflicts) + len(each.check.clean),
            len(each.check.conflicts),
        )
        for each in written
    ]
    if rows:
        rows.sort(key=lambda row: -row[3])
        display.out.print(table(("Task", "Features", "Pairs", "Conflicting"), rows))
    pairs, conflicting = (sum(row[2] for row in rows), sum(row[3] for row in rows))
    display.show(f"New tasks: {len(rows)}. Pairs: {pairs}, of which {conflicting} conflict.")
