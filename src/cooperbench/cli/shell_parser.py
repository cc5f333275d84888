"""The `shell` command's arguments. Like `parser`, this imports nothing heavy."""

import argparse

from cooperbench.cli.specs import add_options
from cooperbench.spec.shell import ShellSpec


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "open a sandbox on an episode's tree"
    shell = commands.add_parser("shell", help=summary, description=f"{summary.capitalize()}.")
    shell.set_defaults(handler="shell:shell")
    add_options(shell, ShellSpec)
    # With any other `nargs`, argparse takes a `--` out of the command, or no flag may precede it.
    command = shell.add_argument(
        "command",
        nargs=argparse.PARSER,
        default=(),
        metavar="[-- COMMAND]",
        help="run this in place of a shell, and exit with its status",
    )
    command.required = False
