"""Write the records of a seat, of a stage, and of an episode that has several stages."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from cooperbench.agents.protocol import Seat
from cooperbench.collab.board import metrics, task_log
from cooperbench.collab.channels import Channels
from cooperbench.core.files import write_atomically
from cooperbench.grading.submissions import Submission
from cooperbench.records.base import now, write_json
from cooperbench.records.config import Experiment
from cooperbench.records.events import (
    EpisodeRestarted,
    EpisodeResumed,
    EpisodeStarted,
    Event,
    HeldUp,
    MessageSent,
    ModelCall,
    SeatEnded,
    SeatStarted,
    Waited,
    helpers_in,
)
from cooperbench.records.results import (
    LEAD,
    Ending,
    EpisodeResult,
    Said,
    SeatResult,
    StagePlan,
    StageResult,
    Trajectory,
    Usage,
    status_of,
)
from cooperbench.records.rundir import STAGE_FILE, EpisodeDir
from cooperbench.records.spec.settings import SOLO


def write_seat(folder: EpisodeDir, seat: Seat, ending: Ending, detail: str | None) -> SeatResult:
    """Write a seat's trajectory. Gives its result, but for what that says of its patch."""
    meter, status = seat.report or seat.meter, status_of(ending)
    player = seat.experiment.player_in(seat.id, folder.repeat)
    result = SeatResult(
        **dict(meter.usage if meter else Usage()),
        status=status,
        cost=meter.cost if meter else 0.0,
        steps=meter.steps if meter else 0,
        error=detail if status == "Error" else None,
        feature_id=_only_feature(folder, seat.id),
        ending=ending,
        agent=player.agent,
        model=player.model,
        team_role=seat.role,
    )
    Trajectory(
        **{name: value for name, value in result if name in Trajectory.model_fields},
        repo=folder.repo,
        task_id=folder.task_id,
        features=list(folder.features_of(seat.id)),
        agent_id=seat.id,
        messages=seat.transcript,
        tools=seat.tools,
        compactions=seat.compactions,
    ).write(folder.trajectory_file(seat.id))
    return result


def write_episode(
    folder: EpisodeDir,
    experiment: Experiment,
    seats: Mapping[str, SeatResult],
    channels: Channels | None = None,
    **facts: Any,
) -> EpisodeResult:
    """Write all but `result.json`, which goes last: an episode that has it has everything else.

    `facts` are the fields of the result that the folder cannot tell, such as its `fault`.
    """
    folder.path.mkdir(parents=True, exist_ok=True)
    seats, events, has_lead = dict(seats), folder.events(), folder.shape.has_lead
    lone = experiment.player_in("", folder.repeat) if folder.shape.lone_seat else None
    conversation = [
        Said(
            sender=event.seat,
            to=event.to,
            message=event.text,
            timestamp=event.t,
            feature_id=_only_feature(stage, event.seat),
        )
        for stage in folder.stages()
        for event in (stage.events() if folder.shape.staged else events)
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
    restarts = [event.reason for event in timeline if isinstance(event, EpisodeRestarted)]
    result = EpisodeResult(
        repo=folder.repo,
        task_id=folder.task_id,
        features=list(folder.features),
        setting=folder.setting,
        agent_framework=lone.agent if lone else experiment.agent_label,
        model=lone.model if lone else experiment.model_label,
        started_at=now(),
        ended_at=now(),
        duration_seconds=0.0,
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
        protocol=experiment.protocol,
        helpers=helpers_in(events),
        uses=channels.uses if channels else {},
        resumed=sum(isinstance(event, EpisodeResumed) for event in events),
        restarted=restarts[0] if restarts else None,
        lead_agent=LEAD if has_lead else None,
        metrics=metrics(tasks, events) if has_lead else None,
        team_features=experiment.team_features if has_lead else None,
    )
    return result.model_copy(update=facts)


def write_merge(episode: EpisodeDir, experiment: Experiment, seat: str, tree: Submission) -> str:
    """Save a submitted merge as a stage in which nobody played. Gives its full name."""
    plan = StagePlan(seats={seat: []}, began=datetime.now().timestamp())
    stage = episode.stage_named(f"_{seat}", plan)
    plan.write(stage.path / STAGE_FILE)
    write_atomically(stage.patch_file(seat), tree.patch)
    write_atomically(stage.history_file(seat), tree.history.pack)
    saved = SeatResult(status="Submitted", cost=0.0, parents=list(tree.history.parents))
    write_episode(stage, experiment, {seat: saved}).write(stage.result_file)
    return stage.full_name(seat)


def sum_up(
    folder: EpisodeDir, experiment: Experiment, played: Mapping[EpisodeDir, EpisodeResult]
) -> EpisodeResult:
    """As `write_episode`, for an episode whose seats played in these stages."""
    played = {stage: played[stage] for stage in folder.stages() if stage in played}  # as they began
    results, events = list(played.values()), folder.events()
    started = next(event for event in events if isinstance(event, EpisodeStarted))
    stages = [
        StageResult(
            name=stage.path.name,
            seats=stage.seats,
            cost=stage.cost(),  # a fork has paid nothing for a stage that it kept
            steps=result.total_steps,
            started_at=result.started_at,
            ended_at=result.ended_at,
            duration_seconds=result.duration_seconds or 0.0,
        )
        for stage, result in played.items()
    ]
    spans = [
        (datetime.fromisoformat(each.ended_at or now()).timestamp(), each.duration_seconds)
        for each in stages
    ]
    spans += [(event.t, event.seconds) for event in events if isinstance(event, ModelCall)]
    seats, helpers, uses = dict[str, SeatResult](), helpers_in(events), Counter[str]()
    for stage, result in played.items():
        seats |= {stage.full_name(name): seat for name, seat in result.seats.items()}
        helpers += [e.model_copy(update={"name": stage.full_name(e.name)}) for e in result.helpers]
        uses.update(result.uses)
    return write_episode(
        folder,
        experiment,
        seats,
        run_id=started.run_id,
        started_at=datetime.fromtimestamp(started.t).isoformat(),
        duration_seconds=_time_covered(spans),
        stages=stages,
        helpers=helpers,
        uses=dict(sorted(uses.items())),
        provenance=next((each.provenance for each in results), None),
        source=next((each.source for each in results if each.source), None),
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


def _time_covered(spans: Sequence[tuple[float, float]]) -> float:
    """The time in which any of some spans was going on. Each is its end and its length."""
    covered, reached = 0.0, 0.0
    for start, end in sorted((end - length, end) for end, length in spans):
        covered, reached = covered + max(0.0, end - max(start, reached)), max(reached, end)
    return covered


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
