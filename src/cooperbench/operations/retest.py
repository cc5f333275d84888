"""The sandboxes and the resolver behind `diagnose --retest`."""

import asyncio
import contextlib
from collections.abc import Callable

from cooperbench.agents.models.meter import Account, Budget, Meter
from cooperbench.agents.models.protocol import Model
from cooperbench.agents.resolver import ModelResolver
from cooperbench.analysis.diagnosis import causes
from cooperbench.analysis.diagnosis.explain import Retested
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.retest import Retester
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading.collector import EvidenceCollector, Grading
from cooperbench.grading.grader import Grader
from cooperbench.operations.resolve import runtime_of
from cooperbench.records.config import Limits
from cooperbench.records.events import EventLog
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.diagnose import DiagnoseSpec
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.submissions import read_submission
from cooperbench.sandbox.environments.environment import Environments


class Retests:
    """Runs tests as each verdict did: under its rule, and in its kind of environment."""

    def __init__(
        self,
        spec: DiagnoseSpec,
        stack: contextlib.AsyncExitStack,
        say: Callable[[str], None],
        resolver: Model | None,
        account: Account,
    ) -> None:
        self._spec = spec
        self._stack = stack
        self._say = say
        self._resolver = resolver
        self._account = account
        self._dataset = Dataset(spec.dataset_dir)
        self._opening = asyncio.Lock()
        self._environments: dict[str | None, Environments] = {}
        self._graders: dict[tuple[str | None, Grading], Grader] = {}

    async def retest(self, record: EpisodeRecord) -> Retested | None:
        """None where tests can add nothing."""
        episode, verdict = record.episode, record.verdict
        if not verdict or causes.unfinished_work(record, verdict):
            return None
        if not all(episode.patch_file(seat).exists() for seat in episode.seats):
            return None
        submissions = [
            await asyncio.to_thread(read_submission, episode, record.result, seat)
            for seat in episode.seats
        ]
        await asyncio.to_thread(lambda: record.collisions)  # parses the patches off the loop
        collector = await self._collector(verdict)
        return await Retester(
            record, verdict, submissions, collector, self._resolver_for(episode)
        ).run()

    def _resolver_for(self, episode: EpisodeDir) -> ModelResolver | None:
        if not self._resolver:
            return None
        # Apart from resolver.jsonl, whose calls are part of the episode's cost.
        (episode.path / "judge").mkdir(exist_ok=True)
        log, budget = EventLog(episode.path / "judge/calls.jsonl"), Budget(Limits(steps=0, cost=0))
        return ModelResolver(Meter(self._resolver, None, log, budget, self._account))

    async def _collector(self, verdict: Evaluation) -> EvidenceCollector:
        spec, task = self._spec, self._dataset.task(verdict.repo, verdict.task_id)
        if verdict.provenance and verdict.provenance.task_checksum != task.checksum:
            raise InputError("The task has changed since its verdict. Run `eval` first.")
        env = spec.env or (verdict.provenance.env if verdict.provenance else None)
        grading = Grading(
            verdict.rule, verdict.exact, spec.test_timeout, reuse=not spec.no_cache, cold=spec.cold
        )
        async with self._opening:
            if env not in self._environments:
                opened = runtime_of(spec, env).environments(self._say)
                self._environments[env] = await self._stack.enter_async_context(opened)
            if (env, grading) not in self._graders:
                self._graders[env, grading] = grader = Grader(self._environments[env], grading)
                self._stack.push_async_callback(grader.aclose)
        return await self._graders[env, grading].collector(task)
