"""What all the model calls of a run share: its spend, its cap, and a queue for each model."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from cooperbench.agents.models.queue import CallQueue, QueueState
from cooperbench.agents.models.retries import duration
from cooperbench.core.errors import FatalFault

PATIENCE_SECONDS = 1800.0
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
