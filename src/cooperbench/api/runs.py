"""A run and its episodes, as they lie on disk."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cooperbench.api.calling import StrPath, run_names
from cooperbench.core.errors import CooperBenchError
from cooperbench.records.config import RunConfig
from cooperbench.records.episodes import Episode, read_episode
from cooperbench.records.rundir import RunDir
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
    summary: Summary = field(repr=False, compare=False)

    @classmethod
    def of(cls, summary: Summary) -> "Run":
        """Where a seat of the reference tool's broke, a summary has the verdict as it was logged.

        Here that episode is an error, as it is in a report.
        """
        run, config = summary.run, summary.run.config()
        rows = [read_episode(e.folder, e.run, config) if e.error_kind else e for e in summary.rows]
        tallies = replace(summary, rows=rows).groups()
        return cls(run.name, run.path, tallies, summary.cost, rows, config, summary)

    def frame(self) -> "pandas.DataFrame":
        """A row for each episode, with its arm: the table that `export` writes."""
        import pandas  # these are slow to load

        from cooperbench.api.exporting import export

        return pandas.DataFrame(export(self.path.resolve()).rows)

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
    return Run.of(summarize(RunDir.existing(Path(log_dir), *run_names(run))))
