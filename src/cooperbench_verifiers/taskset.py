"""One task for each pair of features."""

from pathlib import Path
from typing import Any

import verifiers.v1 as vf

from cooperbench import api
from cooperbench.core.errors import InputError
from cooperbench.dataset.tasks import Pair


class SeatState(vf.State):
    model: Any = None  # the seat's `TracedModel`, which the environment hands to the harness


class PairTask(vf.Task[vf.TaskData, SeatState]):
    """Its `id` is the pair's label. Its prompt only names it: each seat has a prompt of its own."""

    @property
    def key(self) -> str:
        return str(self.data.id)


class CooperBenchConfig(vf.TasksetConfig):
    dataset_dir: Path = Path("dataset")
    """The dataset's folder."""
    subset: str | None = None
    """A subset's name, such as lite, or a subset file."""
    repo: str | None = None
    """One repository, such as pallets_jinja_task."""
    task_id: int | None = None
    """One task of it."""
    features: list[int] | None = None
    """Feature ids."""

    def pairs(self) -> list[Pair]:
        return api.select(
            dataset_dir=self.dataset_dir,
            subset=self.subset,
            repo=self.repo,
            task=self.task_id,
            features=self.features,
        )


class CooperBenchTaskset(vf.Taskset[PairTask, CooperBenchConfig]):
    def load(self) -> list[PairTask]:
        if self.config.system_prompt:
            raise InputError("Give a system prompt as system_template, in the option agent_config.")
        return [
            PairTask(
                vf.TaskData(id=pair.label, name=pair.label, prompt=pair.label), self.config.task
            )
            for pair in self.config.pairs()
        ]
