"""`eval` and `grade`."""

import json
from argparse import Namespace

from cooperbench.cli.check import check
from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.operations import grading
from cooperbench.records.bundle import BundledRun, find_runs
from cooperbench.records.episodes import Standing, why_suspect
from cooperbench.records.spec.grading import EvalSpec, GradeSpec, PatchSelection
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Evaluation
from cooperbench.report import console
from cooperbench.report.terminal import dollars, outcome_line
from cooperbench.runner import batch
from cooperbench.runner.progress import Progress


def evaluate(args: Namespace) -> int:
    if not args.name:
        raise InputError("Name the run to grade with -n.")
    spec = spec_of(args, EvalSpec)
    if spec.check:
        return check(args.name, spec)
    run, *_ = find_runs(spec.log_dir, args.name)
    if isinstance(run, BundledRun):
        raise InputError("A bundle is never changed. Add --check, or unzip it and name a run.")
    with console.watching() as progress:
        summary = drive(grading.evaluate(run, spec, progress))
    console.show_summary(summary)
    return 0


def grade(args: Namespace) -> int:
    spec, chosen = spec_of(args, GradeSpec), spec_of(args, PatchSelection)
    dataset = Dataset(chosen.dataset_dir)
    repos, task_ids = chosen.repo or (), chosen.task or ()
    if chosen.batch and not (chosen.patches or repos or task_ids or chosen.features):
        entries = batch.read_batch(chosen.batch, dataset)
    elif not chosen.batch and len(repos) == len(task_ids) == 1 and chosen.features:
        task = dataset.task(repos[0], task_ids[0])
        entries = [batch.Entry.of(task, chosen.features, chosen.patches)]
    else:
        raise InputError("Give either one -r, one -t, -f and patch files, or --batch FILE.")
    standings: list[Standing] = []

    def report(entry: batch.Entry, verdict: Evaluation) -> None:
        standings.append(verdict.outcome)
        if args.json:
            fields = {"id": entry.id, "outcome": verdict.outcome, **verdict.model_dump()}
            print(json.dumps(fields), flush=True)
            return
        why = verdict.error or (verdict.failure.why if verdict.failure else None)
        label = entry.pair.label if entry.id is None else f"{entry.id} {entry.pair.label}"
        console.out.print(
            outcome_line(verdict.outcome, label, why, why_suspect(verdict.suspect)), soft_wrap=True
        )
        for seat, files in verdict.dropped.items():
            for file in files:
                console.show(f"      dropped from {seat}: {file.path} ({file.reason})", "dim")

    progress = Progress(console.say)
    drive(grading.grade(entries, spec, progress, report, chosen.dataset_dir))
    tell = console.say if args.json else console.show
    tell(f"Passed under the {spec.rule or 'standard'} rule: {Tally.of(standings)}")
    if spec.resolver:
        account = progress.account
        tell(f"Resolver cost: {dollars(None if account.unpriced_calls else account.spent)}")
    return 1 if "error" in standings else 0
