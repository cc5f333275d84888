"""A run's folder, in the reference tool's layout. The disk is the record: nothing else is kept."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError

from cooperbench.core.errors import InputError, first_problem, unknown
from cooperbench.core.files import try_lock
from cooperbench.records.base import read_json, total_cost
from cooperbench.records.config import Assignment, Experiment, RunConfig
from cooperbench.records.events import Event, ModelCall, read_events
from cooperbench.records.results import EpisodeResult, Said, StagePlan, Trajectory, in_order
from cooperbench.records.spec.settings import SETTINGS, SOLO, Shape
from cooperbench.records.verdicts import Evaluation

STAGE_FILE = "stage.json"
PairKey = tuple[str, int, tuple[int, ...]]


@dataclass(frozen=True)
class EpisodeDir:
    """`<arm>/<repo>/<task id>/f<a>_f<b>/`. A seat with one feature names its files for it."""

    path: Path
    setting: str
    repo: str
    task_id: int
    features: tuple[int, ...]
    repeat: int = 1
    arm: str = ""  # by default its setting
    assignment: Assignment | None = None  # each seat's features, unless it is one each
    shape: Shape = field(default_factory=Shape, compare=False)  # by default its setting's
    stage: str | None = None  # its name, if this is one stage of an episode, in `stages/<name>/`
    stage_seats: tuple[str, ...] = ()
    stage_of: "EpisodeDir | None" = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "arm", self.arm or self.setting)
        if self.setting in SETTINGS and not self.stage:
            object.__setattr__(self, "shape", SETTINGS[self.setting])

    @property
    def pair(self) -> PairKey:
        return self.repo, self.task_id, self.features

    @property
    def label(self) -> str:
        return pair_label(self.pair)

    @property
    def is_assembled(self) -> bool:
        """Whether its patches are those of builds, which other episodes share."""
        return self.shape.builds_once and len(self.features) > 1

    def builds(self) -> list["EpisodeDir"]:
        """The folders of those builds."""
        alone = self.features if self.is_assembled else ()
        return [replace(self, path=self.path.with_name(f"f{n}"), features=(n,)) for n in alone]

    @property
    def seats(self) -> list[str]:
        return list(self.stage_seats) or self.shape.seats(len(self.assignment or self.features))

    def features_of(self, seat: str) -> tuple[int, ...]:
        """The features that a seat is to build. There may be none, or several."""
        if seat == self.shape.lone_seat:
            return self.features
        place = self.seats.index(seat)
        return self.assignment[place] if self.assignment else (self.features[place],)

    def _stem(self, seat: str) -> str:
        if seat == self.shape.lone_seat or self.stage:
            return seat
        if self.assignment:
            return f"seat{self.seats.index(seat) + 1}"
        return f"agent{self.features_of(seat)[0]}"

    def stage_named(self, name: str, plan: StagePlan) -> "EpisodeDir":
        return replace(
            self,
            path=self.path / "stages" / name,
            assignment=tuple(map(tuple, plan.seats.values())),
            shape=Shape(has_lead=plan.has_lead),
            stage=name,
            stage_seats=tuple(plan.seats),
            stage_of=self,
        )

    def stages(self) -> list["EpisodeDir"]:
        """The folders in which seats played, as they began: its own, or those of its stages."""
        if not self.shape.staged:
            return [self]
        plans = {f.parent.name: StagePlan.read(f) for f in self.path.glob(f"stages/*/{STAGE_FILE}")}
        return [self.stage_named(*each) for each in sorted(plans.items(), key=lambda e: e[1].began)]

    def played(self) -> list[tuple["EpisodeDir", str]]:
        """Each seat of each stage. A stage whose name begins with `_` only holds a merge."""
        stages = (each for each in self.stages() if not (each.stage or "").startswith("_"))
        return [(stage, seat) for stage in stages for seat in stage.seats]

    @property
    def whole(self) -> "EpisodeDir":
        """The episode that it is a stage of, or else itself."""
        return self.stage_of or self

    def full_name(self, seat: str) -> str:
        """A seat's name in its whole episode."""
        return f"{self.stage}/{seat}" if self.stage else seat

    def agent_in(self, seat: str) -> str:
        """Who is in a seat. Stages of one part of a design, such as an attempt, share agents."""
        part = (self.stage or "").rpartition(".")[0]
        return f"{part}.{seat}" if part else seat

    def events_by_agent(self) -> list[Event]:
        """The events of all its stages, with the agents' names for the seats'."""
        return [
            event.model_copy(update={"seat": event.seat and stage.agent_in(event.seat)})
            for stage in self.stages()
            for event in stage.events()
        ]

    def submitted(self, result: EpisodeResult | None) -> list[tuple["EpisodeDir", str]]:
        """The seats whose trees are graded, each with its stage."""
        if not (result and result.submitted):
            return [] if self.shape.staged else [(self, seat) for seat in self.seats]
        stages = {each.stage or "": each for each in self.stages()}
        places = [name.rpartition("/")[::2] for name in result.submitted]
        for stage in {stage for stage, _ in places} - stages.keys():
            raise InputError(f"{self.path} has lost its stage {stage}.")
        return [(stages[stage], seat) for stage, seat in places]

    def logs(self) -> list[Path]:
        """The event logs that hold its cost, those of stages that were started again included."""
        return sorted(self.path.rglob("events.jsonl")) if self.shape.staged else [self.events_file]

    def cost(self) -> float | None:
        return total_cost(map(logged_cost, self.logs()))

    def is_paid_for(self) -> bool:
        return any(isinstance(each, ModelCall) for log in self.logs() for each in read_events(log))

    def patch_file(self, seat: str) -> Path:
        return self.path / f"{self._stem(seat)}.patch"

    def trajectory_file(self, seat: str) -> Path:
        return self.path / f"{self._stem(seat)}_traj.json"

    def note_file(self, seat: str) -> Path:
        return self.path / f"{self._stem(seat)}_note.md"

    def history_file(self, seat: str) -> Path:
        return self.path / f"{self._stem(seat)}_history.pack"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def eval_file(self) -> Path:
        return self.path / "eval.json"

    @property
    def events_file(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def resolver_file(self) -> Path:
        return self.path / "resolver.jsonl"

    @property
    def conversation_file(self) -> Path:
        return self.path / "conversation.json"

    def result(self) -> EpisodeResult | None:
        """None until the episode has ended. The file is written last, and marks the end."""
        return EpisodeResult.read_if_whole(self.result_file)

    def is_finished(self) -> bool:
        """Whether it has ended as a fair attempt."""
        return (result := self.result()) is not None and not result.fault

    def evaluation(self) -> Evaluation | None:
        return Evaluation.read_if_whole(self.eval_file)

    def trajectory(self, seat: str) -> Trajectory | None:
        return Trajectory.read_if_whole(self.trajectory_file(seat))

    def patch(self, seat: str) -> bytes:
        file = self.patch_file(seat)
        return file.read_bytes() if file.exists() else b""

    def events(self) -> list[Event]:
        return read_events(self.events_file)

    def conversation(self) -> list[Said]:
        file = self.conversation_file
        try:
            entries = read_json(file) if file.exists() else []
            return in_order([Said.model_validate(entry) for entry in entries])
        except ValidationError as error:
            raise InputError(f"{file} is damaged: {first_problem(error)}") from None


class RunDir:
    """Episodes, under `repeats/<n>/` from the second repeat on, and `attempts/` set aside."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name

    @classmethod
    def named(cls, logs: Path, name: str) -> "RunDir":
        if name in ("", ".", "..") or "/" in name or "\0" in name:
            raise InputError(f"{name!r} cannot name a run: it must be a plain folder name.")
        return cls(logs / name)

    @classmethod
    def existing(cls, logs: Path, name: str) -> "RunDir":
        """A run by its name under `logs`, or by its path."""
        for path in (logs / name, Path(name)):
            run = cls(path)
            if name and path.is_dir() and (run.config_file.exists() or run.episodes()):
                return run
        runs = [each.name for each in logs.iterdir() if each.is_dir()] if logs.is_dir() else []
        raise unknown(f"run in {logs}", name, runs)

    @property
    def config_file(self) -> Path:
        return self.path / "config.json"

    def config(self) -> RunConfig | None:
        return RunConfig.read(self.config_file) if self.config_file.exists() else None

    @property
    def study_file(self) -> Path:
        return self.path / "study.yaml"

    def episode(
        self,
        arm: Experiment | str,
        repo: str,
        task_id: int,
        features: Sequence[int],
        repeat: int = 1,
    ) -> EpisodeDir:
        """The folder of an episode of an arm, or of a plain setting."""
        arm = Experiment(setting=arm) if isinstance(arm, str) else arm
        root = self.path if repeat == 1 else self.path / "repeats" / str(repeat)
        path = root / arm.arm / repo / str(task_id) / "_".join(f"f{each}" for each in features)
        place = repo, task_id, tuple(features), repeat
        return EpisodeDir(path, arm.setting, *place, arm.arm, arm.assignment(features), arm.shape)

    def episodes(self) -> list[EpisodeDir]:
        """Every episode that was begun."""
        return [each for each in self._folders() if len(each.features) > 1]

    def builds(self) -> list[EpisodeDir]:
        """In the `independent` setting, the attempt at each single feature. They hold its cost."""
        return [each for each in self._folders() if len(each.features) == 1]

    def _folders(self) -> list[EpisodeDir]:
        roots = {1: self.path} | {
            int(root.name): root for root in self.path.glob("repeats/*") if root.name.isdigit()
        }
        arms = {setting: Experiment(setting=setting) for setting in SETTINGS}
        if config := self.config():
            bare = {name: Experiment(arm=name, setting=s) for name, s in config.bare_arms.items()}
            arms |= bare | config.experiments
        found = [
            self.episode(arm, *pair, repeat)
            for repeat, root in roots.items()
            for name, arm in arms.items()
            for _, pair in _pairs_in(root / name)
        ]
        for path, pair in _pairs_in(self.path):  # the reference's old layout, without a setting
            found.append(
                EpisodeDir(path, SOLO if (path / "solo.patch").exists() else "coop", *pair)
            )
        return sorted(found, key=lambda e: (e.arm, e.pair, e.repeat))

    def set_aside(self, episode: EpisodeDir) -> None:
        """Make room for a new attempt. What was paid for is moved, never deleted."""
        set_aside(episode.path, self.path / "attempts" / episode.path.relative_to(self.path))

    def cost_set_aside(self) -> float | None:
        """What the attempts that were set aside cost."""
        logs = (self.path / "attempts").rglob("*.jsonl")
        paid = (each for each in logs if each.name in ("events.jsonl", "resolver.jsonl"))
        return total_cost(map(logged_cost, paid))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        if (lock := try_lock(self.path / ".lock")) is None:
            raise InputError(f"Another process is writing the run in {self.path}. Wait for it.")
        with lock:
            yield


def pair_label(pair: PairKey) -> str:
    return f"{pair[0]}/{pair[1]}/{','.join(map(str, pair[2]))}"


def set_aside(folder: Path, attempts: Path) -> None:
    """Move a folder, if it exists, into `attempts` under the next number."""
    if folder.exists():
        attempts.mkdir(parents=True, exist_ok=True)
        taken = [int(each.name) for each in attempts.iterdir() if each.name.isdigit()]
        folder.rename(attempts / str(max(taken, default=0) + 1))


def paid_calls(events_file: Path) -> list[ModelCall]:
    """The calls in a log, without those that a fork kept."""
    return [e for e in read_events(events_file) if isinstance(e, ModelCall) and not e.kept]


def logged_cost(events_file: Path) -> float | None:
    return total_cost(call.cost for call in paid_calls(events_file))


def _pairs_in(root: Path) -> Iterator[tuple[Path, PairKey]]:
    """Each episode's folder under `root`, with its repository, task and features."""
    for path in root.glob("*/*/f*"):
        if path.parent.name.isdigit() and re.fullmatch(r"f\d+(_f\d+)*", path.name):
            features = tuple(map(int, re.findall(r"\d+", path.name)))
            yield path, (path.parent.parent.name, int(path.parent.name), features)
