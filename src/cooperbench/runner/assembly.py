"""Write an episode from patches that were made in others. Nothing is played for it."""

from collections.abc import Sequence
from dataclasses import replace

from cooperbench.core.files import write_atomically
from cooperbench.grading.submissions import read_submission
from cooperbench.records.base import FORMAT, now, total_cost
from cooperbench.records.config import Experiment, Source
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir, logged_cost


def assemble(
    folder: EpisodeDir,
    parts: Sequence[tuple[EpisodeDir, str]],  # each a finished episode, and a seat in it
    experiment: Experiment | None,
    run_name: str,
    *,
    source: Source | None = None,
) -> None:
    """With a `source` it costs nothing. Without one, its cost is unknown until `share_costs`."""
    cost = 0.0 if source else None
    results = [EpisodeResult.read(episode.result_file) for episode, _ in parts]
    slowest = max(results, key=lambda e: (e.duration_seconds or 0) - (e.waited_seconds or 0))
    seats = {}
    for seat, (episode, played), result in zip(folder.seats, parts, results, strict=True):
        patch = read_submission(episode, result, played).patch
        write_atomically(folder.patch_file(seat), patch)
        trajectory = None if source else episode.trajectory(played)
        if trajectory:
            trajectory.model_copy(update={"agent_id": seat}).write(folder.trajectory_file(seat))
        seats[seat] = result.seats[played].model_copy(update={"cost": cost})
    EpisodeResult(
        format=FORMAT,
        repo=folder.repo,
        task_id=folder.task_id,
        features=list(folder.features),
        setting=folder.setting,
        run_name=run_name,
        agent_framework=results[0].agent_framework,
        model=results[0].model,
        ended_at=now(),
        duration_seconds=slowest.duration_seconds or 0.0,
        waited_seconds=slowest.waited_seconds,
        total_cost=cost,
        total_steps=sum(each.steps for each in seats.values()),
        log_dir=str(folder.path),
        agents=seats,
        repeat=folder.repeat,
        experiment=experiment,
        source=source,
        provenance=results[0].provenance,
        protocol=results[0].protocol,
        isolated=all(each.isolated for each in results),
    ).write(folder.result_file)


def share_costs(run: RunDir) -> None:
    """Divide what each feature's build cost among the pairs that use it, so that it counts once."""
    builds = {(b.arm, b.repeat, b.label): b for b in run.builds()}
    users: dict[EpisodeDir, list[tuple[EpisodeDir, str]]] = {}
    results = {}
    for episode in run.episodes() if builds else ():
        if episode.is_assembled and (result := episode.result()) and not result.fault:
            results[episode] = result
            for seat in episode.seats:
                label = replace(episode, features=episode.features_of(seat)).label
                if build := builds.get((episode.arm, episode.repeat, label)):
                    users.setdefault(build, []).append((episode, seat))
    shares: dict[tuple[EpisodeDir, str], float | None] = {}
    for build, seats in users.items():
        cost = logged_cost(build.events_file)
        shares |= dict.fromkeys(seats, None if cost is None else cost / len(seats))
    for episode, result in results.items():
        agents = {
            seat: each.model_copy(update={"cost": shares.get((episode, seat))})
            for seat, each in result.agents.items()
        }
        if agents != result.agents:
            total = total_cost(each.cost for each in agents.values())
            shared = result.model_copy(update={"agents": agents, "total_cost": total})
            shared.write(episode.result_file)
