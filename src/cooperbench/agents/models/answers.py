"""Reads what a provider answered, and finds its row in `answers.toml`."""

import contextlib
import email.utils
import functools
import json
import re
import time
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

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


def row_for(answer: Answer) -> Row | None:
    """None for an ordinary reply, and for an error that the table does not know."""
    return next((row for row in table() if row.fits(answer)), None)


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
