"""The queue that a run's calls to one model share, and when a failed call is tried again.

The queue learns the provider's pace from its refusals.
"""

import asyncio
import bisect
import contextlib
import itertools
import random
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from cooperbench.agents.models import access
from cooperbench.agents.models.protocol import (
    RateLimited,
    RequestTooLarge,
    Unavailable,
    Unreachable,
)
from cooperbench.core.errors import FatalFault, Fault

# Starts are spaced out after a refusal, and close up again, ever faster, while none is refused.
_LEAST_GAP = 0.02
_LONGEST_GAP = 10.0
_WIDENING = 1.5
_NARROWING = 0.97
# The pause after a refusal that names no time. It doubles while every call is refused.
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 15.0


@dataclass(frozen=True)
class QueueState:
    """What one process tells the others of its queue."""

    answers: int = 0  # since the run began
    rejections: int = 0
    in_flight: int = 0
    in_line: int = 0
    backing_off: int = 0
    pause: float = 0.0  # seconds that the provider still asks for
    failing_for: float = 0.0  # seconds since the first failure that no answer has followed
    slowest: float = 0.0  # seconds that the oldest call in flight has taken
    trouble: str = ""  # the last failure

    def __add__(self, other: "QueueState") -> "QueueState":
        return QueueState(
            answers=self.answers + other.answers,
            rejections=self.rejections + other.rejections,
            in_flight=self.in_flight + other.in_flight,
            in_line=self.in_line + other.in_line,
            backing_off=self.backing_off + other.backing_off,
            pause=max(self.pause, other.pause),
            failing_for=max(self.failing_for, other.failing_for),
            slowest=max(self.slowest, other.slowest),
            trouble=self.trouble or other.trouble,
        )


@dataclass(order=True)
class _Waiter:
    began: float
    number: int
    woken: asyncio.Event = field(default_factory=asyncio.Event, compare=False)


def _now() -> float:
    return asyncio.get_running_loop().time()


class CallQueue:
    """Calls start at once until the provider refuses one. Then the oldest episode's go first."""

    def __init__(self) -> None:
        self.failures = 0
        self._answers = 0
        self._rejections = 0
        self._trouble = ""
        self._failing_since: float | None = None
        self._line: list[_Waiter] = []
        self._numbers = itertools.count()
        self._in_flight: list[float] = []  # when each started
        self._backing_off = 0
        self._paused_until = 0.0  # by the provider's refusals of this process
        self._next_start = 0.0
        self._gap = 0.0
        self._slowed_at = float("-inf")
        self._starts_since_slowed = 0
        self._pause = 0.0
        self._elsewhere: dict[Hashable, QueueState] = {}

    @property
    def answers(self) -> int:
        """How many calls the provider has answered, in every process of the run."""
        return self._answers + sum(each.answers for each in self._elsewhere.values())

    @property
    def failing_for(self) -> float:
        return 0.0 if self._failing_since is None else _now() - self._failing_since

    async def wait_turn(self, began: float) -> None:
        """Return when a call may start. `began` is when its episode did."""
        waiter = _Waiter(began, next(self._numbers))
        bisect.insort(self._line, waiter)
        try:
            while self._line[0] is not waiter or _now() < self._next_start:
                waiter.woken.clear()
                deadline = self._next_start if self._line[0] is waiter else None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await waiter.woken.wait()
        finally:
            self._line.remove(waiter)
            if self._line:
                self._line[0].woken.set()
        self._next_start = _now() + self._gap
        self._starts_since_slowed += 1
        self._gap *= _NARROWING**self._starts_since_slowed

    async def back_off(self, seconds: float) -> None:
        """Wait outside the line, so that other calls can go on."""
        self._backing_off += 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self._backing_off -= 1

    @contextlib.contextmanager
    def in_flight(self) -> Iterator[None]:
        self._in_flight.append(started := _now())
        try:
            yield
        finally:
            self._in_flight.remove(started)

    def note_answer(self) -> None:
        self._answers += 1
        self._failing_since = None

    def note_rejection(self) -> None:
        self._rejections += 1

    def note_failure(self, trouble: str) -> None:
        self.failures += 1
        self._trouble = trouble
        if self._failing_since is None:
            self._failing_since = _now()

    def slow_down(self, started: float, retry_after: float | None) -> float:
        """Take in the refusal of a call that `started` then. Returns the pause, in seconds."""
        now = _now()
        if started > self._slowed_at:  # or else it was sent at the pace that is already given up
            if self._starts_since_slowed > 1:
                self._gap = min(max(self._gap, _LEAST_GAP) * _WIDENING, _LONGEST_GAP)
                self._pause = _FIRST_PAUSE
            else:  # the first call after a pause: that says nothing of the pace
                self._pause = min(max(self._pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._slowed_at, self._starts_since_slowed = now, 0
        self._paused_until = max(self._paused_until, now + (retry_after or self._pause))
        self._next_start = max(self._next_start, self._paused_until)
        return self._paused_until - now

    def state(self, without: Hashable = None) -> QueueState:
        """Of this process, and of all that it has heard from except `without`."""
        now = _now()
        own = QueueState(
            answers=self._answers,
            rejections=self._rejections,
            in_flight=len(self._in_flight),
            in_line=len(self._line),
            backing_off=self._backing_off,
            pause=max(0.0, self._paused_until - now),
            failing_for=self.failing_for,
            slowest=now - min(self._in_flight, default=now),
            trouble=self._trouble,
        )
        return sum((each for name, each in self._elsewhere.items() if name != without), own)

    def hear(self, source: Hashable, state: QueueState) -> None:
        """Take in the state of another process: its pause holds here, and its answers count."""
        before = self._elsewhere.get(source, QueueState())
        if state.answers < before.answers:  # overtaken by a later one
            return
        if state.answers > before.answers:
            self._failing_since = None
        self._elsewhere[source] = state
        if state.pause:
            self._next_start = max(self._next_start, _now() + state.pause)

    def forget(self, source: Hashable) -> None:
        """Another process is gone, and with it the calls that it held."""
        if last := self._elsewhere.get(source):
            self._elsewhere[source] = QueueState(last.answers, last.rejections)


_OWN_FAILURES = 10  # that an outage does not explain
_CONNECTION_ATTEMPTS = 4  # at a server that has never answered
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
# A limit that lets nothing through for this long may be one that the first call can never meet.
_BLOCKED_SECONDS = 120.0
_ASIDE_SECONDS = 60.0


class Retries:
    """The attempts at one call. Each method raises if there should be no more."""

    def __init__(self, queue: CallQueue, patience: float) -> None:
        self._queue = queue
        self._patience = patience
        self._attempts = 0
        self._own_failures = 0
        self._others_at_failure: tuple[int, int] | None = None  # the queue's answers and failures
        self._refusals = 0
        self._answers_when_aside: int | None = None
        self._times_overtaken = 0

    def after(self, error: Unavailable, started: float) -> tuple[float, float]:
        """The seconds that every call now pauses for, and those that this one waits by itself."""
        queue = self._queue
        queue.note_failure(str(error))
        self._attempts += 1
        if self._attempts == access.attempts():
            raise Fault(f"No answer in {self._attempts} attempts. {error}")
        if (error.retry_after or 0) > self._patience:
            raise FatalFault(f"The provider asks to wait {duration(error.retry_after)}. {error}")
        if queue.failing_for > self._patience:
            raise FatalFault(
                f"The provider has answered no call for {duration(queue.failing_for)}. {error}"
            )
        if isinstance(error, RateLimited):
            aside = self._after_refusal(error)
            return queue.slow_down(started, error.retry_after), aside
        return 0.0, self._after_failure(error)

    def _after_refusal(self, error: RateLimited) -> float:
        """Step aside now and then, to learn whether other calls are let through."""
        if self._answers_when_aside not in (None, self._queue.answers):
            self._times_overtaken += 1
        self._answers_when_aside = None
        self._refusals += 1
        if self._refusals < 3 or self._queue.failing_for < _BLOCKED_SECONDS:
            return 0.0
        if self._times_overtaken:
            raise RequestTooLarge(f"The rate limit lets other calls by, but never this. {error}")
        self._refusals, self._answers_when_aside = 0, self._queue.answers
        return (error.retry_after or 0.0) + _ASIDE_SECONDS

    def _after_failure(self, error: Unavailable) -> float:
        never_reached = isinstance(error, Unreachable) and not self._queue.answers
        if never_reached and self._attempts >= _CONNECTION_ATTEMPTS:
            raise FatalFault(f"The model's server cannot be reached. {error}")
        if error.bill or self._others_fare_well():
            self._own_failures += 1
        self._others_at_failure = self._queue.answers, self._queue.failures
        if self._own_failures >= _OWN_FAILURES:
            raise Fault(f"No answer in {self._attempts} attempts. {error}")
        backoff = min(_FIRST_BACKOFF * 2 ** min(self._attempts - 1, 10), _LONGEST_BACKOFF)
        return max(error.retry_after or 0.0, backoff * random.uniform(0.75, 1))

    def _others_fare_well(self) -> bool:
        """Whether most other calls were answered since this one last failed."""
        if self._others_at_failure is None:
            return False
        answers, failures = self._others_at_failure
        return self._queue.answers - answers > self._queue.failures - failures - 1


def duration(seconds: float | None) -> str:
    return str(timedelta(seconds=round(seconds or 0)))
