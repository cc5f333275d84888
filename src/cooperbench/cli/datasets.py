"""`prepare`, `tasks`, `validate` and `subset new`."""

import json
from collections import Counter
from typing import Any

from cooperbench import api
from cooperbench.api.subsets import SubsetSpec
from cooperbench.cli.signals import drive
from cooperbench.core.text import counted
from cooperbench.dataset.catalog import Selection
from cooperbench.grading.validation import TaskCheck
from cooperbench.records.spec.groups import DatasetOptions
from cooperbench.report import console
from cooperbench.report.console import plain, table
from cooperbench.report.tables import detectable_line, dollars


def prepare(revision: str | None, force: bool, **options: Any) -> int:
    from cooperbench.dataset.download import CHECKED_REVISION, download

    folder = DatasetOptions.of(options).dataset_dir
    dataset = download(folder, revision=revision, force=force)
    count = len(dataset.tasks(Selection()))
    console.show(
        f"{dataset.path} holds {count} tasks, at revision {dataset.revision or 'unknown'}."
    )
    if dataset.revision != CHECKED_REVISION:
        console.show(
            f"This release was checked with revision {CHECKED_REVISION}. "
            "With --force and no --revision, `prepare` replaces the folder with that one.",
            "yellow",
        )
    return 0


def tasks(as_json: bool, **options: Any) -> int:
    pairs = api.select(**options)
    if as_json:
        for pair in pairs:
            print(
                json.dumps({"repo": pair.task.repo, "task_id": pair.task.id, "features": pair.ids})
            )
        return 0
    counts = Counter(pair.task for pair in pairs)
    rows = [(task.repo, task.id, len(task.features), count) for task, count in counts.items()]
    console.out.print(table(("Repository", "Task", "Features", "Pairs"), rows))
    console.show(f"{counted(len(pairs), 'pair')} in {counted(len(counts), 'task')}")
    return 0


def validate(as_json: bool, **options: Any) -> int:
    found = drive(api.avalidate(**options))
    good = "sound and fair" if "fairness" in options else "sound"
    if as_json:
        print(json.dumps([{"sound": c.sound, **c.model_dump()} for c in found.checks], indent=2))
    else:
        for check in found.checks:
            _show_task(check)
        checked = [check for check in found.checks if not check.error]
        faulty = sum(not check.sound for check in checked)
        console.show(
            f"{faulty} of {len(checked)} tasks have defects. {len(found.sound_pairs)} of "
            f"{len(found.pairs)} pairs are {good}."
        )
        if unchecked := len(found.checks) - len(checked):
            console.show(f"Tasks not checked: {unchecked}.", "yellow")
    return 0 if found.sound else 1


def _show_task(check: TaskCheck) -> None:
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


def new_subset(**options: Any) -> int:
    spec = SubsetSpec.of(options)
    subset = drive(api.anew_subset(**options))
    drawn = Counter(subset.strata[pair] for pair in subset.pairs)
    rows = [
        (each.language, each.repo, "conflict" if each.conflict else "clean", count, drawn[each])
        for each, count in sorted(Counter(subset.strata.values()).items())
    ]
    console.out.print(table(("Language", "Repository", "Gold patches", "Pairs", "Drawn"), rows))
    tasks = counted(len({pair.task for pair in subset.pairs}), "task")
    console.show(
        f"Wrote {len(subset.pairs)} of {len(subset.strata)} pairs to {subset.file}, with seed "
        f"{spec.seed}. They come from {tasks}."
    )
    basis = "pilot" if subset.variation_from_pilot else "assumed"
    console.show(detectable_line(subset.detectable, basis))
    if subset.cost is not None:
        console.show(f"Likely cost, once in each arm of the pilot: {dollars(subset.cost)}.")
    if spec.narrowest or spec.max_cost is not None:
        console.show(
            "Small tasks weigh more here than in the whole selection, so use this subset to "
            "compare arms, and not to estimate the benchmark's rate."
        )
    return 0
