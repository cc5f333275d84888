"""Write an episode's trajectories, conversation and result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cooperbench.agents.models.meter import Meter
from cooperbench.agents.models.protocol import ChatMessage, Tool
from cooperbench.agents.protocol import SelfReport
from cooperbench.collab.board import Board, metrics, task_log
from cooperbench.records.base import now, write_json
from cooperbench.records.config import Experiment, Source
from cooperbench.records.events import EpisodeRestarted, EpisodeResumed, MessageSent
from cooperbench.records.results import (
    LEAD,
    SOLO,
    Compaction,
    Ending,
    EpisodeResult,
    Provenance,
    Said,
    SeatResult,
    Trajectory,
    Usage,
    status_of,
)
from cooperbench.records.rundir import EpisodeDir, logged_cost


@dataclass(frozen=True)
class SeatOutcome:
    ending: Ending
    detail: str | None
    meter: Meter | SelfReport | None
    transcript: list[ChatMessage]
    patch_lines: int
    parents: list[str]
    role: str | None = None
    version: str | None = None
    isolated: bool = True
    left_out: dict[str, str] = field(default_factory=dict)
    tools: list[Tool] | None = None
    compactions: list[Compaction] = field(default_factory=list)


def write_episode(
    folder: EpisodeDir,
    experiment: Experiment,
    outcomes: Mapping[str, SeatOutcome],
    *,
    run_name: str,
    run_id: str,
    started_at: str,
    fault: str | None,
    provenance: Provenance | None,
    seconds: float = 0.0,
    board: Board | None = None,
    source: Source | None = None,
) -> None:
    """`result.json` goes last: an episode that has it has everything else."""
    seats, events, is_team = {}, folder.events(), folder.setting == "team"
    players = experiment.players(len(folder.seats), folder.repeat)
    for seat in filter(outcomes.__contains__, folder.seats):
        outcome, features = outcomes[seat], folder.features_of(seat)
        player = players[folder.seats.index(seat)]
        meter, status = outcome.meter, status_of(outcome.ending)
        seats[seat] = result = SeatResult(
            **dict(meter.usage if meter else Usage()),
            status=status,
            cost=meter.cost if meter else 0.0,
            steps=meter.steps if meter else 0,
            patch_lines=outcome.patch_lines,
            error=outcome.detail if status == "Error" else None,
            feature_id=_only_feature(folder, seat),
            ending=outcome.ending,
            agent=player.agent,
            model=player.model,
            parents=outcome.parents,
            left_out=outcome.left_out,
            agent_version=outcome.version,
            team_role=outcome.role,
        )
        Trajectory(
            repo=folder.repo,
            task_id=folder.task_id,
            feature_id=result.feature_id,
            features=list(features),
            agent_id=seat,
            team_role=outcome.role,
            model=result.model,
            status=status,
            cost=result.cost,
            steps=result.steps,
            messages=outcome.transcript,
            tools=outcome.tools,
            compactions=outcome.compactions,
        ).write(folder.trajectory_file(seat))

    conversation = [
        Said(
            sender=event.seat,
            to=event.to,
            message=event.text,
            timestamp=event.t,
            feature_id=_only_feature(folder, event.seat),
        )
        for event in events
        if isinstance(event, MessageSent) and event.seat
    ]
    if folder.setting != SOLO:
        write_json(
            folder.conversation_file, [said.model_dump(by_alias=True) for said in conversation]
        )

    tasks = board.tasks if board else []
    if is_team:
        write_json(folder.path / "tasks.json", tasks)
        write_json(folder.path / "task_log.json", task_log(events))

    restarts = [event.reason for event in events if isinstance(event, EpisodeRestarted)]
    EpisodeResult(
        repo=folder.repo,
        task_id=folder.task_id,
        features=list(folder.features),
        setting=folder.setting,
        run_id=run_id,
        run_name=run_name,
        agent_framework=players[0].agent if folder.setting == SOLO else experiment.agent_label,
        model=players[0].model if folder.setting == SOLO else experiment.model_label,
        started_at=started_at,
        ended_at=now(),
        duration_seconds=seconds,
        total_cost=logged_cost(folder.events_file),
        total_steps=sum(seat.steps for seat in seats.values()),
        log_dir=str(folder.path),
        agent=seats.pop(SOLO, None),
        agents=seats,
        messages_sent=len(conversation),
        git=experiment.git,
        repeat=folder.repeat,
        experiment=experiment,
        source=source,
        fault=fault,
        provenance=provenance,
        protocol=experiment.protocol,
        isolated=all(outcome.isolated for outcome in outcomes.values()),
        resumed=sum(isinstance(event, EpisodeResumed) for event in events),
        restarted=restarts[0] if restarts else None,
        lead_agent=LEAD if is_team else None,
        metrics=metrics(tasks, events) if is_team else None,
        team_features=experiment.team_features if is_team else None,
    ).write(folder.result_file)


def _only_feature(folder: EpisodeDir, seat: str) -> int | None:
    features = folder.features_of(seat)
    return features[0] if seat != SOLO and len(features) == 1 else None
