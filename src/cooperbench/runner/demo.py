"""The demo: scripted agents in the real loop, sandboxes, channels and grader."""

from pathlib import Path
from typing import Any

import yaml

from cooperbench.agents.builtin import SUBMIT
from cooperbench.agents.models.scripted import ScriptedModel
from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.records.config import Experiment
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.runner.plan import ArmPlan, Plan


class Demo:
    def __init__(self) -> None:
        script = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
        self._teams: dict[tuple[int, ...], Any] = {
            tuple(team["features"]): team for team in script["teams"]
        }

    def plan(self, run: RunDir) -> Plan:
        task = Dataset(SAMPLE).task("shop_task", 1)
        experiments = [
            Experiment(setting="solo", model=ScriptedModel.name, messaging=False, env="host"),
            Experiment(setting="coop", model=ScriptedModel.name, git=True, env="host"),
        ]
        pairs = [task.pair(ids) for ids in self._teams]
        return Plan(run, [ArmPlan(experiment, pairs) for experiment in experiments])

    def model_for(self, episode: EpisodeDir, seat: str) -> ScriptedModel:
        return ScriptedModel([*self._teams[episode.features][seat], f"echo {SUBMIT}"])

    def story(self, episode: EpisodeDir) -> str:
        return str(self._teams[episode.features]["story"])
