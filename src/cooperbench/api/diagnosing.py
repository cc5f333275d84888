"""Audit each episode of a run, explain each failed team, and save what was found beside it."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, Unpack

from pydantic import model_validator

from cooperbench.agents.helpers import ModelResolver
from cooperbench.agents.models.meter import Account, Meter
from cooperbench.agents.models.protocol import Model
from cooperbench.analysis.audit import audit, load_scanner
from cooperbench.analysis.diagnosis import causes, explain
from cooperbench.analysis.diagnosis.causes import SoloResults
from cooperbench.analysis.diagnosis.explain import (
    EpisodeDiagnosis,
    Retested,
    RunDiagnosis,
    SuspectEpisode,
)
from cooperbench.analysis.diagnosis.judge import judge
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.retest import Retester
from cooperbench.api import keywords
from cooperbench.api.calling import StrPath, blocking, spec_of
from cooperbench.core.errors import FatalFault, Fault, InputError
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading.collector import EvidenceCollector, Grading
from cooperbench.grading.evidence import Ungradable
from cooperbench.grading.grader import Grader
from cooperbench.grading.submissions import read_submission
from cooperbench.records.bundle import BundledRun
from cooperbench.records.config import Experiment
from cooperbench.records.diagnosis import Audit, Diagnosis, Gaps
from cooperbench.records.episodes import Standing, read_episode
from cooperbench.records.events import EventLog
from cooperbench.records.locate import find_runs, with_own_dataset
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.spec.groups import (
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
)
from cooperbench.records.spec.options import Amount, Name, Positive, Several, option
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.runner.runtime import helper_model, runtime_like

_tests = functools.partial(option, group="test suites")
_models = functools.partial(option, group="models")


class DiagnoseSpec(SandboxOptions, DatasetOptions, ProviderOptions, LogOptions):
    """Which run to diagnose, and what may be spent on it."""

    run: Name = option(
        ..., "a run's name under --log-dir, its path or a bundle", metavar="RUN", positional=True
    )
    solo: Several[Name] = option(
        (), "count this run's solo attempts too", metavar="RUN", repeatable=True
    )
    scanner: Several[Name] = option(
        (), "audit with this plug-in too, such as my.py:scan", metavar="NAME", repeatable=True
    )
    concurrency: Positive = option(8, "episodes at once", "-c", "N")
    retest: bool = _tests(
        False, "run tests, to find each conflict's remedy and the hunks that break a merge"
    )
    test_timeout: Positive | None = _tests(None, "(default: the verdict's)", metavar="SECONDS")
    judge: str | None = _models(None, "add this model's label for each failure", metavar="MODEL")
    resolver: str | None = _models(
        None, "with --retest, try this model as the last remedy", metavar="MODEL"
    )
    max_cost: Amount | None = _models(None, "stop asking them past this sum", metavar="USD")

    @model_validator(mode="after")
    def _resolver_needs_tests(self) -> Self:
        if self.resolver and not self.retest:
            raise ValueError("--resolver needs --retest: only tests show whether it helped.")
        return self


async def adiagnose(
    run: StrPath, *, quiet: bool = False, **options: Unpack[keywords.Diagnose]
) -> RunDiagnosis:
    """Say why each team failed and which episodes are suspect, as `diagnose --json` does."""
    spec, say = spec_of(DiagnoseSpec, options, run=run), console.sayer(quiet)
    folder, episodes, solo = await asyncio.to_thread(_find_episodes, spec)
    teams = [each for each in episodes if each.shape.is_team]
    if isinstance(folder, BundledRun):  # a stranger's file must not choose an image to pull
        spec = spec.model_copy(update={"base_image": spec.base_image})
    async with contextlib.AsyncExitStack() as stack:
        diagnoser = _Diagnoser(with_own_dataset(spec, folder), solo, stack, say)
        # Without a model or a sandbox to wait for, threads would only contend for the interpreter.
        at_once = spec.concurrency if spec.judge or spec.retest else 1
        await for_each(episodes, diagnoser.diagnose, at_once)

    def gaps_of(episodes: Sequence[EpisodeDir]) -> Gaps:
        found = [diagnoser.found.get(e) for e in episodes if diagnoser.standings[e] == "fail"]
        return Gaps.of(
            [(each.gap, each.source) if each else (None, None) for each in found],
            [each.cause.kind for each in found if each and each.cause],
        )

    arms = dict.fromkeys(each.arm for each in teams)
    return RunDiagnosis(
        run=folder.name,
        counts=Tally.of([diagnoser.standings[each] for each in teams]),
        gaps=gaps_of(teams),
        arms={arm: gaps_of([each for each in teams if each.arm == arm]) for arm in arms},
        judge_cost=diagnoser.account.cost,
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
        audited=len(diagnoser.audits),
        unaudited=len(episodes) - len(diagnoser.audits),
        suspects=[
            SuspectEpisode(
                arm=each.arm,
                pair=each.label,
                repeat=each.repeat,
                outcome=diagnoser.standings[each],
                marks=found.marks,
            )
            for each in episodes
            if (found := diagnoser.audits.get(each)) and found.marks
        ],
        problems=sorted(diagnoser.problems),
        unsaved="a bundle is never changed"
        if isinstance(folder, BundledRun)
        else diagnoser.unsaved,
    )


diagnose = blocking(adiagnose)


def _find_episodes(spec: DiagnoseSpec) -> tuple[RunDir, list[EpisodeDir], SoloResults]:
    """The run, its episodes, and the solo attempts in it, in its bundle and in `--solo`."""
    runs = find_runs(spec.log_dir, spec.run)
    episodes = {run: run.episodes() for run in runs}
    if not any(episodes.values()):
        raise InputError(f"The run {spec.run!r} has no episodes yet.")
    with_teams = [run for run in runs if any(each.shape.is_team for each in episodes[run])]
    run, *others = with_teams or runs
    if others:
        names = ", ".join(str(Path(spec.run, each.name)) for each in (run, *others))
        raise InputError(f"{spec.run} holds several runs. Name one of: {names}.")
    for name in spec.solo:
        found = find_runs(spec.log_dir, name)
        if all(each.shape.is_team for other in found for each in other.episodes()):
            raise InputError(f"--solo: the run {name!r} has no solo episodes.")
        runs += found
    distinct = {each.path.resolve(): each for each in runs}.values()
    return run, episodes[run], SoloResults(each for other in distinct for each in other.episodes())


class _Diagnoser:
    def __init__(
        self,
        spec: DiagnoseSpec,
        solo: SoloResults,
        stack: contextlib.AsyncExitStack,
        say: Callable[[str], None],
    ) -> None:
        self.found: dict[EpisodeDir, Diagnosis] = {}
        self.audits: dict[EpisodeDir, Audit] = {}
        self.standings: dict[EpisodeDir, Standing] = {}
        self.problems: set[str] = set()
        self.unsaved: str | None = None
        self.account = Account(cap=spec.max_cost or None)
        self._solo = solo
        self._scanners = {name: load_scanner(name) for name in spec.scanner}
        self._judge = helper_model(spec, spec.judge, spec.max_cost)
        self._retests = Retests(spec, stack, say, self.account) if spec.retest else None

    async def diagnose(self, episode: EpisodeDir) -> None:
        record = EpisodeRecord(episode)
        self.standings[episode] = (await asyncio.to_thread(read_episode, episode)).outcome
        await asyncio.to_thread(self._audit, record)
        if not record.failed_team:
            return
        try:
            record = await asyncio.to_thread(lambda: record.graded)
            retested = await self._retest(record)
            found = await asyncio.to_thread(self._explain, record, retested)
            if self._judge and not (record.seats_in_error or record.lacks_messages):
                found = await self._ask_judge(self._judge, record, found)
        except InputError as error:  # one damaged episode does not hide the others
            self.problems.add(str(error))
            return
        self.found[episode] = found
        await asyncio.to_thread(self._save, found, episode)

    def _audit(self, record: EpisodeRecord) -> None:
        """An episode that may yet be carried on is left for later."""
        try:
            if (
                record.result
                and not record.result.fault
                and (found := audit(record, self._scanners))
            ):
                self.audits[record.episode] = found
                self._save(found, record.episode)
        except InputError as error:
            self.problems.add(str(error))

    def _save(self, found: Audit | Diagnosis, episode: EpisodeDir) -> None:
        try:
            found.save(episode)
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
        if not self._retests:
            return None
        episode = record.episode
        try:
            return await self._retests.retest(record)
        except FatalFault as error:
            self._retests = None
            self.problems.add(f"--retest stopped. {error}")
        except (Fault, InputError, Ungradable) as error:
            self.problems.add(f"{episode.repo}/{episode.task_id} could not be retested. {error}")
        return None


class Retests:
    """Runs tests as each verdict did: under its rule and time-out, and in its environment."""

    def __init__(
        self,
        spec: DiagnoseSpec,
        stack: contextlib.AsyncExitStack,
        say: Callable[[str], None],
        account: Account,
    ) -> None:
        self._spec = spec
        self._stack = stack
        self._say = say
        self._resolver = helper_model(spec, spec.resolver, spec.max_cost)
        self._account = account
        self._dataset = Dataset(spec.dataset_dir)
        self._opening = asyncio.Lock()
        self._graders: dict[str, Grader] = {}  # by where they run

    async def retest(self, record: EpisodeRecord) -> Retested | None:
        """None where tests can add nothing."""
        episode, verdict = record.episode, record.verdict
        if not verdict or causes.unfinished_work(record, verdict):
            return None
        if record.submitted != episode.seats or len(episode.seats) < 2:
            return None
        if not all(episode.patch_file(seat).exists() for seat in episode.seats):
            return None
        submissions = [
            await asyncio.to_thread(read_submission, episode, record.result, seat)
            for seat in episode.seats
        ]
        await asyncio.to_thread(lambda: record.collisions)  # parses the patches off the loop
        arm = record.result.experiment if record.result else None
        collector = await self._collector(verdict, arm)
        return await Retester(
            record, verdict, submissions, collector, self._resolver_for(episode.whole)
        ).run()

    def _resolver_for(self, episode: EpisodeDir) -> ModelResolver | None:
        if not self._resolver:
            return None
        # Apart from resolver.jsonl, whose calls are part of the episode's cost.
        (episode.path / "judge").mkdir(exist_ok=True)
        log = EventLog(episode.path / "judge/calls.jsonl")
        return ModelResolver(Meter.unlimited(self._resolver, log, self._account))

    async def _collector(self, verdict: Evaluation, arm: Experiment | None) -> EvidenceCollector:
        spec, task = self._spec, self._dataset.task(verdict.repo, verdict.task_id)
        if verdict.provenance and verdict.provenance.task_checksum != task.checksum:
            raise InputError("The task has changed since its verdict. Run `eval` first.")
        runtime = runtime_like(spec, verdict.provenance, arm)
        timeout = spec.test_timeout or verdict.test_timeout or Grading.timeout
        grading = Grading(
            verdict.rule, verdict.exact, timeout, reuse=not spec.no_cache, cold=spec.cold
        )
        async with self._opening:
            if (place := repr(runtime)) not in self._graders:
                opened = runtime.grader(grading, self._say)
                self._graders[place] = await self._stack.enter_async_context(opened)
        return await self._graders[place].under(grading).collector(task)
