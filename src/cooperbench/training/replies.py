"""A policy's replies: read as a provider's completions, and joined into sequences of tokens."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cooperbench.agents.models.protocol import ChatMessage, Completion, ContextTooLong
from cooperbench.core import redaction
from cooperbench.core.errors import InputError, first_problem
from cooperbench.core.text import encodable
from cooperbench.records.events import Event, ModelCall, TokenIds
from cooperbench.records.results import Usage


@dataclass(frozen=True)
class Reply:
    """An assistant message, with what a policy that samples its own tokens knows of it."""

    message: ChatMessage
    prompt_ids: list[int] = field(repr=False)
    completion_ids: list[int] = field(repr=False)
    logprobs: list[float] | None = field(default=None, repr=False)  # of the completion's tokens
    cut: bool = False  # it met a limit on tokens


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class _Function(_Part):
    name: str
    arguments: str | dict[str, Any]  # a tokenizer's parser gives a dictionary


class _Call(_Part):
    id: str = Field(default_factory=lambda: f"call_{uuid.uuid4().hex[:12]}")
    type: str = "function"
    function: _Function


class _Message(_Part):
    role: Literal["assistant"]
    content: str | None = None
    tool_calls: list[_Call] | None = None


class _Logprob(_Part):
    logprob: float


class _Logprobs(_Part):
    content: list[_Logprob] | None = None


class _Choice(_Part):
    message: _Message
    finish_reason: str | None = None
    token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None


class _Usage(_Part):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Response(_Part):
    choices: list[_Choice] = Field(min_length=1, max_length=1)
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None


def completion_of(action: object, seat: str) -> Completion | ContextTooLong:
    """The action is a message, a `Reply`, a Chat Completions response or a `ContextTooLong`."""
    if isinstance(action, ContextTooLong):
        return action
    try:
        if isinstance(action, Reply):
            return _of_reply(action, seat)
        fields = _fields_of(action)
        if not isinstance(fields, Mapping):
            raise InputError(f"{seat} needs an assistant message or a response, not {action!r}.")
        if "choices" in fields:
            return _of_response(_Response.model_validate(fields))
        return Completion(_sendable(_Message.model_validate(fields)), Usage(), 0.0)
    except ValidationError as error:
        raise InputError(f"The action of {seat} is malformed: {first_problem(error)}") from None


def _fields_of(value: object) -> object:
    """The objects of OpenAI's client are pydantic models."""
    return value.model_dump() if isinstance(value, BaseModel) else value


def _of_reply(reply: Reply, seat: str) -> Completion:
    ids = TokenIds(
        prompt=reply.prompt_ids, completion=reply.completion_ids, logprobs=reply.logprobs
    )
    if ids.logprobs is not None and len(ids.logprobs) != len(ids.completion):
        raise InputError(
            f"The reply of {seat} has {len(ids.logprobs)} logprobs "
            f"for {len(ids.completion)} completion ids."
        )
    usage = Usage(input_tokens=len(ids.prompt), output_tokens=len(ids.completion))
    message = _sendable(_Message.model_validate(_fields_of(reply.message)))
    return Completion(message, usage, 0.0, ids, finish="cut" if reply.cut else "whole")


def _of_response(response: _Response) -> Completion:
    (choice,), counts, ids = response.choices, response.usage or _Usage(), None
    if response.prompt_token_ids and choice.token_ids is not None:
        logprobs = [each.logprob for each in (choice.logprobs or _Logprobs()).content or ()]
        ids = TokenIds(
            prompt=response.prompt_token_ids, completion=choice.token_ids, logprobs=logprobs or None
        )
    usage = Usage(input_tokens=counts.prompt_tokens, output_tokens=counts.completion_tokens)
    is_cut = choice.finish_reason == "length"
    return Completion(
        _sendable(choice.message), usage, 0.0, ids, finish="cut" if is_cut else "whole"
    )


def _sendable(message: _Message) -> ChatMessage:
    fields = message.model_dump(exclude_none=True)
    if not fields.get("tool_calls"):  # vLLM gives an empty list, which OpenAI refuses
        fields.pop("tool_calls", None)
    for call in fields.get("tool_calls", ()):
        if not isinstance(arguments := call["function"]["arguments"], str):
            call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return redaction.map_strings(fields, encodable)


@dataclass(frozen=True)
class TokenSequence:
    """Calls that each went on from the one before. The three lists have the same length."""

    ids: list[int] = field(repr=False)
    loss_mask: list[int] = field(repr=False)  # 1 for a token that the seat's model sampled, else 0
    logprobs: list[float] | None = field(repr=False)  # 0 under a mask of 0. None: a call gave none
    purpose: str = "step"  # or "compaction", for a summary that the model wrote


def sequences_of(events: Iterable[Event], seat: str) -> list[TokenSequence] | None:
    """The steps' sequences, and then the summaries'. None if any call has no token ids."""
    calls: dict[str, list[TokenIds]] = {"step": [], "compaction": []}
    for event in events:
        if isinstance(event, ModelCall) and event.seat == seat and event.purpose in calls:
            if event.token_ids is None:
                return None
            calls[event.purpose].append(event.token_ids)
    return [_joined(chain, purpose) for purpose, each in calls.items() for chain in _chains(each)]


def _chains(calls: Iterable[TokenIds]) -> list[list[TokenIds]]:
    """A chain ends where the next prompt does not begin with all of its tokens."""
    chains: list[list[TokenIds]] = []
    so_far: list[int] = []
    for call in calls:
        if chains and call.prompt[: len(so_far)] == so_far:
            chains[-1].append(call)
        else:
            chains.append([call])
        so_far = call.prompt + call.completion
    return chains


def _joined(chain: Sequence[TokenIds], purpose: str) -> TokenSequence:
    ids = chain[-1].prompt + chain[-1].completion
    mask, logprobs = [0] * len(ids), [0.0] * len(ids)
    has_logprobs = all(len(call.logprobs or ()) == len(call.completion) for call in chain)
    for call in chain:
        sampled = slice(len(call.prompt), len(call.prompt) + len(call.completion))
        mask[sampled] = [1] * len(call.completion)
        if has_logprobs:
            logprobs[sampled] = call.logprobs or ()
    return TokenSequence(ids, mask, logprobs if has_logprobs else None, purpose)
