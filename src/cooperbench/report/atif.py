"""A seat's trajectory in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from cooperbench.analysis.facts import why_suspect
from cooperbench.analysis.reference_logs import seat_error
from cooperbench.analysis.transcript import Step, steps_of
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.summary import row_of

Json = dict[str, Any]


def trajectories(episode: EpisodeDir, run: str) -> Iterator[tuple[str, Json]]:
    """One for each seat that has any step, since the format allows no empty trajectory."""
    events, row, verdict = episode.events(), row_of(episode), episode.evaluation()
    result = episode.result() or EpisodeResult(
        repo=episode.repo, task_id=episode.task_id, features=list(episode.features)
    )
    for seat in episode.seats:
        if not (steps := steps_of(episode, seat, events)):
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
            "session_id": f"{run}/{episode.arm}/{episode.label}/{episode.repeat}/{seat}",
            "agent": {
                "name": name,
                "version": version or "unknown",
                "model_name": own.model if own and own.agent else result.model,
            },
            "steps": [_step(number, step) for number, step in enumerate(steps, 1)],
            "final_metrics": metrics,
            "extra": {
                "run": run,
                "arm": episode.arm,
                "setting": episode.setting,
                "pair": episode.label,
                "repeat": episode.repeat,
                "seat": seat,
                "features": list(episode.features_of(seat)),
                "ending": (own.ending or own.status) if own else None,
                "standing": "error" if seat_error(result) else row.standing,
                "rule": row.rule,
                "suspect": why_suspect(verdict.suspect) if verdict else None,
            },
        }
        if (trajectory := episode.trajectory(seat)) and trajectory.tools:
            document["agent"]["tool_definitions"] = trajectory.tools
        yield seat, document


def _step(number: int, step: Step) -> Json:
    fields: Json = {"step_id": number, "source": step.role, "message": step.text}
    if step.time:
        fields["timestamp"] = datetime.fromtimestamp(step.time, UTC).isoformat()
    if step.reasoning:
        fields["reasoning_content"] = step.reasoning
    calls = [(call.id or f"call_{number}_{n}", call) for n, call in enumerate(step.calls, 1)]
    if calls:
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
