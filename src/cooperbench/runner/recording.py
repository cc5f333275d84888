"""Write an episode's trajectories, conversation and result."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cooperbench.agents.models.meter import Meter
from cooperbench.agents.models.protocol import ChatMessage, Tool
from cooperbench.agents.protocol import SelfReport
from cooperbench.collab.board import metrics, task_log
from cooperbench.collab.channels import Channels
from cooperbench.records.base import now, write_json
from cooperbench.records.config import Experiment, Source
from cooperbench.records.events import (
    EpisodeRestarted,
    EpisodeResumed,
    Event,
    HeldUp,
    MessageSent,
    SeatEnded,
    SeatStarted,
    Waited,
    helpers_in,
)
from cooperbench.records.results import (
    LEAD,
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
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.settings import SOLO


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
    channels: Channels | None = None,
    source: Source | None = None,
) -> EpisodeResult:
    """Write all but `result.json`, which goes last: an episode that has it has everything else."""
    seats, events, has_lead = {}, folder.events(), folder.shape.has_lead
    lone = experiment.player_in("", folder.repeat) if folder.shape.lone_seat else None
    for seat in filter(outcomes.__contains__, folder.seats):
        outcome, features = outcomes[seat], folder.features_of(seat)
        player = experiment.player_in(seat, folder.repeat)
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
    if folder.shape.is_team:
        write_json(
            folder.conversation_file, [said.model_dump(by_alias=True) for said in conversation]
        )

    tasks = channels.board.tasks if channels and channels.board else []
    if has_lead:
        write_json(folder.path / "tasks.json", tasks)
        write_json(folder.path / "task_log.json", task_log(events))

    timeline = _with_stages(folder, events) if folder.shape.staged else events
    restarts = [event.reason for event in events if isinstance(event, EpisodeRestarted)]
    return EpisodeResult(
        repo=folder.repo,
        task_id=folder.task_id,
        features=list(folder.features),
        setting=folder.setting,
        run_id=run_id,
        run_name=run_name,
        agent_framework=lone.agent if lone else experiment.agent_label,
        model=lone.model if lone else experiment.model_label,
        started_at=started_at,
        ended_at=now(),
        duration_seconds=seconds,
        waited_seconds=_delay_of(timeline),
        overlap=_overlap_of(timeline),
        total_cost=folder.cost(),
        total_steps=sum(seat.steps for seat in seats.values()),
        log_dir=str(folder.path),
        agent=None if folder.stage else seats.pop(SOLO, None),
        agents=seats,
        messages_sent=len(conversation),
        git=experiment.git,
        repeat=folder.repeat,
        experiment=experiment,
        source=source,
        fault=fault,
        provenance=provenance,
        protocol=experiment.protocol,
        helpers=helpers_in(events),
        uses=channels.uses if channels else {},
        isolated=all(outcome.isolated for outcome in outcomes.values()),
        resumed=sum(isinstance(event, EpisodeResumed) for event in events),
        restarted=restarts[0] if restarts else None,
        lead_agent=LEAD if has_lead else None,
        metrics=metrics(tasks, events) if has_lead else None,
        team_features=experiment.team_features if has_lead else None,
    )


def _only_feature(folder: EpisodeDir, seat: str) -> int | None:
    features = folder.features_of(seat)
    return features[0] if seat != folder.shape.lone_seat and len(features) == 1 else None


def _with_stages(folder: EpisodeDir, own: Sequence[Event]) -> list[Event]:
    """A design's own events and those of its stages, in the order of time."""
    staged = [
        event.model_copy(update={"seat": event.seat and stage.full_name(event.seat)})
        for stage in folder.stages()
        for event in stage.events()
    ]
    return sorted([*own, *staged], key=lambda event: event.t)


def _delay_of(events: Sequence[Event]) -> float:
    """How much sooner its last seat would have ended, had no call waited for a provider.

    A seat inherits the delay of those that ended before it began. Seats that work at once do not
    add theirs up, or a team would seem the faster for having been held up.
    """
    delays: dict[str | None, float] = {}  # of the seats that are at work
    held_until: dict[str | None, float] = {}  # a seat's calls may wait at once
    end = undelayed_end = 0.0
    for time, event in _timed(events):
        seat = event.seat
        if isinstance(event, SeatStarted):
            delays.setdefault(seat, end - undelayed_end)
        elif isinstance(event, HeldUp) and seat in delays:
            delays[seat] += min(event.seconds, time - held_until.get(seat, -math.inf))
            held_until[seat] = time
        elif isinstance(event, SeatEnded) and seat in delays:
            end, undelayed_end = time, max(undelayed_end, time - delays.pop(seat))
    return end - undelayed_end


def _overlap_of(events: Sequence[Event]) -> float | None:
    """Of the time in which any seat worked, the share in which several did. None for one seat.

    A seat that waits for a teammate's reply, or for its provider, is not working.
    """
    changes: list[tuple[float, str, int]] = []
    for time, event in _timed(events):
        if event.seat and isinstance(event, SeatStarted | SeatEnded):
            changes.append((time, event.seat, 1 if isinstance(event, SeatStarted) else -1))
        elif event.seat and isinstance(event, HeldUp | Waited):
            changes += [(time - event.seconds, event.seat, -1), (time, event.seat, 1)]
    working, last, any_seat, several = Counter[str](), 0.0, 0.0, 0.0
    for time, seat, change in sorted(changes):
        seats = len(+working)
        any_seat += (time - last) * (seats > 0)
        several += (time - last) * (seats > 1)
        working[seat] += change
        last = time
    return several / any_seat if any_seat and len(working) > 1 else None


def _timed(events: Sequence[Event]) -> Iterator[tuple[float, Event]]:
    """Each event with the episode's own clock, which stands still from a stop to its resuming."""
    time, last = 0.0, events[0].t if events else 0.0
    for event in events:
        if not isinstance(event, EpisodeResumed):
            time += event.t - last
        last = event.t
        yield time, event
