"""The commands that read runs. Like `parser`, this imports nothing heavy."""

import argparse
from pathlib import Path

from cooperbench.cli import flags, shell_parser
from cooperbench.cli.specs import add_options
from cooperbench.spec.diagnose import DiagnoseSpec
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

    why = "say why each team failed, with evidence"
    diagnose = commands.add_parser("diagnose", help=why, description=f"{why.capitalize()}.")
    diagnose.set_defaults(handler="diagnose:diagnose")
    add_options(diagnose, DiagnoseSpec)
    diagnose.add_argument("--summary", action="store_true", help="print only the sums")
    diagnose.add_argument("--json", action="store_true", help="print everything, as JSON")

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
