"""The commands that read runs. Like `parser`, this imports nothing heavy."""

import argparse
from pathlib import Path

from cooperbench.cli import flags, shell_parser
from cooperbench.cli.specs import add_options
from cooperbench.spec.reports import CompareSpec, ReportSpec
from cooperbench.spec.view import ViewSpec

_RUN = "a run's name under --log-dir, or its path"


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.set_defaults(handler=handler)
        flags.log_dir(sub)
        return sub

    for name, spec, summary in (
        ("report", ReportSpec, "measure the coordination deficit of runs, and compare their arms"),
        ("compare", CompareSpec, "compare two runs, or two sets of runs, pair by pair"),
    ):
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.set_defaults(handler=f"report:{name}")
        add_options(sub, spec)
        sub.add_argument(
            "--json",
            dest="format",
            action="store_const",
            const="json",
            help="short for --format json",
        )

    diagnose = command("diagnose", "diagnose:diagnose", "say why each team failed, with evidence")
    diagnose.add_argument("run", metavar="RUN", help=_RUN)
    diagnose.add_argument("--summary", action="store_true", help="print only the sums")
    flags.json(diagnose, "the sums and every diagnosis as JSON")
    add = diagnose.add_argument_group("judge").add_argument
    add("--judge", metavar="MODEL", help="add this model's reading of each failure")
    add("--max-cost", type=float, metavar="USD", help="stop asking it past this sum")
    add("-c", "--concurrency", type=flags.positive, default=8, help="calls at once (default: 8)")
    flags.provider(diagnose)

    shell_parser.add_command(commands)

    view = commands.add_parser(
        "view", help="open runs in a browser", description="Open runs in a browser."
    )
    view.set_defaults(handler="view:view")
    add_options(view, ViewSpec)

    export = command("export", "export:export", "write episodes as a table, or ATIF trajectories")
    export.add_argument("runs", nargs="+", metavar="RUN", help=_RUN)
    export.add_argument(
        "--format", choices=("csv", "jsonl", "atif"), help="(default: by -o's suffix, else csv)"
    )
    export.add_argument(
        "-o", "--output", type=Path, metavar="PATH", help="a file, or a folder for atif"
    )
    _dataset(export)


def _dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset-dir",
        type=Path,
        help="for languages and gold conflicts (default: ./dataset, if it is there)",
    )
