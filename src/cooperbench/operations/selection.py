"""The sets of features that an arm plays."""

import itertools
import math
import random
import re
from collections.abc import Sequence

from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair
from cooperbench.operations.resolve import selection_of
from cooperbench.records.spec.options import OptionError, about
from cooperbench.records.spec.run import RunSpec

_USUAL_SAMPLE = 20  # from each task, of sets of three or more
_MOST_SETS = 20_000
_SELECTORS = ("subset", "repo", "task", "features")


def pairs_of(spec: RunSpec, dataset: Dataset, size: int | None) -> list[Pair]:
    """With no `size`, the selection's own sets of whatever size."""
    named = [name for name in _SELECTORS if getattr(spec, name) is not None]
    if spec.pairs and named:
        raise OptionError("Give either pairs, or subset, repo, task and features.", "pairs")
    if size and spec.features and len(spec.features) != size:
        raise OptionError(
            f"-f names {len(spec.features)} features, for {size} agents. "
            "To give an agent several, add --workload.",
            "features",
        )
    for count in range(1, len(named)):  # so that an error is put down to the right option
        with about(named[count - 1]):
            dataset.tasks(selection_of(spec.model_copy(update=dict.fromkeys(named[count:]))))
    with about(named[-1] if named else "pairs"):
        if spec.pairs:
            listed = [_pair(dataset, label) for label in dict.fromkeys(spec.pairs)]
        elif size in (None, 2) or spec.features or spec.subset:
            listed = dataset.pairs(selection_of(spec))
        else:
            listed = []
        if not (size or spec.sample):
            return listed
        return _draw(spec, dataset, listed, size or 2)


def _pair(dataset: Dataset, label: str) -> Pair:
    if not (found := re.fullmatch(r"([^/]+)/(\d+)/(\d+(?:,\d+)+)", label)):
        raise InputError(f"{label!r} does not name a pair, as pallets_jinja_task/1621/1,2 does.")
    return dataset.task(found[1], int(found[2])).pair([int(n) for n in found[3].split(",")])


def _draw(spec: RunSpec, dataset: Dataset, listed: Sequence[Pair], size: int) -> list[Pair]:
    """Listed sets of this size are all played. If there are none, sets are drawn from the tasks.

    A task's sample depends on nothing else in the selection, and a larger one holds a smaller.
    """
    fitting = [pair for pair in listed if len(pair.ids) == size]
    if spec.pairs and 0 < len(fitting) < len(listed):
        raise InputError(f"Only {len(fitting)} of the {len(listed)} sets have {size} features.")
    most = (0 if fitting else _USUAL_SAMPLE) if spec.sample is None else spec.sample
    tasks = [pair.task for pair in listed] if spec.pairs else dataset.tasks(selection_of(spec))
    pairs: list[Pair] = []
    for task in dict.fromkeys(tasks):
        rng, ids = random.Random(f"{spec.seed} {task.label}"), list(task.features)
        groups: list[tuple[int, ...]]
        if fitting:
            groups = [pair.ids for pair in fitting if pair.task is task]
        elif math.comb(len(ids), size) <= _MOST_SETS:
            groups = list(itertools.combinations(ids, size))
        elif 0 < most <= _MOST_SETS:
            draws = (tuple(sorted(rng.sample(ids, size))) for _ in range(_MOST_SETS))
            groups = list(dict.fromkeys(draws))
        else:
            raise InputError(f"{task.label} has over {_MOST_SETS} sets of {size}. Use --sample.")
        if most and len(groups) > most:
            rng.shuffle(groups)
            groups = sorted(groups[:most])
        pairs += map(task.pair, groups)
    if not pairs:
        raise InputError(f"No selected task has {size} features.")
    return pairs
