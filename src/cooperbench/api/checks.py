"""Check the verdicts of a run or a bundle."""

import os
from typing import Any

from cooperbench.api.blocking import blocking
from cooperbench.api.reports import StrPath
from cooperbench.operations import check as operation
from cooperbench.operations.check import Check
from cooperbench.operations.process import prepare_process
from cooperbench.records.spec.grading import EvalSpec
from cooperbench.report import console
from cooperbench.runner.progress import Progress


async def acheck(run: StrPath, *, quiet: bool = False, **options: Any) -> Check:
    """Recompute every verdict and change nothing, as `cooperbench eval --check` does."""
    prepare_process()
    progress = Progress() if quiet else Progress(console.say)
    return await operation.check(os.fspath(run), EvalSpec.of(options), progress)


check = blocking(acheck)
