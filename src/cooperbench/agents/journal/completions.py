"""A model's replies and refusals, to and from the journal."""

import dataclasses
import json
from typing import Any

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
from cooperbench.records.journal import ModelFailed, ModelReplied, pack, unpack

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
