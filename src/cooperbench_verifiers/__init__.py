"""CooperBench for the `verifiers` library, which finds a plug-in by the name of its package.

A task is a pair of features. It is played as an ordinary episode, in which the model calls of each
of the policy's seats go through the endpoint at which `verifiers` records a trace.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import verifiers.v1 as vf

from cooperbench import api
from cooperbench.agents.models.library import litellm
from cooperbench.agents.models.meter import LimitReached
from cooperbench.agents.models.protocol import ChatMessage, Completion, NoReply, Tool
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.agents.protocol import Seat
from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import remove_tree
from cooperbench.dataset.tasks import Pair
from cooperbench.records.config import Price
from cooperbench.records.events import Event, SeatEnded
from cooperbench.records.results import Ending, EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.training.rewards import Rewarding, RewardKind
from cooperbench.training.run import POLICY, TrainingRun

__all__ = [
    "CooperBenchConfig",
    "CooperBenchEnv",
    "CooperBenchEnvConfig",
    "CooperBenchTaskset",
    "SeatHarness",
]


class SeatState(vf.State):
    model: Any = None  # the seat's `TracedModel`, which the environment hands to the harness


class PairTask(vf.Task[vf.TaskData, SeatState]):
    """Its `id` is the pair's label. Its prompt only names it: each seat has a prompt of its own."""

    @property
    def key(self) -> str:
        return str(self.data.id)


class CooperBenchConfig(vf.TasksetConfig):
    dataset_dir: Path = Path("dataset")
    """The dataset's folder."""
    subset: str | None = None
    """A subset's name, such as lite, or a subset file."""
    repo: str | None = None
    """One repository, such as pallets_jinja_task."""
    task_id: int | None = None
    """One task of it."""
    features: list[int] | None = None
    """Feature ids."""

    def pairs(self) -> list[Pair]:
        return api.select(
            dataset_dir=self.dataset_dir,
            subset=self.subset,
            repo=self.repo,
            task=self.task_id,
            features=self.features,
        )


class CooperBenchTaskset(vf.Taskset[PairTask, CooperBenchConfig]):
    def load(self) -> list[PairTask]:
        if self.config.system_prompt:
            raise InputError("Give a system prompt as system_template, in the option agent_config.")
        return [
            PairTask(
                vf.TaskData(id=pair.label, name=pair.label, prompt=pair.label), self.config.task
            )
            for pair in self.config.pairs()
        ]


class TracedModel:
    """One seat's model. It has a server for as long as its rollout in `verifiers` is running."""

    name = POLICY

    def __init__(self, options: dict[str, Any]) -> None:
        self.connected = asyncio.Event()
        self.seat_ended = asyncio.Event()
        self._options = options
        self._connection: tuple[ProviderModel, vf.Trace] | None = None

    async def serve(self, trace: vf.Trace, endpoint: str, secret: str) -> None:
        """Answer through this endpoint until the seat has ended."""
        if self.connected.is_set():
            raise InputError("One seat cannot be played again alone. Use --env.retries instead.")
        options = self._options | {"api_base": endpoint, "api_key": secret}
        # The endpoint puts the real model's name in.
        model = ProviderModel(f"openai/{POLICY}", options, Price(input=0, output=0))
        self._connection = model, trace
        self.connected.set()
        try:
            await self.seat_ended.wait()
        finally:
            self._connection = None

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        if not self._connection:
            raise LimitReached("time_limit", "Its rollout in verifiers has timed out.")
        model, trace = self._connection
        try:
            return await model.complete(messages, tools)
        except NoReply:
            if not (stop := trace.stop_condition):
                raise
            ending: Ending = "time_limit" if trace.is_timeout else "step_limit"
            raise LimitReached(ending, f"verifiers has stopped its rollout: {stop}.") from None


class SeatHarness(vf.Harness[vf.HarnessConfig]):
    """The built-in agent's loop runs in this process, and its commands in our own sandboxes."""

    EXECUTES_CODE = False  # in the runtime of `verifiers`, which stays empty
    NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: vf.Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> vf.ProgramResult:
        if not isinstance(model := getattr(trace.state, "model", None), TracedModel):
            raise InputError("This harness works only in its own environment. Leave out --env.id.")
        await model.serve(trace, endpoint, secret)
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")


class CooperBenchEnvConfig(vf.EnvConfig):
    # The default runtime is a cloud's. Nothing runs in this one.
    agent1: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())
    """The first seat, or the only one."""
    agent2: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())
    """Every other seat. A role with a model of its own is not trained."""
    max_concurrent_agents: int | None = None
    """Teammates work at the same time, so this must stay unset."""
    partners: dict[str, str | dict[str, Any]] = {}
    """Seats that an agent of CooperBench's plays, such as agent2 = "oracle"."""
    recordings: dict[str, Path] = {}
    """Seats that are played back, each from the folder of a run."""
    reward: RewardKind = "team"
    stop_early: bool = False
    """Grade only until the reward is known."""
    options: dict[str, Any] = {}
    """The options of CooperBench's training environment, such as setting, git and backend."""


class CooperBenchEnv(vf.Env[CooperBenchEnvConfig]):
    def __init__(self, config: CooperBenchEnvConfig) -> None:
        super().__init__(config)
        if config.max_concurrent_agents:
            raise InputError("Teammates work at the same time. Leave out max_concurrent_agents.")
        rewarding = Rewarding(config.reward, config.stop_early)
        partners = {**config.partners, **config.recordings}
        self._run = TrainingRun(config.taskset.pairs(), config.options, rewarding, partners)
        if self._run.experiment.shape.staged:
            raise InputError("A seat has one trace here. For stages, use cooperbench.training.")

    async def start(self) -> None:
        await asyncio.to_thread(litellm)  # it takes seconds to import
        await self._run.open()

    async def stop(self) -> None:
        await self._run.aclose()

    async def setup(self, agents: vf.Agents) -> None:
        for role in ("agent1", "agent2"):
            agent = getattr(agents, role)
            if not isinstance(agent.harness, SeatHarness):
                raise InputError(f"{role} must keep its harness. For another agent, use partners.")
            agent.trainable = getattr(self.config, role).model is None

    async def run(self, task: vf.Task, agents: vf.Agents) -> None:
        """A fault is raised, and so is an error of the episode and never a reward of 0."""
        pair = self._run.pair(task.data.id)
        folder = self._run.draft(pair)
        try:
            traces = await self._play(task, agents, pair, folder)
            endings = EpisodeResult.read(folder.result_file).seats
            rewards = await self._run.rewards(pair, folder)
        finally:
            await asyncio.to_thread(remove_tree, folder.path)
        for seat, trace in traces.items():
            trace.record_reward(rewards.kind, rewards.of(seat))
            metrics = {"team_reward": rewards.team, "own_reward": rewards.own.get(seat)}
            metrics |= rewards.criteria.model_dump()
            trace.record_metrics({k: value for k, value in metrics.items() if value is not None})
            trace.info |= {"seat": seat, "ending": endings[seat].ending}

    async def _play(
        self, task: vf.Task, agents: vf.Agents, pair: Pair, folder: EpisodeDir
    ) -> dict[str, vf.Trace]:
        options = self._run.experiment.model_options
        models = {seat: TracedModel(options) for seat in self._run.seats_in(folder)}
        roles = dict.fromkeys(folder.seats, agents.agent2) | {folder.seats[0]: agents.agent1}

        def notice(event: Event) -> None:
            if isinstance(event, SeatEnded) and event.seat in models:
                models[event.seat].seat_ended.set()

        def listen(seat: Seat) -> None:
            seat.log.listeners.append(notice)

        try:
            async with asyncio.TaskGroup() as group:
                rollouts = {
                    seat: group.create_task(_roll_out(roles[seat], task, model))
                    for seat, model in models.items()
                }
                for model in models.values():
                    await model.connected.wait()
                fault = await self._run.play(pair, folder, models, listen)
                for model in models.values():  # after a fault, a seat may not have begun
                    model.seat_ended.set()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if fault:
            raise fault
        return {seat: rollout.result() for seat, rollout in rollouts.items()}


async def _roll_out(agent: vf.Agent, task: vf.Task, model: TracedModel) -> vf.Trace:
    def hand_over(trace: vf.Trace) -> None:
        trace.state.model = model

    trace = await agent.run(task, on_trace=hand_over)
    if not (trace.ok and model.connected.is_set()):
        reason = trace.errors[-1].message if trace.errors else trace.stop_condition
        raise Fault(f"The rollout of {trace.agent.name} failed in verifiers: {reason}")
    return trace
