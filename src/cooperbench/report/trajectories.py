"""A seat's trajectory for other tools: in Harbor's ATIF, or as conversations to fine-tune on.

ATIF is the Agent Trajectory Interchange Format. The conversations have Hugging Face's chat form.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from cooperbench.agents.models.protocol import ChatMessage
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.transcript import Step, steps_in
from cooperbench.core import redaction
from cooperbench.core.text import encodable
from cooperbench.records.episodes import Episode, result_so_far
from cooperbench.records.events import Event, ModelCall
from cooperbench.records.results import Trajectory
from cooperbench.records.rundir import EpisodeDir

Json = dict[str, Any]


def in_atif(episode: Episode) -> Iterator[tuple[str, Json]]:
    """One for each seat that has any step, since the format allows no empty trajectory."""
    for folder, seat in episode.folder.played():
        record, place = EpisodeRecord(folder), folder.full_name(seat)
        if not (steps := record.steps(seat)):
            continue
        result = record.result or result_so_far(folder)
        own = result.seats.get(seat)
        version = own.agent_version if own else None
        name = (own.agent if own else None) or result.agent_framework or "unknown"
        if name == "builtin" and result.provenance:
            version = result.provenance.harness
        metrics: Json = {"total_steps": len(steps)}
        if own:
            metrics |= {
                "total_prompt_tokens": own.all_input_tokens,
                "total_completion_tokens": own.output_tokens,
                "total_cached_tokens": own.cache_read_tokens,
                "total_cost_usd": own.cost,
            }
        document: Json = {
            "schema_version": "ATIF-v1.8",
            "session_id": f"{episode.run}/{episode.arm}/{episode.label}/{episode.repeat}/{place}",
            "agent": {
                "name": name,
                "version": version or "unknown",
                "model_name": own.model if own and own.agent else result.model,
            },
            "steps": [_step(number, step) for number, step in enumerate(steps, 1)],
            "final_metrics": metrics,
            "extra": {
                **_place(episode, place),
                "features": list(folder.features_of(seat)),
                "ending": (own.ending or own.status) if own else None,
                "standing": episode.outcome,
                "rule": episode.rule,
                "suspect": episode.why_suspect,
            },
        }
        if (trajectory := folder.trajectory(seat)) and trajectory.tools:
            document["agent"]["tool_definitions"] = trajectory.tools
        yield place, redaction.published(document)


def _place(episode: Episode, seat: str) -> Json:
    """The fields that say whose a trajectory is."""
    place = {"run": episode.run, "arm": episode.arm, "setting": episode.setting}
    return place | {"pair": episode.label, "repeat": episode.repeat, "seat": seat}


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


Keep = Literal["passed", "own-tests", "all"]


@dataclass(frozen=True)
class SeatRows:
    seat: str
    rows: list[Json]
    lacks_tools: bool  # it called tools, and the log has no schemas
    hides_compaction: bool  # it was compacted, and the log does not say what was kept


def seats_of(episode: Episode, keep: Keep) -> Iterator[SeatRows]:
    """The rows of each seat that is to be kept and has a reply. An error is never kept."""
    verdict, submitted = episode.evaluation(), episode.folder.submitted(episode.result())
    for folder, seat in episode.folder.played() if episode.outcome != "error" else ():
        record = EpisodeRecord(folder)
        if (result := record.result) is None:
            continue
        # An attempt that its design did not choose was never graded.
        part = (folder.stage or "").rpartition(".")[0]
        counted = not part or any((at.stage or "").startswith(f"{part}.") for at, _ in submitted)
        passed = verdict.both_passed if verdict and counted else None
        own_tests = passed if not episode.is_team else None
        if verdict and episode.is_team and (folder, seat) in submitted:
            own_tests = verdict.passed_alone(folder.features_of(seat))
        if not {"passed": passed, "own-tests": own_tests, "all": True}[keep]:
            continue
        trajectory, own = folder.trajectory(seat), result.seats.get(seat)
        if trajectory and trajectory.compactions:
            parts = list(_between_compactions(trajectory))
        else:
            parts = [(_chat(record.steps(seat)), 0)]
        about = {
            "tools": (trajectory.tools if trajectory else None) or [],
            **_place(episode, folder.full_name(seat)),
            "agent": (own.agent if own else None) or result.agent_framework,
            "model": own.model if own and own.agent else result.model,
            "passed": passed,
            "own_tests": own_tests,
        }
        rows = [
            {"messages": messages, **about, "part": number, "replies_seen": seen}
            for number, (messages, seen) in enumerate(parts, 1)
            if _replies(messages) > seen
        ]
        if rows:
            calls = any("tool_calls" in each for messages, _ in parts for each in messages)
            is_split = bool(trajectory and trajectory.compactions)
            yield SeatRows(
                seat,
                redaction.map_strings(redaction.published(rows), encodable),
                lacks_tools=calls and not about["tools"],
                hides_compaction=not is_split and _was_compacted(folder, seat, record.events),
            )


def _was_compacted(episode: EpisodeDir, seat: str, events: Sequence[Event]) -> bool:
    purposes = {e.purpose for e in events if isinstance(e, ModelCall) and e.seat == seat}
    return "compaction" in purposes or (episode.path / f"{seat}_full_traj.json").exists()


def _between_compactions(trajectory: Trajectory) -> Iterator[tuple[list[ChatMessage], int]]:
    """Each conversation that the model saw, and how many of its replies an earlier one has."""
    messages = trajectory.messages
    starts = [(0, list[int]()), *((each.at, each.kept) for each in trajectory.compactions)]
    ends = [each.at for each in trajectory.compactions] + [len(messages)]
    for (start, places), end in zip(starts, ends, strict=True):
        kept = [messages[place] for place in places]
        yield _chat(steps_in(kept + messages[start:end])), _replies(_chat(steps_in(kept)))


def _replies(messages: Sequence[ChatMessage]) -> int:
    return sum(each["role"] == "assistant" for each in messages)


def _chat(steps: Sequence[Step]) -> list[ChatMessage]:
    """Up to the last reply. Chat templates want text for content, and arguments as objects."""
    messages: list[ChatMessage] = []
    for number, step in enumerate(steps, 1):
        if step.role != "agent":
            messages.append({"role": step.role, "content": step.text})
            continue
        reply: ChatMessage = {"role": "assistant", "content": step.text}
        if step.reasoning:
            reply["reasoning_content"] = step.reasoning
        if calls := step.calls_with_ids(number):
            reply["tool_calls"] = [
                {
                    "id": id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for id, call in calls
            ]
        messages.append(reply)
        messages += [
            {"role": "tool", "tool_call_id": id, "name": call.name, "content": call.output}
            for id, call in calls
            if call.output is not None
        ]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return messages
