"""Run a suite again where chance, load or the clock may explain its failure.

A pass needs one run. So does a broad failure, such as code that does not compile.
"""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from cooperbench.dataset.tasks import Feature
from cooperbench.files import digest
from cooperbench.grading import judging
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.verdicts import FeatureResult

_MOST_SUSPECTS = 2  # more failing tests than this are not put down to chance
_GOLD_RUNS = 5  # before a test is taken to be steady
_MOST_GOLD_RUNS = 32  # once a patch's own runs disagree
_ATTEMPTS = 3
_ATTEMPTS_AT_FLAKY_TESTS = 16
_LEAST_SECONDS_ALONE = 60


class RunTree(Protocol):
    """Runs a feature's tests on one tree. Each `repeat` is a run of its own."""

    async def __call__(
        self, repeat: int | str = 0, *, alone: bool = False, limit: float | None = None
    ) -> SuiteRun: ...


async def decide(
    feature: Feature,
    run: SuiteRun,
    first_golds: Sequence[SuiteRun],
    run_patch: RunTree,
    run_gold: RunTree,
) -> FeatureResult:
    """The result of a patch whose first run was `run`."""
    golds, gold = list(first_golds), first_golds[-1]

    def passes(attempt: SuiteRun) -> bool:
        return judging.passes(attempt, judging.required(feature, golds))

    def result(attempt: SuiteRun) -> FeatureResult:
        judged = judging.judge(feature.id, attempt, judging.required(feature, golds))
        return judged.model_copy(update={"flaky": judging.flaky(golds)})

    if run.timed_out and not gold.timed_out:
        # Nothing else is graded meanwhile, so a true hang is not waited out a second time.
        again = await run_patch(alone=True, limit=max(10 * gold.seconds, _LEAST_SECONDS_ALONE))
        if not again.timed_out:
            run = again
    new_names = sorted(run.tests.keys() - gold.tests.keys())
    if run.exit_code == 0 and new_names and not passes(run):
        # A title may hold the date, so the gold patch runs now, whatever is stored of it.
        golds.append(await run_gold(digest(*new_names)))

    if passes(run):
        return result(run)

    suspects = _suspects(run, gold)
    if suspects or _suspects(gold, gold):
        golds += await asyncio.gather(*map(run_gold, range(1, _GOLD_RUNS)))
    if not (suspects and any(judging.passes(each, None) for each in golds)):
        return result(run)
    attempts = _ATTEMPTS_AT_FLAKY_TESTS if _all_flaky(suspects, golds) else _ATTEMPTS
    for repeat in range(1, attempts):
        if passes(again := await run_patch(repeat)):
            break
    else:
        return result(run)

    # The patch's runs disagree. Either the gold patch's do too, or a run alone settles it.
    for repeat in range(_GOLD_RUNS, _MOST_GOLD_RUNS):
        if _all_flaky(suspects, golds):
            return result(again)
        golds.append(await run_gold(repeat))
    return result(await run_patch(alone=True))


def _suspects(run: SuiteRun, gold: SuiteRun) -> set[str]:
    """The tests that failed, if they are few, and the gold patch's run knows them."""
    failed = {name for name, outcome in run.tests.items() if outcome == "failed"}
    few = len({judging.without_parameters(name) for name in failed}) <= _MOST_SUSPECTS
    # A gold run that failed may have stopped before it reached them.
    known = bool(gold.exit_code) or failed <= gold.tests.keys()
    return failed if few and known and not run.timed_out else set()


def _all_flaky(tests: set[str], golds: Sequence[SuiteRun]) -> bool:
    return tests <= set(judging.flaky(golds))
