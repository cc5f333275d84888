"""`validate`."""

import json
from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.grading.validation import TaskCheck
from cooperbench.operations import validate as validating
from cooperbench.report import console
from cooperbench.report.terminal import plain, table
from cooperbench.spec.grading import ValidateSpec


def validate(args: Namespace) -> int:
    found = drive(validating.validate(spec_of(args, ValidateSpec), console.say))
    if args.json:
        print(json.dumps([{"sound": c.sound, **c.model_dump()} for c in found.checks], indent=2))
    else:
        for check in found.checks:
            _show(check)
        faulty = sum(not check.sound for check in found.checks)
        console.show(
            f"{faulty} of {len(found.checks)} tasks have defects. "
            f"{len(found.sound_pairs)} of {len(found.pairs)} pairs are sound."
        )
    return 0 if found.sound else 1


def _show(check: TaskCheck) -> None:
    label = f"{check.repo}/{check.task_id}"
    if check.error:
        console.show(f"{label} could not be checked: {check.error}", "yellow")
        return
    rows = [
        (
            each.feature_id,
            each.tests_passed,
            each.tests_gained,
            " ".join(
                str(sum(pair) - each.feature_id)
                for pair in check.conflicts
                if each.feature_id in pair
            )
            or "-",
            plain(" ".join(each.defects), "red") if each.defects else plain("sound", "green"),
        )
        for each in check.features
    ]
    headings = ("Feature", "Gold passes", "New", "Gold conflicts with", "Finding")
    console.out.print(table(headings, rows, label))
    for defect in check.defects:
        console.show(defect, "red")
    pairs = len(check.conflicts) + len(check.clean)
    console.show(f"Gold patches conflict in {len(check.conflicts)} of {pairs} pairs.\n")
