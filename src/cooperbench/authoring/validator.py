"""Validate drafts on one base commit. They share one environment, and evidence is cached."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cooperbench.authoring import layout
from cooperbench.authoring.build_config import BuildConfig
from cooperbench.authoring.cases import NewTests
from cooperbench.authoring.drafts import BaseCommit, Draft, distinctive, patch_of
from cooperbench.authoring.history import Files
from cooperbench.authoring.layout import render
from cooperbench.authoring.moving import Unfit
from cooperbench.dataset.patchfile import added_lines
from cooperbench.dataset.tasks import Task
from cooperbench.grading import judging
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import SuiteRun
from cooperbench.grading.grader import Grader
from cooperbench.grading.validation import TaskCheck, validate

REPEATS = 2  # as `validate` has it, which finds the flakiest tests
# A fix's test often never ends without the fix. It gets this many times as long as with it.
_PATIENCE = 10
_LEAST_SECONDS = 15
Drop = Callable[[Draft, str], None]


def first_defect(check: TaskCheck) -> str | None:
    found = [*(each for feature in check.features for each in feature.defects), *check.defects]
    return found[0] if found else None


@dataclass(frozen=True)
class ValidatedDrafts:
    """Drafts that passed `validate` together, as the task that they were staged as."""

    drafts: Sequence[Draft]
    task: Task
    check: TaskCheck
    collector: EvidenceCollector


@dataclass
class DraftValidator:
    base: BaseCommit
    build: BuildConfig
    folder: Path  # where the task will be written
    grader: Grader
    scratch: Path
    _slowest: float = 0  # the seconds of the longest suite here that ran with its own gold patch

    async def passes(self, gold: Files, tests: Files) -> bool:
        """Whether `tests` pass with `gold`, which may be empty."""
        return judging.passes(await self._run(gold, tests, self._impatient), None)

    async def screen(self, draft: Draft) -> NewTests:
        """As `check_alone`, but a failure is not tried again with every core to itself."""
        run = await self._run(draft.gold, draft.tests, self.grader)
        if reason := judging.judge(1, run, None).reason:
            raise Unfit(f"The gold patch does not pass: {reason}")
        alone = await self._validate_alone(draft)
        return await NewTests.of(alone.collector, alone.task.features[1])

    async def check_alone(self, draft: Draft) -> Draft:
        """The draft, if its tests pass with it and fail without."""
        await self._validate_alone(draft)
        return draft

    async def check_distinct(self, drafts: Sequence[Draft]) -> None:
        """Raise Unfit if one draft's solution is another's too."""
        for one, other in itertools.permutations(drafts, 2):
            if await self.passes(one.gold, other.tests):
                raise Unfit(f"It overlaps another: {one.label} passes the tests of {other.label}.")

    async def check_together(self, drafts: Sequence[Draft], drop: Drop) -> ValidatedDrafts | None:
        """The drafts that can share a `combined.patch`. In a clash, the one listed first stays."""
        try:
            return await self._validate_all(drafts) if drafts else None
        except Unfit:
            kept: Sequence[Draft] = ()
        validated = None
        for draft in drafts:
            try:
                validated = await self._validate_all([*kept, draft])
                kept = validated.drafts
            except Unfit as reason:
                drop(draft, str(reason))
        return validated

    @property
    def _impatient(self) -> Grader:
        """The grader, with a time limit that follows the suites timed so far."""
        grading = self.grader.grading
        limit = max(round(_PATIENCE * self._slowest), _LEAST_SECONDS)
        return self.grader.under(replace(grading, timeout=min(limit, grading.timeout)))

    async def _run(self, gold: Files, tests: Files, grader: Grader) -> SuiteRun:
        staged = gold or tests  # a task cannot hold an empty patch
        collector = await grader.collector(await self._stage([(staged, tests)], staged))
        feature = collector.environment.task.features[1]
        tree = (await collector.apply(feature.gold_patch if gold else b"")).tree
        return await collector.run(tree, feature)

    async def _validate_alone(self, draft: Draft) -> ValidatedDrafts:
        run = await self._run(draft.gold, draft.tests, self.grader)
        if run.stopped:
            raise Unfit(f"The gold patch does not pass: {run.stopped}")
        self._slowest = max(self._slowest, run.seconds)
        return await self._validate([draft], draft.gold, repeats=1)

    async def _validate_all(self, drafts: Sequence[Draft]) -> ValidatedDrafts:
        drafts = await self.base.in_order(drafts)
        validated = await self._validate(drafts, await self.base.combine(drafts), REPEATS)
        # A backport, or a second try at one fix, would pass for a feature that conflicts.
        lines = {
            n: set(distinctive(added_lines(each.gold_patch)))
            for n, each in validated.task.features.items()
        }
        for one, other in itertools.combinations(lines, 2):
            if (one, other) in validated.check.conflicts or lines[one] & lines[other]:
                await self.check_distinct([drafts[one - 1], drafts[other - 1]])
        return validated

    async def _validate(
        self, drafts: Sequence[Draft], combined: Files, repeats: int
    ) -> ValidatedDrafts:
        task = await self._stage([(draft.gold, draft.tests) for draft in drafts], combined)
        collector = await self._impatient.collector(task)
        check = await validate(collector, list(task.features.values()), repeats)
        if reason := first_defect(check):
            raise Unfit(reason)
        return ValidatedDrafts(drafts, task, check, collector)

    async def _stage(self, features: Sequence[tuple[Files, Files]], combined: Files) -> Task:
        repository = self.base.repository
        variables = {"build": self.build, "url": self.base.history.url, "base": repository.base}
        files = {name: render(name, **variables).encode() for name in ("Dockerfile", "runner.sh")}
        files["combined.patch"] = await patch_of(repository, combined)
        for number, (gold, tests) in enumerate(features, 1):
            patches = await patch_of(repository, gold), await patch_of(repository, tests)
            files |= layout.feature_files(number, "Not described yet.", *patches)
        if not all(files.values()):
            raise Unfit("The features undo each other.")
        return layout.stage(files, self.folder, self.scratch)
