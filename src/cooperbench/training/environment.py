"""Episodes one after another, with text for observations and actions and a verdict for reward."""

import asyncio
import contextlib
import itertools
import random
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cooperbench.api.options import options_type, with_pairs
from cooperbench.dataset.tasks import Pair
from cooperbench.errors import Fault, InputError
from cooperbench.files import remove_tree
from cooperbench.operations.planning import plan_study
from cooperbench.operations.process import prepare_process
from cooperbench.operations.resolve import runtime_of
from cooperbench.operations.run import resolver_of, run_grading
from cooperbench.records.results import EpisodeResult, seat_ids
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.summary import write_summaries
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.runner.episode import EpisodeContext
from cooperbench.runner.evaluation import Evaluator, arm_grading
from cooperbench.runner.executor import InProcess, RunSetup
from cooperbench.runner.progress import Progress
from cooperbench.spec.run import EpisodeSpec, RunSpec, StudySpec
from cooperbench.training.stepping import POLICY, SteppedEpisode

Infos = dict[str, dict[str, Any]]
StepResult = tuple[dict[str, str], dict[str, float], dict[str, bool], dict[str, bool], Infos]


if TYPE_CHECKING:
    EnvOptions = dict[str, Any]
else:
    EnvOptions = options_type("EnvOptions", EpisodeSpec, patience=float | None, prefetch=bool)


@dataclass(frozen=True)
class _Open:
    context: EpisodeContext
    evaluator: Evaluator
    drafts: Path  # episodes lie here until they are graded


class AsyncEnv:
    """`reset` and `step` are those of PettingZoo's parallel API, as coroutines.

    With the option `name`, finished episodes are kept as a run. Without it, nothing is.
    """

    def __init__(
        self,
        pairs: Iterable[Pair] | None = None,
        *,
        patience: float | None = 10.0,  # seconds that a step waits for a slow seat. None: for ever
        prefetch: bool = True,  # start the next episode's sandboxes ahead of its reset
        **options: Any,
    ) -> None:
        prepare_process()
        given = EpisodeSpec.of(with_pairs(options, pairs))
        if given.setting == "both":
            raise InputError("An environment has one setting. Make one for solo and one for coop.")
        self._patience = patience
        # An episode's clock would run while it waits for its reset.
        self._prefetch = prefetch and not given.time_limit
        self._keeps = given.name is not None
        # The clock would count the policy's own time, and a pause between two steps.
        spec = RunSpec.of(dict(given) | {"time_limit": given.time_limit or 0, "model": POLICY})
        self._plan = plan_study(StudySpec.of(spec)).plan
        (self._experiment,) = self._plan.experiments
        self._runtime, self._resolver = runtime_of(spec), resolver_of(spec)
        self._grading = arm_grading(run_grading(spec), self._experiment)
        self.pairs = self._plan.pairs
        seats = len(self._experiment.roles) or max(len(pair.ids) for pair in self.pairs)
        self.possible_agents = seat_ids(self._experiment.setting, seats)
        self.agents: list[str] = []
        self._random = random.Random()
        self._stack = contextlib.AsyncExitStack()
        self._open: _Open | None = None
        self._current: SteppedEpisode | None = None
        self._spare: SteppedEpisode | None = None
        self._clearing: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, str], Infos]:
        """Begin an episode on `options["pair"]`, or else on a pair drawn at random."""
        if seed is not None:
            self._random.seed(seed)
        wanted = (options or {}).get("pair")
        pair = self._random.choice(self.pairs) if wanted is None else self._ours(wanted)
        self._open = self._open or await self._start()
        old, self.agents = [self._current], []
        if self._spare and self._spare.pair == pair:
            self._current = episode = self._spare
        else:
            old.append(self._spare)
            self._current = episode = self._begin(pair)
        self._spare = None
        try:
            observations = await episode.step({}, None)
        finally:
            self._clear(*old)
        self.agents = list(episode.folder.seats)
        if self._prefetch:
            state = self._random.getstate()
            self._spare = self._begin(self._random.choice(self.pairs) if wanted is None else pair)
            self._random.setstate(state)
        return observations, self._infos(episode)

    async def step(self, actions: Mapping[str, str]) -> StepResult:
        """Run each acting seat's bash command. A fault is raised, and is never a reward of 0."""
        if not (self.agents and (episode := self._current)):
            raise InputError("There is no episode under way. Call reset first.")
        for seat in actions.keys() - {*self.agents}:
            raise InputError(f"There is no seat {seat!r}. There are {', '.join(self.agents)}.")
        for seat in episode.acting:
            if not isinstance(actions.get(seat), str):
                raise InputError(f"{seat} needs a bash command as text, not {actions.get(seat)!r}.")
        seats, self.agents = self.agents, []  # after an exception, only a reset will do
        observations = await episode.step(actions, self._patience)
        infos, reward = self._infos(episode), 0.0
        if episode.over:
            verdict = await self._grade(episode)
            reward = float(verdict.both_passed)
            for info in infos.values():
                info |= {"criteria": verdict.criteria.model_dump(), "evaluation": verdict}
        else:  # a seat that has submitted stays, since its reward is still to come
            self.agents = seats
        submitted = {seat: episode.ending(seat) == "submitted" for seat in seats}
        terminated = {seat: episode.over and submitted[seat] for seat in seats}
        truncated = {seat: episode.over and not submitted[seat] for seat in seats}
        return observations, dict.fromkeys(seats, reward), terminated, truncated, infos

    async def aclose(self) -> None:
        self._clear(self._current, self._spare)
        self._current, self._spare, self._open, self.agents = None, None, None, []
        await asyncio.gather(*self._clearing)
        await self._stack.aclose()

    async def _start(self) -> _Open:
        plan, runtime, progress = self._plan, self._runtime, Progress(console.say)
        setup = RunSetup(
            runtime, self._grading, plan.run.name, plan.experiments, None, plan.redis_url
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
        evaluator = Evaluator(here.grader, progress.account, runtime.retries, self._resolver)
        return _Open(here.contexts[self._experiment.arm], evaluator, Path(drafts))

    def _ours(self, wanted: object) -> Pair:
        label = wanted.label if isinstance(wanted, Pair) else wanted
        if not (found := [pair for pair in self.pairs if pair.label == label]):
            raise InputError(f"{label!r} is not one of this environment's pairs.")
        return found[0]

    def _begin(self, pair: Pair) -> SteppedEpisode:
        assert self._open
        drafts, task = RunDir(self._open.drafts), pair.task
        folder = drafts.episode(self._experiment, task.repo, task.id, pair.ids)
        return SteppedEpisode(
            self._open.context, pair, replace(folder, path=drafts.path / uuid.uuid4().hex)
        )

    def _clear(self, *episodes: SteppedEpisode | None) -> None:
        """In the background, since no reset needs to wait for it."""

        async def clear(episode: SteppedEpisode) -> None:
            await episode.close()
            remove_tree(episode.folder.path)

        for episode in filter(None, episodes):
            self._clearing.add(task := asyncio.create_task(clear(episode)))
            task.add_done_callback(self._clearing.discard)

    async def _grade(self, episode: SteppedEpisode) -> Evaluation:
        assert self._open
        folder = self._keep(episode) if self._keeps else episode.folder
        await self._open.evaluator.grade(folder, episode.pair)
        verdict = Evaluation.read(folder.eval_file)
        if verdict.error:
            raise Fault(f"{episode.pair.label} has no verdict. {verdict.error}")
        return verdict

    def _keep(self, episode: SteppedEpisode) -> EpisodeDir:
        """Move an episode into the run, as its pair's next repeat."""
        at = episode.folder
        place = self._experiment, at.repo, at.task_id, at.features
        folders = (self._plan.run.episode(*place, repeat) for repeat in itertools.count(1))
        folder = next(each for each in folders if not each.path.exists())
        moved = {"log_dir": str(folder.path), "repeat": folder.repeat}
        EpisodeResult.read(at.result_file).model_copy(update=moved).write(at.result_file)
        folder.path.parent.mkdir(parents=True, exist_ok=True)
        at.path.rename(folder.path)
        return folder

    def _infos(self, episode: SteppedEpisode) -> Infos:
        return {
            seat: {
                "pair": episode.pair.label,
                "features": episode.folder.features_of(seat),
                "acting": seat in episode.acting,
                "ending": episode.ending(seat),
            }
            for seat in episode.folder.seats
        }
