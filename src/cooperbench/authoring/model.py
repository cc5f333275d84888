"""Ask a model, check its answer, and tell it what was wrong."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from cooperbench.agents.models.meter import Meter
from cooperbench.agents.models.protocol import ChatMessage, ContextTooLong, PromptRefused
from cooperbench.authoring.moving import Unfit
from cooperbench.records.events import Turn

_T = TypeVar("_T")
_ANSWERS = 3


@dataclass(frozen=True)
class AuthoringModel:
    meter: Meter
    say: Callable[[str], None]

    @property
    def name(self) -> str:
        return self.meter.model.name

    async def ask(
        self, purpose: str, prompt: str, accept: Callable[[str], Awaitable[_T]]
    ) -> _T | None:
        """Ask until `accept` takes an answer without raising Unfit, and return its result."""
        messages: list[ChatMessage] = []
        for _ in range(_ANSWERS):
            messages.append({"role": "user", "content": prompt})
            self.meter.log.add(Turn(message=messages[-1]))
            try:
                reply = (await self.meter.complete(messages, purpose=purpose)).message
            except (ContextTooLong, PromptRefused) as error:
                self.say(f"{self.name} gives no {purpose}: {error}")
                break
            self.meter.log.add(Turn(message=reply))
            answer = (reply.get("content") or "").strip()
            try:
                return await accept(answer)
            except Unfit as reason:
                self.say(f"The model's {purpose} is refused: {reason}")
                messages.append({"role": "assistant", "content": answer or "(empty)"})
                prompt = f"That cannot be used. {reason}\nGive the whole answer again."
        return None
