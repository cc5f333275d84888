"""Plan a study before paying for it: forecast it, or draw its pairs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cooperbench.api.blocking import blocking
from cooperbench.api.options import StrPath, with_pairs
from cooperbench.api.reports import Runs, run_names
from cooperbench.dataset.tasks import Pair
from cooperbench.operations import forecast as forecasting
from cooperbench.operations import subset
from cooperbench.operations.forecast import Forecast
from cooperbench.operations.planning import plan_study
from cooperbench.operations.process import prepare_process
from cooperbench.operations.reading import pilot_of
from cooperbench.operations.subset import DrawnSubset
from cooperbench.records.spec.studyfile import study_of
from cooperbench.records.spec.subset import SubsetSpec
from cooperbench.report.console import say


def forecast(
    pairs: Iterable[Pair | str] | None = None,
    *,
    study: StrPath | None = None,
    pilot: Runs = (),
    **options: Any,
) -> Forecast:
    """What `run` with these arguments could detect and would likely cost, as `--dry-run` says."""
    prepare_process()
    spec = study_of(Path(study) if study else None, with_pairs(options, pairs))
    plan = plan_study(spec).plan
    return forecasting.forecast(plan, pilot_of(run_names(pilot), spec.shared.log_dir))


async def anew_subset(
    name: str | os.PathLike[str], *, pilot: Runs = (), quiet: bool = False, **options: Any
) -> DrawnSubset:
    """What `cooperbench subset new` does. `options` are `pairs` and the command's other flags."""
    prepare_process()
    spec = SubsetSpec.of({"name": name, "pilot": run_names(pilot), **options})
    return await subset.new_subset(spec, (lambda _: None) if quiet else say)


new_subset = blocking(anew_subset)
