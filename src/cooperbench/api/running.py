"""`run`: play a study's episodes, and grade each as it ends."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from cooperbench.agents.models.provider import ProviderModel
from cooperbench.agents.programs import mounts_for
from cooperbench.agents.protocol import Program
from cooperbench.api import keywords
from cooperbench.api.calling import blocking, prepare_process, with_pairs
from cooperbench.api.runs import Run, RunStopped
from cooperbench.collab.mcp import check_servers
from cooperbench.core.errors import InputError, need_extra
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.collector import Grading, cores
from cooperbench.records.config import Experiment
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.options import about
from cooperbench.records.spec.run import RunSpec, StudySpec
from cooperbench.records.spec.studyfile import study_of
from cooperbench.report import console
from cooperbench.runner import scheduler
from cooperbench.runner.plan import Plan, further_models
from cooperbench.runner.planning import plan_study
from cooperbench.runner.players import ChosenPlayer, NamedModels
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime, checked_model, runtime_of
from cooperbench.sandbox.backends import open_backend

_SHOW_MOUNTS = (None, "local", "docker")
_Models = Mapping[str, Sequence[ProviderModel | None]]  # by arm, in the order of its players


@dataclass(frozen=True)
class ReadyRun:
    """A study that has passed every check that costs nothing."""

    study: StudySpec
    plan: Plan
    runtime: Runtime
    models: _Models
    resolvers: Mapping[str, ProviderModel]  # by arm
    named_models: Mapping[str, NamedModels]  # by arm

    async def play(self, progress: Progress, stop: asyncio.Event) -> scheduler.Ended:
        plan, shared = self.plan, self.study.shared
        await _install([each for arm in plan.arms for each in arm.players], self.runtime, progress)
        experiments = {each.arm: each for each in plan.experiments}
        for arm, experiment in experiments.items():
            if not self.runtime.cluster:  # there, it is the workers that need the servers
                with self.study.about(arm), about("mcp"):
                    await check_servers(experiment.mcp)
        with _access_exported(self.study, plan):
            return await scheduler.run(
                plan,
                self.runtime,
                progress,
                grading=None if shared.no_auto_eval else run_grading(shared),
                model_for=functools.partial(_model_for, experiments, self.models),
                named_models=self.named_models,
                resolvers=self.resolvers,
                stop=stop,
            )


async def arun(
    pairs: Iterable[Pair | str] | None = None,
    *,
    quiet: bool = False,
    **options: Unpack[keywords.Study],
) -> Run:
    """Run agents on `pairs`, or on what the options select, as `cooperbench run` does.

    `arms` and `grid` make it a study. With a `study` file, the options replace its shared keys. If
    it is cancelled or interrupted it first saves the agents' patches. The same call resumes it.
    """
    return await play(await asyncio.to_thread(prepare_run, study_given(pairs, options)), quiet)


run = blocking(arun)


def study_given(pairs: Iterable[Pair | str] | None, options: Mapping[str, Any]) -> StudySpec:
    prepare_process()
    return study_of(with_pairs(options, pairs))


async def play(ready: ReadyRun, quiet: bool) -> Run:
    stop = asyncio.Event()
    with console.watching(quiet) as progress:
        playing = asyncio.create_task(ready.play(progress, stop))
        try:
            ended = await asyncio.shield(playing)
        except asyncio.CancelledError:
            stop.set()
            await playing
            raise
    if ended.stopped:
        raise RunStopped(ended.stopped, Run.of(ended.summary))
    return Run.of(ended.summary)


def prepare_run(study: StudySpec, new_plan: Callable[..., Plan] = Plan) -> ReadyRun:
    """This blocks: checking a model takes seconds."""
    plan, models, resolvers = plan_study(study, new_plan), {}, {}
    named = {arm: NamedModels(spec) for arm, spec in study.arms.items()}
    for experiment, players in ((each.experiment, each.players) for each in plan.arms):
        spec = study.arms[arm := experiment.arm]
        limits = {"cost_limit": experiment.limits.cost, "max_cost": plan.max_cost}
        with study.about(arm):
            with about("seat" if spec.seat else "model"):
                models[arm] = [checked_model(player.model(), **limits) for player in players]
            with about("design_option"):
                for name in further_models(experiment):
                    model = named[arm](name) if name else models[arm][0]
                    if not checked_model(model, **limits):
                        raise InputError("It calls a model, and its first seat has none. Name one.")
            with about("resolver"):
                resolver = checked_model(resolver_of(spec), max_cost=plan.max_cost)
        if resolver:
            resolvers[arm] = resolver
        if experiment.mcp:
            need_extra("agents", "mcp", "--mcp")
        has_lead = experiment.shape.has_lead
        offers_mcp = has_lead and experiment.messaging and experiment.team_features.mcp
        if offers_mcp and any(isinstance(player.agent, Program) for player in players):
            need_extra("agents", "mcp", "Without --team-no-mcp, a team of agent programs")
    runtime = replace(runtime_of(study.shared), provider_wait=study.shared.provider_wait)
    return ReadyRun(study, plan, runtime, models, resolvers, named)


def run_grading(spec: RunSpec) -> Grading:
    """What all arms' grading shares. Each arm's experiment has its rule."""
    return Grading(
        workers=spec.eval_concurrency or cores(), reuse=not spec.no_cache, cold=spec.cold
    )


def resolver_of(spec: RunSpec) -> ProviderModel | None:
    """Made apart from the arm's named models, which go to Ray workers with their keys."""
    return NamedModels(spec)(spec.resolver) if spec.resolver else None


def _model_for(
    experiments: Mapping[str, Experiment], models: _Models, folder: EpisodeDir, seat: str
) -> ProviderModel:
    experiment = experiments[folder.arm]
    model = experiment.seating(models[folder.arm], folder.repeat)[experiment.place_of(seat)]
    assert model
    return model


async def _install(players: Sequence[ChosenPlayer], runtime: Runtime, progress: Progress) -> None:
    """So that a program that cannot be had stops the run, and does not fail each episode."""
    programs = {
        (each.player.agent, each.agent.version): each.agent
        for each in players
        if isinstance(each.agent, Program)
    }
    for (name, version), program in programs.items():
        if version:
            progress.say(f"Getting {name} {version} ready.")
        if await program.install(runtime.cache) and runtime.backend not in _SHOW_MOUNTS:
            backend = await open_backend(runtime.backend, runtime.cache)
            await mounts_for(program, backend, runtime.cache)


@contextlib.contextmanager
def _access_exported(study: StudySpec, plan: Plan) -> Iterator[None]:
    """The reference tool's agents find --base-url and --auth-token in these variables."""
    servers = {
        (spec.base_url, spec.auth_token)
        for spec, arm in zip(study.arms.values(), plan.arms, strict=True)
        if any(player.external for player in arm.players)
    }
    if len(servers) > 1:
        raise InputError("Agents that make their own sandboxes must share base_url and auth_token.")
    url, token = servers.pop() if servers else (None, None)
    wanted = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": token}
    given = {name: value for name, value in wanted.items() if value}
    before = {name: os.environ[name] for name in given if name in os.environ}
    os.environ.update(given)
    try:
        yield
    finally:  # or a later call of the API would go to this server
        for name in given:
            os.environ.pop(name, None)
        os.environ.update(before)
