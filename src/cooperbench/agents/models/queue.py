"""The queue that a run's calls to one model share. It learns the provider's pace from refusals."""

import asyncio
import bisect
import contextlib
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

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
