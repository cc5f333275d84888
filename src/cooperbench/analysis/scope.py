"""Which episodes a report is about: the selection, `--complete` and `--as-logged`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cooperbench.analysis.facts import Facts, PairKey, read_runs
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.records.rundir import RunDir


@dataclass(frozen=True)
class Scope:
    complete: bool = False
    as_logged: bool = False
    selects: Callable[[PairKey], bool] | None = None  # None: every pair
    selection: str | None = None  # `selects` in words
    arm_names: Mapping[str, str] = field(default_factory=dict)  # from --arm, by the run's name
    datasets: Mapping[Path, Path] = field(default_factory=dict)  # each run's, by its path

    def read(self, runs: Sequence[RunDir], traits: Traits | None = None) -> list[Facts]:
        """The selected episodes, before `complete` is applied."""
        episodes = read_runs(runs, traits, as_logged=self.as_logged, datasets=self.datasets)
        selected = [each for each in episodes if not self.selects or self.selects(each.pair)]
        if not selected:
            raise InputError(f"No episode of these runs is in the selection: {self.selection}.")
        return [
            replace(each, given_name=self.arm_names[each.run], pooled_by_request=True)
            if each.run in self.arm_names and not (each.source and each.source.kind == "swap")
            else each
            for each in selected
        ]
