"""Reads what a provider answered, and finds what to do about it in `answers.toml`.

LiteLLM gives a dropped connection, Anthropic's 529 and a fault of its own the same status, 500.
The exceptions that caused its own tell them apart.
"""

import contextlib
import email.utils
import functools
import json
import re
import time
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import httpx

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
from cooperbench.core.redaction import strings_in

Action = Literal[
    "retry",
    "slow_down",
    "drop_thinking",
    "compact",
    "shrink",
    "tell_cut",
    "tell_malformed",
    "end_seat",
    "stop_run",
    "reject",
]
NO_REPLY = "no reply"
_MOST_READ = 4000  # characters of an error. What follows is likely to be the prompt, quoted.
_BAD_GATEWAY = 502


@dataclass(frozen=True)
class Answer:
    status: int
    text: str
    retry_after: float | None = None  # seconds

    @property
    def action(self) -> Action | None:
        """None for an ordinary reply, and for an error that the table does not know."""
        return next((row.action for row in table() if row.fits(self)), None)

    @property
    def is_ordinary(self) -> bool:
        return self.status == 200 and not self.action

    @classmethod
    def of_error(cls, status: int, body: str, headers: Mapping[str, str]) -> "Answer":
        """The answer in a response whose status is an error."""
        with contextlib.suppress(ValueError):
            body = _text_of(json.loads(body))
        if kind := headers.get("x-amzn-errortype"):
            body = f"{body} {kind.partition(':')[0]}"
        return cls(status, body, _retry_after(headers, body))

    @classmethod
    def of_body(cls, body: Mapping[str, Any]) -> "Answer":
        """The answer in a 200's body, in any provider's format."""
        choices = body.get("choices") or body.get("candidates")
        choice = choices[0] if choices and isinstance(choices, list) else {}
        if error := body.get("error") or choice.get("error"):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else _BAD_GATEWAY
            return cls(status, _text_of(error))
        if blocked := (body.get("promptFeedback") or {}).get("blockReason"):
            return cls(200, f"finish reason: blocked_prompt {blocked}")
        if "choices" in body and not choice:
            return cls(200, NO_REPLY)
        reasons = [
            *(choice.get(name) for name in ("finish_reason", "native_finish_reason")),
            choice.get("finishReason"),
            *(body.get(name) for name in ("stop_reason", "stopReason")),
            (body.get("incomplete_details") or {}).get("reason"),
        ]
        return cls(200, f"finish reason: {' '.join(strings_in(reasons))}")


@dataclass(frozen=True)
class Row:
    name: str
    status: list[int]
    action: Action
    seen_at: list[str]
    words: list[str] | None = None

    def fits(self, answer: Answer) -> bool:
        if answer.status not in self.status:
            return False
        pattern = "|".join(self.words or [])
        return bool(re.search(pattern, answer.text[:_MOST_READ], re.IGNORECASE))


@functools.cache
def table() -> list[Row]:
    rows = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return [Row(name, **fields) for name, fields in rows.items()]


def _text_of(error: object) -> str:
    """All that an error says, with its message first."""
    if isinstance(error, dict):
        error = error.get("error") or error
    message = error.get("message") if isinstance(error, dict) else None
    return " ".join(dict.fromkeys(strings_in([message, error])))


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """The wait that the headers ask for, as a number or a date. Gemini puts it in the body."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    if date := email.utils.parsedate_tz(headers.get("retry-after", "")):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    found = re.search(r"(?:RetryInfo|retry in|try again in) (\d+(?:\.\d+)?)s\b", text)
    return float(found[1]) if found else None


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


def plain_text_of(error: Exception) -> str:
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


def error_for(answer: Answer, text: str) -> NoReply:
    """The error that makes the meter, the agent or the run take the answer's action."""
    match answer.action:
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
