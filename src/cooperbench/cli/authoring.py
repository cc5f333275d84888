"""`task new`, `task mine` and `task grow`."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cooperbench.api.authoring import grow_task, mine_tasks, new_task
from cooperbench.authoring.context import WrittenTask
from cooperbench.authoring.describing import NONE_HIDDEN
from cooperbench.authoring.mining import Miner
from cooperbench.authoring.pools import CandidatePool
from cooperbench.authoring.spec import GrowSpec, MineSpec, NewTaskSpec
from cooperbench.cli.signals import drive
from cooperbench.report.console import complain, out, say, show, table


def new(**options: Any) -> int:
    written = drive(new_task(NewTaskSpec.of(options), say, show))
    _show_written([written])
    if len(written.task.features) < 2:
        show("One feature makes no pair. Name more changes, or add one with `task grow`.")
    return 0


def grow(**options: Any) -> int:
    grown = drive(grow_task(GrowSpec.of(options), say, show))
    if not grown:
        return 1
    *others, number = sorted(grown.task.features)
    conflicts = sum(number in pair for pair in grown.check.conflicts)
    show(
        f"Added feature {number} to {grown.task.label}. "
        f"It conflicts with {conflicts} of the other {len(others)}."
    )
    return 0


def mine(**options: Any) -> int:
    spec = MineSpec.of(options)
    results = drive(mine_tasks(spec, say, show))
    mined = {source: each for source, each in results.items() if isinstance(each, Miner)}
    for source, result in mined.items():
        if len(results) > 1:
            show(source, "bold")
        if spec.dry_run:
            _show_pools(result.pools[: spec.max_tasks], spec.max_features)
        else:
            _show_dropped(result)
    if not spec.dry_run:
        _show_written([task for result in mined.values() for task in result.written])
    problems = {source: each for source, each in results.items() if source not in mined}
    for source, problem in problems.items():
        complain(f"{source} failed: {problem}")
    given_up = {source: each.given_up for source, each in mined.items() if each.given_up}
    for source, reason in given_up.items():
        complain(f"{source} was given up: {reason}")
    if problems or given_up:
        return 1
    if not spec.dry_run and not any(result.tasks for result in mined.values()):
        dropped = (each.dropped or "" for m in mined.values() for each in m.report().candidates)
        advice = "Try a wider --window."
        if any(reason.startswith(NONE_HIDDEN) for reason in dropped):
            advice += " With -m, no change is dropped for want of a hidden test."
        complain(f"No two nearby changes made a task. {advice}")
        return 1
    return 0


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
            each.pairs,
            len(each.check.conflicts),
            len(each.need_coordination),
        )
        for each in sorted(written, key=lambda each: -len(each.need_coordination))
    ]
    if rows:
        out.print(table(("Task", "Features", "Pairs", "Conflicting", "Need coordination"), rows))
    pairs = sum(each.pairs for each in written)
    conflicting = sum(len(each.check.conflicts) for each in written)
    show(f"New tasks: {len(written)}. Pairs: {pairs}, of which {conflicting} conflict.")
    needing = sum(len(each.need_coordination) for each in written)
    show(f"In {needing} the gold patches fail when merged without coordination.")
