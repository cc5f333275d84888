"""`eval`, `grade` and `swap`."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cooperbench import api
from cooperbench.api.checking import Check
from cooperbench.api.grading import GradeSpec, grade_entries
from cooperbench.cli.signals import drive
from cooperbench.core.errors import InputError
from cooperbench.core.text import counted, one_line
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading.claims import CheckedEpisode
from cooperbench.grading.submissions import Entry, read_batch
from cooperbench.records.episodes import Standing, how_passed, why_suspect
from cooperbench.records.spec.groups import DatasetOptions, TaskOptions
from cooperbench.records.spec.options import Several, option
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.report.console import outcome_line, table
from cooperbench.report.tables import dollars
from cooperbench.runner.progress import Progress


class PatchSelection(DatasetOptions, TaskOptions):
    """Which patch files to grade."""

    patches: Several[Path] = option(
        (), "one for all features, or one for each, in -f's order", positional=True, repeatable=True
    )
    batch: Path | None = option(None, "a JSONL file of many pairs", metavar="FILE")


def evaluate(name: str | None, check: bool, **options: Any) -> int:
    if not name:
        raise InputError("Name the run to grade with -n.")
    if check:
        found = drive(api.acheck(name, **options))
        _show_check(found)
        return 0 if found.holds else 1
    console.show_summary(drive(api.aevaluate(name, **options)).summary)
    return 0


def grade(as_json: bool, **options: Any) -> int:
    selecting = {name: options.pop(name) for name in PatchSelection.model_fields & options.keys()}
    spec, chosen = GradeSpec.of(options), PatchSelection.of(selecting)
    dataset = Dataset(chosen.dataset_dir)
    repos, task_ids = chosen.repo or (), chosen.task or ()
    if chosen.batch and not (chosen.patches or repos or task_ids or chosen.features):
        entries = read_batch(chosen.batch, dataset)
    elif not chosen.batch and len(repos) == len(task_ids) == 1 and chosen.features:
        task = dataset.task(repos[0], task_ids[0])
        entries = [Entry.of(task, chosen.features, chosen.patches)]
    else:
        raise InputError("Give either one -r, one -t, -f and patch files, or --batch FILE.")
    standings: list[Standing] = []

    def report(entry: Entry, verdict: Evaluation) -> None:
        standings.append(verdict.outcome)
        if as_json:
            fields = {"id": entry.id, "outcome": verdict.outcome, **verdict.model_dump()}
            print(json.dumps(fields), flush=True)
            return
        why = verdict.error or (verdict.failure.why if verdict.failure else how_passed(verdict))
        label = entry.pair.label if entry.id is None else f"{entry.id} {entry.pair.label}"
        console.out.print(
            outcome_line(verdict.outcome, label, why, why_suspect(verdict.suspect)), soft_wrap=True
        )
        for seat, files in verdict.dropped.items():
            for file in files:
                console.show(f"      dropped from {seat}: {file.path} ({file.reason})", "dim")

    progress = Progress(console.say)
    drive(grade_entries(entries, spec, progress, report, chosen.dataset_dir))
    tell = console.say if as_json else console.show
    tell(f"Passed under the {spec.rule or 'standard'} rule: {Tally.of(standings)}")
    if spec.resolver:
        tell(f"Resolver cost: {dollars(progress.account.cost)}")
    return 1 if "error" in standings else 0


_STYLES = {"differs": "red", "unchecked": "yellow", "unclaimed": "yellow"}


def _show_check(check: Check) -> None:
    groups = defaultdict(list)
    for each in check.episodes:
        groups[each.run, each.arm, each.rule].append(each)
    rows = [
        (*group, _tally([e.claimed for e in episodes]), _tally([e.recomputed for e in episodes]))
        for group, episodes in groups.items()
    ]
    console.out.print(table(("Run", "Arm", "Rule", "Claimed", "Recomputed"), rows))
    for each in check.episodes:
        if each.status != "agrees":
            console.show(_line(each), _STYLES[each.status])
    for warning in check.warnings:
        console.show(f"Note: {warning}", "yellow")
    console.show(_conclusion(check), "bold")


def _tally(verdicts: Sequence[Evaluation | None]) -> Tally:
    return Tally.of([verdict.outcome if verdict else "ungraded" for verdict in verdicts])


def _line(episode: CheckedEpisode) -> str:
    repeat = f" (repeat {episode.repeat})" if episode.repeat > 1 else ""
    reasons = episode.reasons or [f"no verdict is logged, recomputed {episode.recomputed.outcome}"]
    why = one_line("; ".join(reasons))
    return f"{episode.status:<9} {episode.run} {episode.arm} {episode.pair}{repeat}  {why}"


def _conclusion(check: Check) -> str:
    counts = Counter(each.status for each in check.episodes)
    claimed = len(check.episodes) - counts["unclaimed"]
    parts = [f"Verdicts that hold: {counts['agrees']} of {claimed}."]
    others = {
        "Differ": counts["differs"],
        "Could not be checked": counts["unchecked"],
        "Episodes with no verdict": counts["unclaimed"],
        "Unfinished": check.unfinished,
        "Suspect": sum(bool(each.recomputed.suspect) for each in check.episodes),
    }
    parts += [f"{label}: {count}." for label, count in others.items() if count]
    if check.missing:
        parts.append(f"The bundle lacks {counted(check.missing, 'episode')} that it lists.")
    return " ".join(parts)


def swap(runs: Sequence[str] = (), **options: Any) -> int:
    summary = drive(api.aswap(*runs, **options)).summary
    tally = summary.tally
    console.show(
        f"{len(summary.rows)} teams, own and swapped: {tally.passed} pass, {tally.failed} fail and "
        f"{tally.errors} are errors. `cooperbench report {summary.run.path}` compares them."
    )
    return 0
