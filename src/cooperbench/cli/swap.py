"""`swap`."""

from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.operations import swap as swapping
from cooperbench.records.spec.swap import SwapSpec
from cooperbench.report import console


def swap(args: Namespace) -> int:
    with console.watching() as progress:
        summary = drive(swapping.swap(spec_of(args, SwapSpec), progress))
    tally = summary.tally
    console.show(
        f"{len(summary.rows)} teams, own and swapped: {tally.passed} pass, {tally.failed} fail and "
        f"{tally.errors} are errors. `cooperbench report {summary.run.path}` compares them."
    )
    return 0
