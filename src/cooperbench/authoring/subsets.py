"""`subset new`: a seeded draw of pairs, stratified by language, repository and conflict."""

import itertools
import random
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from cooperbench.authoring import paths
from cooperbench.authoring.origins import source_of
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.dataset import patchfile
from cooperbench.dataset.conflicts import reported_conflicts
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading.collector import EvidenceCollector

Conflicts = Collection[tuple[int, int]]  # of one task's gold patches, the lower id first


class Stratum(NamedTuple):
    language: str
    repo: str
    conflict: bool


def recorded_conflicts(task: Task) -> Conflicts | None:
    """What the dataset itself says, if it speaks of every pair. Merging would need a build."""
    reported = reported_conflicts(task.path.parent.parent)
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
    if size > len(strata):
        raise InputError(f"There are only {len(strata)} pairs to draw {size} from.")
    # Python promises the same numbers from `random()` in every release, but not from `shuffle`.
    lined_up = sorted(strata, key=lambda pair: (strata[pair], digest(str(seed), pair.label)))
    start = int(random.Random(seed).random() * len(strata))
    chosen = {lined_up[(start + step * len(strata)) // size] for step in range(size)}
    return [pair for pair in strata if pair in chosen]
