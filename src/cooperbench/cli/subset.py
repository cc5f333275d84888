"""`subset new`."""

from argparse import Namespace
from collections import Counter

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.operations.subset import new_subset
from cooperbench.records.spec.subset import SubsetSpec
from cooperbench.report import console
from cooperbench.report.tables import counted, detectable_line
from cooperbench.report.terminal import dollars, table


def new(args: Namespace) -> int:
    spec = spec_of(args, SubsetSpec)
    subset = drive(new_subset(spec, console.say))
    drawn = Counter(subset.strata[pair] for pair in subset.pairs)
    rows = [
        (each.language, each.repo, "conflict" if each.conflict else "clean", count, drawn[each])
        for each, count in sorted(Counter(subset.strata.values()).items())
    ]
    console.out.print(table(("Language", "Repository", "Gold patches", "Pairs", "Drawn"), rows))
    tasks = counted(len({pair.task for pair in subset.pairs}), "task")
    console.show(
        f"Wrote {len(subset.pairs)} of {len(subset.strata)} pairs to {subset.file}, with seed "
        f"{spec.seed}. They come from {tasks}."
    )
    basis = "pilot" if subset.variation_from_pilot else "assumed"
    console.show(detectable_line(subset.detectable, basis))
    if subset.cost is not None:
        console.show(f"Likely cost, once in each arm of the pilot: {dollars(subset.cost)}.")
    if spec.narrowest or spec.max_cost is not None:
        console.show(
            "Small tasks weigh more here than in the whole selection, so use this subset to "
            "compare arms, and not to estimate the benchmark's rate."
        )
    return 0
