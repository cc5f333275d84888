"""One episode, played a step at a time from outside.

It is an ordinary episode of the built-in agent, whose model is the caller. So a policy is trained
on the prompts, outputs, channels and limits that it will be scored with.
"""

import asyncio
import contextlib
import dataclasses
import json
import time
from collections.abc import Mapping, Sequence

from cooperbench.agents.builtin import Builtin
from cooperbench.agents.protocol import Seat
from cooperbench.dataset.tasks import Pair
from cooperbench.errors import Fault
from cooperbench.models.protocol import ChatMessage, Completion, Tool
from cooperbench.records.events import Event, SeatEnded
from cooperbench.records.results import Ending, Usage
from cooperbench.records.rundir import EpisodeDir
from cooperbench.runner.episode import EpisodeContext, EpisodeRunner

POLICY = "policy"  # the model's name in the logs
_POLL_SECONDS = 0.05  # for a seat that begins to wait for a message


class PolicyModel:
    """Stands in for one seat's model."""

    name = POLICY

    def __init__(self, changed: asyncio.Event) -> None:
        self.seat: Seat | None = None
        self.ending: Ending | None = None
        self.action: asyncio.Future[str] | None = None  # set while the seat awaits one
        self._changed = changed
        self._shown = 0

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        self.action = asyncio.get_running_loop().create_future()
        self._changed.set()
        try:
            function = {"name": "bash", "arguments": json.dumps({"command": await self.action})}
        finally:
            self.action = None
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        return Completion({"role": "assistant", "tool_calls": [call]}, Usage(), 0.0)

    def take(self, seat: Seat) -> None:
        self.seat = seat
        seat.log.listeners.append(self._notice)

    def _notice(self, event: Event) -> None:
        if isinstance(event, SeatEnded) and self.seat and event.seat == self.seat.id:
            self.ending = event.ending
            self._changed.set()

    @property
    def ready(self) -> bool:
        return self.action is not None and not self.action.done()

    @property
    def at_rest(self) -> bool:
        """Whether nothing more can happen here until some seat acts."""
        seat = self.seat
        waiting = seat and seat.messages and seat.messages.is_waiting(seat.id)
        return bool(self.ready or self.ending or waiting)

    async def observe(self) -> str:
        if not (seat := self.seat):
            return ""
        if self.ready and seat.messages:  # what slower seats sent in this same step
            for text in await seat.messages.read(seat.id):
                seat.record({"role": "user", "content": text})
        new, self._shown = seat.transcript[self._shown :], len(seat.transcript)
        return "\n\n".join(each["content"] for each in new if each["role"] != "assistant")


class _SteppedAgent(Builtin):
    def __init__(self, options: Mapping[str, object], policies: Mapping[str, PolicyModel]) -> None:
        super().__init__(options)
        self._policies = policies

    async def run(self, seat: Seat) -> None:
        self._policies[seat.id].take(seat)
        await super().run(seat)


class SteppedEpisode:
    """Making one starts its sandboxes."""

    def __init__(self, context: EpisodeContext, pair: Pair, folder: EpisodeDir) -> None:
        self.pair = pair
        self.folder = folder
        self._changed = asyncio.Event()
        self._policies = policies = {seat: PolicyModel(self._changed) for seat in folder.seats}
        agent = _SteppedAgent(context.experiment.agent_options, policies)
        context = dataclasses.replace(
            context, agent=agent, model_for=lambda _, seat: policies[seat]
        )
        self._episode = asyncio.create_task(EpisodeRunner(context, pair, folder).run())
        self._episode.add_done_callback(lambda _: self._changed.set())
        self.acting: list[str] = []  # the seats whose next action will be run

    @property
    def over(self) -> bool:
        return self._episode.done()

    def ending(self, seat: str) -> Ending | None:
        return self._policies[seat].ending

    async def step(self, actions: Mapping[str, str], patience: float | None) -> dict[str, str]:
        """Run the actions at once, and give what each seat has not been shown yet.

        After `patience` seconds a seat that is ready no longer waits for one that is busy.
        """
        for seat in self.acting:
            if (
                policy := self._policies[seat]
            ).action and policy.ready:  # a time limit may have passed
                policy.action.set_result(actions[seat])
        self.acting, policies, began = [], self._policies.values(), time.monotonic()
        while not self.over:
            late = patience is not None and time.monotonic() - began > patience
            if any(each.ready for each in policies) and (late or all(c.at_rest for c in policies)):
                break
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)
        if self.over and (fault := self._episode.result()):
            raise fault
        if crashed := [
            seat for seat, policy in self._policies.items() if policy.ending == "crashed"
        ]:
            raise Fault(f"The loop of {crashed[0]} crashed. See {self.folder.events_file}.")
        self.acting = [seat for seat, policy in self._policies.items() if policy.ready]
        return {seat: await policy.observe() for seat, policy in self._policies.items()}

    async def close(self) -> None:
        self._episode.cancel()
        await asyncio.gather(self._episode, return_exceptions=True)
