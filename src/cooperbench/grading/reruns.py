"""Run a suite again where chance, load or the clock may explain its failure.

A pass needs one run. So does a broad failure, such as code that does not compile. A run that holds
no evidence against the patch is a doubt: it becomes a fail only if it happens again the plain way,
while the gold patch works.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from cooperbench.dataset.tasks import Feature
from cooperbench.grading import judging
from cooperbench.grading.evidence import SuiteRun, Ungradable
from cooperbench.records.verdicts import FeatureResult

_MOST_SUSPECTS = 2  # more failing tests than this are not put down to chance
_GOLD_RUNS = 5  # before a test is taken to be steady
_MOST_GOLD_RUNS = 32  # once a patch's own runs disagree
_ATTEMPTS = 3
_ATTEMPTS_AT_FLAKY_TESTS = 16
_LEAST_SECONDS_ALONE = 60
_NOT_APPLIED = re.compile(r"^error: .*: patch does not apply$", re.MULTILINE)


class Runs(NamedTuple):
    """The two ways to run a feature's tests on one tree."""

    stored: Callable[..., Awaitable[SuiteRun]]  # each repeat is a run of its own, made once
    fresh: Callable[..., Awaitable[SuiteRun]]  # a cold run that is made now, and is not stored


async def decide(
    feature: Feature, run: SuiteRun, first_golds: Sequence[SuiteRun], patch: Runs, gold: Runs
) -> FeatureResult:
    """The result of a patch whose first run was `run`."""
    golds, first_gold = list(first_golds), first_golds[-1]

    def passes(attempt: SuiteRun) -> bool:
        return judging.passes(attempt, judging.required(feature, golds))

    def result(attempt: SuiteRun) -> FeatureResult:
        judged = judging.judge(feature.id, attempt, judging.required(feature, golds))
        return judged.model_copy(update={"flaky": judging.flaky(golds)})

    if passes(run):
        return result(run)
    if _suspects(first_gold, first_gold):
        golds += await asyncio.gather(*map(gold.stored, range(1, _GOLD_RUNS)))
    if not any(judging.passes(each, None) for each in golds):
        return result(run)
    run = await _settle(feature, run, golds, patch, gold)
    if passes(run) or judging.is_doubtful(run, judging.required(feature, golds)):
        return result(run)

    if not (suspects := _suspects(run, first_gold)):
        return result(run)
    if not _suspects(first_gold, first_gold):
        golds += await asyncio.gather(*map(gold.stored, range(1, _GOLD_RUNS)))
    # The gold patch's runs have other hash seeds, so they show whether the seed can matter.
    is_flaky = _all_flaky(suspects, golds)
    for repeat in range(1, _ATTEMPTS_AT_FLAKY_TESTS if is_flaky else _ATTEMPTS):
        if passes(again := await patch.stored(repeat, new_seed=is_flaky)):
            break
    else:
        return result(run)

    # The patch's runs disagree. Either the gold patch's do too, or a run alone settles it.
    for repeat in range(_GOLD_RUNS, _MOST_GOLD_RUNS):
        if _all_flaky(suspects, golds):
            return result(again)
        golds.append(await gold.stored(repeat))
    return result(await _settle(feature, await patch.stored(0, alone=True), golds, patch, gold))


async def _settle(
    feature: Feature, doubt: SuiteRun, golds: list[SuiteRun], patch: Runs, gold: Runs
) -> SuiteRun:
    """The run to judge in place of one that may be a doubt. A new gold run joins `golds`."""
    required = judging.required(feature, golds)
    if not judging.is_doubtful(doubt, required):
        return doubt
    alone = judging.may_be_load(doubt, required)
    # Nothing else is graded meanwhile, so a true hang is not waited out a second time.
    limit = max(10 * golds[-1].seconds, _LEAST_SECONDS_ALONE) if doubt.timed_out else None
    again = await patch.fresh(alone=alone, limit=limit)
    if again.needs_network or not judging.is_doubtful(again, required):
        return again

    control = await gold.fresh(alone=alone, limit=limit)
    # Its tests are counted and not named, since a title may hold the date.
    if judging.is_doubtful(control, counted := required.model_copy(update={"tests": {}})):
        reason = judging.judge(feature.id, control, counted).reason
        raise Ungradable(f"Feature {feature.id} has no verdict: the gold patch fails now. {reason}")
    golds.append(control)
    required = judging.required(feature, golds)
    if judging.passes(again, required):
        return again
    if again.cut:
        why = "its tests write more output than is read."
    elif not again.tests and _NOT_APPLIED.search(again.output):
        why = "its hidden tests do not apply to the patched files."
    elif judging.ran_every_test(again, required) and again.failures <= set(required.undecided):
        reason = judging.judge(feature.id, again, required).reason
        why = f"every test passed, in a run that did not end as it should. {reason}"
    else:
        return doubt if doubt.timed_out and again.timed_out else again
    raise Ungradable(f"Feature {feature.id} has no verdict: {why}")


def _suspects(run: SuiteRun, gold: SuiteRun) -> set[str]:
    """The tests that failed, if they are few, and the gold patch's run knows them."""
    failed = run.failures - set(gold.undecided)
    few = len({judging.without_parameters(name) for name in failed}) <= _MOST_SUSPECTS
    # A gold run that failed may have stopped before it reached them.
    known = not judging.passes(gold, None) or failed <= gold.tests.keys()
    return failed if few and known and not run.timed_out else set()


def _all_flaky(tests: set[str], golds: Sequence[SuiteRun]) -> bool:
    return tests <= set(judging.flaky(golds))
