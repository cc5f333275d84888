"""`run`, `fork`, `shell` and `demo`."""

import asyncio
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from cooperbench.api.forking import ForkSpec, prepare_fork
from cooperbench.api.running import ReadyRun, prepare_run
from cooperbench.api.shells import ShellSpec, open_shell
from cooperbench.cli.main import INTERRUPTED
from cooperbench.cli.signals import drive
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.grading.collector import Grading
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.groups import LogOptions
from cooperbench.records.spec.studyfile import study_of
from cooperbench.report import console
from cooperbench.report.console import episode_line, say
from cooperbench.runner import scheduler
from cooperbench.runner.demo import Demo
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.terminal import has_terminal


def run(dry_run: bool, pilot: Sequence[str], **options: Any) -> int:
    study = study_of(options)
    if dry_run:
        from cooperbench.cli.dry_run import describe  # a run itself needs no statistics

        describe(study, pilot)
        return 0
    if pilot:
        raise InputError("--pilot is for --dry-run.")
    return play(prepare_run(study))


def play(ready: ReadyRun) -> int:
    """Show a run as it goes, and then how it ended. Gives the exit status."""
    study, stop = ready.study, asyncio.Event()
    with console.watching() as progress:
        ended = drive(ready.play(progress, stop), stop)
    console.show_summary(ended.summary)
    if not ended.stopped:
        if len(study.arms) > 1 and not study.shared.no_auto_eval:
            from cooperbench.cli.results import show_deficit  # statistics are slow to load

            show_deficit(ended.summary.run)
        return 1 if ended.only_errors else 0
    console.complain(f"The run stopped early. {ended.stopped}")
    again = " (without --force)" if study.shared.force else ""
    console.say(f"{ended.remaining} episodes are left. The same command{again} resumes it.")
    return INTERRUPTED if ended.stopped == scheduler.INTERRUPTED else 1


def fork(**options: Any) -> int:
    return play(prepare_fork(ForkSpec.of(options)))


def shell(command: Sequence[str], **options: Any) -> int:
    words = command[1:] if command and command[0] == "--" else command
    spec, on_terminal = ShellSpec.of({**options, "command": words}), has_terminal()
    # Without a command, what is piped in is bash's script. A command reads nothing from a pipe,
    # which a scheduler or a test runner may hold open for ever.
    script = b"" if on_terminal or spec.command else sys.stdin.buffer.read()
    result = drive(open_shell(spec, say, on_terminal=on_terminal, stdin=script))
    for stream, output in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        stream.buffer.write(output)
        stream.flush()
    return result.exit_code


def demo(**options: Any) -> int:
    console.show("The agents in this demo are scripted: no model is called.", "bold")
    console.show("The agent loop, the sandboxes, the messages, git and the grading are real.\n")
    logs = LogOptions.of(options).log_dir
    names = itertools.chain(["demo"], (f"demo-{n}" for n in itertools.count(2)))
    run = RunDir.named(logs, next(n for n in names if not (logs / n).exists()))
    script, runtime = Demo(), Runtime(SAMPLE, logs, "local", retries=0)
    work = scheduler.run(
        script.plan(run), runtime, Progress(), grading=Grading(), model_for=script.model_for
    )
    summary = drive(work).summary

    for row in summary.rows:
        if story := script.story(row.folder):
            first, second = row.features
            console.show(f"The team on features {first} and {second} {story}", "bold")
            for said in row.conversation():
                console.show(f"  {said.sender} to {said.to}: {said.message}")
            console.out.print("  ", episode_line(row), "\n", sep="", soft_wrap=True)
    console.show_summary(summary)
    from cooperbench.cli.results import show_deficit  # statistics are slow to load

    show_deficit(run)
    return 1 if summary.tally.errors or summary.tally.ungraded else 0
