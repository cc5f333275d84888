"""Flags that are in no spec, since they concern only the command line or what it prints."""

import argparse
from argparse import ArgumentParser
from pathlib import Path
from typing import Any


class Once(argparse.Action):
    """A flag that has one value. argparse's own action would keep the last of two."""

    def __call__(
        self, parser: ArgumentParser, args: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        value = self.const if self.nargs == 0 else value
        if vars(args).setdefault(f"_first_{self.dest}", value) != value:
            # Without the values, which may be keys.
            raise argparse.ArgumentError(self, "it takes one value, and is given twice")
        setattr(args, self.dest, value)


def json_lines(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print each as a line of JSON")


def json_format(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--json", dest="format", action=Once, nargs=0, const="json", help="short for --format json"
    )


def prepare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--revision",
        help="a full commit hash, a tag, or main for the newest (default: the checked one)",
    )
    parser.add_argument("--force", action="store_true", help="replace the dataset that is there")


def run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--study", type=Path, metavar="FILE", help="a file of arms; flags replace its shared keys")
    add("--dry-run", action="store_true", help="print what would run, can be detected and may cost")
    add(
        "--pilot",
        action="append",
        default=[],
        metavar="RUN",
        help="for --dry-run: estimate from this earlier run",
    )


def evaluate(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--name", help="the run: its name under --log-dir, or its path")


def diagnose(parser: ArgumentParser) -> None:
    parser.add_argument("--summary", action="store_true", help="print only the sums")
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")


def shell(parser: ArgumentParser) -> None:
    # With any other `nargs`, argparse takes a `--` out of the command, or no flag may precede it.
    command = parser.add_argument(
        "command",
        nargs=argparse.PARSER,
        default=(),
        metavar="[-- COMMAND]",
        help="run this in place of a shell, and exit with its status",
    )
    command.required = False


def validate(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def prune(parser: ArgumentParser) -> None:
    parser.add_argument("-r", "--repo", action="append", help="only this repository's")
    parser.add_argument("-t", "--task", type=int, action="append", help="only this task's")


def install(parser: ArgumentParser) -> None:
    parser.add_argument("agents", nargs="+", metavar="AGENT", help="such as claude_code or codex")


def config(parser: ArgumentParser) -> None:
    parser.add_argument("cloud", choices=["gcp"])
    parser.add_argument("--skip-tests", action="store_true", help=argparse.SUPPRESS)


def completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))
