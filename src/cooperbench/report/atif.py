"""A seat's trajectory in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.table import place_of
from cooperbench.analysis.transcript import Step
from cooperbench.records.episodes import (
    Episode,
    result_so_far,
)

Json = dict[str, Any]


def trajectories(episode: Episode) -> Iterator[tuple[str, Json]]:
    """One for each seat that has any step, since the format allows no empty trajectory."""
    record = EpisodeRecord(episode.folder)
    result = record.result or result_so_far(episode.folder)
    for seat in episode.seats:
        if not (steps := record.steps(seat)):
            continue
        own = result.seats.get(seat)
        version = own.agent_version if own else None
        name = (own.agent if own else None) or result.agent_framework or "unknown"
        if name == "builtin" and result.provenance:
            version = result.provenance.harness
        metrics: Json = {"total_steps": len(steps)}
        if own:
            metrics |= {
                "total_prompt_tokens": own.input_tokens,
                "total_completion_tokens": own.output_tokens,
                "total_cached_tokens": own.cache_read_tokens,
                "total_cost_usd": own.cost,
            }
            if own.input_tokens < own.cache_read_tokens:  # the reference left the cache out
                metrics["total_prompt_tokens"] += own.cache_read_tokens + own.cache_write_tokens
        document: Json = {
            "schema_version": "ATIF-v1.8",
            "session_id": f"{episode.run}/{episode.arm}/{episode.label}/{episode.repeat}/{seat}",
            "agent": {
                "name": name,
                "version": version or "unknown",
                "model_name": own.model if own and own.agent else result.model,
            },
            "steps": [_step(number, step) for number, step in enumerate(steps, 1)],
            "final_metrics": metrics,
            "extra": {
                **place_of(episode, seat),
                "features": list(episode.folder.features_of(seat)),
                "ending": (own.ending or own.status) if own else None,
                "standing": episode.outcome,
                "rule": episode.rule,
                "suspect": episode.why_suspect,
            },
        }
        if (trajectory := episode.folder.trajectory(seat)) and trajectory.tools:
            document["agent"]["tool_definitions"] = trajectory.tools
        yield seat, document


def _step(number: int, step: Step) -> Json:
    fields: Json = {"step_id": number, "source": step.role, "message": step.text}
    if step.time:
        fields["timestamp"] = datetime.fromtimestamp(step.time, UTC).isoformat()
    if step.reasoning:
        fields["reasoning_content"] = step.reasoning
    if calls := step.calls_with_ids(number):
        fields["tool_calls"] = [
            {"tool_call_id": id, "function_name": call.name, "arguments": call.arguments}
            for id, call in calls
        ]
    if results := [
        {"source_call_id": id, "content": call.output}
        for id, call in calls
        if call.output is not None
    ]:
        fields["observation"] = {"results": results}
    return fields
