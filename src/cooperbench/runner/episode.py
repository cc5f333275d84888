"""One episode. Solo, coop and any number of seats are data given to this same code."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cooperbench.agents.endings import ending_of
from cooperbench.agents.external import External
from cooperbench.agents.programs.install import mounts_for
from cooperbench.agents.protocol import Agent, EpisodeInfo, Program, Seat, SelfReport
from cooperbench.agents.registry import agent_class
from cooperbench.collab.channels import Channels
from cooperbench.collab.inboxes import Inboxes
from cooperbench.collab.messages import Messages
from cooperbench.collab.protocols import protocol_class
from cooperbench.dataset.tasks import Pair
from cooperbench.dataset.testfiles import is_test
from cooperbench.environments.environment import Environment, Environments
from cooperbench.errors import FatalFault, Fault, describe
from cooperbench.files import write_atomically
from cooperbench.git import Repository
from cooperbench.models.clock import AgentClock, Delays
from cooperbench.models.meter import Account, Budget, Meter
from cooperbench.models.protocol import Model
from cooperbench.records import events
from cooperbench.records.base import now
from cooperbench.records.config import Experiment
from cooperbench.records.events import EventLog
from cooperbench.records.results import Ending
from cooperbench.records.rundir import EpisodeDir
from cooperbench.runner.recording import SeatOutcome, write_episode
from cooperbench.sandbox.capture import capture
from cooperbench.sandbox.owners import scratch_folder

ModelFor = Callable[[EpisodeDir, str], Model]  # for an episode and a seat in it


@dataclass(frozen=True)
class EpisodeContext:
    """What all the episodes of a run share."""

    run_name: str
    experiment: Experiment
    agent: Agent
    model_for: ModelFor | None
    environments: Environments
    inboxes: Inboxes
    account: Account
    stop: asyncio.Event  # once set, agents are halted, and what they have made is saved


class EpisodeRunner:
    def __init__(self, context: EpisodeContext, pair: Pair, folder: EpisodeDir) -> None:
        self._context = context
        self._pair = pair
        self._folder = folder
        self._run_id = secrets.token_hex(4)
        self._log = EventLog(folder.events_file)
        self._outcomes: dict[str, SeatOutcome] = {}
        self._faulted = asyncio.Event()  # a fault in one seat: paying for the others is waste
        self._began = time.time()
        self._delays = Delays()
        self._clocks = {seat: AgentClock(delays=self._delays) for seat in folder.seats}
        self._fault: Exception | None = None
        self._channels: Channels | None = None

    async def run(self) -> Exception | None:
        """Play the episode and write its folder. Returns the fault that spoilt it, if any."""
        folder, began, environment = self._folder, now(), None
        folder.path.mkdir(parents=True)
        features = {seat: list(folder.features_of(seat)) for seat in folder.seats}
        self._log.add(events.EpisodeStarted(run_id=self._run_id, seats=features))
        try:
            environment = await self._context.environments.get(self._pair.task)
            began = now()
            await self._play(environment)
        except Exception as error:
            if len(self._outcomes) < len(folder.seats):  # a failed clean-up spoils nothing
                self._record_fault(error)
        fault = describe(self._fault) if self._fault else None
        self._log.add(events.EpisodeEnded(fault=fault))
        write_episode(
            folder,
            self._context.experiment,
            self._outcomes,
            run_name=self._context.run_name,
            run_id=self._run_id,
            started_at=began,
            fault=fault,
            provenance=environment.provenance if environment else None,
            board=self._channels.board if self._channels else None,
        )
        return self._fault

    async def _play(self, environment: Environment) -> None:
        context, experiment, ids = self._context, self._context.experiment, self._folder.seats
        async with contextlib.AsyncExitStack() as stack:
            scratch = scratch_folder(context.environments.cache, environment.backend.name)
            repository = environment.repository(await stack.enter_async_context(scratch))
            self._channels = channels = self._open_channels(repository)
            if channels.messages:
                stack.push_async_callback(channels.messages.close)

            team_budget = Budget(experiment.limits) if experiment.budget == "team" else None
            starting = [
                self._seat(
                    id, environment, channels, team_budget or Budget(experiment.limits), stack
                )
                for id in ids
            ]
            # Every seat is ready before any starts, so a sandbox that fails has cost nothing.
            seated = []
            for outcome in await asyncio.gather(*starting, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                seated.append(outcome)
            async with asyncio.TaskGroup() as group:
                for agent, seat in seated:
                    group.create_task(self._occupy(agent, seat, channels, repository))

    async def _seat(
        self,
        id: str,
        environment: Environment,
        channels: Channels,
        budget: Budget,
        stack: contextlib.AsyncExitStack,
    ) -> tuple[Agent, Seat]:
        """Get one seat ready, in a sandbox that lasts as long as `stack`."""
        context, experiment, ids = self._context, self._context.experiment, self._folder.seats
        player = experiment.players(len(ids), self._folder.repeat)[ids.index(id)]
        agent = (
            agent_class(player.agent)(player.agent_options) if experiment.seats else context.agent
        )
        mounts = await mounts_for(agent, environment.backend, context.environments.cache)
        image = environment.built.image.model_copy(update={"mounts": mounts})
        sandbox = await stack.enter_async_context(
            environment.backend.sandbox(image, experiment.resources)
        )
        await channels.connect(id, sandbox)
        seat = Seat(
            id=id,
            task=self._pair.task,
            features=[self._pair.task.features[n] for n in self._folder.features_of(id)],
            teammates=[other for other in ids if other != id],
            experiment=experiment,
            sandbox=sandbox,
            log=self._log,
            messages=channels.messages,
            meter=self._meter(id, budget) if agent.needs_model else None,
            channels=channels,
            player=player,
            episode=EpisodeInfo(
                self._run_id, self._folder, context.inboxes, environment.backend.name
            ),
        )
        if isinstance(agent, Program):
            await agent.prepare(seat)
        return agent, seat

    def _open_channels(self, repository: Repository) -> Channels:
        experiment, ids = self._context.experiment, self._folder.seats
        messages = None
        if experiment.messaging and len(ids) > 1:
            messages = Messages(
                self._context.inboxes,
                self._run_id,
                ids,
                self._log,
                budget=experiment.message_budget,
                delay=experiment.message_delay,
            )
            messages.held_up = lambda: self._delays.active
            if seconds := experiment.limits.command_seconds:  # a wait must end before its command
                messages.longest_wait = seconds * 0.9
        channels = Channels(
            ids,
            repository,
            self._log,
            messages=messages,
            shared_git=experiment.git,
            team_features=experiment.team_features if experiment.setting == "team" else None,
            protocol=protocol_class(experiment.protocol),
            protocol_options=experiment.protocol_options,
            is_test=is_test,
        )
        if channels.board:
            for id in ids:
                (feature,) = self._folder.features_of(id)
                channels.board.add(f"Implement feature {feature}", id, feature_id=feature)
        return channels

    def _meter(self, seat: str, budget: Budget) -> Meter | None:
        if not self._context.model_for:
            return None
        model = self._context.model_for(self._folder, seat)
        account, clock = self._context.account, self._clocks[seat]
        return Meter(model, seat, self._log, budget, account, clock, self._began)

    async def _occupy(
        self, agent: Agent, seat: Seat, channels: Channels, repository: Repository
    ) -> None:
        """Let the agent work and then, however it ended, save what it left."""
        self._log.add(events.SeatStarted(seat=seat.id))
        ending, detail = await self._work(agent, seat)
        if seat.report:
            self._take_report(seat, seat.report)
        channels.leave(seat.id, finished=ending == "submitted")
        tree, parents, lines, left_out = None, list[str](), 0, {}
        try:
            await seat.sandbox.settle()
            try:
                await channels.wind_up(seat.id)
            except Fault as error:  # the work is still saved
                self._record_fault(error)
            snapshot = await capture(seat.sandbox, repository, history=seat.experiment.git)
            tree, parents = snapshot.tree, [p for p in snapshot.parents if p != repository.base]
            patch = seat.report.patch if seat.report else await repository.diff(tree)
            await self._save(seat.id, patch, await repository.pack(parents) if parents else None)
            lines = patch.count(b"\n")
            left_out = {} if seat.report else snapshot.left_out
            self._log.add(events.PatchSaved(seat=seat.id, size=len(patch), left_out=list(left_out)))
            await channels.announce(seat.id, tree)
        except Exception as error:
            self._record_fault(error)
            ending, detail = "fault", detail or describe(error)
        self._log.add(events.SeatEnded(seat=seat.id, ending=ending, detail=detail))
        self._outcomes[seat.id] = SeatOutcome(
            ending,
            detail,
            seat.report or seat.meter,
            seat.transcript,
            lines,
            parents,
            role=seat.role,
            version=agent.version if isinstance(agent, Program) else None,
            isolated=not isinstance(agent, External),
            left_out=left_out,
        )

    def _take_report(self, seat: Seat, report: SelfReport) -> None:
        self._context.account.spent += report.cost or 0.0
        self._log.add(
            events.ModelCall(
                seat=seat.id,
                model=(seat.player and seat.player.model) or "",
                purpose="reported",
                usage=report.usage,
                cost=report.cost,
                seconds=0,
            )
        )

    async def _save(self, seat: str, patch: bytes, history: bytes | None) -> None:
        await asyncio.to_thread(write_atomically, self._folder.patch_file(seat), patch)
        if history:
            await asyncio.to_thread(write_atomically, self._folder.history_file(seat), history)

    async def _work(self, agent: Agent, seat: Seat) -> tuple[Ending, str | None]:
        seconds = seat.experiment.limits.seconds
        working = asyncio.create_task(agent.run(seat))
        halts = [asyncio.create_task(event.wait()) for event in (self._context.stop, self._faulted)]
        timing = asyncio.create_task(self._clocks[seat.id].run_out(seconds))
        tasks: Sequence[asyncio.Task[object]] = [working, timing, *halts]
        try:
            done, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            if working in done:
                return self._ending(working.exception())
            if timing not in done:
                self._record_fault(Fault("The run was stopped before the episode ended."))
                return "interrupted", None
            silent = seat.meter and not (seat.meter.steps or seat.transcript)
            if silent and isinstance(agent, Program):
                return self._ending(Fault(f"The agent made no model call in {seconds:g} seconds."))
            return "time_limit", f"The limit of {seconds:g} seconds is reached."
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _ending(self, error: BaseException | None) -> tuple[Ending, str | None]:
        ending, detail = ending_of(error)
        if ending == "fault" and isinstance(error, Exception):
            self._record_fault(error)
        return ending, detail

    def _record_fault(self, error: Exception) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not self._fault or isinstance(error, FatalFault):
            self._fault = error
        self._faulted.set()
