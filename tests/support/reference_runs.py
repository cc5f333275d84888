"""Runs as the reference tool logs them: few conditions, no endings, and no criterion named."""

import json

from cooperbench.records.rundir import RunDir

WORKED = {"status": "Submitted", "cost": 0.5, "steps": 10, "error": None}
NEVER_STARTED = {"status": "Error", "cost": 0.0, "steps": 1, "error": None}
CUT_SHORT = {"status": "Error", "cost": 0.4, "steps": 9, "error": None}


def reference_run(path, model="m", **config):
    path.mkdir(parents=True)
    config = {"run_name": path.name, "agent_framework": "cc", "model": model, **config}
    (path / "config.json").write_text(json.dumps(config))
    return RunDir(path)


def reference_episode(
    run, setting="coop", passed=True, *, task=1, seat=WORKED, merge=("clean", "naive"), own=None
):
    """`seat` is the last seat's result, and None leaves the episode unfinished."""
    episode = run.episode(setting, "r_task", task, (1, 2))
    episode.path.mkdir(parents=True)
    if seat is None:
        return episode
    place = {"repo": "r_task", "task_id": task, "features": [1, 2], "setting": setting}
    seats = {"agent": seat} if setting == "solo" else {"agents": {"agent1": WORKED, "agent2": seat}}
    who = {"agent_framework": "cc", "model": json.loads(run.config_file.read_text())["model"]}
    totals = {"total_cost": 1.0, "total_steps": 20, "duration_seconds": 60}
    episode.result_file.write_text(json.dumps(place | who | seats | totals))
    verdict = place | {"both_passed": passed, "feature1": {"passed": passed}}
    if setting != "solo":
        verdict["merge"] = dict(zip(("status", "strategy"), merge, strict=True))
    for number, alone in enumerate(own or (), 1):
        verdict[f"feature{number}_independent"] = {"passed": alone}
    episode.eval_file.write_text(json.dumps(verdict))
    return episode
