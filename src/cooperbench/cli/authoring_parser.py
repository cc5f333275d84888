"""The commands that make tasks and subsets. Like `parser`, this imports nothing heavy."""

import argparse

from cooperbench.cli import flags
from cooperbench.cli.specs import add_options
from cooperbench.spec.authoring import GrowSpec, MineSpec, NewTaskSpec


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add this group's commands."""
    task = commands.add_parser("task", help="make new tasks from a repository's history")
    actions = task.add_subparsers(required=True, metavar="ACTION")
    for name, spec, summary in (
        ("new", NewTaskSpec, "make a task from pull requests or commits"),
        ("mine", MineSpec, "search a history for tasks"),
        ("grow", GrowSpec, "have a model add a feature to a task"),
    ):
        action = actions.add_parser(name, help=summary)
        action.set_defaults(handler=f"authoring:{name}")
        add_options(action, spec)

    subset = commands.add_parser("subset", help="draw a subset of a dataset's pairs")
    actions = subset.add_subparsers(required=True, metavar="ACTION")
    _subset(actions.add_parser("new", help="draw a seeded, stratified subset"))


def _subset(new: argparse.ArgumentParser) -> None:
    new.set_defaults(handler="subset:new")
    add = new.add_argument
    add("name", help="a name, for <dataset>/subsets/NAME.json, or the path of a .json file")
    add("--pairs", type=flags.positive, required=True, metavar="N", help="how many to draw")
    add("--seed", type=flags.count, default=0, help="(default: 0)")
    add("--validated", action="store_true", help="draw only pairs that pass `validate`")
    flags.selection(new)
    flags.suites(new, "-c", "--concurrency")
    flags.runtime(new)
