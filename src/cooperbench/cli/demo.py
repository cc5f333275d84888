"""`demo`."""

import itertools
from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.grading.collector import Grading
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.groups import LogOptions
from cooperbench.report import console
from cooperbench.report.terminal import episode_line
from cooperbench.runner import scheduler
from cooperbench.runner.demo import Demo
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime


def demo(args: Namespace) -> int:
    console.show("The agents in this demo are scripted: no model is called.", "bold")
    console.show("The agent loop, the sandboxes, the messages, git and the grading are real.\n")
    logs = spec_of(args, LogOptions).log_dir
    names = itertools.chain(["demo"], (f"demo-{n}" for n in itertools.count(2)))
    run = RunDir.named(logs, next(n for n in names if not (logs / n).exists()))
    script, runtime = Demo(), Runtime(SAMPLE, logs, "local", retries=0)
    work = scheduler.run(
        script.plan(run), runtime, Progress(), grading=Grading(), model_for=script.model_for
    )
    summary = drive(work).summary

    for row in summary.rows:
        if row.setting == "coop":
            first, second = row.features
            console.show(
                f"The team on features {first} and {second} {script.story(row.folder)}", "bold"
            )
            for said in row.conversation():
                console.show(f"  {said.sender} to {said.to}: {said.message}")
            console.out.print("  ", episode_line(row), "\n", sep="", soft_wrap=True)
    console.show_summary(summary)
    rates = {setting: tally.rate or 0.0 for (setting, _), tally in summary.groups().items()}
    deficit = 100 * (rates["solo"] - rates["coop"])
    console.show(f"Coordination deficit: {deficit:.1f} points (solo minus coop).", "bold")
    return 1 if summary.tally.errors or summary.tally.ungraded else 0
