"""The clock that `--time-limit` reads."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

_TICK_SECONDS = 0.25
# A longer gap between two ticks means that the harness was suspended, or could not run.
_STALL_SECONDS = 1.0


class Delays:
    """Whether a provider is holding up any seat of an episode. Its teammates may wait for it."""

    def __init__(self) -> None:
        self._calls = 0

    @property
    def active(self) -> bool:
        return self._calls > 0

    @contextlib.contextmanager
    def held_up(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1


class AgentClock:
    """Counts an agent's own time.

    It leaves out model calls, its episode's `delays`, and any suspension of the harness.
    It runs only while `run_out` is awaited. `AgentClock(old.used)` carries on from an old one.
    """

    def __init__(self, used: float = 0.0, delays: Delays | None = None) -> None:
        self.delays = delays or Delays()
        self._used = used
        self._pauses = 0
        self._last_tick: float | None = None  # None: it is not running

    @property
    def used(self) -> float:
        """The agent's seconds so far."""
        self._tick()
        return self._used

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time spent in this block. Pauses may overlap."""
        self._tick()
        self._pauses += 1
        try:
            yield
        finally:
            self._tick()
            self._pauses -= 1

    async def run_out(self, limit: float) -> None:
        """Run the clock, and return once `limit` seconds are used. With 0, never return."""
        self._last_tick = time.monotonic()
        try:
            while self.used < (limit or float("inf")):
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            self._tick()
            self._last_tick = None

    def _tick(self) -> None:
        if self._last_tick is None:
            return
        now = time.monotonic()
        if not (self._pauses or self.delays.active):
            self._used += min(now - self._last_tick, _STALL_SECONDS)
        self._last_tick = now
