"""One episode, played a step at a time from outside.

It is an ordinary episode of the built-in agent, whose model is the caller. So a policy is trained
on the prompts, outputs, channels and limits that it will be scored with.
"""

import asyncio
import contextlib
import copy
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cooperbench.agents.models.protocol import ChatMessage, Completion, ContextTooLong, Tool
from cooperbench.agents.protocol import Seat
from cooperbench.core.errors import InputError
from cooperbench.dataset.tasks import Pair
from cooperbench.records.events import Event, SeatEnded
from cooperbench.records.results import Ending
from cooperbench.training.run import POLICY, TrainingRun

_POLL_SECONDS = 0.05  # for a seat that begins to wait for a message


class SteppedSeat:
    """Holds a seat before each of its steps. In a seat of the policy's, it is also the model."""

    name = POLICY

    def __init__(self, changed: asyncio.Event, *, may_come_later: bool) -> None:
        self.ending: Ending | None = None
        self.features: tuple[int, ...] = ()
        self._may_come_later = may_come_later  # in another stage
        self._seat: Seat | None = None
        self._changed = changed
        self._release: asyncio.Future[None] | None = None
        self._answer: asyncio.Future[Completion | ContextTooLong] | None = None
        self._request: dict[str, Any] = {}
        self._shown = 0

    def take(self, seat: Seat) -> None:
        self._seat, self.ending, self._shown = seat, None, 0
        self.features = tuple(feature.id for feature in seat.features)
        seat.before_step = self._hold
        seat.log.listeners.append(self._notice)

    def _notice(self, event: Event) -> None:
        if isinstance(event, SeatEnded) and self._seat and event.seat == self._seat.id:
            self.ending = event.ending
            self._changed.set()

    async def _hold(self) -> None:
        if not (self._release and self.is_held):  # an agent program may ask twice at once
            self._release = asyncio.get_running_loop().create_future()
        self._changed.set()
        await self._release

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        self._request = {"messages": list(messages)} | ({"tools": list(tools)} if tools else {})
        self._answer = asyncio.get_running_loop().create_future()
        self._changed.set()
        if isinstance(answer := await self._answer, ContextTooLong):
            raise ContextTooLong(str(answer) or "The messages do not fit the policy.")
        return answer

    @property
    def is_held(self) -> bool:
        return self._release is not None and not self._release.done()

    @property
    def is_asking(self) -> bool:
        return self._answer is not None and not self._answer.done()

    @property
    def is_ready(self) -> bool:
        return self.is_held or self.is_asking

    @property
    def is_at_rest(self) -> bool:
        """Whether nothing more can happen here until some seat acts."""
        seat = self._seat
        waiting = seat and seat.messages and seat.messages.is_waiting(seat.id)
        return bool(self.is_ready or self.ending or waiting or (self._may_come_later and not seat))

    def release(self) -> None:
        if self._release and self.is_held:
            self._release.set_result(None)

    def answer(self, answer: Completion | ContextTooLong) -> None:
        if self._answer and self.is_asking:  # a time limit may have passed
            self._answer.set_result(answer)

    def abandon(self) -> None:
        """Or its meter would wait for an answer to bill."""
        if self._answer:
            self._answer.cancel()

    def request(self) -> dict[str, Any] | None:
        """What the seat asks its model now, as a copy that the caller may change."""
        return copy.deepcopy(self._request) if self.is_asking else None

    def new_text(self) -> str:
        """All that the seat has been told since this was last called."""
        transcript = self._seat.transcript if self._seat else []
        new, self._shown = transcript[self._shown :], len(transcript)
        return "\n\n".join(each["content"] for each in new if each["role"] != "assistant")


class SteppedEpisode:
    """Making one starts its sandboxes."""

    def __init__(self, run: TrainingRun, pair: Pair) -> None:
        self.pair = pair
        self.folder = folder = run.draft(pair)
        self._changed = asyncio.Event()
        everyone = {
            seat: SteppedSeat(self._changed, may_come_later=folder.shape.staged)
            for seat in run.agents_in(folder)
        }
        self.seats = {seat: everyone[seat] for seat in run.seats_in(folder)}  # the policy's
        self._partners = [each for seat, each in everyone.items() if seat not in self.seats]

        def take(seat: Seat) -> None:
            assert seat.episode
            if (name := seat.episode.folder.agent_in(seat.id)) not in everyone:
                raise InputError(f"The design's method `seats` must list {name}.")
            everyone[name].take(seat)

        self._episode = asyncio.create_task(run.play(pair, folder, self.seats, take))
        self._episode.add_done_callback(lambda _: self._changed.set())
        self.acting: list[str] = []  # the seats whose next action will be run

    @property
    def over(self) -> bool:
        return self._episode.done()

    async def begin(self, patience: float | None) -> None:
        """Wait until each of the policy's seats has its first request."""
        await self._until(lambda: all(each.is_at_rest for each in self.seats.values()))
        await self._advance(patience)

    async def step(
        self, answers: Mapping[str, Completion | ContextTooLong], patience: float | None
    ) -> None:
        """Let every seat take a step, and wait for the policy's next requests."""
        for seat in self.acting:
            self.seats[seat].answer(answers[seat])
        for partner in self._partners:
            partner.release()
        await self._advance(patience)

    async def _advance(self, patience: float | None) -> None:
        """Seats read their inboxes once all are at rest, so none misses what this step has sent.

        After `patience` seconds a seat that is ready no longer waits for one that is busy.
        """
        self.acting, policies, began = [], list(self.seats.values()), time.monotonic()
        everyone = policies + self._partners

        def can_go_on() -> bool:
            late = patience is not None and time.monotonic() - began > patience
            at_rest = all(each.is_at_rest for each in everyone)
            return (late or at_rest) and any(each.is_ready for each in everyone)

        while not (self.acting or self.over):
            await self._until(can_go_on)
            ready = [each for each in policies if each.is_ready]
            for each in ready or self._partners:
                each.release()
            for each in ready:
                await self._until_asking(each)
            self.acting = [seat for seat, each in self.seats.items() if each.is_asking]
        if self.over and (fault := self._episode.result()):
            raise fault

    async def _until_asking(self, seat: SteppedSeat) -> None:
        await self._until(lambda: seat.is_asking or seat.ending is not None)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (self.over or condition()):
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._changed.wait()

    async def close(self) -> None:
        self._episode.cancel()
        for seat in self.seats.values():
            seat.abandon()
        await asyncio.gather(self._episode, return_exceptions=True)
