"""What `task new` and `task mine` share: the history, the sandboxes, and writing the result."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cooperbench import __version__
from cooperbench.authoring import layout
from cooperbench.authoring.build_config import build_config_for
from cooperbench.authoring.cases import NewTests
from cooperbench.authoring.describing import describe
from cooperbench.authoring.drafts import BaseCommit, Draft
from cooperbench.authoring.github import GitHub
from cooperbench.authoring.history import Commit, Contribution, GitHistory
from cooperbench.authoring.layout import FeatureSource, Licence, SourceCommit, TaskSource
from cooperbench.authoring.model import AuthoringModel
from cooperbench.authoring.moving import Mover
from cooperbench.authoring.spec import ToolchainOptions
from cooperbench.authoring.validator import DraftValidator, ValidatedDrafts
from cooperbench.dataset.tasks import Task
from cooperbench.grading.fairness import find_unstated
from cooperbench.grading.grader import Grader
from cooperbench.grading.validation import TaskCheck, pairs_needing_coordination
from cooperbench.records.base import now

_LICENCE = re.compile(r"(un)?licen[cs]e[^/]*|copying[^/]*|notice(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class WrittenTask:
    task: Task
    check: TaskCheck
    need_coordination: Sequence[tuple[int, int]]

    @property
    def pairs(self) -> int:
        return len(self.check.conflicts) + len(self.check.clean)


@dataclass(frozen=True)
class AuthoringContext:
    history: GitHistory
    mover: Mover
    folder: Path  # the repository's, in the dataset
    toolchain: ToolchainOptions
    grader: Grader
    scratch: Path
    say: Callable[[str], None]
    github: GitHub | None = None
    model: AuthoringModel | None = None
    allow_shown_tests: bool = False

    def folder_for(self, first: Contribution, chosen: int | None = None) -> Path:
        """As in the official dataset, a task is named for a pull request, where there is one."""
        return self.folder / f"task{chosen or first.number or int(first.after[:7], 16)}"

    async def base(self, commit: str) -> BaseCommit:
        return await BaseCommit.at(self.history, commit, self.mover)

    async def validator(self, commit: str, folder: Path) -> DraftValidator:
        base = await self.base(commit)
        return DraftValidator(
            base, await build_config_for(base, self.toolchain), folder, self.grader, self.scratch
        )

    def drop(self, what: Draft | Contribution, reason: str) -> None:
        self.say(f"Dropped {what.label}: {reason}")

    async def write(self, validator: DraftValidator, validated: ValidatedDrafts) -> WrittenTask:
        """Describe each feature, record where it came from, and put the task in the dataset."""
        base, staged, collector = validator.base, validated.task.path, validated.collector
        needing = await pairs_needing_coordination(collector)
        for number, draft in enumerate(validated.drafts, 1):
            feature = validated.task.features[number]
            needed = await find_unstated(collector, feature, description="", confirm=False)
            on_base = await collector.run((await collector.apply(b"")).tree, feature)
            if on_base.killed:
                self.say(
                    f"The tests of {draft.label} had not ended on the base after "
                    f"{on_base.seconds:g} s, which counts as failing. `validate` waits longer."
                )
            tests = await NewTests.of(collector, feature)
            text, by_model = await describe(
                base,
                draft,
                feature,
                needed,
                tests,
                self.github,
                self.model,
                may_show_all=self.allow_shown_tests,
            )
            layout.write_files(feature.path, {"feature.md": text.encode()})
            asked = by_model or draft.split == "model"
            FeatureSource(
                written_by="upstream",
                description="model" if by_model else "draft",
                model=self.model.name if self.model and asked else None,
                split=draft.split,
                pull_request=draft.origin.number,
                commits=list(map(_source_commit, draft.origin.commits)),
                conflicts_with=[one for one, other in validated.check.conflicts if other == number],
                needs_coordination_with=[one for one, other in needing if other == number],
            ).write(feature.path / layout.SOURCE_FILE)
        licences = {
            name: await base.repository.read(blob)
            for name, (mode, blob) in base.files.items()
            if _LICENCE.fullmatch(name) and mode.startswith("100")
        }
        if not licences:
            self.say("The base commit has no licence file. Ask its owners before you share this.")
        layout.write_files(staged, licences)
        TaskSource(
            repository=self.history.url,
            base=_source_commit(await self.history.commit(base.repository.base)),
            language=validator.build.language,
            licence=Licence(declared=validator.build.licence, files=list(licences)),
            harness=__version__,
            created_at=now(),
        ).write(staged / layout.SOURCE_FILE)
        layout.publish(staged, validator.folder)
        self.say(f"Wrote {validator.folder}.")
        return WrittenTask(Task.load(validator.folder), validated.check, needing)


def _source_commit(commit: Commit) -> SourceCommit:
    return SourceCommit(
        id=commit.id,
        subject=commit.subject,
        authored_at=commit.authored.isoformat(),
        committed_at=commit.committed.isoformat(),
    )
