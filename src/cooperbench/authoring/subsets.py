"""`subset new`: a seeded draw of pairs, either stratified or for the narrowest interval.

Pairs of one task tend to pass or fail together, so a pair from a new task narrows an interval more
than another from a task that is already in.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cooperbench.authoring import paths
from cooperbench.authoring.layout import source_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.dataset import patchfile
from cooperbench.dataset.catalog import reported_conflicts
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading.collector import EvidenceCollector

Conflicts = Collection[tuple[int, int]]  # of one task's gold patches, the lower id first
Width = Callable[[Sequence[int]], float]  # of the interval, from each task's number of pairs


class Stratum(NamedTuple):
    language: str
    repo: str
    conflict: bool


def recorded_conflicts(task: Task) -> Conflicts | None:
    """What the dataset itself says, if it speaks of every pair. Merging would need a build."""
    reported = reported_conflicts(task.dataset_dir)
    known = {
        (one, other): conflict
        for (repo, task_id, one, other), conflict in reported.items()
        if (repo, task_id) == (task.repo, task.id)
    }
    sources = {number: source_of(feature) for number, feature in task.features.items()}
    for one, other in itertools.combinations(task.features, 2):
        if source := sources[other]:
            known[one, other] = one in source.conflicts_with
        elif (one, other) not in known:
            return None
    return [pair for pair, conflict in known.items() if conflict]


def recorded_coordination(task: Task) -> list[tuple[int, int]] | None:
    """The pairs that need coordination, if every feature's `source.json` says."""
    found = []
    for number, feature in task.features.items():
        source = source_of(feature)
        if not source or source.needs_coordination_with is None:
            return None
        found += [(other, number) for other in source.needs_coordination_with]
    return found


async def merged_conflicts(collector: EvidenceCollector) -> Conflicts:
    features = collector.environment.task.features
    trees = {n: (await collector.apply(each.gold_patch)).tree for n, each in features.items()}
    return [
        (one, other)
        for one, other in itertools.combinations(trees, 2)
        if not (await collector.merge([trees[one], trees[other]], "naive")).tree
    ]


def language_of(task: Task) -> str:
    changed = (path for f in task.features.values() for path in patchfile.paths(f.gold_patch))
    counts = Counter(filter(None, map(paths.language, changed)))
    return max(sorted(counts), key=counts.__getitem__, default="other")


def stratify(pairs: Collection[Pair], conflicts: Mapping[Task, Conflicts]) -> dict[Pair, Stratum]:
    languages = {task: language_of(task) for task in conflicts}
    return {
        pair: Stratum(
            languages[pair.task],
            pair.task.repo,
            any(two in conflicts[pair.task] for two in itertools.combinations(pair.ids, 2)),
        )
        for pair in pairs
    }


def draw(strata: Mapping[Pair, Stratum], size: int, seed: int) -> list[Pair]:
    """Take pairs at even steps through the strata, from a seeded start.

    Every pair is as likely as any other, and each stratum, repository and language gets its share
    to within one pair.
    """
    # Python promises the same numbers from `random()` in every release, but not from `shuffle`.
    lined_up = sorted(strata, key=lambda pair: (strata[pair], digest(str(seed), pair.label)))
    start = int(random.Random(seed).random() * len(strata))
    chosen = {lined_up[(start + step * len(strata)) // size] for step in range(size)}
    return [pair for pair in strata if pair in chosen]


def by_count(pairs: Sequence[Pair], size: int, seed: int) -> list[Pair]:
    """So many pairs, spread as evenly over the tasks as their sizes allow."""
    rounds = itertools.zip_longest(*_queues(pairs, seed).values())
    in_turn = (pair for round_ in rounds for pair in round_ if pair is not None)
    chosen = set(itertools.islice(in_turn, size))
    return [pair for pair in pairs if pair in chosen]


def by_cost(
    pairs: Sequence[Pair], costs: Mapping[Task, float], max_cost: float, width: Width, seed: int
) -> list[Pair]:
    """Add the pair that narrows the interval most for its cost, while the money lasts.

    Money is left over where more pairs would only make the tasks uneven, and the interval wider.
    """
    queues = _queues(pairs, seed)
    cheapest = sorted(queues, key=costs.__getitem__)[:2]
    spent = sum(costs[task] for task in cheapest)
    if len(cheapest) < 2:
        raise InputError("An interval takes two tasks or more, and the selection has one.")
    if spent > max_cost:
        raise InputError(f"An interval takes two tasks, and the cheapest two cost ${spent:.2f}.")
    sizes = Counter(cheapest)
    current = width(list(sizes.values()))
    best_width, best_sizes = current, sizes.copy()
    while affordable := [
        task
        for task, queue in queues.items()
        if sizes[task] < len(queue) and spent + costs[task] <= max_cost
    ]:
        widths = {task: width(list((sizes + Counter([task])).values())) for task in affordable}
        gains = {task: (current - widths[task]) / costs[task] for task in affordable}
        task = max(gains, key=gains.__getitem__)
        sizes[task] += 1
        spent, current = spent + costs[task], widths[task]
        if current < best_width:
            best_width, best_sizes = current, sizes.copy()
    chosen = {pair for task, size in best_sizes.items() for pair in queues[task][:size]}
    return [pair for pair in pairs if pair in chosen]


def _queues(pairs: Sequence[Pair], seed: int) -> dict[Task, list[Pair]]:
    """Each task's pairs in the order to take them. The repositories take turns among the tasks."""
    shuffled = sorted(pairs, key=lambda pair: digest(str(seed), pair.label))
    by_repo: dict[str, list[Task]] = {}
    for task in sorted({pair.task for pair in pairs}, key=lambda t: digest(str(seed), t.label)):
        by_repo.setdefault(task.repo, []).append(task)
    tasks = [task for turn in itertools.zip_longest(*by_repo.values()) for task in turn if task]
    return {
        task: list(_sharing_least([pair for pair in shuffled if pair.task is task]))
        for task in tasks
    }


def _sharing_least(pairs: list[Pair]) -> Iterator[Pair]:
    """Always the pair whose features have been used least, since a hard feature fails them all."""
    uses = Counter[int]()
    while pairs:
        pair = min(pairs, key=lambda each: sum(uses[feature] for feature in each.ids))
        pairs.remove(pair)
        uses.update(pair.ids)
        yield pair
