"""What a run is to do, and how much of that its folder already holds."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cooperbench.collab import protocols
from cooperbench.core.errors import InputError
from cooperbench.core.files import write_atomically
from cooperbench.dataset.tasks import Pair
from cooperbench.records.base import FORMAT, now
from cooperbench.records.config import Experiment, Player, RunConfig, arm_name
from cooperbench.records.identity import GRADING, TEAMS_ONLY, differences, identity_of, without
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.spec.run import RunSpec
from cooperbench.records.spec.studyfile import saved_arms, study_text
from cooperbench.runner.designs import Design, design_of
from cooperbench.runner.players import ChosenPlayer

# Flags may change this in a run that exists: larger sets of features get folders of their own, and
# a report keeps them apart. A study's arm may not: it would be two arms.
_FLAGS_MAY_CHANGE = {"workload"}
SELECTION = ("subset", "repo", "task", "features", "sample", "seed")


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    pair: Pair
    folder: EpisodeDir

    @property
    def finished(self) -> bool:
        return self.folder.is_finished()

    def builds(self) -> list["Job"]:
        """What is played for it, if each of its features is built once for all pairs."""
        task = self.pair.task
        return [Job(self.experiment, task.pair(b.features), b) for b in self.folder.builds()]

    @property
    def players(self) -> list[Player]:
        """Every agent that may play. They are the usual team, if its design does not say."""
        names = self._design.seats(self.folder.seats) or self.folder.seats
        seats = (name.rpartition(".")[2] for name in names)  # without the name of an attempt
        return [self.experiment.player_in(seat, self.folder.repeat) for seat in seats]

    @functools.cached_property
    def most_cost(self) -> float | None:
        """What its limits allow, short of each seat's last call. None if nothing bounds it."""
        experiment, of_protocols = self.experiment, len(_protocol_models(self.experiment))
        seats = sum(player.model is not None for player in self.players)
        if not (payers := seats + len(self._design.models()) + of_protocols):
            return 0.0
        if experiment.budget == "team":
            return experiment.limits.cost or None
        if not self._design.seats(self.folder.seats) or (of_protocols and experiment.shape.staged):
            return None  # each new agent has its own limit, and so has a protocol in each stage
        return experiment.limits.cost * payers or None

    @functools.cached_property
    def _design(self) -> Design:
        return design_of(self.experiment.setting, self.experiment.design_option)


@dataclass(frozen=True)
class ArmPlan:
    experiment: Experiment
    pairs: Sequence[Pair]
    repeats: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)  # for the saved study file
    players: Sequence[ChosenPlayer] = ()

    def rounds(self, repeat: int) -> Sequence[int]:
        """The numbers that one repeat's episodes have on disk: two, if it plays both orders."""
        if repeat > self.repeats:
            return ()
        return (2 * repeat - 1, 2 * repeat) if self.experiment.both_orders else (repeat,)


@dataclass(frozen=True)
class Plan:
    run: RunDir
    arms: Sequence[ArmPlan]
    is_study: bool = False  # a study file named the arms
    concurrency: int = 30
    force: bool = False  # do finished episodes again
    max_cost: float | None = None
    redis_url: str | None = None

    @property
    def experiments(self) -> list[Experiment]:
        return [arm.experiment for arm in self.arms]

    @property
    def pairs(self) -> list[Pair]:
        return list(dict.fromkeys(pair for arm in self.arms for pair in arm.pairs))

    def jobs(self) -> list[Job]:
        """A pair's arms lie side by side, so a run that is cut short is still balanced."""
        selected = [(arm, set(arm.pairs)) for arm in self.arms]
        return [
            Job(
                arm.experiment,
                pair,
                self.run.episode(arm.experiment, pair.task.repo, pair.task.id, pair.ids, number),
            )
            for repeat in range(1, max(arm.repeats for arm in self.arms) + 1)
            for pair in self.pairs
            for arm, its_pairs in selected
            if pair in its_pairs
            for number in arm.rounds(repeat)
        ]

    def to_play(self) -> list[Job]:
        """The jobs that agents are still to play. A shared build is there once."""
        todo = (job for job in self.jobs() if self.force or not job.finished)
        played = {each.folder.path: each for job in todo for each in job.builds() or [job]}
        return [job for job in played.values() if self.force or not job.finished]

    def save(self) -> None:
        """Write the run's configuration and its study file. Hold the run's lock for this."""
        config = self.config()
        config.write(self.run.config_file)
        if all(arm.options for arm in self.arms):
            write_atomically(self.run.study_file, study_text(self._study_arms(config)).encode())

    def config(self) -> RunConfig:
        """The run's configuration from now on. It is refused if the folder was made otherwise."""
        old, episodes = self.run.config(), self.run.episodes()
        # An arm's conditions are settled by its first paid call, or its first finished episode.
        settled: set[str] = set()
        begun = [*episodes, *self.run.builds()]
        for episode in begun:
            if episode.arm not in settled and (episode.is_finished() or episode.is_paid_for()):
                settled.add(episode.arm)
        pairs = self.pairs
        checksums = {pair.task.label: pair.task.checksum for pair in pairs}
        if (
            old
            and (settled or not old.format)
            and (found := self._changes(old, settled, checksums))
        ):
            regrades = any(f"{name} was " in line for name in GRADING for line in found)
            raise InputError(
                f"The run {self.run.name!r} cannot go on under other conditions: "
                f"{'; '.join(found[:6])}. Restore them, or choose another name with -n."
                + (" To grade it in another way, use `cooperbench eval`." if regrades else "")
            )
        earlier = old.with_rules({episode.arm for episode in begun}) if old else {}
        history = old if old and settled else RunConfig()
        experiments = earlier | {each.arm: each for each in self.experiments}
        first = self.experiments[0]
        known = {job.folder.path for job in self.jobs()} | {each.path for each in episodes}
        return RunConfig(
            format=FORMAT,
            run_name=self.run.name,
            agent_framework=first.agent_label,
            model=first.model_label,
            setting=first.setting,
            concurrency=self.concurrency,
            total_tasks=max(len(known), history.total_tasks),
            started_at=history.started_at or now(),
            rule=first.rule,
            dataset_dir=str(pairs[0].task.dataset_dir),
            dataset_revision=pairs[0].task.revision,
            task_checksums=history.task_checksums | checksums,
            experiments=experiments,
            study=any(name != arm_name(each.setting) for name, each in experiments.items()),
        )

    def _changes(self, old: RunConfig, settled: set[str], checksums: dict[str, str]) -> list[str]:
        if not old.experiments:
            return ["the reference tool made it, with agents and limits that are not ours"]
        if old.source:
            return [f"it is a {old.source.kind} of other episodes"]
        if old.study and not self.is_study:
            return [f"it is a study, which resumes with --study {self.run.study_file}"]
        earlier = old.with_rules(settled)
        found = [line for each in self.experiments for line in self._arm_changes(each, earlier)]
        revision = self.pairs[0].task.revision
        if revision != old.dataset_revision:
            found.append(f"the dataset's revision was {old.dataset_revision} and is now {revision}")
        found += [
            f"the files of task {task} have changed"
            for task, checksum in checksums.items()
            if old.task_checksums.get(task, checksum) != checksum
        ]
        return list(dict.fromkeys(found))

    def _arm_changes(self, experiment: Experiment, earlier: Mapping[str, Experiment]) -> list[str]:
        name, identity = experiment.arm, identity_of(experiment)
        if not self.is_study:
            identity = without(identity, _FLAGS_MAY_CHANGE)
        if name in earlier:
            # A solo arm's identity has no rule, but its verdicts do.
            was = identity_of(earlier[name]) | {"rule": earlier[name].rule}
            changed = differences(was, identity | {"rule": experiment.rule})
        elif self.is_study:
            planned = {each.arm for each in self.experiments}
            return [
                f"the arm {name} is the one that was called {other}, and would be paid for again"
                for other, each in earlier.items()
                if other not in planned and not differences(identity_of(each), identity)
            ]
        else:  # another setting, to be compared with those that are there
            shared = without(identity, TEAMS_ONLY - {"seat", "both_orders"})
            changed = {}
            for each in earlier.values():
                changed |= differences(identity_of(each), shared)
        where = f"in the arm {name}, " if self.is_study else ""
        return [
            f"{where}{key} was {was!r} and is now {new!r}" for key, (was, new) in changed.items()
        ]

    def _study_arms(self, config: RunConfig) -> dict[str, dict[str, Any]]:
        """The options of every arm, those of earlier commands too, for all that each has run."""
        earlier = saved_arms(self.run.study_file)
        whole_run = {name for name, option in RunSpec.options().items() if option.whole_run}
        latest = {key: value for key, value in self.arms[0].options.items() if key in whole_run}
        arms = {
            name: latest | without(options, whole_run)
            for name, options in earlier.items()
            if name in config.experiments
        }
        episodes = self.run.episodes()
        for arm in self.arms:
            name, options = arm.experiment.arm, dict(arm.options)
            planned = [pair.label for pair in arm.pairs]
            played = [each for each in episodes if each.arm == name]
            if more := sorted({each.label for each in played} - set(planned)):
                options = without(options, SELECTION) | {"pairs": [*planned, *more]}
            last = max((each.repeat for each in played), default=1)
            if (repeats := math.ceil(last / len(arm.rounds(1)))) > arm.repeats:
                options["repeats"] = repeats
            arms[name] = options
        return arms


def further_models(experiment: Experiment) -> list[str | None]:
    """Those that an arm's design and protocols call. None is the first seat's."""
    design = design_of(experiment.setting, experiment.design_option)
    return [*design.models(), *_protocol_models(experiment)]


def _protocol_models(experiment: Experiment) -> list[str | None]:
    return protocols.models_of(protocols.split(experiment.protocol, experiment.protocol_options))
