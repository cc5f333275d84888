"""One stage: some seats play at one time, each in its sandbox, and their work is saved."""

import asyncio
import contextlib
import functools
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from cooperbench.agents.external import External
from cooperbench.agents.helpers import Helpers
from cooperbench.agents.journal import CannotResume, RetriedInPlace
from cooperbench.agents.journal.episode import EpisodeJournal
from cooperbench.agents.journal.rewind import Past, conditions_digest
from cooperbench.agents.journal.seat import JournalledSandbox
from cooperbench.agents.journal.snapshots import Snapshots
from cooperbench.agents.journal.writer import Replicate
from cooperbench.agents.models.clock import AgentClock, Delays
from cooperbench.agents.models.meter import Meter, recount
from cooperbench.agents.models.protocol import Model
from cooperbench.agents.programs import mounts_for
from cooperbench.agents.protocol import Agent, EpisodeInfo, Program, Seat, Stage
from cooperbench.agents.registry import agent_class
from cooperbench.collab.channels import Channels
from cooperbench.collab.inboxes import Inboxes
from cooperbench.collab.messages import Messages
from cooperbench.collab.protocols import split
from cooperbench.core.errors import InputError, describe
from cooperbench.core.git import Repository
from cooperbench.dataset.tasks import Pair
from cooperbench.dataset.testfiles import is_test
from cooperbench.grading.rules import RULES
from cooperbench.records import events
from cooperbench.records.base import now
from cooperbench.records.config import Experiment
from cooperbench.records.events import EventLog
from cooperbench.records.journal import Started
from cooperbench.records.results import EpisodeResult, SeatResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.runner.progress import Progress
from cooperbench.runner.recording import write_episode
from cooperbench.runner.runtime import RunSetup
from cooperbench.runner.seat import Faults, SeatRunner
from cooperbench.runner.trees import Tree, start_from
from cooperbench.sandbox.environments.environment import Environment, Environments
from cooperbench.sandbox.processes import scratch_folder


@dataclass(frozen=True)
class EpisodeContext:
    """What all the episodes of an arm share."""

    setup: RunSetup
    experiment: Experiment
    agent: Agent
    environments: Environments
    inboxes: Inboxes
    progress: Progress
    stop: asyncio.Event  # once set, agents are halted, and what they have made is saved
    on_seat: Callable[[Seat], None] | None = None  # is given each seat before its agent is
    resumable: bool = True  # False: its folder will be thrown away, so no step is journalled
    replicate: Replicate | None = None  # on a worker: it is one episode's

    def model(self, folder: EpisodeDir, name: str | None) -> Model:
        """A model for calls that are no seat's. Without a name, it is the first seat's."""
        setup = self.setup
        if name and setup.named_models:
            return setup.named_models[folder.arm](name)
        if name or not (setup.model_for and self.experiment.players(1, folder.repeat)[0].model):
            raise InputError(f"There is no model {name or 'in the first seat'} to call here.")
        return setup.model_for(folder, "")


@dataclass
class StageRunner:
    _context: EpisodeContext
    _pair: Pair
    _folder: EpisodeDir
    _stage: Stage
    _experiment: Experiment  # the arm's, as the design has changed it for this stage
    _start: Tree | None
    _past: Past  # from which it carries on. The folder must hold it

    def __post_init__(self) -> None:
        context, folder, past = self._context, self._folder, self._past
        self._logged = folder.events()
        recount(self._stage.budgets, self._logged, context.progress.account)
        self._run_id = past.started.run_id if past.started else secrets.token_hex(4)
        self._log = EventLog(folder.events_file, len(past.events), past.repeated_events)
        self._journal = EpisodeJournal(folder, self._log, past, context.replicate)
        if not context.resumable:
            self._journal.close()
        self._faults = Faults(self._journal)
        self._outcomes: dict[str, SeatResult] = {}
        self._isolated = True
        self._began = past.started.t if past.started else time.time()
        self._delays = Delays()
        self._channels: Channels | None = None

    async def run(self) -> tuple[EpisodeResult, Exception | None]:
        """Play, and save all but the result. Gives that, and the fault that spoilt it, if any."""
        folder, past, began, environment = self._folder, self._past, now(), None
        folder.path.mkdir(parents=True, exist_ok=True)
        if not past.entries:
            features = {seat: list(folder.features_of(seat)) for seat in folder.seats}
            self._log.add(events.EpisodeStarted(run_id=self._run_id, seats=features))
        try:
            environment = await self._context.environments.get(self._pair.task)
            began = now()
            await self._play(environment, began)
        except Exception as error:
            if len(self._outcomes) < len(folder.seats):  # a failed clean-up spoils nothing
                self._faults.record(error)
        await self._journal.finish(self._faults.fault, stopped=self._context.stop.is_set())
        fault = describe(self._faults.fault) if self._faults.fault else None
        self._log.add(events.EpisodeEnded(fault=fault))
        playing_since = datetime.fromisoformat(self._journal.resumed_at or began).timestamp()
        result = await asyncio.to_thread(
            write_episode,
            folder,
            self._context.experiment,
            {seat: self._outcomes[seat] for seat in folder.seats if seat in self._outcomes},
            self._channels,
            run_name=self._context.setup.run_name,
            run_id=self._run_id,
            started_at=past.started.started_at if past.started else began,
            duration_seconds=past.seconds + time.time() - playing_since,
            fault=fault,
            provenance=environment.provenance if environment else None,
            isolated=self._isolated,
            source=past.source,
        )
        if fault and self._faults.fault and self._journal.attempts_at(self._faults.fault):
            return result, RetriedInPlace(fault)
        return result, self._faults.fault

    async def _play(self, environment: Environment, began: str) -> None:
        context, ids = self._context, self._folder.seats
        async with contextlib.AsyncExitStack() as stack:
            scratch = scratch_folder(context.environments.cache, environment.backend.name)
            repository = environment.repository(await stack.enter_async_context(scratch))
            self._channels = channels = self._open_channels(self._journal.following(repository))
            await stack.enter_async_context(channels.opened())
            started = Started(
                run_id=self._run_id,
                started_at=began,
                conditions=conditions_digest(context.experiment, self._pair),
                base_commit=repository.base,
                briefings={id: channels.briefing(id) for id in ids},
                has_files=True,
            )
            await self._journal.open(started, channels, repository)
            starting = [self._seat(id, environment, stack) for id in ids]
            # Every seat is ready before any starts, so a sandbox that fails has cost nothing.
            runners = []
            for outcome in await asyncio.gather(*starting, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                runners.append(outcome)
            async with asyncio.TaskGroup() as group:
                for runner in runners:
                    group.create_task(self._occupy(runner))

    async def _occupy(self, runner: SeatRunner) -> None:
        if outcome := await runner.run():
            self._outcomes[runner.seat.id] = outcome

    async def _seat(
        self, id: str, environment: Environment, stack: contextlib.AsyncExitStack
    ) -> SeatRunner:
        """Get one seat ready, in a sandbox that lasts as long as `stack`."""
        context, experiment, ids = self._context, self._experiment, self._folder.seats
        channels, repository = self._journal.channels, self._journal.repository
        account = context.progress.account
        player = experiment.player_in(id, self._folder.repeat)
        agent = (
            agent_class(player.agent)(player.agent_options) if experiment.seats else context.agent
        )
        if isinstance(agent, External):
            self._journal.close()  # what it does cannot be seen, and so cannot be restored
            self._isolated = False
        mounts = await mounts_for(agent, environment.backend, context.environments.cache)
        image = environment.built.image.model_copy(update={"mounts": mounts})
        born = time.time()
        sandbox = await stack.enter_async_context(
            environment.backend.sandbox(image, experiment.resources)
        )
        clock = AgentClock(self._past.clock(id), self._delays)
        meter = None
        if agent.needs_model and context.setup.model_for:
            model = context.setup.model_for(self._folder, id)
            budget = self._stage.budgets[id]
            meter = Meter(model, id, self._log, budget, account, clock, self._began)
            meter.recount(self._logged)
        snapshots = Snapshots(sandbox, repository, born, experiment.sandbox_env)
        journal = self._journal.seat(id, sandbox, snapshots, clock, context.setup.runtime.retries)
        await channels.connect(id, sandbox)
        if self._start:
            await start_from(self._start, repository, sandbox)
        seat = Seat(
            id=id,
            task=self._pair.task,
            features=[self._pair.task.features[n] for n in self._folder.features_of(id)],
            teammates=[] if experiment.hide_partners else [other for other in ids if other != id],
            experiment=experiment,
            sandbox=JournalledSandbox(journal),
            log=self._log,
            messages=channels.messages,
            meter=meter,
            channels=channels,
            player=player,
            episode=EpisodeInfo(
                self._run_id, self._folder, context.inboxes, environment.backend.name
            ),
            journal=journal,
            stage=self._stage,
            model_named=functools.partial(context.model, self._folder),
        )
        if context.on_seat:
            context.on_seat(seat)
        if isinstance(agent, Program):
            await agent.prepare(seat)
        return SeatRunner(agent, seat, journal, self._journal, self._faults, context.stop, account)

    def _open_channels(self, repository: Repository) -> Channels:
        experiment, ids = self._experiment, self._folder.seats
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
            team_features=experiment.team_features if experiment.shape.has_lead else None,
            protocols={
                **split(experiment.protocol, experiment.protocol_options),
                **self._stage.protocols,
            },
            of_design=self._stage.protocols,
            models=Helpers(
                self._log,
                functools.partial(self._context.model, self._folder),
                self._stage.budgets,
                self._context.progress.account,
                self._delays,
                self._began,
                is_halted=self._faults.occurred.is_set,
            ),
            servers=experiment.mcp,
            command_seconds=experiment.limits.command_seconds,
            kit=experiment.kit_files,
            is_test=is_test,
            recorder=self._journal,
            merges_history=RULES[experiment.rule or "standard"].merges_history
            and (experiment.git or self._stage.has_start),
        )
        if channels.board and not self._past.entries:
            for id in ids:
                for feature in self._folder.features_of(id):
                    channels.board.add(f"Implement feature {feature}", id, feature_id=feature)
        return channels


async def attempt(
    folder: EpisodeDir,
    conditions: str,
    play: Callable[[Past], Awaitable[Exception | None]],
    set_aside: Callable[[], None],
    say: Callable[[str], None],
) -> Exception | None:
    """Play an episode or a stage from where its journal ends, if that can be, or else afresh."""
    if folder.shape.staged:  # each of its stages comes here in its turn
        begun = [each for each in folder.events() if isinstance(each, events.EpisodeStarted)]
        if not begun or begun[0].conditions != conditions:
            set_aside()
        return await play(Past())

    label = f"{folder.label}'s stage {folder.stage}" if folder.stage else folder.label
    past = await asyncio.to_thread(Past.read, folder)
    reason = past.obstacle(conditions)
    if not past.entries or (reason and not past.steps and not past.source):  # no step is lost
        set_aside()
        return await play(Past())
    if not reason:
        if not past.is_new_fork:
            say(f"{label} resumes, with {past.steps} of its steps kept.")
        await asyncio.to_thread(past.write, folder)
        if not isinstance(fault := await play(past), CannotResume):
            return fault
        reason = str(fault)
    if past.source:  # from its start, it would be another experiment
        return InputError(f"The fork of {label} cannot be played: {reason}.")
    say(f"{label} starts again, because {reason}.")
    set_aside()
    past = Past.restarting(reason)
    await asyncio.to_thread(past.write, folder)
    return await play(past)
