"""The commands that make tasks and subsets. Like `parser`, this imports nothing heavy."""

import argparse

from cooperbench.cli.specs import add_options
from cooperbench.spec.authoring import GrowSpec, MineSpec, NewTaskSpec
from cooperbench.spec.subset import SubsetSpec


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
    new = actions.add_parser("new", help="draw a seeded subset: stratified, or the most precise")
    new.set_defaults(handler="subset:new")
    add_options(new, SubsetSpec)
