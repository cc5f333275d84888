"""`doctor`."""

from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.operations.doctor import check_machine
from cooperbench.records.spec.doctor import DoctorSpec
from cooperbench.report import console
from cooperbench.report.terminal import plain, table

_COLOURS = {"ok": "green", "fix": "red", "off": "yellow"}


def doctor(args: Namespace) -> int:
    checkups = drive(check_machine(spec_of(args, DoctorSpec)))
    rows = [(each.name, plain(each.state, _COLOURS[each.state]), each.finding) for each in checkups]
    console.out.print(table(("Check", "", "Finding"), rows))
    return 1 if any(each.state == "fix" for each in checkups) else 0
