"""Warm and cold suites agree, test by test, on every tree that a rule tests in published episodes."""

import contextlib
from collections import Counter

from cooperbench.dataset import patchfile
from cooperbench.dataset.catalog import Dataset
from cooperbench.environments.environment import Recipe
from cooperbench.grading import suites
from cooperbench.grading.collector import Grading, cores
from cooperbench.grading.warm import WarmSuites
from cooperbench.records.rundir import RunDir
from cooperbench.runner.runtime import Runtime, for_each
from cooperbench.runner.submissions import read_submissions


async def suites_of(episode, collector):
    """Each seat's patch on its own feature, the first on all, and the merged patches on all."""
    patches = [each.patch for each in read_submissions(episode, episode.result())]
    trees = [(await collector.apply(patch)).tree for patch in patches]
    for_all = trees[:1]
    if trees[1:]:
        merges = [await collector.merge(trees, how) for how in ("naive", "union")]
        for_all += [merge.tree for merge in merges if merge.tree][:1]
    own = set(zip(trees, episode.features, strict=False))
    return own | {(tree, feature) for tree in for_all for feature in episode.features}


async def compare(grader, task, episodes):
    """What was compared, and each suite whose runs differ."""
    collector = await grader.collector(task)
    qualification = await collector.qualify()
    assert not qualification.problem, f"{task.label}: {qualification.problem}"
    wanted = sorted({each for episode in episodes for each in await suites_of(episode, collector)})
    counts, differences = Counter(episodes=len(episodes)), []
    warm_suites = WarmSuites(collector.environment, qualification, suites.SuiteQueue(cores()))

    async def compare_one(suite):
        tree, feature = suite[0], task.features[suite[1]]
        patch = await collector.repository.diff(tree)
        if suites.needs_rebuild(patchfile.paths(patch), task.runner):
            counts["suites that are never warm"] += 1
            return
        warm = await warm_suites.run(feature, patch, grader.grading.timeout)
        cold = await collector.run(tree, feature, "cold")
        assert warm and not cold.warm and (warm.warm or not cold.reported)
        counts.update(suites=1, tests=len(cold.tests), failed=cold.failed)
        if (warm.tests, warm.exit_code) != (cold.tests, cold.exit_code):
            differences.append((tree, feature.id, warm.tests.items() ^ cold.tests.items()))

    async with contextlib.aclosing(warm_suites):
        await for_each(wanted, compare_one, cores())
    print(task.label, dict(counts), differences, flush=True)
    return counts, differences


async def test_warm_and_cold_agree_on_every_test(official, published):
    episodes = [e for run in (published / "regrade").iterdir() for e in RunDir(run).episodes()]
    dataset, total = Dataset(official), Counter()
    async with Runtime(official, recipe=Recipe("host")).grader(Grading(), print) as grader:
        for place in sorted({(each.repo, each.task_id) for each in episodes}):
            its = [each for each in episodes if (each.repo, each.task_id) == place]
            counts, differences = await compare(grader, dataset.task(*place), its)
            assert not differences
            total += counts
    assert total["episodes"] == 64 and total["suites"] > 200 and total["failed"]
