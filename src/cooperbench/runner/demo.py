"""The demo: scripted agents in the real loop, sandboxes, channels and grader."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from cooperbench.agents.builtin import SUBMIT
from cooperbench.agents.models.protocol import ChatMessage, Completion, Tool
from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.records.config import Experiment
from cooperbench.records.results import Usage
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.runner.designs import Integrator
from cooperbench.runner.plan import ArmPlan, Plan


class ScriptedModel:
    """Plays back fixed commands. It thinks nothing and costs nothing."""

    name = "scripted"

    def __init__(self, commands: Sequence[str]) -> None:
        self._commands = iter(enumerate(commands))

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        number, command = next(self._commands)
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        return Completion({"role": "assistant", "tool_calls": [call]}, Usage(), 0.0)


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
            Experiment(
                setting="integrator",
                shape=Integrator.shape,
                model=ScriptedModel.name,
                git=True,
                env="host",
            ),
        ]
        pairs = [task.pair(ids) for ids in self._teams]
        return Plan(run, [ArmPlan(experiment, pairs) for experiment in experiments])

    def model_for(self, episode: EpisodeDir, seat: str) -> ScriptedModel:
        return ScriptedModel([*self._teams[episode.features][seat], f"echo {SUBMIT}"])

    def story(self, episode: EpisodeDir) -> str:
        """What the demo says of an episode, if anything."""
        return str(self._teams[episode.features]["stories"].get(episode.arm, ""))
