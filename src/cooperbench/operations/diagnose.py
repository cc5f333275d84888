"""Diagnose each failed team of a run, and save what was found beside it."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from cooperbench.agents.models.meter import Account
from cooperbench.agents.models.protocol import Model
from cooperbench.analysis.diagnosis import explain
from cooperbench.analysis.diagnosis.causes import SoloResults
from cooperbench.analysis.diagnosis.explain import Retested
from cooperbench.analysis.diagnosis.judge import judge
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.summary import EpisodeDiagnosis, Gaps, RunDiagnosis
from cooperbench.core.errors import FatalFault, Fault, InputError
from cooperbench.grading.evidence import Ungradable
from cooperbench.operations.resolve import model_of, price_of
from cooperbench.records.bundle import BundledRun, find_runs
from cooperbench.records.diagnosis import Diagnosis
from cooperbench.records.episodes import Standing, read_episode
from cooperbench.records.locate import with_own_dataset
from cooperbench.records.results import SOLO
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.spec.diagnose import DiagnoseSpec
from cooperbench.records.summary import Tally
from cooperbench.runner.runtime import for_each


async def diagnose(spec: DiagnoseSpec, say: Callable[[str], None]) -> RunDiagnosis:
    run, teams, solo = await asyncio.to_thread(_find_episodes, spec)
    async with contextlib.AsyncExitStack() as stack:
        diagnoser = _Diagnoser(with_own_dataset(spec, run), solo, stack, say)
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
        unsaved="a bundle is never changed" if isinstance(run, BundledRun) else diagnoser.unsaved,
    )


def _find_episodes(spec: DiagnoseSpec) -> tuple[RunDir, list[EpisodeDir], SoloResults]:
    """The run, its teams, and the solo attempts in it, in its bundle and in those of `--solo`."""
    runs = find_runs(spec.log_dir, spec.run)
    teams = {run: [each for each in run.episodes() if each.setting != SOLO] for run in runs}
    with_teams = [run for run in runs if teams[run]]
    if not with_teams:
        raise InputError(f"The run {spec.run!r} has no team episodes, and only teams have gaps.")
    run, *others = with_teams
    if others:
        names = ", ".join(str(Path(spec.run, each.name)) for each in with_teams)
        raise InputError(f"{spec.run} holds several runs of teams. Name one of: {names}.")
    for name in spec.solo:
        found = find_runs(spec.log_dir, name)
        if not any(each.setting == SOLO for other in found for each in other.episodes()):
            raise InputError(f"--solo: the run {name!r} has no solo episodes.")
        runs += found
    distinct = {each.path.resolve(): each for each in runs}.values()
    return run, teams[run], SoloResults(each for other in distinct for each in other.episodes())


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
        self._retests = None
        if spec.retest:
            from cooperbench.operations.retest import Retests  # only this needs sandboxes

            resolver = _model(spec, spec.resolver)
            self._retests = Retests(spec, stack, say, resolver, self.account)

    async def diagnose(self, episode: EpisodeDir) -> None:
        record = EpisodeRecord(episode)
        self.standings[episode] = (await asyncio.to_thread(read_episode, episode)).outcome
        if not record.failed_team:
            return
        try:
            retested = await self._retest(record)
            found = await asyncio.to_thread(self._explain, record, retested)
            if self._judge and not (record.seats_in_error or record.lacks_messages):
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


def _model(spec: DiagnoseSpec, name: str | None) -> Model | None:
    if not name:
        return None
    model = model_of(spec, name, price_of(spec))
    if spec.max_cost and not model.priced:
        raise InputError(f"{model.name} has no known price, so --max-cost cannot be held.")
    return model
