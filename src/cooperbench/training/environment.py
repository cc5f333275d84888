"""Episodes one after another, in the chat form or as text, with a verdict for reward."""

import asyncio
import random
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack

from cooperbench.agents.models.protocol import Completion, ContextTooLong
from cooperbench.api import keywords
from cooperbench.core.errors import Fault, InputError, unknown
from cooperbench.core.files import remove_tree
from cooperbench.core.text import encodable
from cooperbench.dataset.tasks import Pair
from cooperbench.records.results import Usage
from cooperbench.training.replies import completion_of, sequences_of
from cooperbench.training.rewards import Rewarding, RewardKind
from cooperbench.training.run import Partner, TrainingRun
from cooperbench.training.stepping import SteppedEpisode

Form = Literal["text", "chat"]
Observations = dict[str, Any]  # text, or in the chat form a request. None: the seat is not acting
Infos = dict[str, dict[str, Any]]
StepResult = tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]


class AsyncEnv:
    """`reset` and `step` are those of PettingZoo's parallel API, as coroutines.

    With the option `name`, finished episodes are kept as a run. Without it, nothing is.
    """

    def __init__(
        self,
        pairs: Iterable[Pair] | None = None,
        *,
        form: Form = "text",
        partners: Mapping[str, Partner] | None = None,  # by seat. The policy plays the others
        reward: RewardKind = "team",
        stop_early: bool = False,  # grade only until the reward is known
        patience: float | None = 10.0,  # seconds that a step waits for a slow seat. None: for ever
        prefetch: bool = True,  # start the next episode's sandboxes ahead of its reset
        **options: Unpack[keywords.Training],
    ) -> None:
        if form not in ("text", "chat"):
            raise unknown("form", str(form), ("text", "chat"))
        self.form = form
        reply_format = "text" if form == "text" else None
        rewarding = Rewarding(reward, stop_early)
        self._run = TrainingRun(pairs, options, rewarding, partners, reply_format)
        self._patience = patience
        # An episode's clock would run while it waits for its reset.
        self._prefetch = prefetch and not self._run.experiment.limits.seconds
        self.pairs = self._run.pairs
        self.possible_agents = list(self._run.seats)
        self.agents: list[str] = []
        self._random = random.Random()
        self._current: SteppedEpisode | None = None
        self._spare: SteppedEpisode | None = None
        self._clearing: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Begin an episode on `options["pair"]`, or else on a pair drawn at random."""
        if seed is not None:
            self._random.seed(seed)
        wanted = (options or {}).get("pair")
        pair = self._random.choice(self.pairs) if wanted is None else self._run.pair(wanted)
        await self._run.open()
        old, self.agents = [self._current], []
        if self._spare and self._spare.pair == pair:
            self._current = episode = self._spare
        else:
            old.append(self._spare)
            self._current = episode = SteppedEpisode(self._run, pair)
        self._spare = None
        try:
            await episode.begin(self._patience)
        finally:
            self._clear(*old)
        observations = self._observe(episode)
        self.agents = list(episode.seats)
        if self._prefetch:
            state = self._random.getstate()
            following = self._random.choice(self.pairs) if wanted is None else pair
            self._spare = SteppedEpisode(self._run, following)
            self._random.setstate(state)
        return observations, self._infos(episode)

    async def step(self, actions: Mapping[str, Any]) -> StepResult:
        """Take each acting seat's action. A fault is raised, and is never a reward of 0."""
        if not (self.agents and (episode := self._current)):
            raise InputError("There is no episode under way. Call reset first.")
        for seat in actions.keys() - {*self.agents}:
            raise InputError(f"There is no seat {seat!r}. There are {', '.join(self.agents)}.")
        answers = {seat: self._answer(seat, actions.get(seat)) for seat in episode.acting}
        seats, self.agents = self.agents, []  # after an exception, only a reset will do
        await episode.step(answers, self._patience)
        observations, infos = self._observe(episode), self._infos(episode)
        rewards = dict.fromkeys(seats, 0.0)
        if episode.over:
            events = episode.folder.events_by_agent()  # before a run that keeps the folder moves it
            earned = await self._run.rewards(episode.pair, episode.folder)
            for seat in seats:
                reward = earned.of(seat)
                assert reward is not None
                rewards[seat] = reward
                infos[seat] |= {
                    "team_reward": earned.team,
                    "own_reward": earned.own.get(seat),
                    "criteria": earned.criteria.model_dump(),
                    "evaluation": earned.evaluation,
                    "sequences": sequences_of(events, seat),
                }
        else:  # a seat that has submitted stays, since its reward is still to come
            self.agents = seats
        # One that has no ending was never called on by its design, so it met no limit either.
        submitted = {seat: episode.seats[seat].ending in ("submitted", None) for seat in seats}
        terminated = {seat: episode.over and submitted[seat] for seat in seats}
        truncated = {seat: episode.over and not submitted[seat] for seat in seats}
        return observations, rewards, terminated, truncated, infos

    async def aclose(self) -> None:
        self._clear(self._current, self._spare)
        self._current, self._spare, self.agents = None, None, []
        await asyncio.gather(*self._clearing)
        await self._run.aclose()

    def _answer(self, seat: str, action: object) -> Completion | ContextTooLong:
        if self.form == "chat":
            return completion_of(action, seat)
        if not isinstance(action, str):
            raise InputError(f"{seat} needs a bash command as text, not {action!r}.")
        return Completion({"role": "assistant", "content": encodable(action)}, Usage(), 0.0)

    def _observe(self, episode: SteppedEpisode) -> Observations:
        if self.form == "chat":
            return {name: seat.request() for name, seat in episode.seats.items()}
        for name, seat in episode.seats.items():
            if seat.ending == "crashed":  # no text is a bad reply, so the policy is not to blame
                raise Fault(f"The loop of {name} crashed. See {episode.folder.events_file}.")
        return {name: seat.new_text() for name, seat in episode.seats.items()}

    def _clear(self, *episodes: SteppedEpisode | None) -> None:
        """In the background, since no reset needs to wait for it."""

        async def clear(episode: SteppedEpisode) -> None:
            await episode.close()
            remove_tree(episode.folder.path)

        for episode in filter(None, episodes):
            self._clearing.add(task := asyncio.create_task(clear(episode)))
            task.add_done_callback(self._clearing.discard)

    def _infos(self, episode: SteppedEpisode) -> Infos:
        return {
            name: {
                "pair": episode.pair.label,
                "features": seat.features,
                "acting": name in episode.acting,
                "ending": seat.ending,
            }
            for name, seat in episode.seats.items()
        }
