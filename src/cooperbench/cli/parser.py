"""Every command and flag. This imports nothing heavy, so `--help` is quick."""

import argparse
from pathlib import Path

from cooperbench import __version__
from cooperbench.cli import analysis_parser, authoring_parser, flags
from cooperbench.cli.specs import add_options
from cooperbench.spec.doctor import DoctorSpec
from cooperbench.spec.fork import ForkSpec
from cooperbench.spec.grading import (
    BuildSpec,
    EvalSpec,
    GradeSpec,
    PatchSelection,
    TasksSpec,
    ValidateSpec,
)
from cooperbench.spec.groups import DatasetOptions, LogOptions
from cooperbench.spec.run import RunSpec
from cooperbench.spec.swap import SwapSpec


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cooperbench", description="Measure how well coding agents work as teammates."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.set_defaults(handler=handler)
        return sub

    demo = command(
        "demo", "demo:demo", "run scripted teams on a bundled task, with no key or network"
    )
    add_options(demo, LogOptions)

    prepare = command("prepare", "dataset:prepare", "download the official dataset")
    add_options(prepare, DatasetOptions)
    prepare.add_argument("--revision", help="a commit, tag or branch (default: the newest)")
    prepare.add_argument("--force", action="store_true", help="replace the dataset that is there")

    tasks = command("tasks", "dataset:tasks", "list the selected tasks")
    add_options(tasks, TasksSpec)
    flags.json(tasks, "one JSON object for each pair, a line each")

    run = command("run", "run:run", "run agents on the selected pairs, and grade them")
    add = run.add_argument
    add(
        "--study",
        type=Path,
        metavar="FILE",
        help="a YAML file of arms; flags replace its shared keys",
    )
    add("--dry-run", action="store_true", help="print what would run, can be detected and may cost")
    add(
        "--pilot",
        action="append",
        default=[],
        metavar="RUN",
        help="for --dry-run: estimate from this earlier run",
    )
    add_options(run, RunSpec)
    add_options(command("fork", "fork:fork", "play an episode on from a step, changed"), ForkSpec)

    evaluate = command(
        "eval", "grading:evaluate", "grade a run's episodes, ours or the reference's"
    )
    evaluate.add_argument("-n", "--name", help="the run: its name under --log-dir, or its path")
    add_options(evaluate, EvalSpec)

    grade = command("grade", "grading:grade", "grade patch files from any system")
    flags.json(grade, "each evaluation as a line of JSON")
    add_options(grade, PatchSelection)
    add_options(grade, GradeSpec)

    swap = command("swap", "swap:swap", "grade each seat with its partner from other repeats")
    add_options(swap, SwapSpec)

    validate = command("validate", "validate:validate", "find defects in tasks by running them")
    flags.json(validate, "the findings as JSON")
    add_options(validate, ValidateSpec)

    doctor = command("doctor", "doctor:doctor", "check this machine, and say how to fix it")
    add_options(doctor, DoctorSpec)

    _env(commands.add_parser("env", help="build, list and prune task environments"))
    install = command("install", "run:install", "install agent programs ahead of a run")
    install.add_argument("agents", nargs="+", metavar="AGENT", help="such as claude_code or codex")
    config = command("config", "cluster:config", "say how to run on Google Cloud")
    config.add_argument("cloud", choices=["gcp"])
    config.add_argument("--skip-tests", action="store_true", help=argparse.SUPPRESS)
    analysis_parser.add_commands(commands)
    authoring_parser.add_commands(commands)
    completion = command("completion", "completion:completion", "print a shell's completion script")
    completion.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))
    return parser


def _env(env: argparse.ArgumentParser) -> None:
    actions = env.add_subparsers(required=True, metavar="ACTION")
    build = actions.add_parser("build", help="build environments, and run their gold patches")
    build.set_defaults(handler="env:build")
    add_options(build, BuildSpec)

    listing = actions.add_parser("list", help="list the environments on this machine")
    listing.set_defaults(handler="env:list_all")
    flags.json(listing, "one JSON object for each, a line each")

    prune = actions.add_parser("prune", help="remove the environments that are not in use")
    prune.set_defaults(handler="env:prune")
    prune.add_argument("-r", "--repo", help="only this repository's")
    prune.add_argument("-t", "--task", type=int, help="only this task's")
