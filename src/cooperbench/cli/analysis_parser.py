"""The commands that read runs. Like `parser`, this imports nothing heavy."""

import argparse
from pathlib import Path

from cooperbench.cli import flags, shell_parser
from cooperbench.cli.specs import add_options
from cooperbench.spec.view import ViewSpec

_RUN = "a run's name under --log-dir, or its path"


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.set_defaults(handler=handler)
        flags.log_dir(sub)
        return sub

    report = command("report", "report:report", "measure the coordination deficit of runs")
    report.add_argument("runs", nargs="+", metavar="RUN", help=_RUN)
    _output(report)
    _dataset(report)

    compare = command("compare", "report:compare", "compare two runs, pair by pair")
    compare.add_argument("a", metavar="A", help=_RUN)
    compare.add_argument("b", metavar="B", help="another; the difference is B minus A")
    _output(compare)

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


def _output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--complete", action="store_true", help="keep only the pairs graded in every run")
    add(
        "--format",
        choices=("terminal", "json", "csv", "markdown", "html"),
        help="(default: by -o's suffix, else terminal)",
    )
    add("--json", dest="format", action="store_const", const="json", help="short for --format json")
    add("-o", "--output", type=Path, metavar="FILE", help="write here, and not to standard output")


def _dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset-dir",
        type=Path,
        help="for languages and gold conflicts (default: ./dataset, if it is there)",
    )
