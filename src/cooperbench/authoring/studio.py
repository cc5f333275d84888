"""What `task new` and `task mine` share: the history, the sandboxes, and writing the result."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cooperbench import __version__
from cooperbench.authoring import layout, origins
from cooperbench.authoring.adviser import Adviser
from cooperbench.authoring.bench import DraftValidator, Pool
from cooperbench.authoring.describing import describe
from cooperbench.authoring.drafts import Base, Draft
from cooperbench.authoring.github import GitHub
from cooperbench.authoring.history import Commit, Contribution, History
from cooperbench.authoring.moving import Mover
from cooperbench.authoring.origins import FeatureSource, Licence, SourceCommit, TaskSource
from cooperbench.authoring.setups import Overrides, setup_for
from cooperbench.dataset.tasks import Task
from cooperbench.grading.grader import Grader
from cooperbench.grading.validation import TaskCheck
from cooperbench.records.base import now

_LICENCE = re.compile(r"(un)?licen[cs]e[^/]*|copying[^/]*|notice(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Written:
    task: Task
    check: TaskCheck


@dataclass(frozen=True)
class AuthoringContext:
    history: History
    mover: Mover
    folder: Path  # the repository's, in the dataset
    overrides: Overrides
    grader: Grader
    scratch: Path
    say: Callable[[str], None]
    github: GitHub | None = None
    adviser: Adviser | None = None

    def folder_for(self, first: Contribution, chosen: int | None = None) -> Path:
        """As in the official dataset, a task is named for a pull request, where there is one."""
        return self.folder / f"task{chosen or first.number or int(first.after[:7], 16)}"

    async def base(self, commit: str) -> Base:
        return await Base.at(self.history, commit, self.mover)

    async def bench(self, commit: str, folder: Path) -> DraftValidator:
        base = await self.base(commit)
        return DraftValidator(
            base, await setup_for(base, self.overrides), folder, self.grader, self.scratch
        )

    def drop(self, what: Draft | Contribution, reason: str) -> None:
        self.say(f"Dropped {what.label}: {reason}")

    async def write(self, bench: DraftValidator, pool: Pool) -> Written:
        """Describe each feature, record where it came from, and put the task in the dataset."""
        base, staged = bench.base, pool.task.path
        for number, draft in enumerate(pool.drafts, 1):
            feature = pool.task.features[number]
            text, by_model = await describe(base, draft, feature, self.github, self.adviser)
            layout.write_files(feature.path, {"feature.md": text.encode()})
            asked = self.adviser and (by_model or draft.split == "model")
            FeatureSource(
                written_by="upstream",
                description="model" if by_model else "draft",
                model=self.adviser.name if self.adviser and asked else None,
                split=draft.split,
                pull_request=draft.origin.number,
                commits=list(map(_recorded, draft.origin.commits)),
                conflicts_with=[one for one, other in pool.check.conflicts if other == number],
            ).write(feature.path / origins.FILE)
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
            base=_recorded(await self.history.commit(base.repository.base)),
            language=bench.setup.language,
            licence=Licence(declared=bench.setup.licence, files=list(licences)),
            harness=__version__,
            created_at=now(),
        ).write(staged / origins.FILE)
        layout.publish(layout.contents(staged), bench.folder)
        self.say(f"Wrote {bench.folder}.")
        return Written(Task.load(bench.folder), pool.check)


def _recorded(commit: Commit) -> SourceCommit:
    return SourceCommit(
        id=commit.id,
        subject=commit.subject,
        authored_at=commit.authored.isoformat(),
        committed_at=commit.committed.isoformat(),
    )
