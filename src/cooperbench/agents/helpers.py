"""Model calls that are no seat's: those of protocols, and of the resolver of conflicts."""

import functools
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cooperbench.agents.models.clock import Delays
from cooperbench.agents.models.meter import Account, Budget, LimitReached, Meter
from cooperbench.agents.models.protocol import (
    ChatMessage,
    ContextTooLong,
    Model,
    PromptRefused,
    Tool,
)
from cooperbench.agents.prompting import render
from cooperbench.collab.protocols import OutOfBudget
from cooperbench.core.files import digest
from cooperbench.records.events import EventLog, HelperCall, Turn, read_events

ModelNamed = Callable[[str | None], Model]  # an arm's model of that name. None: its first seat's


class Conversations:
    """Logs helpers' calls. Each event has only the messages that the helper's last call lacked."""

    def __init__(self, log: EventLog) -> None:
        self.calls: defaultdict[str, list[HelperCall]] = defaultdict(list)  # by helper
        self._log = log
        self._last: dict[str, list[ChatMessage]] = {}
        for event in read_events(log.path):
            if isinstance(event, HelperCall):
                self.calls[event.helper].append(event)

    def add(self, call: HelperCall) -> None:
        """`call` has all the messages that were sent."""
        last, shared = self._last.get(call.helper, []), 0
        while shared < min(len(last), len(call.messages)) and last[shared] == call.messages[shared]:
            shared += 1
        # A program's requests are given without the model's own replies.
        self._last[call.helper] = [*call.messages, *([] if call.seat else [call.reply])]
        call = call.model_copy(update={"shared": shared, "messages": call.messages[shared:]})
        self.calls[call.helper].append(call)
        self._log.add(call)


@dataclass
class Helpers:
    """Makes the calls that are logged in `log`. One that it holds already is not paid for again."""

    log: EventLog
    model_named: ModelNamed
    budgets: Mapping[str, Budget]  # by helper
    account: Account
    delays: Delays = field(default_factory=Delays)  # seats' clocks stand still during a call
    began: float = field(default_factory=time.time)
    is_halted: Callable[[], bool] = lambda: False
    # How many of each helper's first calls have had their effect, and will not be asked again.
    settled: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._conversations = Conversations(self.log)

    @functools.cached_property
    def _to_replay(self) -> dict[str, list[HelperCall]]:
        past = self._conversations.calls.items()
        return {name: calls[self.settled.get(name, 0) :] for name, calls in past}

    async def complete(
        self,
        name: str,
        messages: Sequence[ChatMessage],
        tools: Sequence[Tool] = (),
        model: str | None = None,
    ) -> ChatMessage:
        """The reply to the helper `name`. Its `content` is text. At a limit, raises OutOfBudget."""
        sent = json.loads(json.dumps(list(messages), default=str))
        key = digest(model or "", json.dumps([sent, tools], default=str))
        for call in (waiting := self._to_replay.get(name, [])):
            if call.key == key:
                waiting.remove(call)
                return dict(call.reply)
        if self.is_halted():  # the reply could not be journalled
            raise OutOfBudget("The episode has stopped.")
        chosen, budget = self.model_named(model), self.budgets[name]
        meter = Meter(chosen, None, self.log, budget, self.account, began=self.began, helper=name)
        try:
            with self.delays.held_up():
                message = (await meter.complete(sent, tools, "helper")).message
        except LimitReached as limit:
            raise OutOfBudget(str(limit)) from None
        reply = {**message, "content": message.get("content") or ""}
        self._conversations.add(HelperCall(helper=name, key=key, messages=sent, reply=reply))
        return dict(reply)

    def settle(self, name: str) -> None:
        """None of a protocol's hooks is running, so a resume will not ask its calls again."""
        if not self._to_replay.get(name) and name in self._conversations.calls:
            self.settled[name] = len(self._conversations.calls[name])


@dataclass(frozen=True)
class ModelResolver:
    """`--resolver`: it settles one conflict at a time. The grader tests what it writes."""

    meter: Meter

    @property
    def name(self) -> str:
        return self.meter.model.name

    async def resolve(self, path: str, before: str, block: str, after: str) -> str | None:
        prompt = render("resolve", path=path, before=before, block=block, after=after)
        question = {"role": "user", "content": prompt}
        self.meter.log.add(Turn(message=question))
        try:
            completion = await self.meter.complete([question], purpose="resolver")
        except (ContextTooLong, PromptRefused):
            return None
        answer = completion.message
        self.meter.log.add(Turn(message=answer))
        if completion.finish == "cut":
            return None
        fenced = re.search(r"^(`{3,})[^\n]*\n(.*)^\1\s*$", answer.get("content") or "", re.M | re.S)
        return fenced[2] if fenced else None
