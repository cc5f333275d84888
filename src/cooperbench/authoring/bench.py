"""Try drafts out on one base. One environment serves them all, and evidence is cached as ever."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench.authoring import layout
from cooperbench.authoring.drafts import Base, Draft, patch_of, telling_lines
from cooperbench.authoring.history import Files
from cooperbench.authoring.moving import Unfit
from cooperbench.authoring.setups import Setup
from cooperbench.authoring.templating import fill
from cooperbench.dataset.tasks import Task
from cooperbench.grading import suites
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.grader import Grader
from cooperbench.grading.validation import TaskCheck, validate

REPEATS = 2  # as `validate` has it, which finds the flakiest tests
Drop = Callable[[Draft, str], None]


def defect(check: TaskCheck) -> str | None:
    found = [*(each for feature in check.features for each in feature.defects), *check.defects]
    return found[0] if found else None


@dataclass(frozen=True)
class Pool:
    """Drafts that passed `validate` together, as the task that they were staged as."""

    drafts: Sequence[Draft]
    task: Task
    check: TaskCheck


@dataclass(frozen=True)
class DraftValidator:
    base: Base
    setup: Setup
    folder: Path  # where the task will be written
    grader: Grader
    scratch: Path

    async def passes(self, gold: Files, tests: Files) -> bool:
        collector = await self._stage([(gold or tests, tests)], gold or tests)
        feature = collector.environment.task.features[1]
        tree = (await collector.apply(feature.gold_patch if gold else b"")).tree
        return suites.judge(1, await collector.run(tree, feature), None).passed

    async def prove(self, draft: Draft) -> Draft:
        """The draft, if its tests pass with it and fail without."""
        await self._validate([draft], draft.gold, repeats=1)
        return draft

    async def tell_apart(self, drafts: Sequence[Draft]) -> None:
        """Raise Unfit if one draft's solution is another's too."""
        for one, other in itertools.permutations(drafts, 2):
            if await self.passes(one.gold, other.tests):
                raise Unfit(f"It overlaps another: {one.label} passes the tests of {other.label}.")

    async def settle(self, drafts: Sequence[Draft], drop: Drop) -> Pool | None:
        """The drafts that can share a `combined.patch`. In a clash, the one listed first stays."""
        try:
            return await self._together(drafts) if drafts else None
        except Unfit:
            pool = None
        for draft in drafts:
            try:
                pool = await self._together([*(pool.drafts if pool else ()), draft])
            except Unfit as reason:
                drop(draft, str(reason))
        return pool

    async def _together(self, drafts: Sequence[Draft]) -> Pool:
        drafts = await self.base.in_order(drafts)
        pool = await self._validate(drafts, await self.base.combine(drafts), REPEATS)
        # A backport, or a second try at one fix, would pass for a feature that conflicts.
        lines = {n: set(telling_lines(each.gold_patch)) for n, each in pool.task.features.items()}
        for one, other in itertools.combinations(lines, 2):
            if (one, other) in pool.check.conflicts or lines[one] & lines[other]:
                await self.tell_apart([drafts[one - 1], drafts[other - 1]])
        return pool

    async def _validate(self, drafts: Sequence[Draft], combined: Files, repeats: int) -> Pool:
        collector = await self._stage([(draft.gold, draft.tests) for draft in drafts], combined)
        task = collector.environment.task
        check = await validate(collector, list(task.features.values()), repeats)
        if reason := defect(check):
            raise Unfit(reason)
        return Pool(drafts, task, check)

    async def _stage(
        self, features: Sequence[tuple[Files, Files]], combined: Files
    ) -> EvidenceCollector:
        repository = self.base.repository
        recipe = {"setup": self.setup, "url": self.base.history.url, "base": repository.base}
        files = {name: fill(name, **recipe).encode() for name in ("Dockerfile", "runner.sh")}
        files["combined.patch"] = await patch_of(repository, combined)
        for number, (gold, tests) in enumerate(features, 1):
            patches = await patch_of(repository, gold), await patch_of(repository, tests)
            files |= layout.feature_files(number, "Not described yet.", *patches)
        if not all(files.values()):
            raise Unfit("The features undo each other.")
        return await self.grader.collector(layout.stage(files, self.folder, self.scratch))
