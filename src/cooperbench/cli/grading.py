"""`eval` and `grade`."""

import json
from argparse import Namespace

from cooperbench.cli import cluster, display, options
from cooperbench.dataset.catalog import Dataset
from cooperbench.errors import InputError
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import Standing, Summary, Tally
from cooperbench.records.verdicts import Evaluation
from cooperbench.report.terminal import dollars, outcome_line
from cooperbench.runner import batch, evaluation
from cooperbench.runner.progress import Progress


def evaluate(args: Namespace) -> int:
    if not args.name:
        raise InputError("Name the run to grade with -n.")
    run = RunDir.existing(args.log_dir, args.name)
    with display.watching() as progress:
        summary = display.drive(evaluating(run, args, progress))
    display.show_summary(summary)
    return 0


async def evaluating(run: RunDir, args: Namespace, progress: Progress) -> Summary:
    config = run.config()
    sources = {each.env for each in config.experiments.values()} if config else set()
    return await evaluation.evaluate(
        run,
        options.selection(args),
        cluster.runtime(args, next(iter(sources - {"published"}), None)),
        options.grading(args, config.usual_rule if config else None),
        progress,
        resolver_model=options.resolver(args),
        force=args.force or args.no_cache,
        any_rule=not (args.rule or args.exact or args.resolver),
    )


def grade(args: Namespace) -> int:
    dataset = Dataset(args.dataset_dir)
    if args.batch and not (args.patches or args.repo or args.features):
        entries = batch.read_batch(args.batch, dataset)
    elif not args.batch and args.repo and args.task is not None and args.features:
        entries = [batch.Entry.of(dataset.task(args.repo, args.task), args.features, args.patches)]
    else:
        raise InputError("Give either -r, -t, -f and patch files, or --batch FILE.")
    standings: list[Standing] = []

    def report(entry: batch.Entry, verdict: Evaluation) -> None:
        standings.append(verdict.outcome)
        if args.json:
            fields = {"id": entry.id, "outcome": verdict.outcome, **verdict.model_dump()}
            print(json.dumps(fields), flush=True)
            return
        why = verdict.error or (verdict.failure.why if verdict.failure else None)
        label = entry.pair.label if entry.id is None else f"{entry.id} {entry.pair.label}"
        display.out.print(outcome_line(verdict.outcome, label, why), soft_wrap=True)
        for seat, files in verdict.dropped.items():
            for file in files:
                display.show(f"      dropped from {seat}: {file.path} ({file.reason})", "dim")

    progress, grading = Progress(display.say), options.grading(args)
    runtime, resolver = cluster.runtime(args), options.resolver(args)
    display.drive(batch.grade_all(entries, runtime, grading, progress, report, resolver))
    tell = display.say if args.json else display.show
    tell(f"Passed under the {grading.rule} rule: {Tally.of(standings)}")
    if resolver:
        account = progress.account
        tell(f"Resolver cost: {dollars(None if account.unpriced_calls else account.spent)}")
    return 1 if "error" in standings else 0
