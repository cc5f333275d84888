"""A run's folder, in the reference tool's layout. The disk is the record: nothing else is kept."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from cooperbench.core.errors import InputError, first_problem, unknown
from cooperbench.core.files import try_lock
from cooperbench.records.base import read_json, total_cost
from cooperbench.records.config import Assignment, Experiment, RunConfig
from cooperbench.records.events import Event, ModelCall, read_events
from cooperbench.records.results import SOLO, EpisodeResult, Said, Trajectory, in_order, seat_ids
from cooperbench.records.spec.settings import SETTINGS
from cooperbench.records.verdicts import Evaluation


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "arm", self.arm or self.setting)

    @property
    def label(self) -> str:
        return f"{self.repo}/{self.task_id}/{','.join(map(str, self.features))}"

    @property
    def is_assembled(self) -> bool:
        """Whether its patches are those of builds, which other episodes share."""
        return SETTINGS[self.setting].builds_once and len(self.features) > 1

    @property
    def seats(self) -> list[str]:
        return seat_ids(self.setting, len(self.assignment or self.features))

    def features_of(self, seat: str) -> tuple[int, ...]:
        """The features that a seat is to build. There may be none, or several."""
        if seat == SOLO:
            return self.features
        place = self.seats.index(seat)
        return self.assignment[place] if self.assignment else (self.features[place],)

    def _stem(self, seat: str) -> str:
        if seat == SOLO:
            return SOLO
        if self.assignment:
            return f"seat{self.seats.index(seat) + 1}"
        return f"agent{self.features_of(seat)[0]}"

    def patch_file(self, seat: str) -> Path:
        return self.path / f"{self._stem(seat)}.patch"

    def trajectory_file(self, seat: str) -> Path:
        return self.path / f"{self._stem(seat)}_traj.json"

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
        if isinstance(arm, str):
            name, setting, assignment = arm, arm, None
        else:
            name, setting, assignment = arm.arm, arm.setting, arm.assignment(features)
        root = self.path if repeat == 1 else self.path / "repeats" / str(repeat)
        path = root / name / repo / str(task_id) / "_".join(f"f{each}" for each in features)
        return EpisodeDir(path, setting, repo, task_id, tuple(features), repeat, name, assignment)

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
        arms: dict[str, Experiment | str] = {setting: setting for setting in SETTINGS}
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
        return sorted(found, key=lambda e: (e.arm, e.repo, e.task_id, e.features, e.repeat))

    def set_aside(self, episode: EpisodeDir) -> None:
        """Make room for a new attempt. What was paid for is moved, never deleted."""
        if episode.path.exists():
            folder = self.path / "attempts" / episode.path.relative_to(self.path)
            folder.mkdir(parents=True, exist_ok=True)
            taken = [int(each.name) for each in folder.iterdir() if each.name.isdigit()]
            episode.path.rename(folder / str(max(taken, default=0) + 1))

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


def logged_cost(events_file: Path) -> float | None:
    """What was paid for the calls in a log. A fork did not pay for those that it kept."""
    calls = (event for event in read_events(events_file) if isinstance(event, ModelCall))
    return total_cost(call.cost for call in calls if not call.kept)


def _pairs_in(root: Path) -> Iterator[tuple[Path, tuple[str, int, tuple[int, ...]]]]:
    """Each episode's folder under `root`, with its repository, task and features."""
    for path in root.glob("*/*/f*"):
        if path.parent.name.isdigit() and re.fullmatch(r"f\d+(_f\d+)*", path.name):
            features = tuple(map(int, re.findall(r"\d+", path.name)))
            yield path, (path.parent.parent.name, int(path.parent.name), features)
