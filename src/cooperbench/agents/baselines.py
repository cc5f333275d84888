"""Agents without a model, which show the best and the worst that a task allows."""

from collections.abc import Mapping
from typing import Any, ClassVar

from cooperbench.agents.protocol import Seat
from cooperbench.core.errors import Fault
from cooperbench.dataset.patchfile import normalize
from cooperbench.sandbox.protocol import SCRATCH


class Noop:
    """Does nothing."""

    needs_model: ClassVar[bool] = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        """It has no options."""

    async def run(self, seat: Seat) -> None:
        """The untouched base is its submission."""


class Oracle(Noop):
    """Applies its feature's gold patch or, beside other work, the task's combined patch."""

    async def run(self, seat: Seat) -> None:
        if seat.stage.has_start:
            await seat.run("git read-tree --reset -u origin/main")
        elif not seat.features:
            return
        alone = len(seat.features) == 1 and not seat.stage.has_start
        patch = seat.features[0].gold_patch if alone else seat.task.combined_patch
        file = f"{SCRATCH}/gold.patch"
        await seat.sandbox.write({file: normalize(patch)})
        result = await seat.run(f"git apply {file} || git apply --ignore-whitespace {file}")
        if result.exit_code != 0:
            raise Fault(f"A gold patch of {seat.task.label} does not apply: {result.text.strip()}")
