"""Every model call goes through a meter, which queues it, bills it and holds the limits."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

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
from cooperbench.agents.models.queue import CallQueue, QueueState, Retries, duration
from cooperbench.core.errors import CooperBenchError, FatalFault
from cooperbench.records.base import total_cost
from cooperbench.records.config import Limits
from cooperbench.records.events import Event, EventLog, HeldUp, ModelCall, ModelRetry
from cooperbench.records.results import Ending, Usage

PATIENCE_SECONDS = 1800.0
LOST = "lost"  # the purpose of a model call that was paid for, and whose reply was not saved
_SLOW_SECONDS = 180.0  # a call that takes longer is mentioned
_OUTAGE_SECONDS = 10.0  # failures that last longer are called an outage


@dataclass(frozen=True)
class Wait:
    """Something that the run is waiting for."""

    model: str
    cause: str  # "rate limit", "outage" or "slow call"
    text: str


@dataclass
class Account:
    """What all the model calls of a run share: its spend, its cap, and a queue for each model."""

    cap: float | None = None
    spent: float = 0.0  # all that is known to be
    unpriced_calls: int = 0
    dearest_call: float = 0.0
    uncounted: str | None = None  # a model that gave a reply of unknown cost under a limit
    patience: float = PATIENCE_SECONDS  # with a provider that answers no call
    queues: defaultdict[str, CallQueue] = field(default_factory=lambda: defaultdict(CallQueue))

    @property
    def charged(self) -> float:
        """What the cap is held against. A call of unknown cost counts as the dearest one."""
        return self.spent + self.unpriced_calls * self.dearest_call

    @property
    def cost(self) -> float | None:
        """All that was paid. None if that is unknown."""
        return None if self.unpriced_calls else self.spent

    @property
    def exhausted(self) -> bool:
        return self.cap is not None and self.charged >= self.cap

    def check(self) -> None:
        """Raise if no more may be spent. It comes before a call, so no paid reply is lost."""
        if self.exhausted:
            raise FatalFault(f"The run has reached --max-cost ${self.cap:g}.")
        if self.uncounted and not self.dearest_call:
            raise FatalFault(
                f"{self.uncounted} reported no token counts or no charge, so no cost limit can be "
                "held. Run it with --cost-limit 0 and without --max-cost."
            )

    def add(self, cost: float | None) -> None:
        """Count one call."""
        if cost is None:
            self.unpriced_calls += 1
        else:
            self.spent += cost
            self.dearest_call = max(self.dearest_call, cost)

    def states(self, without: Hashable = None) -> dict[str, QueueState]:
        return {model: queue.state(without) for model, queue in self.queues.items()}

    def hear(self, source: Hashable, states: Mapping[str, QueueState]) -> None:
        for model, state in states.items():
            self.queues[model].hear(source, state)

    def forget(self, source: Hashable) -> None:
        for queue in self.queues.values():
            queue.forget(source)

    @property
    def has_backlog(self) -> bool:
        """Whether calls are waiting for a rate limit, so that a new episode would only wait too."""
        return any(state.in_line for state in self.states().values())

    @property
    def rejects_everything(self) -> bool:
        """Whether some model has rejected calls, has answered none, and has none in flight."""
        states = self.states().values()
        return any(each.rejections and not (each.answers or each.in_flight) for each in states)

    def waits(self) -> list[Wait]:
        found = []
        for model, state in self.states().items():
            held = state.in_line + state.backing_off
            calls = "1 call waits" if held == 1 else f"{held} calls wait"
            if held and state.failing_for > max(_OUTAGE_SECONDS, 90 if state.in_line else 0):
                left = duration(max(0.0, self.patience - state.failing_for))
                text = (
                    f"{calls} for {model}, which has answered none for "
                    f"{duration(state.failing_for)}. The run stops in {left}. {state.trouble[:200]}"
                )
                found.append(Wait(model, "outage", text))
            elif state.in_line:
                found.append(Wait(model, "rate limit", f"{calls} for the rate limit of {model}."))
            elif state.slowest > _SLOW_SECONDS:
                text = f"A call has waited {duration(state.slowest)} for {model} to answer."
                found.append(Wait(model, "slow call", text))
        return found


Ask = Callable[[], Awaitable[Completion]]  # makes one attempt at a call

_GRACE_SECONDS = 5.0  # for the answer to a call whose seat has been stopped, so that it is billed
_NO_WAIT_SECONDS = 0.1  # a shorter wait for a provider is not logged


class LimitReached(CooperBenchError):
    def __init__(self, ending: Ending, reason: str) -> None:
        super().__init__(reason)
        self.ending: Ending = ending


@dataclass
class Budget:
    """What one seat, or one team together, has spent of its limits."""

    limits: Limits
    steps: int = 0  # these two leave out what its parts have spent
    cost: float = 0.0
    whole: "Budget | None" = field(default=None, repr=False)
    parts: list["Budget"] = field(default_factory=list)

    def part(self, steps: int = 0) -> "Budget":
        """A budget that counts towards this one, with its own limit on steps unless that is 0."""
        self.parts.append(Budget(Limits(steps=steps, cost=0), whole=self))
        return self.parts[-1]

    def spent(self) -> tuple[int, float]:
        steps, costs = zip((self.steps, self.cost), *(e.spent() for e in self.parts), strict=True)
        return sum(steps), sum(costs)

    def steps_left(self) -> int | None:
        own = max(0, self.limits.steps - self.spent()[0]) if self.limits.steps else None
        bounds = own, self.whole.steps_left() if self.whole else None
        return min((each for each in bounds if each is not None), default=None)

    @property
    def limits_cost(self) -> bool:
        return bool(self.limits.cost or (self.whole and self.whole.limits_cost))

    def claim(self, *, step: bool) -> None:
        """Raise if a limit is reached. Otherwise count the step, if the call is one."""
        steps, cost = self.spent()
        if self.limits.steps and steps >= self.limits.steps:
            raise LimitReached("step_limit", f"The limit of {self.limits.steps} steps is reached.")
        if self.limits.cost and cost >= self.limits.cost:
            raise LimitReached("cost_limit", f"The limit of ${self.limits.cost:g} is reached.")
        if self.whole:
            self.whole.claim(step=False)
        if step:
            self.steps += 1


def recount(budgets: Mapping[str, Budget], events: Iterable[Event], account: Account) -> None:
    """Set the budget of each seat and helper to what its calls in a log count for."""
    for budget in budgets.values():
        budget.steps, budget.cost = 0, 0.0
    for call in events:
        if isinstance(call, ModelCall) and call.purpose not in ("failed", LOST):
            budget = budgets[call.seat or call.helper or ""]
            budget.steps += call.purpose == "step"
            budget.cost += account.dearest_call if call.cost is None else call.cost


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
    helper: str | None = None  # who makes the calls, if they are costed apart

    @classmethod
    def unlimited(cls, model: Model, log: EventLog, account: Account) -> "Meter":
        """For calls that are no seat's. Only the account's cap holds them."""
        return cls(model, None, log, Budget(Limits(steps=0, cost=0)), account)

    def recount(self, events: Iterable[Event]) -> None:
        """Get back what it had counted, from its seat's calls in a log."""
        for call in events:
            if isinstance(call, ModelCall) and call.seat == self.seat and call.purpose != LOST:
                self.steps += call.purpose == "step"
                self.usage += call.usage
                self.cost = total_cost([self.cost, call.cost])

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
        retries, started = Retries(queue, self.account.patience), asyncio.get_running_loop().time()
        while True:
            with delays.held_up():
                await queue.wait_turn(self.began)
            self.account.check()
            asked, started = started, asyncio.get_running_loop().time()
            if started - asked > _NO_WAIT_SECONDS:
                self.log.add(HeldUp(seat=self.seat, seconds=started - asked))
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
        self._bill(completion.bill, purpose, began, completion)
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
                helper=self.helper,
            )
        )

    def _charge_budget(self, cost: float | None) -> None:
        """A reply without token counts is held against the limits as the run's dearest call."""
        if cost is None:
            cost = self.account.dearest_call
            if self.budget.limits_cost or self.account.cap:
                self.account.uncounted = self.model.name
        self.budget.cost += cost
