"""`report`, `compare`, `export` and `view`."""

import contextlib
import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cooperbench import api
from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.contrasts import name_of
from cooperbench.analysis.deficit import Baselines
from cooperbench.analysis.estimates import Difference
from cooperbench.analysis.study import Comparison, Study
from cooperbench.analysis.table import Scope
from cooperbench.api.forking import trust_needed
from cooperbench.api.reading import runs_option
from cooperbench.api.reporting import AnalysisOptions, CompareSpec, ReportSpec
from cooperbench.core.text import counted
from cooperbench.records.locate import runs_named
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.groups import LogOptions
from cooperbench.records.spec.options import Count, Name, Several, option
from cooperbench.report import console, formats
from cooperbench.report.answer import deficit_line
from cooperbench.report.document import document_of
from cooperbench.report.viewer.server import Server, ViewerFiles


class ViewSpec(LogOptions):
    """Which runs to open in a browser, and how to deliver them."""

    runs: Several[Name] = runs_option(...)
    export: Path | None = option(None, "write static files, and end", metavar="DIR")
    port: Count = option(0, "(default: any free one)")
    no_browser: bool = option(False, "only print the address")


def report(runs: Sequence[str] = (), **options: Any) -> int:
    _show(ReportSpec.of(options), api.report(*runs, **options))
    return 0


def compare(**options: Any) -> int:
    _show(CompareSpec.of(options), api.compare(**options))
    return 0


def show_deficit(run: RunDir) -> None:
    """A line for each team that has graded solo episodes beside it."""
    if not run.episodes():
        return
    baselines = Baselines.of(arms_of(Scope().read([run])))
    for team, match in baselines.matches.items():
        console.show(deficit_line(team, name_of(match.first), Difference.of(match)), "bold")
    for warning in baselines.warnings:
        console.show(warning, "yellow")


def _show(spec: AnalysisOptions, found: Study | Comparison) -> None:
    if spec.form == "terminal" and not spec.output:
        formats.print_document(console.out, document_of(found))
    else:
        for warning in found.warnings:
            console.complain(f"Warning: {warning}")
        if not spec.output:
            console.print_text(formats.text_of(found, spec.form, spec.figure_width))
    if spec.output and spec.output.is_file():
        console.say(f"Wrote {spec.output}")
    if spec.figures:
        console.say(f"Wrote the figures and tables in {spec.figures}")


def export(runs: Sequence[str] = (), **options: Any) -> int:
    found, output = api.export(*runs, **options), options.get("output")
    for warning in found.warnings:
        console.complain(f"Warning: {warning}")
    if found.format == "bundle":
        (file,) = found.files
        size = f"{counted(found.episodes, 'episode')}, {file.stat().st_size / 1000:,.0f} KB"
        console.show(f"Wrote {file}: {size}. SHA-256: {found.sha256}")
    elif found.format == "atif":
        console.show(f"Wrote {counted(len(found.files), 'file')} under {output}.")
    elif found.format == "sft" and output:
        rows, episodes = (
            counted(len(found.rows), "conversation"),
            counted(found.episodes, "episode"),
        )
        console.show(f"Wrote {output}: {rows} from {episodes}.")
    elif output:
        console.say(f"Wrote {output}")
    else:
        console.print_text(found.text)
    return 0


def view(**options: Any) -> int:
    spec = ViewSpec.of(options)
    runs = runs_named(spec.runs, spec.log_dir)  # a bad run is refused here
    files = ViewerFiles(runs, trust_needed)
    if spec.export:
        files.export(spec.export)
        console.show(f"Open {spec.export / 'index.html'}")
        return 0
    with Server(files, spec.port) as server, contextlib.suppress(KeyboardInterrupt):
        console.show(server.url)
        console.say("The page follows the run. Press Ctrl-C to stop serving it.")
        if not spec.no_browser:  # in a thread, since some browsers return only when they close
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
    return 0
