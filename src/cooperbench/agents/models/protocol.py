"""What the harness needs from a model, and the ways in which a call can fail."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cooperbench.core.errors import CooperBenchError, FatalFault, Fault
from cooperbench.records.events import Finish, TokenIds
from cooperbench.records.results import Usage

ChatMessage = dict[str, Any]  # in the Chat Completions form
Tool = dict[str, Any]


@dataclass(frozen=True)
class Bill:
    usage: Usage
    cost: float | None


@dataclass(frozen=True)
class Completion:
    message: ChatMessage  # kept whole: providers hide signatures in its fields and ids
    usage: Usage
    cost: float | None  # None: unknown, which is not the same as free
    token_ids: TokenIds | None = None
    response: dict[str, Any] = field(default_factory=dict)  # of a call that the gateway relayed
    finish: Finish = "whole"

    @property
    def bill(self) -> Bill:
        return Bill(self.usage, self.cost)


class Model(Protocol):
    @property
    def name(self) -> str: ...

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        """One call, with no retries of its own."""


class NoReply(CooperBenchError):
    """A call gave nothing that an agent can use."""

    bill: Bill | None = None  # what the provider counted for it all the same


class Unavailable(NoReply, Fault):
    """The same call may work later."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class RateLimited(Unavailable):
    """The provider asks for fewer calls."""


class Unreachable(Unavailable):
    """No connection could be made."""


class Unreadable(NoReply, Fault):
    """The answer is of no known kind."""


class Rejected(NoReply, Fault):
    """The request itself is at fault. An agent program may try another."""


class StaleThinking(Rejected):
    """The request holds thinking blocks that were written after another history."""


class Unusable(NoReply, FatalFault):
    """No call can work with this key, account, model or installation."""


class ContextTooLong(NoReply):
    """The messages do not fit the model."""


class PromptRefused(NoReply):
    """The provider will not answer this conversation. The seat ends, and is not blamed."""


class RequestTooLarge(PromptRefused, ContextTooLong):
    """The messages fit the model, but not the account's limits. Shorter ones may."""
