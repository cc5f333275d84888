"""A run and its episodes, as they lie on disk."""

from dataclasses import dataclass, field
from pathlib import Path

from cooperbench.api.options import StrPath
from cooperbench.errors import CooperBenchError
from cooperbench.models.protocol import ChatMessage
from cooperbench.records.config import RunConfig
from cooperbench.records.events import Event
from cooperbench.records.results import EpisodeResult, Said
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.summary import Row, Standing, Summary, Tally, summarize
from cooperbench.records.verdicts import Evaluation


@dataclass(frozen=True)
class Episode:
    """One attempt at a pair. Its methods read its files when they are called."""

    repo: str
    task_id: int
    features: tuple[int, ...]
    setting: str
    repeat: int
    outcome: Standing
    rule: str | None
    why: str | None  # it failed, or is an error
    cost: float | None  # None: unknown
    seconds: float
    _folder: EpisodeDir = field(repr=False)

    @classmethod
    def of(cls, row: Row) -> "Episode":
        at = row.episode
        place = at.repo, at.task_id, at.features, at.setting, at.repeat
        return cls(*place, row.standing, row.rule, row.why, row.cost, row.seconds, at)

    @property
    def arm(self) -> str:
        """Its arm in a study. Otherwise its setting."""
        return self._folder.arm

    @property
    def label(self) -> str:
        """The same as its pair's."""
        return self._folder.label

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def seats(self) -> list[str]:
        return self._folder.seats

    def patches(self) -> dict[str, bytes]:
        return {seat: self._folder.patch(seat) for seat in self.seats}

    def messages(self) -> dict[str, list[ChatMessage]]:
        """Each seat's transcript, in the Chat Completions form."""
        found = {seat: self._folder.trajectory(seat) for seat in self.seats}
        return {seat: each.messages if each else [] for seat, each in found.items()}

    def conversation(self) -> list[Said]:
        return self._folder.conversation()

    def events(self) -> list[Event]:
        return self._folder.events()

    def result(self) -> EpisodeResult | None:
        return self._folder.result()

    def evaluation(self) -> Evaluation | None:
        return self._folder.evaluation()


@dataclass(frozen=True)
class Run:
    name: str
    path: Path
    tallies: dict[tuple[str, str], Tally]  # by arm and rule
    cost: float | None  # all that it has paid, failed attempts included. None: unknown
    episodes: list[Episode] = field(repr=False)
    config: RunConfig | None = field(repr=False)

    @classmethod
    def of(cls, summary: Summary) -> "Run":
        run, episodes = summary.run, [Episode.of(row) for row in summary.rows]
        return cls(run.name, run.path, summary.groups(), summary.cost, episodes, run.config())

    def __fspath__(self) -> str:
        return str(self.path)


class RunStopped(CooperBenchError):
    """A run ended early, at its cost cap or at a fault that every episode would meet."""

    def __init__(self, reason: str, run: Run) -> None:
        super().__init__(reason, run)
        self.run = run

    def __str__(self) -> str:
        return f"The run in {self.run.path} stopped early. {self.args[0]} The same call resumes it."


def load(run: StrPath, *, log_dir: StrPath = "logs") -> Run:
    """A run by its name or its path, ours or the reference tool's."""
    return Run.of(summarize(find(run, log_dir)))


def find(run: StrPath, log_dir: StrPath) -> RunDir:
    return RunDir.existing(Path(log_dir), run if isinstance(run, str) else str(Path(run).resolve()))
