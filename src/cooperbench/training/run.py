"""What the episodes of one training environment share: a plan, sandboxes, partners and a grader."""

import asyncio
import contextlib
import itertools
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cooperbench import api
from cooperbench.agents.builtin import Builtin
from cooperbench.agents.configfile import AgentConfig
from cooperbench.agents.models.protocol import Model
from cooperbench.agents.protocol import Seat
from cooperbench.api.calling import prepare_process, with_pairs
from cooperbench.api.running import resolver_of, run_grading
from cooperbench.core.errors import InputError, unknown
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair
from cooperbench.records.config import Experiment
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.spec.run import EpisodeSpec, RunSpec, SeatSpec, StudySpec
from cooperbench.records.summary import write_summaries
from cooperbench.report import console
from cooperbench.runner.designs import design_of, play_episode
from cooperbench.runner.evaluation import Evaluator, arm_grading
from cooperbench.runner.executor import InProcess
from cooperbench.runner.plan import further_models
from cooperbench.runner.planning import plan_study
from cooperbench.runner.players import ChosenPlayer, NamedModels
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import RunSetup, checked_model, runtime_of
from cooperbench.runner.selection import pairs_of, roles_of, workload_of
from cooperbench.training import recorded
from cooperbench.training.rewards import Rewarding, Rewards

POLICY = "policy"  # the model's name in the logs
# What `--seat` takes, or else a recording: a run, an episode, or the folder of either.
Partner = str | type | Mapping[str, Any] | api.Run | api.Episode | Path


class TrainingRun:
    """With the option `name`, finished episodes are kept as a run. Without it, nothing is."""

    def __init__(
        self,
        pairs: Iterable[Pair | str] | None,
        options: Mapping[str, Any],
        rewarding: Rewarding,
        partners: Mapping[str, Partner] | None = None,
        reply_format: str | None = None,  # None: as `agent_config` has it
    ) -> None:
        prepare_process()
        options = with_pairs(options, pairs)
        cost_limit = options.pop("cost_limit", None)
        given = EpisodeSpec.of(options)
        if given.setting == "both":
            raise InputError("An environment has one setting. Make one for solo and one for coop.")
        self._rewarding = rewarding
        self._keeps = given.name is not None
        config = AgentConfig.of(given.agent_config or {})
        reply_format = reply_format or config.agent.get("reply_format", "tools")
        self._agent = Builtin(config.agent_options | {"reply_format": reply_format})
        if not (reply_format == "text" and _predates_formats(given)):
            config.agent["reply_format"] = reply_format
        ours = {
            "model": POLICY,
            "agent_config": config.model_dump(exclude_defaults=True),
            "cost_limit": cost_limit,
            # The clock would count the policy's own time, and a pause between two steps.
            "time_limit": given.time_limit or 0,
        }
        spec = RunSpec.of(options | ours)
        if partners:
            spec = RunSpec.of(options | ours | {"seat": seats_with(partners, spec)})
        study = StudySpec.of(spec)
        self._plan = plan_study(study)
        (self.experiment,) = self._plan.experiments
        self._runtime, self._resolver = runtime_of(spec), resolver_of(spec)
        self._grading = arm_grading(run_grading(spec), self.experiment)
        self.pairs = self._plan.pairs
        count = len(self.experiment.roles) or max(len(pair.ids) for pair in self.pairs)
        self._design = design_of(self.experiment.setting, self.experiment.design_option)
        usual = self.experiment.shape.seats(count)
        seats = self._design.seats(usual) or usual
        rewarding.check(self.experiment.setting, self.experiment.shape)
        if None in further_models(self.experiment):
            raise InputError(
                "The policy only plays seats. Name the design's model in design_option."
            )
        self._named_models = {self.experiment.arm: NamedModels(spec)}
        players = dict(zip(usual, self._plan.arms[0].players, strict=False))
        self._partners = {
            seat: self._partners_model(member, players[member])
            for seat in seats
            if (member := member_in(self.experiment, seat)) in (partners or ())
        }
        self.seats = [seat for seat in seats if seat not in self._partners]  # the policy's
        self._stack = contextlib.AsyncExitStack()
        self._is_open = False

    def _partners_model(self, seat: str, partner: ChosenPlayer) -> Model | None:
        if partner.external:
            raise InputError(f"{seat}'s agent makes its own sandbox, so it cannot be a partner.")
        if partner.player.model == POLICY:
            raise InputError(f"{seat} needs a model, as in '{partner.player.agent},MODEL'.")
        return checked_model(partner.model(), cost_limit=self.experiment.limits.cost)

    async def open(self) -> None:
        if self._is_open:
            return
        plan, runtime, progress = self._plan, self._runtime, Progress(console.say)
        setup = RunSetup(
            runtime,
            self._grading,
            plan.run.name,
            plan.experiments,
            None,
            plan.redis_url,
            self._named_models,
        )
        async with contextlib.AsyncExitStack() as stack:
            here = await stack.enter_async_context(InProcess.open(setup, progress, asyncio.Event()))
            if self._keeps:
                stack.enter_context(plan.run.locked())
                plan.config().write(plan.run.config_file)
                stack.callback(write_summaries, plan.run)
            beside = plan.run.path if self._keeps else None  # so that a rename can keep one
            drafts = stack.enter_context(tempfile.TemporaryDirectory(prefix=".drafts", dir=beside))
            self._stack = stack.pop_all()
        assert here.grader
        self._evaluator = Evaluator(here.grader, progress, runtime.retries, self._resolver)
        self._context = replace(
            here.contexts[self.experiment.arm], agent=self._agent, resumable=self._keeps
        )
        self._drafts = RunDir(Path(drafts))  # episodes lie here until they are graded
        self._is_open = True

    async def aclose(self) -> None:
        self._is_open = False
        await self._stack.aclose()

    def pair(self, wanted: object) -> Pair:
        """One of the run's pairs, or its label."""
        label = wanted.label if isinstance(wanted, Pair) else wanted
        if not (found := [pair for pair in self.pairs if pair.label == label]):
            raise InputError(f"{label!r} is not one of this environment's pairs.")
        return found[0]

    def draft(self, pair: Pair) -> EpisodeDir:
        """A folder for a new episode. It is the caller's to remove."""
        folder = self._drafts.episode(self.experiment, pair.task.repo, pair.task.id, pair.ids)
        return replace(folder, path=self._drafts.path / uuid.uuid4().hex)

    def agents_in(self, folder: EpisodeDir) -> Sequence[str]:
        return self._design.seats(folder.seats) or folder.seats

    def seats_in(self, folder: EpisodeDir) -> list[str]:
        """Those that the policy plays."""
        return [seat for seat in self.agents_in(folder) if seat in self.seats]

    async def play(
        self,
        pair: Pair,
        folder: EpisodeDir,
        models: Mapping[str, Model],
        on_seat: Callable[[Seat], None],
    ) -> Exception | None:
        """An ordinary episode, in which the policy's seats have these models."""
        everyone = {seat: model for seat, model in self._partners.items() if model} | dict(models)
        setup = replace(self._context.setup, model_for=lambda at, seat: everyone[at.agent_in(seat)])
        context = replace(self._context, setup=setup, on_seat=on_seat)
        return await play_episode(context, pair, folder)

    async def rewards(self, pair: Pair, folder: EpisodeDir) -> Rewards:
        """Grade a finished episode. If the run keeps it, it is moved there first."""
        folder = self._keep(folder) if self._keeps else folder
        return await self._rewarding.rewards(self._evaluator, folder, pair, self.seats_in(folder))

    def _keep(self, at: EpisodeDir) -> EpisodeDir:
        """Move an episode into the run, as its pair's next repeat."""
        place = self.experiment, at.repo, at.task_id, at.features
        folders = (self._plan.run.episode(*place, repeat) for repeat in itertools.count(1))
        folder = next(each for each in folders if not each.path.exists())
        moved = {"log_dir": str(folder.path), "repeat": folder.repeat}
        EpisodeResult.read(at.result_file).model_copy(update=moved).write(at.result_file)
        folder.path.parent.mkdir(parents=True, exist_ok=True)
        at.path.rename(folder.path)
        return folder


def _predates_formats(spec: EpisodeSpec) -> bool:
    """Whether the run was begun by release 0.1, whose only form was text and was not recorded."""
    config = RunDir.named(spec.log_dir, spec.name).config() if spec.name is not None else None
    arm = config.experiments.get(spec.design_name) if config else None
    return arm is not None and not arm.seats and "reply_format" not in arm.agent_options


def member_in(experiment: Experiment, agent: str) -> str:
    """The usual seat whose player is also this agent of a design, such as `attempt1.agent2`."""
    return f"agent{experiment.place_of(agent.rpartition('.')[2]) + 1}"


def seats_with(partners: Mapping[str, Partner], spec: RunSpec) -> list[SeatSpec]:
    """The option `seat` for a team in which the policy plays every seat but those of `partners`."""
    if not isinstance(partners, Mapping):
        raise InputError(
            f"partners names the seats, as in {{'agent2': 'oracle'}}, not {partners!r}."
        )
    shape = design_of(spec.design_name, spec.design_option).shape
    if shape.lone_seat or shape.builds_once:
        raise InputError(f"Partners are for seats that work together, not {spec.design_name}.")
    if spec.seat or spec.both_orders:
        raise InputError("partners says who sits where. Leave out seat and both_orders.")
    pairs = pairs_of(spec, Dataset(spec.dataset_dir), workload_of(spec))
    roles = roles_of(spec)
    seats = shape.seats(len(roles) or len(pairs[0].ids))
    for seat in partners.keys() - {*seats}:
        raise unknown("seat", str(seat), seats)
    if len(partners) == len(seats):
        raise InputError("Every seat has a partner in it, so none is left for the policy.")

    chosen = []
    for place, seat in enumerate(seats):
        partner = partners.get(seat)
        if isinstance(partner, api.Run | api.Episode | Path):
            path = (partner if isinstance(partner, Path) else partner.path).resolve()
            recordings = recorded.Recordings(path)
            for pair in pairs:
                places = roles[place].features if roles else [place + 1]
                recordings.find(pair.label, seat, [pair.ids[n - 1] for n in places or ()])
            options = {"agent": {"recording": str(path)}}
            chosen.append(SeatSpec(agent=recorded.AGENT, agent_config=options))
        elif seat in partners:
            (given,) = RunSpec.of({"seat": [partner]}).seat
            # The policy's own settings must not reach it.
            chosen.append(given.model_copy(update={"agent_config": given.agent_config or {}}))
        else:
            chosen.append(SeatSpec())
    return chosen
