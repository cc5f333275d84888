"""What a run is to do, and how much of that its folder already holds."""

import itertools
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Pair, repo_slug
from cooperbench.errors import InputError
from cooperbench.records.base import FORMAT, now
from cooperbench.records.config import Experiment, RunConfig
from cooperbench.records.identity import differences
from cooperbench.records.rundir import EpisodeDir, RunDir

# What may differ between the settings of one run.
_TEAM_ONLY = {
    *("arm", "setting", "messaging", "git", "protocol", "protocol_options"),
    *("message_budget", "message_delay", "team_features"),
}
_MOST_SETS = 20_000
_SHORT = {
    "builtin": "msa_v2",
    "mini_swe_agent": "msa",
    "claude_code": "cc",
    "codex": "cx",
    "openhands_sdk": "oh",
}


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    pair: Pair
    folder: EpisodeDir

    @property
    def finished(self) -> bool:
        result = self.folder.result()
        return result is not None and not result.fault

    @property
    def most_cost(self) -> float | None:
        """What its limits allow, short of each seat's last call. None if nothing bounds it."""
        experiment = self.experiment
        players = experiment.players(len(self.folder.seats), self.folder.repeat)
        if not (seats := sum(player.model is not None for player in players)):
            return 0.0
        return experiment.limits.cost * (1 if experiment.budget == "team" else seats) or None


@dataclass(frozen=True)
class Plan:
    run: RunDir
    experiments: Sequence[Experiment]  # one for each setting
    pairs: Sequence[Pair]
    repeats: int = 1
    concurrency: int = 30
    force: bool = False  # do finished episodes again
    max_cost: float | None = None
    redis_url: str | None = None

    def jobs(self) -> list[Job]:
        """A pair's settings lie side by side, so a run that is cut short has matched pairs."""
        return [
            Job(
                each,
                pair,
                self.run.episode(each.setting, pair.task.repo, pair.task.id, pair.ids, n),
            )
            for n in range(1, self.repeats * (2 if self.experiments[0].both_orders else 1) + 1)
            for pair in self.pairs
            for each in self.experiments
        ]

    def config(self, rule: str | None) -> RunConfig:
        """The run's configuration from now on. It is refused if the folder was made otherwise."""
        old = self.run.config()
        if old and not any(
            (result := e.result()) and not result.fault for e in self.run.episodes()
        ):
            old = None if old.format else old  # nothing was finished, so nothing could be mixed
        checksums = {pair.task.label: pair.task.checksum for pair in self.pairs}
        if old and (changed := self._changes(old, checksums)):
            raise InputError(
                f"The run {self.run.name!r} cannot go on under other conditions: "
                f"{'; '.join(changed[:6])}. Restore them, or choose another name with -n."
            )
        first = self.experiments[0]
        known = {job.folder.path for job in self.jobs()} | {e.path for e in self.run.episodes()}
        return RunConfig(
            format=FORMAT,
            run_name=self.run.name,
            agent_framework=first.agent_label,
            model=first.model_label,
            setting=first.setting,
            concurrency=self.concurrency,
            total_tasks=max(len(known), old.total_tasks if old else 0),
            started_at=old.started_at if old else now(),
            rule=rule or (old.rule if old else None),
            dataset_revision=self.pairs[0].task.revision,
            task_checksums=(old.task_checksums if old else {}) | checksums,
            experiments=(old.experiments if old else {}) | {e.setting: e for e in self.experiments},
        )

    def _changes(self, old: RunConfig, checksums: dict[str, str]) -> list[str]:
        if not old.experiments:
            return ["the reference tool made it, with agents and limits that are not ours"]
        found = []
        for experiment in self.experiments:
            twin = old.experiments.get(experiment.setting)
            exclude = None if twin else _TEAM_ONLY
            was = (twin or next(iter(old.experiments.values()))).model_dump(exclude=exclude)
            changed = differences(was, experiment.model_dump(exclude=exclude))
            found += [f"{k} was {a!r} and is now {b!r}" for k, (a, b) in changed.items()]
        revision = self.pairs[0].task.revision
        if revision != old.dataset_revision:
            found.append(f"the dataset's revision was {old.dataset_revision} and is now {revision}")
        found += [
            f"the files of task {task} have changed"
            for task, checksum in checksums.items()
            if old.task_checksums.get(task, checksum) != checksum
        ]
        return list(dict.fromkeys(found))


def generated_name(experiment: Experiment, selection: Selection, size: int | None = None) -> str:
    """The name that the reference tool gives to a run that has none, with our additions."""
    players = experiment.seats or experiment.players(1)
    agents = [each.agent.rpartition(":")[2] for each in players]
    parts = [experiment.setting, *(_SHORT.get(agent, agent[:2].lower()) for agent in agents)]
    if experiment.git:
        parts.append("git")
    for model in dict.fromkeys(each.model for each in players if each.model):
        parts.append(_slug(re.sub(r"-(preview|latest|turbo)$", "", model.rpartition("/")[2])))
    if experiment.protocol != "free":
        parts.append(_slug(experiment.protocol.rpartition(":")[2]))
    if size:
        parts.append(f"x{size}")
    if selection.subset:
        parts.append(selection.subset.rpartition("/")[2].removesuffix(".json"))
    if selection.repo:
        parts.append(repo_slug(selection.repo))
    if selection.task is not None:
        parts.append(str(selection.task))
    return "-".join(parts)


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def draw(dataset: Dataset, selection: Selection, size: int, most: int, seed: int) -> list[Pair]:
    """Sets of `size` features, `most` of them at most from each task (0: all that it has).

    A task's sample depends on nothing else in the selection, and a larger one holds a smaller.
    """
    if selection.features and len(selection.features) != size:
        raise InputError(f"-f names {len(selection.features)} features, for {size} agents.")
    listed = []
    if selection.features or size == 2 or selection.subset:
        listed = [pair for pair in dataset.pairs(selection) if len(pair.ids) == size]
    pairs: list[Pair] = []
    for task in dataset.tasks(selection):
        rng, ids = random.Random(f"{seed} {task.label}"), list(task.features)
        groups: list[tuple[int, ...]]
        if listed:
            groups = [pair.ids for pair in listed if pair.task is task]
        elif math.comb(len(ids), size) <= _MOST_SETS:
            groups = list(itertools.combinations(ids, size))
        elif 0 < most <= _MOST_SETS:
            draws = (tuple(sorted(rng.sample(ids, size))) for _ in range(_MOST_SETS))
            groups = list(dict.fromkeys(draws))
        else:
            raise InputError(f"{task.label} has over {_MOST_SETS} sets of {size}. Use --sample.")
        if most and len(groups) > most:
            rng.shuffle(groups)
            groups = sorted(groups[:most])
        pairs += map(task.pair, groups)
    if not pairs:
        raise InputError(f"No selected task has {size} features.")
    return pairs
