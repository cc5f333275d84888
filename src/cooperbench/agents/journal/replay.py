"""One seat's part of a journal, handed back to its agent as the agent asks for it again."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

from cooperbench.agents.journal import CannotResume
from cooperbench.agents.models.meter import LimitReached
from cooperbench.agents.models.protocol import (
    Completion,
    ContextTooLong,
    PromptRefused,
    Rejected,
    RequestTooLarge,
    StaleThinking,
)
from cooperbench.core.errors import CooperBenchError
from cooperbench.records.events import TokenIds
from cooperbench.records.journal import (
    Action,
    CommandRan,
    DoorAnswered,
    Entry,
    InboxRead,
    ModelFailed,
    ModelReplied,
    ProgramAsked,
    Snapshot,
    Told,
    pack,
    unpack,
)

_A = TypeVar("_A", bound=Action)
_STALL_SECONDS = 2.0  # for an agent that does several things at once to ask for the rest


class Replay:
    """Actions are found by kind and key, oldest first: those that overlapped may swap places."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        # Each by its place among the seat's entries:
        self._actions = {n: e for n, e in enumerate(entries) if isinstance(e, Action)}
        self._snapshots = {n: e.snapshot for n, e in enumerate(entries) if e.snapshot}
        self._calls = {n: e for n, e in enumerate(entries) if isinstance(e, DoorAnswered)}
        self._command_ends = {n for n, action in self._actions.items() if _ends_commands(action)}
        self._last_answers: dict[str, DoorAnswered] = {}
        self._claimed: set[int] = set()  # actions that were asked for before their turn
        self._in_order = False
        self._stall = _STALL_SECONDS
        self.repeating = 0  # actions that are being done again now
        self.untold: list[str] = []  # what an earlier resume has yet to show the seat
        for place, entry in enumerate(entries):
            if isinstance(entry, InboxRead):
                self.untold.clear()
            elif isinstance(entry, Told):
                self._place_notice(place, entry.text)

    @property
    def remaining(self) -> int:
        return len(self._actions) + self.repeating

    def keep_order(self) -> None:
        """Answer each action only after all before it, which may take as long as it did before."""
        times = [action.t for action in self._actions.values()]
        longest = max((late - early for early, late in itertools.pairwise(times)), default=0)
        self._in_order, self._stall = True, min(30 + 3 * longest, 1800)

    @contextlib.asynccontextmanager
    async def take(self, kinds: tuple[type[_A], ...], key: str) -> AsyncIterator[_A | None]:
        """The action's entry. None if it was under way when the journal ended."""
        for place, entry in self._actions.items():
            if isinstance(entry, kinds) and entry.key == key and place not in self._claimed:
                break
        else:
            await self._wait_until(lambda: not self._actions)
            yield None
            return
        self._claimed.add(place)
        if self._in_order:
            await self._wait_until(
                lambda: min(self._actions, default=place) == place and not self.repeating
            )
        if not self._actions.pop(place, None):
            yield None
            return
        self.repeating += 1
        try:
            yield entry
        finally:
            self.repeating -= 1
        self._end_command(place)

    async def _wait_until(self, is_time: Callable[[], bool]) -> None:
        left, since = len(self._actions), time.monotonic()
        while not is_time():
            if len(self._actions) != left or self.repeating:
                left, since = len(self._actions), time.monotonic()
            elif time.monotonic() - since > self._stall:
                raise CannotResume("its agent did not act as it had before")
            await asyncio.sleep(0.02)

    def due_snapshots(self) -> list[Snapshot]:
        """Those that were taken before the next action ended. Each is given once."""
        limit = min(self._actions, default=math.inf)
        return [self._snapshots.pop(place) for place in list(self._snapshots) if place < limit]

    def take_call(self, *keys: str) -> DoorAnswered | None:
        """The answer to a call through the door, from those of the command that is running.

        If that command had ended, a loop in it that asks more often gets the last answer again.
        If it had not, such a call is a new one.
        """
        end = min(self._command_ends, default=math.inf)
        for place, call in self._calls.items():
            if call.key in keys and place < end:
                self._last_answers[keys[0]] = self._calls.pop(place)
                return call
        return self._last_answers.get(keys[0]) if self._command_ends else None

    def forget_actions(self) -> None:
        self._actions.clear()

    def forget_calls(self) -> None:
        self._calls.clear()

    def _place_notice(self, place: int, text: str) -> None:
        """If the seat had just read its inbox, the notice was added to what it read."""
        last = max((each for each in self._actions if each < place), default=0)
        if isinstance(read := self._actions.get(last), InboxRead):
            self._actions[last] = read.model_copy(update={"texts": [*read.texts, text]})
        else:
            self.untold.append(text)

    def _end_command(self, place: int) -> None:
        if place in self._command_ends:
            self._command_ends.remove(place)
            limit = min([place, *self._command_ends])
            self._calls = {n: call for n, call in self._calls.items() if n > limit}


def _ends_commands(entry: Action) -> bool:
    return isinstance(entry, CommandRan | InboxRead) or (
        isinstance(entry, ProgramAsked) and entry.main
    )


# What an agent may catch, and go on from. A subclass stands before its base.
REPLAYED_ERRORS = (
    RequestTooLarge,
    PromptRefused,
    ContextTooLong,
    StaleThinking,
    Rejected,
    LimitReached,
)


def packed_completion(completion: Completion) -> str:
    """Without its usage and cost, which the entry has."""
    fields = {
        field.name: getattr(completion, field.name)
        for field in dataclasses.fields(completion)
        if field.name not in ("usage", "cost")
    }
    fields["token_ids"] = completion.token_ids and completion.token_ids.model_dump()
    return pack(json.dumps(fields, default=str).encode())


def completion_of(entry: ModelReplied) -> Completion:
    fields: dict[str, Any] = json.loads(unpack(entry.completion))
    fields["token_ids"] = fields["token_ids"] and TokenIds(**fields["token_ids"])
    return Completion(**fields, usage=entry.usage, cost=entry.cost)


def failure_of(error: Exception, key: str, purpose: str) -> ModelFailed:
    name = next(kind.__name__ for kind in REPLAYED_ERRORS if isinstance(error, kind))
    ending = error.ending if isinstance(error, LimitReached) else None
    return ModelFailed(key=key, purpose=purpose, error=name, reason=str(error), ending=ending)


def error_of(entry: ModelFailed) -> CooperBenchError:
    if entry.ending:
        return LimitReached(entry.ending, entry.reason)
    kinds: dict[str, type[CooperBenchError]] = {kind.__name__: kind for kind in REPLAYED_ERRORS}
    return kinds[entry.error](entry.reason)
