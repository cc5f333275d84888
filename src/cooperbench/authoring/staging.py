"""A task in the making, on one base commit: tried out in scratch copies, and then published.

The copies share one environment, and evidence is cached.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cooperbench import __version__
from cooperbench.authoring import layout
from cooperbench.authoring.build_config import BuildConfig, build_config_for
from cooperbench.authoring.context import AuthoringContext
from cooperbench.authoring.describing import describe
from cooperbench.authoring.drafts import BaseCommit, Draft, distinctive, patch_of
from cooperbench.authoring.history import Commit, Contribution
from cooperbench.authoring.layout import FeatureSource, Licence, SourceCommit, TaskSource, render
from cooperbench.authoring.moving import Unfit
from cooperbench.core.git import Files
from cooperbench.dataset.patchfile import added_lines
from cooperbench.dataset.tasks import SOURCE_FILE, Task
from cooperbench.grading import judging
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import SuiteRun
from cooperbench.grading.grader import Grader
from cooperbench.grading.validation import TaskCheck, pairs_needing_coordination, validate
from cooperbench.records.base import now

REPEATS = 2  # as `validate` has it, which finds the flakiest tests
# A fix's test often never ends without the fix. It gets this many times as long as with it.
_PATIENCE = 10
_LEAST_SECONDS = 15
_LICENCE = re.compile(r"(un)?licen[cs]e[^/]*|copying[^/]*|notice(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class SoundTask:
    """A task that passed `validate`, with the drafts that it was staged from, if any."""

    task: Task
    check: TaskCheck
    collector: EvidenceCollector
    drafts: Sequence[Draft] = ()

    @classmethod
    async def of(
        cls, grader: Grader, task: Task, repeats: int, only: int | None = None
    ) -> "SoundTask":
        """Validate every feature, or `only` one. Raises Unfit with the first defect."""
        collector = await grader.collector(task)
        features = [task.features[only]] if only else list(task.features.values())
        check = await validate(collector, features, repeats)
        if defects := [*(each for one in check.features for each in one.defects), *check.defects]:
            raise Unfit(defects[0])
        return cls(task, check, collector)


@dataclass(frozen=True)
class WrittenTask:
    task: Task
    check: TaskCheck
    need_coordination: Sequence[tuple[int, int]]


@dataclass
class Staging:
    context: AuthoringContext
    base: BaseCommit
    build: BuildConfig
    folder: Path  # where the task will be written
    _slowest: float = 0  # the seconds of the longest suite here that ran with its own gold patch

    @classmethod
    async def on(cls, context: AuthoringContext, commit: str, folder: Path) -> "Staging":
        base = await BaseCommit.at(context.history, commit)
        return cls(context, base, await build_config_for(base, context.spec), folder)

    async def passes(self, gold: Files, tests: Files) -> bool:
        """Whether `tests` pass with `gold`, which may be empty."""
        return judging.passes(await self._run(gold, tests, self._impatient), None)

    async def check_alone(self, draft: Draft, *, one_try: bool = False) -> SoundTask:
        """Raise Unfit unless the draft's tests pass with it and fail without.

        A failure is tried again with every core to itself, except with `one_try`.
        """
        run = await self._run(draft.gold, draft.tests, self.context.grader)
        reason = judging.judge(1, run, None).reason if one_try else None
        if reason := reason or run.stopped:
            raise Unfit(f"The gold patch does not pass: {reason}")
        self._slowest = max(self._slowest, run.seconds)
        task = await self._stage([(draft.gold, draft.tests)], draft.gold)
        return await SoundTask.of(self._impatient, task, repeats=1)

    async def sound_draft(self, origin: Contribution, split: layout.Split = "none") -> Draft:
        """A contribution as a draft on this base, if it passes `check_alone`."""
        draft = await self.base.draft(origin, split)
        await self.check_alone(draft)
        return draft

    async def check_distinct(self, drafts: Sequence[Draft]) -> None:
        """Raise Unfit if one draft's solution is another's too."""
        for one, other in itertools.permutations(drafts, 2):
            if await self.passes(one.gold, other.tests):
                raise Unfit(f"It overlaps another: {one.label} passes the tests of {other.label}.")

    async def check_together(
        self, drafts: Sequence[Draft], dropped: Callable[[Draft, str], None] = lambda *_: None
    ) -> SoundTask | None:
        """The drafts that can share a `combined.patch`. In a clash, the one listed first stays."""
        try:
            return await self._validate_all(drafts) if drafts else None
        except Unfit:
            sound = None
        for draft in drafts:
            try:
                sound = await self._validate_all([*(sound.drafts if sound else ()), draft])
            except Unfit as reason:
                self.context.say(f"Dropped {draft.label}: {reason}")
                dropped(draft, str(reason))
        return sound

    async def publish(self, sound: SoundTask) -> WrittenTask:
        """Describe each feature, record where it came from, and put the task in the dataset."""
        context, base, collector = self.context, self.base, sound.collector
        needing = await pairs_needing_coordination(collector)
        for feature, draft in zip(sound.task.features.values(), sound.drafts, strict=True):
            on_base = await collector.run((await collector.apply(b"")).tree, feature)
            if on_base.killed:
                context.say(
                    f"The tests of {draft.label} had not ended on the base after "
                    f"{on_base.seconds:g} s, which counts as failing. `validate` waits longer."
                )
            text, by_model = await describe(context, base, draft, feature, collector)
            layout.write_files(feature.path, {"feature.md": text.encode()})
            asked = by_model or draft.split == "model"
            FeatureSource(
                written_by="upstream",
                description="model" if by_model else "draft",
                model=context.meter.model.name if context.meter and asked else None,
                split=draft.split,
                pull_request=draft.origin.number,
                commits=list(map(_source_commit, draft.origin.commits)),
                conflicts_with=[one for one, other in sound.check.conflicts if other == feature.id],
                needs_coordination_with=[one for one, other in needing if other == feature.id],
            ).write(feature.path / SOURCE_FILE)
        licences = {
            name: await base.repository.read(blob)
            for name, (mode, blob) in base.files.items()
            if _LICENCE.fullmatch(name) and mode.startswith("100")
        }
        if not licences:
            context.say(
                "The base commit has no licence file. Ask its owners before you share this."
            )
        layout.write_files(sound.task.path, licences)
        TaskSource(
            repository=base.history.url,
            base=_source_commit(await base.history.commit(base.repository.base)),
            language=self.build.language,
            licence=Licence(declared=self.build.licence, files=list(licences)),
            harness=__version__,
            created_at=now(),
        ).write(sound.task.path / SOURCE_FILE)
        layout.publish(sound.task.path, self.folder)
        context.say(f"Wrote {self.folder}.")
        return WrittenTask(Task.load(self.folder), sound.check, needing)

    @property
    def _impatient(self) -> Grader:
        """The grader, with a time limit that follows the suites timed so far."""
        grader = self.context.grader
        limit = max(round(_PATIENCE * self._slowest), _LEAST_SECONDS)
        return grader.under(replace(grader.grading, timeout=min(limit, grader.grading.timeout)))

    async def _run(self, gold: Files, tests: Files, grader: Grader) -> SuiteRun:
        staged = gold or tests  # a task cannot hold an empty patch
        collector = await grader.collector(await self._stage([(staged, tests)], staged))
        feature = collector.environment.task.features[1]
        tree = (await collector.apply(feature.gold_patch if gold else b"")).tree
        return await collector.run(tree, feature)

    async def _validate_all(self, drafts: Sequence[Draft]) -> SoundTask:
        drafts = await self.base.in_order(drafts)
        combined = await self.base.combine(drafts)
        task = await self._stage([(draft.gold, draft.tests) for draft in drafts], combined)
        sound = await SoundTask.of(self._impatient, task, REPEATS)
        # A backport, or a second try at one fix, would pass for a feature that conflicts.
        lines = {n: set(distinctive(added_lines(f.gold_patch))) for n, f in task.features.items()}
        for one, other in itertools.combinations(lines, 2):
            if (one, other) in sound.check.conflicts or lines[one] & lines[other]:
                await self.check_distinct([drafts[one - 1], drafts[other - 1]])
        return replace(sound, drafts=drafts)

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
        return layout.stage(files, self.folder, self.context.scratch)


def _source_commit(commit: Commit) -> SourceCommit:
    return SourceCommit(
        id=commit.id,
        subject=commit.subject,
        authored_at=commit.authored.isoformat(),
        committed_at=commit.committed.isoformat(),
    )
