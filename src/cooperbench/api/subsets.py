"""`subset new`: draw pairs from a dataset, and save them as a subset."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Self, Unpack, cast

from pydantic import model_validator

from cooperbench.analysis import power
from cooperbench.analysis.power import Pilot
from cooperbench.api import keywords
from cooperbench.api.calling import Runs, StrPath, blocking, run_names, spec_of
from cooperbench.api.reading import pilot_of
from cooperbench.authoring import subsets
from cooperbench.authoring.staging import REPEATS
from cooperbench.authoring.subsets import Stratum
from cooperbench.core.errors import InputError
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import Dataset, write_subset
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading.validation import pairs_needing_coordination, validate
from cooperbench.records.spec.groups import (
    DatasetOptions,
    LogOptions,
    SelectionOptions,
    SuiteOptions,
)
from cooperbench.records.spec.options import Amount, Count, Name, Positive, Several, option
from cooperbench.report import console
from cooperbench.runner.runtime import grading_of, runtime_of

_precision = functools.partial(option, group="precision")


class SubsetSpec(SuiteOptions, SelectionOptions, DatasetOptions, LogOptions):
    name: Name = option(
        ..., "a name, for <dataset>/subsets/NAME.json, or the path of a .json file", positional=True
    )
    pairs: Positive | None = option(None, "how many to draw", metavar="N")
    seed: Count = option(0, "(default: 0)")
    validated: bool = option(False, "draw only pairs that pass `validate`")
    needs_coordination: bool = option(
        False, "draw only pairs whose gold patches fail when merged as they are"
    )
    narrowest: bool = _precision(
        False, "spread the pairs over the tasks, for the narrowest interval"
    )
    max_cost: Amount | None = _precision(
        None,
        "in place of --pairs: the narrowest that this buys, once in each arm of the pilot",
        metavar="USD",
    )
    pilot: Several[Name] = _precision(
        (), "a run that shows what tasks cost and how they vary", metavar="RUN", repeatable=True
    )

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.pairs is None) == (self.max_cost is None):
            raise ValueError("Give either --pairs or --max-cost.")
        if self.max_cost is not None and not self.pilot:
            raise ValueError("--max-cost needs --pilot, a run that shows what a pair costs.")
        return self


_TASKS_AT_ONCE = 2


@dataclass(frozen=True)
class DrawnSubset:
    file: Path
    pairs: list[Pair]
    strata: Mapping[Pair, Stratum]  # of all the pairs that could have been drawn
    detectable: float | None  # between two arms, with one repeat. None: there is one task
    variation_from_pilot: bool  # else `power.ASSUMED` gave `detectable`
    cost: float | None  # of one attempt in each of the pilot's arms


async def anew_subset(
    name: StrPath, *, quiet: bool = False, **options: Unpack[keywords.Subset]
) -> DrawnSubset:
    """Draw pairs and save them as a subset, as `cooperbench subset new` does."""
    pilots = run_names(cast(Runs, options.get("pilot") or ()))
    spec = spec_of(SubsetSpec, options, name=name, pilot=pilots)
    say = console.sayer(quiet)
    file = _file(spec)
    pairs = Dataset(spec.dataset_dir).pairs(spec.selection)
    _need_enough(spec, pairs)
    pilot = pilot_of(spec.pilot, spec.log_dir)
    observed = pilot.variation() if pilot else None
    variation = observed or power.ASSUMED
    costs = _costs(pilot, pairs)
    if spec.max_cost is not None and not costs:
        raise InputError("The pilot's episodes have no known cost, so --max-cost cannot be held.")

    def detectable(task_sizes: Sequence[int]) -> float:
        precision = variation.precision(task_sizes, repeats=1)
        return precision.detectable() if precision else math.inf

    if spec.needs_coordination:
        pairs = await _needing_coordination(spec, pairs, say)
    strata = await _strata(spec, pairs, say)
    _need_enough(spec, strata)
    if spec.pairs is None:
        chosen = subsets.by_cost(list(strata), costs, spec.max_cost or 0, detectable, spec.seed)
    elif spec.narrowest:
        chosen = subsets.by_count(list(strata), spec.pairs, spec.seed)
    else:
        chosen = subsets.draw(strata, spec.pairs, spec.seed)
    write_subset(file, chosen)
    sizes = list(Counter(pair.task for pair in chosen).values())
    return DrawnSubset(
        file=file,
        pairs=chosen,
        strata=strata,
        detectable=detectable(sizes) if len(sizes) > 1 else None,
        variation_from_pilot=observed is not None,
        cost=sum(costs[pair.task] for pair in chosen) if costs else None,
    )


new_subset = blocking(anew_subset)


def _need_enough(spec: SubsetSpec, pairs: Sized) -> None:
    if spec.pairs and spec.pairs > len(pairs):
        raise InputError(f"There are only {len(pairs)} pairs to draw {spec.pairs} from.")


def _costs(pilot: Pilot | None, pairs: Sequence[Pair]) -> dict[Task, float]:
    """What a pair of each task costs. Empty if that is unknown, or nothing."""
    if pilot is None:
        return {}
    costs = {task: pilot.pair_cost((task.repo, task.id)) for task in {p.task for p in pairs}}
    return costs if all(costs.values()) else {}


def _file(spec: SubsetSpec) -> Path:
    file = Path(spec.name)
    if file.suffix != ".json":
        if not re.fullmatch(r"\w[\w.-]*", spec.name):
            raise InputError(f"{spec.name!r} is neither a plain name nor a .json file.")
        file = spec.dataset_dir / "subsets" / f"{spec.name}.json"
    if file.exists():
        raise InputError(f"{file} exists, and is left as it is. Choose another name.")
    return file


async def _needing_coordination(
    spec: SubsetSpec, pairs: Sequence[Pair], say: Callable[[str], None]
) -> list[Pair]:
    needing = {pair.task: subsets.recorded_coordination(pair.task) for pair in pairs}
    if unknown := [task for task in needing if needing[task] is None]:
        async with runtime_of(spec).grader(grading_of(spec), say) as grader:

            async def examine(task: Task) -> None:
                needing[task] = await pairs_needing_coordination(await grader.collector(task))
                say(f"The gold patches of {task.label} are merged and tested.")

            await for_each(unknown, examine, _TASKS_AT_ONCE)
    kept = [p for p in pairs if set(itertools.combinations(p.ids, 2)) & set(needing[p.task] or ())]
    if not kept:
        raise InputError("None of the selected pairs needs coordination.")
    return kept


async def _strata(
    spec: SubsetSpec, pairs: Sequence[Pair], say: Callable[[str], None]
) -> dict[Pair, Stratum]:
    tasks = dict.fromkeys(pair.task for pair in pairs)
    conflicts: dict[Task, subsets.Conflicts] = {}
    unsound: set[Pair] = set()
    for task in () if spec.validated else tasks:
        if (recorded := subsets.recorded_conflicts(task)) is not None:
            conflicts[task] = recorded
    if unknown := [task for task in tasks if task not in conflicts]:
        async with runtime_of(spec).grader(grading_of(spec), say) as grader:

            async def examine(task: Task) -> None:
                # A task that cannot be built stops the draw, which must not depend on luck.
                collector = await grader.collector(task)
                if spec.validated:
                    own = [pair for pair in pairs if pair.task is task]
                    features = task.pair(list({n for pair in own for n in pair.ids})).features
                    check = await validate(collector, features, REPEATS)
                    unsound.update(pair for pair in own if not check.admits(pair.ids))
                    conflicts[task] = check.conflicts
                else:
                    conflicts[task] = await subsets.merged_conflicts(collector)
                say(f"[{len(conflicts)}/{len(tasks)}] {task.label} is checked.")

            await for_each(unknown, examine, _TASKS_AT_ONCE)
    return subsets.stratify([pair for pair in pairs if pair not in unsound], conflicts)
