"""An ordinary episode, with one trace of `verifiers` for each seat that the policy plays."""

import asyncio
from pathlib import Path
from typing import Any

import verifiers.v1 as vf

from cooperbench.agents.models.library import litellm
from cooperbench.agents.protocol import Seat
from cooperbench.core.errors import Fault, InputError
from cooperbench.core.files import remove_tree
from cooperbench.dataset.tasks import Pair
from cooperbench.records.events import Event, SeatEnded
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.training.rewards import Rewarding, RewardKind
from cooperbench.training.run import TrainingRun
from cooperbench_verifiers.harness import SeatHarness, TracedModel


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
                fault = await self._run.runner(pair, folder, models, listen).run()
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
