"""Gathers evidence about one task, and never gathers the same thing twice."""

import asyncio
import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cooperbench.core.errors import unknown
from cooperbench.core.files import digest
from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.grading import judging, merging, patches, reruns, suites, warm
from cooperbench.grading.evidence import Applied, Merge, Store, Strategy, SuiteRun, Ungradable
from cooperbench.grading.guards import Guards
from cooperbench.grading.rules import RULES
from cooperbench.grading.submissions import SeatHistory
from cooperbench.records.verdicts import Dropped, FeatureResult
from cooperbench.sandbox.environments.environment import Environment

_DIFF_SHOWN = 5000
# An environment is qualified unasked once its cold suites have cost about as much as that will.
_COLD_SUITES_FOR_A_FEATURE = 3
_LEAST_COLD_SUITES = 20
_METHOD_FILES = ("grading/*", "sandbox/**/*", "dataset/*", "records/**/*", "core/*")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Grading:
    """How to grade."""

    rule: str = "standard"
    exact: bool = False  # run runner.sh untouched
    timeout: float = 600  # for one suite
    workers: int = field(default_factory=cores)  # suites at once
    reuse: bool = True  # evidence from earlier invocations
    cold: bool = False  # never start pytest from a fork server

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise unknown("rule", self.rule, RULES)

    @property
    def guarded(self) -> bool:
        """Only the replay of an old score does without the guards against forged passes."""
        return not (self.exact and self.rule == "reference")


def method_files() -> list[Path]:
    """Every file of this package that has a hand in making evidence."""
    package = Path(__file__).parents[1]
    found = (file for pattern in _METHOD_FILES for file in sorted(package.glob(pattern)))
    return [file for file in found if file.is_file() and file.suffix != ".pyc"]


@functools.cache
def _method() -> str:
    """Evidence gathered by other code is not reused: a mended grader must not serve old faults."""
    return digest(*(file.read_bytes() for file in method_files()))


class EvidenceCollector:
    def __init__(
        self, environment: Environment, grading: Grading, queue: suites.SuiteQueue
    ) -> None:
        self.environment = environment
        self._grading = grading
        self._queue = queue
        # It holds every tree that this collector has made. One that is put there can be tested.
        self.repository = environment.repository(environment.folder / "graded.git")
        self._guards = Guards(environment) if grading.guarded else None
        self._store = Store(environment.folder, reuse=grading.reuse)
        self._may_be_warm = not (grading.cold or grading.exact) and warm.is_possible(environment)
        self._warm: warm.WarmSuites | None = None
        self._cold_suites = 0
        self._finding_warm = asyncio.Lock()
        self._fetching = asyncio.Lock()
        self._fetched_for: set[Feature] = set()
        self._gold_seconds: dict[Feature, float] = {}

    async def close(self) -> None:
        await self._store.close()
        if self._warm:
            await self._warm.aclose()

    async def apply(self, patch: bytes, *, baseline: bool = False) -> Applied:
        as_reference = self._grading.rule == "reference"
        return await self._store.get(
            Applied,
            self._key("apply", patch, str(as_reference)),
            lambda: patches.apply(self.repository, patch, self._guards, as_reference=as_reference),
            baseline=baseline,
        )

    async def apply_unfiltered(self, patch: bytes) -> Applied:
        return await patches.apply(self.repository, patch, None, as_reference=False)

    async def merge(
        self,
        trees: Sequence[str],
        strategy: Strategy,
        histories: Sequence[SeatHistory] = (),
        resolver: merging.Resolver | None = None,
    ) -> Merge:
        pasts = histories or [SeatHistory()] * len(trees)

        async def gather() -> Merge:
            commits = [await self._commit(*each) for each in zip(trees, pasts, strict=True)]
            merged = await merging.merge(self.repository, commits, strategy, resolver)
            if merged.conflicts:
                return Merge(tree=None, conflicts=list(merged.conflicts))
            tree, dropped = merged.tree, list[Dropped]()
            if self._guards:  # lines from two seats, or a model's, can add up to a setting
                tree, dropped = await self._guards.filter(self.repository, tree)
            diff = (await self.repository.diff(tree))[:_DIFF_SHOWN].decode(errors="replace")
            return Merge(tree=tree, dropped=dropped, diff=diff)

        who = resolver.name if resolver and strategy == "resolver" else ""
        parents = [" ".join(past.parents) for past in pasts]
        return await self._store.get(Merge, self._key(strategy, who, *trees, *parents), gather)

    async def test(self, tree: str, feature: Feature) -> FeatureResult:
        """Run a feature's tests on a tree, and judge them against the gold patch's runs."""
        if not self._guards:
            return judging.judge(feature.id, await self.run(tree, feature), None)
        # No doubtful run is stored, so the fail that it led to is.
        grading = self._grading
        key = self._key("fail", tree, f"{feature.id} {grading.exact} {grading.timeout}")
        fail = await self._store.find(FeatureResult, key)
        if fail and not (fail.warm and grading.cold):
            return fail
        golds, gold_tree = await self._first_gold_runs(feature), await self._gold_tree(feature)
        run = await self.run(tree, feature, baseline=tree == gold_tree)
        if golds[-1].stopped:
            return judging.judge(feature.id, run, golds[-1])

        def runs(of: str, *, baseline: bool) -> reruns.Runs:
            stored = functools.partial(self.run, of, feature, baseline=baseline)
            return reruns.Runs(stored, functools.partial(self.run_cold, of, feature))

        patch, gold = runs(tree, baseline=False), runs(gold_tree, baseline=True)
        result = await reruns.decide(feature, run, golds, patch, gold)
        if not result.passed:
            await self._store.put(key, result)
        return result

    async def baseline(self, feature: Feature) -> SuiteRun:
        """The gold patch's run."""
        return (await self._first_gold_runs(feature))[-1]

    async def _gold_tree(self, feature: Feature) -> str:
        return (await self.apply(feature.gold_patch, baseline=True)).tree

    async def _first_gold_run(self, feature: Feature) -> SuiteRun:
        """It comes before a feature's other runs, since it fetches what the tests download."""
        gold = await self.apply(feature.gold_patch, baseline=True)
        if gold.status == "failed":
            return SuiteRun(exit_code=None, stopped=f"It does not apply: {gold.problem}")
        run = await self._stored_run(gold.tree, feature, baseline=True)
        if self._guards and suites.lacks_a_download(feature, run):
            async with self._fetching:
                if feature not in self._fetched_for:
                    await suites.fetch_downloads(await self._suite(gold.tree, feature), self._queue)
                    self._fetched_for.add(feature)
            run = await self._stored_run(gold.tree, feature, baseline=True)
        self._gold_seconds[feature] = run.seconds
        return run

    async def _first_gold_runs(self, feature: Feature) -> list[SuiteRun]:
        """One run and, if load may have failed it, another alone."""
        gold = await self.apply(feature.gold_patch, baseline=True)
        run = await self._first_gold_run(feature)
        if judging.passes(run, None) or run.broken or gold.status == "failed":
            return [run]
        again = await self.run(gold.tree, feature, baseline=True, alone=True)
        if again.failures and again.failures == run.failures:
            again = await self._without_undecided(feature, again)
        return [run, again]

    async def _without_undecided(self, feature: Feature, gold: SuiteRun) -> SuiteRun:
        """The gold run with its failures marked as deciding nothing, if the other tests suffice.

        The failures must be older tests that do not pass on the base either, as when they download.
        One that speaks of the clock or of memory may pass on a quiet machine, so it is not marked.
        """
        may_be_load = judging.may_be_load(gold, None) or judging.late_tests(gold)
        if may_be_load or not judging.own_tests_pass(feature, gold):
            return gold
        marked = gold.model_copy(update={"undecided": sorted(gold.failures)})
        base = await self.run(await self.repository.base_tree(), feature, baseline=True, alone=True)
        if any(base.tests.get(name) == "passed" for name in gold.failures):
            return gold
        return gold if judging.ran_every_test(base, judging.required(feature, [marked])) else marked

    async def run(self, tree: str, feature: Feature, repeat: int = 0, **how: bool) -> SuiteRun:
        """Run a suite, or find its stored run. `how` is as for `_stored_run`."""
        if self._guards and feature not in self._gold_seconds:
            await self._first_gold_run(feature)
        return await self._stored_run(tree, feature, repeat, **how)

    async def _stored_run(
        self,
        tree: str,
        feature: Feature,
        repeat: int = 0,
        *,
        baseline: bool = False,
        alone: bool = False,
        new_seed: bool = True,
    ) -> SuiteRun:
        """Each `repeat` is a run of its own, and so is one with no other beside it."""
        grading, environment = self._grading, self.environment.for_suite(feature)
        seed = suites.FIRST_SEED + (repeat if new_seed else 0)
        # The gold patch's runs are the yardstick. A fork cannot change its hash seed.
        cold = grading.cold or baseline or alone or seed != suites.FIRST_SEED
        cold |= environment is not self.environment

        async def gather() -> SuiteRun:
            run = None if cold else await self._run_warm(tree, feature)
            # Where pytest wrote no report, a cold run shows whether the patch is the cause.
            if run and (run.reported or run.timed_out or run.broken):
                return run
            return await self.run_cold(tree, feature, alone=alone, seed=seed)

        def lasting(run: SuiteRun) -> bool:
            # A gold patch whose first run fails turns verdicts into errors, and may pass tomorrow.
            is_yardstick = baseline and not repeat
            return judging.passes(run, None) if is_yardstick else not judging.is_doubtful(run, None)

        how = f"{grading.exact} {grading.guarded} {repeat} {seed} {alone} {environment.built.id}"
        return await self._store.get(
            SuiteRun,
            digest(_method(), tree, feature.tests_patch, self.environment.task.runner, how),
            gather,
            baseline=baseline,
            lasting=lasting,
            current=lambda run: run.seconds <= grading.timeout and not (run.warm and cold),
        )

    async def run_cold(
        self,
        tree: str,
        feature: Feature,
        *,
        alone: bool = False,
        limit: float | None = None,
        seed: int = suites.FIRST_SEED,
        tests: Feature | None = None,
    ) -> SuiteRun:
        """Run a suite now, with no shortcut and no record. `tests` stand in for the feature's."""
        suite = replace(
            await self._suite(tree, tests or feature),
            environment=self.environment.for_suite(feature),
            timeout=min(limit or self._grading.timeout, self._grading.timeout),
            seed=seed,
            alone=alone,
        )
        return await suites.run_suite(suite, self._queue)

    async def qualify(self) -> warm.Qualification | None:
        """Compare warm suites with cold ones, once. None where no suite could be warm."""
        if not self._may_be_warm:
            return None

        async def gold_run(feature: Feature) -> tuple[suites.Suite, SuiteRun]:
            suite = await self._suite(await self._gold_tree(feature), feature)
            if suite.patch and suite.mode == "sealed":
                return suite, await self.baseline(feature)
            return suite, await suites.run_suite(replace(suite, mode="sealed"), self._queue)

        async def gather() -> warm.Qualification:
            golds = await asyncio.gather(*map(gold_run, self.environment.task.features.values()))
            return await warm.qualify(golds, self._queue)

        found = await self._store.get(warm.Qualification, self._key("warm"), gather, baseline=True)
        self._warm = self._warm or warm.WarmSuites(found, self._queue)
        return found

    async def _run_warm(self, tree: str, feature: Feature) -> SuiteRun | None:
        """None if the suite must run cold."""
        suite = await self._suite(tree, feature) if self._may_be_warm else None
        if not suite or suite.mode != "sealed" or warm.could_notice(suite.patch):
            return None
        async with self._finding_warm:
            if not self._warm:
                self._cold_suites += 1
                enough = _COLD_SUITES_FOR_A_FEATURE * len(self.environment.task.features)
                is_due = self._cold_suites == max(enough, _LEAST_COLD_SUITES)
                if is_due or await self._store.find(warm.Qualification, self._key("warm")):
                    await self.qualify()
        return await self._warm.run(suite) if self._warm else None

    async def _suite(self, tree: str, feature: Feature) -> suites.Suite:
        patch, grading = await self.repository.diff(tree), self._grading
        runner = self.environment.task.runner
        mode: suites.Mode = "sealed"
        if not grading.guarded:
            mode = "bare"
        elif grading.exact or suites.needs_rebuild(patchfile.paths(patch), runner):
            mode = "full"
        seconds = self._gold_seconds.get(feature, 0)
        return suites.Suite(self.environment, feature, patch, mode, grading.timeout, seconds)

    def _key(self, *parts: str | bytes) -> str:
        return digest(_method(), self.environment.task.checksum, str(bool(self._guards)), *parts)

    async def _commit(self, tree: str, history: SeatHistory) -> str:
        if history.pack:
            await self.repository.unpack(history.pack)
        for parent in history.parents:
            if not re.fullmatch(
                "[0-9a-f]{40}", parent
            ) or not await self.repository.grows_from_base(parent):
                raise Ungradable(f"The episode's history pack does not hold commit {parent}.")
        return await self.repository.commit(tree, history.parents)
