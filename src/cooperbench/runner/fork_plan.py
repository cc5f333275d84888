"""The plan of a fork: an ordinary run whose episodes all begin with the same past."""

import dataclasses
import secrets
from dataclasses import dataclass, field

from cooperbench.agents.journal.rewind import Past, conditions_digest
from cooperbench.core.errors import InputError
from cooperbench.records.base import FORMAT, now
from cooperbench.records.config import RunConfig
from cooperbench.runner.plan import Job, Plan


@dataclass(frozen=True)
class ForkPlan(Plan):
    start: Past = field(default_factory=Past)

    def save(self) -> None:
        """Also give each episode that has not begun its past. The scheduler then resumes it."""
        super().save()
        for job in self.jobs():
            if not job.finished and not Past.read(job.folder).entries:
                self.run.set_aside(job.folder)
                self._past_of(job).write(job.folder)

    def config(self) -> RunConfig:
        (experiment,), (pair,), old = self.experiments, self.pairs, self.run.config()
        if self.run.episodes() and (not old or old.source != self.start.source):
            raise InputError(
                f"The run {self.run.name!r} exists, and is not this fork. "
                "Choose another name with -n."
            )
        return RunConfig(
            format=FORMAT,
            run_name=self.run.name,
            agent_framework=experiment.agent_label,
            model=experiment.model_label,
            setting=experiment.setting,
            concurrency=self.concurrency,
            total_tasks=max(len(self.jobs()), len(self.run.episodes())),
            started_at=old.started_at if old else now(),
            rule=experiment.rule,
            dataset_dir=str(pair.task.dataset_dir),
            dataset_revision=pair.task.revision,
            task_checksums={pair.task.label: pair.task.checksum},
            experiments={experiment.arm: experiment},
            study=experiment.arm != experiment.setting,
            source=self.start.source,
        )

    def _past_of(self, job: Job) -> Past:
        """With an id of its own, for repeats may share a Redis."""
        started, *entries = self.start.entries
        run_id, conditions = secrets.token_hex(4), conditions_digest(job.experiment, job.pair)
        started = started.model_copy(update={"run_id": run_id, "conditions": conditions})
        events = [
            event | {"run_id": run_id} if event["kind"] == "episode_started" else event
            for event in self.start.events
        ]
        return dataclasses.replace(self.start, entries=[started, *entries], events=events)
