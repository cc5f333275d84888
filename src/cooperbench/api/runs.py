"""A run and its episodes, as they lie on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cooperbench.api.options import StrPath
from cooperbench.core.errors import CooperBenchError
from cooperbench.operations.export import export
from cooperbench.records.config import RunConfig
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.export import ExportSpec
from cooperbench.records.summary import Summary, Tally, summarize

if TYPE_CHECKING:
    import pandas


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
        run = summary.run
        return cls(run.name, run.path, summary.groups(), summary.cost, summary.rows, run.config())

    def frame(self) -> "pandas.DataFrame":
        """A row for each episode, with its arm: the table that `export` writes."""
        import pandas  # it is slow to load

        return pandas.DataFrame(export(ExportSpec.of({"runs": [str(self.path.resolve())]})).rows)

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
