"""Gathers evidence about one task, and never gathers the same thing twice."""

import asyncio
import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.environments.environment import Environment
from cooperbench.errors import unknown
from cooperbench.files import digest
from cooperbench.git import Repository
from cooperbench.grading import judging, merging, patches, reruns, suites
from cooperbench.grading.evidence import Applied, Merge, Strategy, SuiteRun, Ungradable
from cooperbench.grading.guards import Guards
from cooperbench.grading.rules import RULES
from cooperbench.grading.store import Store
from cooperbench.records.verdicts import Dropped, FeatureResult

_DIFF_SHOWN = 5000
_METHOD_FILES = (
    *("grading/*", "environments/*", "sandbox/**/*", "dataset/*", "records/*", "spec/*"),
    *("errors.py", "files.py", "git.py", "redaction.py", "union.gitattributes"),
)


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

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise unknown("rule", self.rule, RULES)

    @property
    def guarded(self) -> bool:
        """Only the replay of an old score does without the guards against forged passes."""
        return not (self.exact and self.rule == "reference")


@dataclass(frozen=True)
class SeatHistory:
    """The commits under a seat's working tree, and a pack that holds them."""

    parents: Sequence[str] = ()
    pack: bytes = b""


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
        self._repository = environment.repository(environment.folder / "graded.git")
        self._guards = Guards(environment) if grading.guarded else None
        self._store = Store(environment.folder, reuse=grading.reuse)

    @property
    def repository(self) -> Repository:
        """Holds every tree that this collector has made. One that is put there can be tested."""
        return self._repository

    async def close(self) -> None:
        await self._store.close()

    async def apply(self, patch: bytes, *, baseline: bool = False) -> Applied:
        as_reference = self._grading.rule == "reference"
        return await self._store.get(
            Applied,
            self._key("apply", patch, str(as_reference)),
            lambda: patches.apply(self._repository, patch, self._guards, as_reference=as_reference),
            baseline=baseline,
        )

    async def apply_unfiltered(self, patch: bytes) -> Applied:
        return await patches.apply(self._repository, patch, None, as_reference=False)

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
            merged = await merging.merge(self._repository, commits, strategy, resolver)
            if merged.conflicts:
                return Merge(tree=None, conflicts=list(merged.conflicts))
            tree, dropped = merged.tree, list[Dropped]()
            if self._guards:  # lines from two seats, or a model's, can add up to a setting
                tree, dropped = await self._guards.filter(self._repository, tree)
            diff = (await self._repository.diff(tree))[:_DIFF_SHOWN].decode(errors="replace")
            return Merge(tree=tree, dropped=dropped, diff=diff)

        who = resolver.name if resolver and strategy == "resolver" else ""
        parents = [" ".join(past.parents) for past in pasts]
        return await self._store.get(Merge, self._key(strategy, who, *trees, *parents), gather)

    async def test(self, tree: str, feature: Feature) -> FeatureResult:
        """Run a feature's tests on a tree, and judge them against the gold patch's runs."""
        if not self._guards:
            return judging.judge(feature.id, await self.run(tree, feature), None)
        gold_tree = (await self.apply(feature.gold_patch, baseline=True)).tree
        first = self.run(tree, feature, baseline=tree == gold_tree)
        golds, run = await asyncio.gather(self._first_gold_runs(feature), first)
        if golds[-1].stopped:
            return judging.judge(feature.id, run, golds[-1])
        run_patch = functools.partial(self.run, tree, feature)
        run_gold = functools.partial(self.run, gold_tree, feature)
        return await reruns.decide(feature, run, golds, run_patch, run_gold)

    async def baseline(self, feature: Feature) -> SuiteRun:
        """The gold patch's run."""
        return (await self._first_gold_runs(feature))[-1]

    async def _first_gold_runs(self, feature: Feature) -> list[SuiteRun]:
        """One run and, if load may have failed it, another alone."""
        gold = await self.apply(feature.gold_patch, baseline=True)
        if gold.status == "failed":
            return [SuiteRun(exit_code=None, stopped=f"It does not apply: {gold.problem}")]
        run = await self.run(gold.tree, feature, baseline=True)
        if run.timed_out or (run.exit_code and run.failed):
            return [run, await self.run(gold.tree, feature, baseline=True, alone=True)]
        return [run]

    async def run(
        self,
        tree: str,
        feature: Feature,
        repeat: int | str = 0,
        *,
        baseline: bool = False,
        alone: bool = False,
        limit: float | None = None,
    ) -> SuiteRun:
        """Run a suite. Each `repeat` is a run of its own, and so is one with no other beside it."""
        grading = self._grading
        timeout = min(limit or grading.timeout, grading.timeout)

        async def gather() -> SuiteRun:
            patch = await self._repository.diff(tree)
            mode: suites.Mode = "bare" if not grading.guarded else "full"
            if not grading.exact and not suites.needs_rebuild(patchfile.paths(patch)):
                mode = "sealed"
            return await suites.run_suite(
                self.environment, feature, patch, mode, timeout, self._queue, alone
            )

        how = f"{grading.exact} {grading.guarded} {repeat} {alone}"
        key = digest(_method(), tree, feature.tests_patch, self.environment.task.runner, how)
        # A gold patch that fails turns verdicts into errors, and may pass on a calmer machine.
        return await self._store.get(
            SuiteRun,
            key,
            gather,
            baseline=baseline,
            lasting=lambda run: not baseline or run.exit_code == 0,
            current=lambda run: run.holds_under(timeout),
        )

    def _key(self, *parts: str | bytes) -> str:
        return digest(_method(), self.environment.task.checksum, str(bool(self._guards)), *parts)

    async def _commit(self, tree: str, history: SeatHistory) -> str:
        if history.pack:
            await self._repository.unpack(history.pack)
        for parent in history.parents:
            if not re.fullmatch(
                "[0-9a-f]{40}", parent
            ) or not await self._repository.grows_from_base(parent):
                raise Ungradable(f"The episode's history pack does not hold commit {parent}.")
        return await self._repository.commit(tree, history.parents)
