"""What the reference tool's logs say, and leave unsaid, about conditions and errors."""

import json
import re
from typing import Any, Literal

from cooperbench.files import digest
from cooperbench.records.config import RunConfig
from cooperbench.records.identity import Identity
from cooperbench.records.results import EpisodeResult

# An overflowing history is the agent's own doing, whatever status the reference tool gave it.
_CONTEXT_OVERFLOW = re.compile(r"context.?(window|length)|prompt is too long", re.IGNORECASE)


def seat_error(result: EpisodeResult) -> tuple[Literal["never_started", "cut_short"], str] | None:
    """The kind and the reason, if an episode of the reference tool was not a fair attempt.

    That tool grades whatever a seat in error left. Our own logs name each seat's ending.
    """
    in_error = {
        name: seat
        for name, seat in result.seats.items()
        if seat.status == "Error"
        and seat.ending is None
        and not _CONTEXT_OVERFLOW.search(seat.error or "")
    }
    if not in_error:
        return None
    # A call that the provider refused is logged as one step, at no cost.
    idle = [name for name, seat in in_error.items() if not seat.cost and seat.steps <= 1]
    name = (idle or list(in_error))[0]
    detail = f": {in_error[name].error}" if in_error[name].error else "."
    if idle:
        return "never_started", f"{name} never started{detail}"
    return "cut_short", f"{name} was ended by an error of its provider or engine{detail}"


def logged_conditions(config: RunConfig, result: EpisodeResult | None, team: bool) -> Identity:
    """The few conditions that a run without an `Experiment` records."""
    found: Identity = {}
    record = result if result and result.agent_framework else config
    if record.agent_framework:
        found |= {"agent": record.agent_framework, "model": record.model}
    if not team:
        return found
    if config.messaging_mode:
        found["messaging_mode"] = config.messaging_mode
    if "message_schema" in config.model_fields_set:
        found["message_schema"] = _schema_name(config.message_schema)
        text = json.dumps(_without_nulls(config.message_schema), sort_keys=True)
        found["message_schema_digest"] = digest(text) if config.message_schema else None
    if result and result.team_features:
        found |= {f"team_no_{name}": not on for name, on in result.team_features}
    return found


def _schema_name(schema: Any) -> Any:
    return schema.get("name") if isinstance(schema, dict) else schema


def _without_nulls(value: Any) -> Any:
    """Later versions of that tool write as null what earlier ones left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def series_of(run: str) -> str:
    """A run's name without its trailing number, which is how people name repeats."""
    return re.sub(r"[-_. ]?\d+$", "", run) or "runs"
