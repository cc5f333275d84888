"""Warm and cold suites agree, test by test, on every tree that a rule tests in published episodes."""

import contextlib
from collections import Counter

import pytest

from cooperbench.core.tasks import for_each
from cooperbench.dataset import patchfile
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading import suites
from cooperbench.grading.collector import Grading, cores
from cooperbench.grading.submissions import read_submissions
from cooperbench.grading.warm import WarmSuites, could_notice
from cooperbench.records.rundir import RunDir
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Recipe

# Those of `protocols/` that build and qualify. docs/measurements.md says why the others do not.
TASKS = [
    (repo, task)
    for repo, tasks in {
        "dottxt_ai_outlines_task": (1371, 1655),
        "dspy_task": (8394, 8635),
        "huggingface_datasets_task": (3997,),
        "pallets_click_task": (2068, 2800, 2956),
        "pallets_jinja_task": (1465, 1559, 1621),
        "pillow_task": (25, 68, 290),
    }.items()
    for task in tasks
]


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


def outcomes(run):
    """Without a failed test's teardown, which a child that it left running fails only at times."""
    again = {f"{name} #2" for name in run.failures} & run.failures
    return {name: outcome for name, outcome in run.tests.items() if name not in again}


async def compare(grader, task, episodes):
    """What was compared, and each suite whose runs differ."""
    collector = await grader.collector(task)
    qualification = await collector.qualify()
    assert not qualification.problem, f"{task.label}: {qualification.problem}"
    wanted = sorted({each for episode in episodes for each in await suites_of(episode, collector)})
    counts, differences = Counter(episodes=len(episodes)), []
    warm_suites = WarmSuites(qualification, suites.SuiteQueue(cores()))

    async def compare_one(suite):
        tree, feature = suite[0], task.features[suite[1]]
        patch, warm = await collector.repository.diff(tree), None
        if not (suites.needs_rebuild(patchfile.paths(patch), task.runner) or could_notice(patch)):
            timeout = grader.grading.timeout
            warm = await warm_suites.run(
                suites.Suite(collector.environment, feature, patch, "warm", timeout)
            )
        if not warm:
            assert not warm_suites.problem
            counts["suites that run cold"] += 1
            return
        cold = await collector.run_cold(tree, feature)
        counts.update(suites=1, tests=len(cold.tests), failed=cold.failed)
        assert cold.canaries or not cold.passed
        assert "planted tests could not run" not in cold.output
        differing = outcomes(warm).items() ^ outcomes(cold).items()
        if differing or (warm.exit_code, warm.canaries) != (cold.exit_code, cold.canaries):
            differences.append((tree, feature.id, differing))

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


@pytest.mark.parametrize(("repo", "task"), TASKS)
async def test_warm_and_cold_agree_on_the_protocol_runs(official, published, repo, task):
    episodes = [
        episode
        for run in (published / "protocols").glob("nano_*")
        for episode in RunDir(run).episodes()
        if (episode.repo, episode.task_id) == (repo, task) and any(episode.path.glob("*.patch"))
    ]
    async with Runtime(official, recipe=Recipe("host")).grader(Grading(), print) as grader:
        counts, differences = await compare(grader, Dataset(official).task(repo, task), episodes)
    assert counts["suites"] and not differences
