"""Diagnose each failed team of a run, and save what was found beside it."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from cooperbench.agents.resolver import ModelResolver
from cooperbench.analysis.diagnosis import causes, explain
from cooperbench.analysis.diagnosis.explain import Retested
from cooperbench.analysis.diagnosis.findings import Diagnosis
from cooperbench.analysis.diagnosis.judge import judge
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.retest import Retester
from cooperbench.analysis.diagnosis.solo import SoloResults
from cooperbench.analysis.diagnosis.summary import EpisodeDiagnosis, RunDiagnosis
from cooperbench.analysis.gaps import Gaps
from cooperbench.analysis.reference_logs import seat_error
from cooperbench.dataset.catalog import Dataset
from cooperbench.environments.environment import Environments
from cooperbench.errors import FatalFault, Fault, InputError
from cooperbench.grading.collector import EvidenceCollector, Grading
from cooperbench.grading.evidence import Ungradable
from cooperbench.grading.grader import Grader
from cooperbench.models.meter import Account, Budget, Meter
from cooperbench.models.protocol import Model
from cooperbench.operations.resolve import model_of, price_of, runtime_of
from cooperbench.records.config import Limits
from cooperbench.records.events import EventLog
from cooperbench.records.results import SOLO
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.summary import Standing, Tally, row_of
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.runtime import for_each
from cooperbench.runner.submissions import read_submission
from cooperbench.spec.diagnose import DiagnoseSpec


async def diagnose(spec: DiagnoseSpec, say: Callable[[str], None]) -> RunDiagnosis:
    run, teams, solo = await asyncio.to_thread(_find_episodes, spec)
    async with contextlib.AsyncExitStack() as stack:
        diagnoser = _Diagnoser(spec, solo, stack, say)
        # Without a model or a sandbox to wait for, threads would only contend for the interpreter.
        at_once = spec.concurrency if spec.judge or spec.retest else 1
        await for_each(teams, diagnoser.diagnose, at_once)

    def gaps_of(episodes: Sequence[EpisodeDir]) -> Gaps:
        found = [diagnoser.found.get(e) for e in episodes if diagnoser.standings[e] == "fail"]
        return Gaps.of(
            [(each.gap, each.source) if each else (None, None) for each in found],
            [each.cause.kind for each in found if each and each.cause],
        )

    arms = dict.fromkeys(each.arm for each in teams)
    return RunDiagnosis(
        run=run.name,
        counts=Tally.of(list(diagnoser.standings.values())),
        gaps=gaps_of(teams),
        arms={arm: gaps_of([each for each in teams if each.arm == arm]) for arm in arms},
        judge_cost=None if diagnoser.account.unpriced_calls else diagnoser.account.spent,
        episodes=[
            EpisodeDiagnosis(
                arm=each.arm,
                setting=each.setting,
                pair=each.label,
                repeat=each.repeat,
                **dict(diagnoser.found[each]),
            )
            for each in teams
            if each in diagnoser.found
        ],
        problems=sorted(diagnoser.problems),
        unsaved=diagnoser.unsaved,
    )


def _find_episodes(spec: DiagnoseSpec) -> tuple[RunDir, list[EpisodeDir], SoloResults]:
    run = RunDir.existing(spec.log_dir, spec.run)
    episodes = run.episodes()
    if not (teams := [each for each in episodes if each.setting != SOLO]):
        raise InputError(f"The run {run.name!r} has no team episodes, and only teams have gaps.")
    runs = {run.path.resolve(): episodes}
    for other in (RunDir.existing(spec.log_dir, name) for name in spec.solo):
        runs[other.path.resolve()] = found = other.episodes()
        if not any(each.setting == SOLO for each in found):
            raise InputError(f"--solo: the run {other.name!r} has no solo episodes.")
    return run, teams, SoloResults(each for found in runs.values() for each in found)


class _Diagnoser:
    def __init__(
        self,
        spec: DiagnoseSpec,
        solo: SoloResults,
        stack: contextlib.AsyncExitStack,
        say: Callable[[str], None],
    ) -> None:
        self.found: dict[EpisodeDir, Diagnosis] = {}
        self.standings: dict[EpisodeDir, Standing] = {}
        self.problems: set[str] = set()
        self.unsaved: str | None = None
        self.account = Account(cap=spec.max_cost or None)
        self._solo = solo
        self._judge = _model(spec, spec.judge)
        self._resolver = _model(spec, spec.resolver)
        self._sandboxes = _Sandboxes(spec, stack, say) if spec.retest else None

    async def diagnose(self, episode: EpisodeDir) -> None:
        record = EpisodeRecord(episode)
        self.standings[episode] = await asyncio.to_thread(_standing, record)
        if not record.failed_team:
            return
        try:
            retested = await self._retest(record)
            found = await asyncio.to_thread(self._explain, record, retested)
            if self._judge and not record.seats_in_error:
                found = await self._ask_judge(self._judge, record, found)
        except InputError as error:  # one damaged episode does not hide the others
            self.problems.add(str(error))
            return
        self.found[episode] = found
        try:
            await asyncio.to_thread(found.save, episode)
        except OSError as error:
            self.unsaved = error.strerror

    def _explain(self, record: EpisodeRecord, retested: Retested | None) -> Diagnosis:
        found = explain.diagnose(record, retested)
        assert found and found.cause
        return explain.with_solo(found, self._solo.attempts(record, found.cause))

    async def _ask_judge(self, model: Model, record: EpisodeRecord, found: Diagnosis) -> Diagnosis:
        try:
            return explain.with_label(found, await judge(record, found, model, self.account))
        except FatalFault as error:
            self._judge = None
            self.problems.add(f"The judge stopped. {error}")
        except Fault as error:
            self.problems.add(f"The judge gave no label for {record.episode.label}. {error}")
        return found

    async def _retest(self, record: EpisodeRecord) -> Retested | None:
        """None where tests can add nothing, or could not be run."""
        episode, result, verdict = record.episode, record.result, record.verdict
        if not (self._sandboxes and result and verdict) or causes.unfinished_work(record, verdict):
            return None
        if not all(episode.patch_file(seat).exists() for seat in episode.seats):
            return None
        try:
            submissions = [
                await asyncio.to_thread(read_submission, episode, result, seat)
                for seat in episode.seats
            ]
            collector = await self._sandboxes.collector(verdict)
            resolver = self._resolver_for(episode)
            return await Retester(record, verdict, submissions, collector, resolver).run()
        except FatalFault as error:
            self._sandboxes = None
            self.problems.add(f"--retest stopped. {error}")
        except (Fault, InputError, Ungradable) as error:
            self.problems.add(f"{episode.repo}/{episode.task_id} could not be retested. {error}")
        return None

    def _resolver_for(self, episode: EpisodeDir) -> ModelResolver | None:
        if not self._resolver:
            return None
        # Apart from resolver.jsonl, whose calls are part of the episode's cost.
        (episode.path / "judge").mkdir(exist_ok=True)
        log, budget = EventLog(episode.path / "judge/calls.jsonl"), Budget(Limits(steps=0, cost=0))
        return ModelResolver(Meter(self._resolver, None, log, budget, self.account))


class _Sandboxes:
    """Runs tests as each verdict did: under its rule, and in its kind of environment."""

    def __init__(
        self, spec: DiagnoseSpec, stack: contextlib.AsyncExitStack, say: Callable[[str], None]
    ) -> None:
        self._spec = spec
        self._stack = stack
        self._say = say
        self._dataset = Dataset(spec.dataset_dir)
        self._opening = asyncio.Lock()
        self._environments: dict[str | None, Environments] = {}
        self._graders: dict[tuple[str | None, Grading], Grader] = {}

    async def collector(self, verdict: Evaluation) -> EvidenceCollector:
        spec, task = self._spec, self._dataset.task(verdict.repo, verdict.task_id)
        if verdict.provenance and verdict.provenance.task_checksum != task.checksum:
            raise InputError("The task has changed since its verdict. Run `eval` first.")
        env = spec.env or (verdict.provenance.env if verdict.provenance else None)
        grading = Grading(verdict.rule, verdict.exact, spec.test_timeout, reuse=not spec.no_cache)
        async with self._opening:
            if env not in self._environments:
                opened = runtime_of(spec, env).environments(self._say)
                self._environments[env] = await self._stack.enter_async_context(opened)
            if (env, grading) not in self._graders:
                self._graders[env, grading] = grader = Grader(self._environments[env], grading)
                self._stack.push_async_callback(grader.aclose)
        return await self._graders[env, grading].collector(task)


def _model(spec: DiagnoseSpec, name: str | None) -> Model | None:
    if not name:
        return None
    model = model_of(spec, name, price_of(spec))
    if spec.max_cost and not model.priced:
        raise InputError(f"{model.name} has no known price, so --max-cost cannot be held.")
    return model


def _standing(record: EpisodeRecord) -> Standing:
    """As `report` has it: the reference tool grades a seat in error, and that is no failure."""
    if record.result and seat_error(record.result):
        return "error"
    return record.verdict.outcome if record.verdict else row_of(record.episode).standing
