"""Every model call goes through a meter, which queues it, bills it and holds the limits."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from cooperbench.agents.models.account import Account
from cooperbench.agents.models.clock import AgentClock
from cooperbench.agents.models.protocol import (
    Bill,
    ChatMessage,
    Completion,
    ContextTooLong,
    Model,
    NoReply,
    Rejected,
    Tool,
    Unavailable,
)
from cooperbench.agents.models.queue import CallQueue
from cooperbench.agents.models.retries import Retries
from cooperbench.core.errors import CooperBenchError
from cooperbench.records.base import total_cost
from cooperbench.records.config import Limits
from cooperbench.records.events import EventLog, ModelCall, ModelRetry
from cooperbench.records.results import Ending, Usage

__all__ = ["Account", "Budget", "LimitReached", "Meter"]

Ask = Callable[[], Awaitable[Completion]]  # makes one attempt at a call

_GRACE_SECONDS = 5.0  # for the answer to a call whose seat has been stopped, so that it is billed


class LimitReached(CooperBenchError):
    def __init__(self, ending: Ending, reason: str) -> None:
        super().__init__(reason)
        self.ending: Ending = ending


@dataclass
class Budget:
    """What one seat, or one team together, has spent of its limits."""

    limits: Limits
    steps: int = 0
    cost: float = 0.0

    def claim(self, *, step: bool) -> None:
        """Raise if a limit is reached. Otherwise count the step, if the call is one."""
        if self.limits.steps and self.steps >= self.limits.steps:
            raise LimitReached("step_limit", f"The limit of {self.limits.steps} steps is reached.")
        if self.limits.cost and self.cost >= self.limits.cost:
            raise LimitReached("cost_limit", f"The limit of ${self.limits.cost:g} is reached.")
        if step:
            self.steps += 1


@dataclass
class Meter:
    model: Model
    seat: str | None
    log: EventLog
    budget: Budget
    account: Account
    clock: AgentClock = field(default_factory=AgentClock)
    began: float = field(default_factory=time.time)  # its episode's start. The oldest goes first.
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0

    async def complete(
        self, messages: Sequence[ChatMessage], tools: Sequence[Tool] = (), purpose: str = "step"
    ) -> Completion:
        return await self.call(lambda: self.model.complete(messages, tools), purpose)

    async def call(self, ask: Ask, purpose: str = "step") -> Completion:
        """Ask until there is an answer. Limits are checked first, so the last may pass one."""
        is_step = purpose == "step"
        self.budget.claim(step=is_step)
        try:
            with self.clock.paused():
                completion = await self._until_answered(ask, purpose)
        except BaseException:
            if is_step:
                self.budget.steps -= 1
            raise
        if is_step:
            self.steps += 1
        self._charge_budget(completion.cost)
        return completion

    @property
    def _queue(self) -> CallQueue:
        return self.account.queues[getattr(self.model, "endpoint", self.model.name)]

    async def _until_answered(self, ask: Ask, purpose: str) -> Completion:
        queue, delays = self._queue, self.clock.delays
        retries = Retries(queue, self.account.patience)
        while True:
            with delays.held_up():
                await queue.wait_turn(self.began)
            self.account.check()
            started = asyncio.get_running_loop().time()
            try:
                return await self._attempt_to_the_end(ask, purpose)
            except Unavailable as error:
                pause, backoff = retries.after(error, started)
                wait = max(pause, backoff)
                self.log.add(ModelRetry(seat=self.seat, reason=str(error), wait=wait))
            if backoff:
                with delays.held_up():
                    await queue.back_off(backoff)

    async def _attempt_to_the_end(self, ask: Ask, purpose: str) -> Completion:
        """One attempt. If the seat is stopped meanwhile, an answer that is near is still billed."""
        began = time.monotonic()
        attempt = asyncio.ensure_future(ask())
        try:
            with self._queue.in_flight():
                await asyncio.wait([attempt])
        except asyncio.CancelledError:
            try:
                await asyncio.wait([attempt], timeout=_GRACE_SECONDS)
            finally:
                attempt.cancel()
            if attempt.done() and not attempt.cancelled():
                with contextlib.suppress(Exception):
                    self._outcome(attempt, "failed", began)
            raise
        return self._outcome(attempt, purpose, began)

    def _outcome(
        self, attempt: "asyncio.Future[Completion]", purpose: str, began: float
    ) -> Completion:
        """Bill an attempt that has ended, and give its reply or raise its error."""
        try:
            completion = attempt.result()
        except NoReply as error:
            if error.bill:
                self._bill(error.bill, "failed", began)
            if isinstance(error, Rejected | ContextTooLong):
                self._queue.note_rejection()
            raise
        self._queue.note_answer()
        self._bill(Bill(completion.usage, completion.cost), purpose, began, completion)
        return completion

    def _bill(
        self, bill: Bill, purpose: str, began: float, reply: Completion | None = None
    ) -> None:
        self.usage += bill.usage
        self.cost = total_cost([self.cost, bill.cost])
        self.account.add(bill.cost)
        self.log.add(
            ModelCall(
                seat=self.seat,
                model=self.model.name,
                purpose=purpose,
                usage=bill.usage,
                cost=bill.cost,
                seconds=time.monotonic() - began,
                finish=reply.finish if reply else "whole",
                token_ids=reply.token_ids if reply else None,
            )
        )

    def _charge_budget(self, cost: float | None) -> None:
        """A reply without token counts is held against the limits as the run's dearest call."""
        if cost is None:
            cost = self.account.dearest_call
            if self.budget.limits.cost or self.account.cap:
                self.account.uncounted = self.model.name
        self.budget.cost += cost
