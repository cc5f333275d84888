"""`subset new`."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cooperbench.authoring import subsets
from cooperbench.authoring.validator import REPEATS
from cooperbench.cli import display, options
from cooperbench.dataset.catalog import Dataset, write_subset
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.errors import InputError
from cooperbench.grading.validation import validate
from cooperbench.report.terminal import table
from cooperbench.runner.runtime import for_each


def new(args: Namespace) -> int:
    file = _file(args)
    pairs = Dataset(args.dataset_dir).pairs(options.selection(args))
    if args.pairs > len(pairs):
        raise InputError(f"The selection has only {len(pairs)} pairs to draw {args.pairs} from.")
    strata = display.drive(_strata(args, pairs))
    chosen = subsets.draw(strata, args.pairs, args.seed)
    write_subset(file, chosen)
    drawn = Counter(strata[pair] for pair in chosen)
    rows = [
        (each.language, each.repo, "conflict" if each.conflict else "clean", count, drawn[each])
        for each, count in sorted(Counter(strata.values()).items())
    ]
    display.out.print(table(("Language", "Repository", "Gold patches", "Pairs", "Drawn"), rows))
    display.show(f"Wrote {len(chosen)} of {len(strata)} pairs to {file}, with seed {args.seed}.")
    return 0


def _file(args: Namespace) -> Path:
    file = Path(args.name)
    if file.suffix != ".json":
        if not re.fullmatch(r"\w[\w.-]*", args.name):
            raise InputError(f"{args.name!r} is neither a plain name nor a .json file.")
        file = args.dataset_dir / "subsets" / f"{args.name}.json"
    if file.exists():
        raise InputError(f"{file} exists, and is left as it is. Choose another name.")
    return file


async def _strata(args: Namespace, pairs: Sequence[Pair]) -> dict[Pair, subsets.Stratum]:
    tasks = dict.fromkeys(pair.task for pair in pairs)
    conflicts: dict[Task, subsets.Conflicts] = {}
    unsound: set[Pair] = set()
    for task in () if args.validated else tasks:
        if (recorded := subsets.recorded_conflicts(task)) is not None:
            conflicts[task] = recorded
    if unknown := [task for task in tasks if task not in conflicts]:
        async with options.runtime(args).grader(options.grading(args), display.say) as grader:

            async def examine(task: Task) -> None:
                # A task that cannot be built stops the draw, which must not depend on luck.
                collector = await grader.collector(task)
                if args.validated:
                    own = [pair for pair in pairs if pair.task is task]
                    features = task.pair(list({n for pair in own for n in pair.ids})).features
                    check = await validate(collector, features, REPEATS)
                    unsound.update(pair for pair in own if not check.admits(pair.ids))
                    conflicts[task] = check.conflicts
                else:
                    conflicts[task] = await subsets.merged_conflicts(collector)
                display.say(f"[{len(conflicts)}/{len(tasks)}] {task.label} is checked.")

            await for_each(unknown, examine, 2)
    return subsets.stratify([pair for pair in pairs if pair not in unsound], conflicts)
