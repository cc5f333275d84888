"""The commands that make tasks and subsets. Like `parser`, this imports nothing heavy."""

import argparse
import re
from datetime import UTC, datetime

from cooperbench.cli import flags


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add this group's commands."""
    task = commands.add_parser("task", help="make new tasks from a repository's history")
    actions = task.add_subparsers(required=True, metavar="ACTION")
    _new(actions.add_parser("new", help="make a task from pull requests or commits"))
    _mine(actions.add_parser("mine", help="search a history for tasks"))
    _grow(actions.add_parser("grow", help="have a model add a feature to a task"))

    subset = commands.add_parser("subset", help="draw a subset of a dataset's pairs")
    actions = subset.add_subparsers(required=True, metavar="ACTION")
    _subset(actions.add_parser("new", help="draw a seeded, stratified subset"))


def _new(new: argparse.ArgumentParser) -> None:
    new.set_defaults(handler="authoring:new")
    add = new.add_mutually_exclusive_group().add_argument
    add("--pr", type=flags.positive, nargs="+", metavar="N", help="pull requests, by number")
    add("--range", metavar="A..B", help="the commits after A, up to B")
    add("--commits", nargs="+", metavar="REV", help="commits or merges")
    add = new.add_argument
    add("--base", metavar="REV", help="(default: the commit before the oldest change)")
    add("--id", type=flags.positive, help="the task's id (default: the pull request's number)")
    add("--no-split", action="store_true", help="make one feature of each change")
    _making(new)


def _mine(mine: argparse.ArgumentParser) -> None:
    mine.set_defaults(handler="authoring:mine")
    add = mine.add_argument
    add("--branch", default="HEAD", metavar="REV", help="the history to search (default: HEAD)")
    add("--since", type=_day, metavar="DATE", help="only changes written on or after this day")
    add("--until", type=_day, metavar="DATE", help="only changes begun before this day")
    for name, default, unit, meaning in (
        ("--window", 180, "DAYS", "how far apart a task's changes may be"),
        ("--max-tasks", 10, "N", "stop at this many tasks, earlier searches' included"),
        ("--max-features", 6, "N", "in one task"),
    ):
        meaning += " (default: %(default)s)"
        add(name, type=flags.positive, default=default, metavar=unit, help=meaning)
    add("--dry-run", action="store_true", help="rank the pools with git alone, and write nothing")
    _making(mine)


def _making(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="REPO", help="a path or a git URL")
    add("--name", type=_name, help="the dataset's folder for it (default: <repo>_mined_task)")
    add("-m", "--model", help="a LiteLLM name: it writes descriptions and proposes splits")
    add("--github-api", metavar="URL", help="a GitHub Enterprise server's API")
    add("--no-github", action="store_true", help="use the commits' own text, and only git")
    flags.dataset_dir(parser)
    add = parser.add_argument_group("toolchain (default: by the base commit's files)").add_argument
    add("--language", choices=("python", "go", "node", "rust"))
    add("--image", help="the Dockerfile's FROM image, which must have git and bash")
    add("--install", action="append", default=[], metavar="COMMAND", help="may be repeated")
    add("--test", metavar="COMMAND", help='"$@" in it is the feature\'s test files')
    _working(parser)


def _grow(grow: argparse.ArgumentParser) -> None:
    grow.set_defaults(handler="authoring:grow")
    add = grow.add_argument
    add("-r", "--repo", help="the task's repository, if the dataset has several")
    add("-t", "--task", type=int, help="the task's id, likewise")
    add("-m", "--model", required=True, help="a LiteLLM name")
    add("--attempts", type=flags.positive, default=1, metavar="N", help="(default: 1)")
    add("--step-limit", type=flags.count, default=100, metavar="N", help="(default: 100)")
    flags.dataset_dir(grow)
    _working(grow)


def _working(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-cost", type=_dollars, metavar="USD", help="for all of the model's calls"
    )
    flags.log_dir(parser)
    flags.provider(parser)
    _testing(parser)


def _subset(new: argparse.ArgumentParser) -> None:
    new.set_defaults(handler="subset:new")
    add = new.add_argument
    add("name", help="a name, for <dataset>/subsets/NAME.json, or the path of a .json file")
    add("--pairs", type=flags.positive, required=True, metavar="N", help="how many to draw")
    add("--seed", type=flags.count, default=0, help="(default: 0)")
    add("--validated", action="store_true", help="draw only pairs that pass `validate`")
    flags.selection(new)
    _testing(new)


def _testing(parser: argparse.ArgumentParser) -> None:
    flags.suites(parser, "-c", "--concurrency")
    flags.runtime(parser)


def _day(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date, such as 2025-06-30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _dollars(text: str) -> float:
    if not re.fullmatch(r"\$?[0-9]*\.?[0-9]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of US dollars, such as 2.50")
    return float(text.removeprefix("$"))


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)*", text):  # it becomes part of an image's name
        raise argparse.ArgumentTypeError(f"{text!r} is not a lower-case name, such as my_app")
    return f"{text.removesuffix('_task')}_task"
