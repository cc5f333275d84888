"""The commands that read runs. Like `parser`, this imports nothing heavy."""

import argparse

from cooperbench.cli import shell_parser
from cooperbench.cli.specs import add_options
from cooperbench.spec.diagnose import DiagnoseSpec
from cooperbench.spec.export import ExportSpec
from cooperbench.spec.reports import CompareSpec, ReportSpec
from cooperbench.spec.view import ViewSpec


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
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

    what = "write runs as a table of episodes, as trajectories, or as a bundle"
    export = commands.add_parser("export", help=what, description=f"{what.capitalize()}.")
    export.set_defaults(handler="export:export")
    add_options(export, ExportSpec)
