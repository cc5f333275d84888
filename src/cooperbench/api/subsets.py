"""Draw a subset of a dataset's pairs."""

import os
from collections.abc import Mapping, Sequence

from cooperbench.api.blocking import blocking
from cooperbench.api.reports import Runs, run_names
from cooperbench.operations import subset
from cooperbench.operations.process import prepare_process
from cooperbench.operations.subset import DrawnSubset
from cooperbench.report.console import say
from cooperbench.spec.subset import SubsetSpec


async def anew_subset(
    name: str | os.PathLike[str],
    *,
    pairs: int | None = None,
    max_cost: float | None = None,
    narrowest: bool = False,
    pilot: Runs = (),
    quiet: bool = False,
    **options: str | os.PathLike[str] | int | Sequence[int] | Mapping[str, str] | None,
) -> DrawnSubset:
    """What `cooperbench subset new` does. `options` are `seed` and the command's other flags."""
    prepare_process()
    budget = {"pairs": pairs, "max_cost": max_cost, "narrowest": narrowest}
    spec = SubsetSpec.of({"name": name, "pilot": run_names(pilot), **budget, **options})
    return await subset.new_subset(spec, (lambda _: None) if quiet else say)


new_subset = blocking(anew_subset)
