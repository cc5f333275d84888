"""Find the pairs that need coordination: their gold patches fail when merged as they are."""

import asyncio
import itertools

from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import Ungradable


async def pairs_needing_coordination(collector: EvidenceCollector) -> list[tuple[int, int]]:
    """Those that the `standard` rule fails: a union merge does not save them. Lower id first."""
    features = collector.environment.task.features
    golds = {number: await collector.apply(each.gold_patch) for number, each in features.items()}

    async def fails(pair: tuple[int, int]) -> bool:
        trees = [golds[number].tree for number in pair]
        tree = (await collector.merge(trees, "naive")).tree
        tree = tree or (await collector.merge(trees, "union")).tree
        if not tree:
            return True
        try:
            for number in pair:
                if not (await collector.test(tree, features[number])).passed:
                    return True
        except Ungradable:  # a gold patch fails by itself, which is no matter of coordination
            pass
        return False

    pairs = list(itertools.combinations([n for n in golds if golds[n].status != "failed"], 2))
    failed = await asyncio.gather(*map(fails, pairs))
    return list(itertools.compress(pairs, failed))
