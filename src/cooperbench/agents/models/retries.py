"""After a failed attempt at a call: how long to wait, or why to give up."""

import random
from datetime import timedelta

from cooperbench.agents.models import variables
from cooperbench.agents.models.protocol import (
    RateLimited,
    RequestTooLarge,
    Unavailable,
    Unreachable,
)
from cooperbench.agents.models.queue import CallQueue
from cooperbench.core.errors import FatalFault, Fault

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
        if self._attempts == variables.attempts():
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
