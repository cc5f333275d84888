"""`validate`."""

import json
from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.grading.validation import TaskCheck
from cooperbench.operations import validate as validating
from cooperbench.records.spec.grading import ValidateSpec
from cooperbench.report import console
from cooperbench.report.terminal import plain, table


def validate(args: Namespace) -> int:
    spec = spec_of(args, ValidateSpec)
    found = drive(validating.validate(spec, console.say))
    if args.json:
        print(json.dumps([{"sound": c.sound, **c.model_dump()} for c in found.checks], indent=2))
    else:
        for check in found.checks:
            _show(check)
        checked = [check for check in found.checks if not check.error]
        faulty = sum(not check.sound for check in checked)
        console.show(
            f"{faulty} of {len(checked)} tasks have defects. {len(found.sound_pairs)} of "
            f"{len(found.pairs)} pairs are {'sound and fair' if spec.fairness else 'sound'}."
        )
        if unchecked := len(found.checks) - len(checked):
            console.show(f"Tasks not checked: {unchecked}.", "yellow")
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
    for feature in check.features:
        if feature.undecided:
            names = ", ".join(feature.undecided)
            console.show(f"Feature {feature.feature_id} is graded without {names}.", "yellow")
        if feature.unstated:
            console.show(f"Feature {feature.feature_id} is unfair. It never gives:", "yellow")
        for each in feature.unstated or ():
            console.show(f"  the {each.kind} {each.text!r}, which {each.test} needs")
    for defect in check.defects:
        console.show(defect, "red")
    pairs = len(check.conflicts) + len(check.clean)
    console.show(f"Gold patches conflict in {len(check.conflicts)} of {pairs} pairs.\n")
