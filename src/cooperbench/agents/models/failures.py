"""Finds out what lies behind an error of LiteLLM's, and turns an answer into the error to raise.

LiteLLM gives a dropped connection, Anthropic's 529 and a fault of its own the same status, 500.
The exceptions that caused its own tell them apart.
"""

import json
import re
from collections.abc import Iterator

import httpx

from cooperbench.agents.models.answers import Action, Answer
from cooperbench.agents.models.library import litellm
from cooperbench.agents.models.protocol import (
    ContextTooLong,
    NoReply,
    PromptRefused,
    RateLimited,
    Rejected,
    RequestTooLarge,
    StaleThinking,
    Unavailable,
    Unreachable,
    Unreadable,
    Unusable,
)

_BAD_GATEWAY = 502
# From Rust, a failure of the network is a RuntimeError that begins so.
_RUST_UNREACHABLE = "could not reach the provider"
_RUST_UNAVAILABLE = ("upstream ", "invalid response")


def answer_in(error: Exception) -> Answer | None:
    """The HTTP error that caused `error`, if one did."""
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, httpx.HTTPStatusError):
            response = cause.response
            return Answer.of_error(response.status_code, response.text, response.headers)
        if type(cause).__name__ == "RustUpstreamError":  # LiteLLM sends Messages calls from Rust
            status, body = cause.args
            return Answer.of_error(status, body, dict(getattr(cause, "headers", ())))
    if isinstance(causes[-1], json.JSONDecodeError):
        return Answer(_BAD_GATEWAY, "The response is not JSON.")
    return None


def text_of(error: Exception) -> str:
    """What an error says, without LiteLLM's names for it, its advice or its traceback."""
    text = re.sub(r"^((litellm\.)?\w+(Error|Exception|Timeout)(:| -) )+", "", str(error))
    return re.split(r"\n|\.? Handle with `| ssl:", text)[0]


def error_without_answer(error: Exception, text: str) -> NoReply:
    """The error for a call to which no response is known. `text` describes it."""
    causes = list(_causes(error))
    packages = {type(cause).__module__.partition(".")[0] for cause in causes}
    if any(isinstance(cause, httpx.UnsupportedProtocol | httpx.InvalidURL) for cause in causes):
        return Unusable(f"The server's address is not a URL. {text}")
    if any(isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) for cause in causes):
        return Unreachable(text)
    if any(isinstance(cause, httpx.TransportError | TimeoutError) for cause in causes):
        return Unavailable(text)
    if str(causes[-1]).startswith(_RUST_UNREACHABLE):
        return Unreachable(text)
    if str(causes[-1]).startswith(_RUST_UNAVAILABLE):
        return Unavailable(text)
    if packages & {"requests", "urllib3"}:  # a cloud's library could not renew its token
        return Unreachable(text)
    if packages & {"google", "botocore"} or isinstance(error, litellm().AuthenticationError):
        return Unusable(f"The provider's credentials cannot be used. {text}")
    if isinstance(causes[-1], ImportError) or isinstance(error, litellm().UnsupportedParamsError):
        return Unusable(text)
    # LiteLLM raises errors of its own over a response that it cannot make sense of.
    raised_by_litellm = type(causes[-1]).__module__.startswith(("litellm", "openai"))
    status = getattr(error, "status_code", 0)
    if (raised_by_litellm and status >= 500) or "converting to valid response" in text:
        return Unavailable(text)
    return Rejected(f"The request could not be made. {text}")


def error_for(action: Action | None, answer: Answer, text: str) -> NoReply:
    """The error that makes the meter, the agent or the run take `action`."""
    match action:
        case "slow_down":
            return RateLimited(text, answer.retry_after)
        case "retry" | "tell_cut" | "tell_malformed":  # where there is no reply to tell of
            return Unavailable(text, answer.retry_after)
        case "drop_thinking":
            return StaleThinking(text)
        case "compact":
            return ContextTooLong(text)
        case "shrink":
            return RequestTooLarge(text)
        case "end_seat":
            return PromptRefused(text)
        case "stop_run":
            return Unusable(f"The provider refuses the key, the account or the model. {text}")
        case "reject":
            return Rejected(text)
    return Unavailable(text, answer.retry_after) if answer.status >= 500 else Unreadable(text)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
