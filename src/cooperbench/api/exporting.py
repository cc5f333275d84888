"""`export`: runs as a table of episodes, trajectories, conversations to train on, or a bundle."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Unpack

from cooperbench.analysis.audit import audit
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.table import Scope, names_of, rows_of
from cooperbench.api import keywords, reading
from cooperbench.api.calling import StrPath, spec_of, with_keywords
from cooperbench.api.reading import ArmOptions
from cooperbench.core.errors import InputError
from cooperbench.core.files import write_atomically
from cooperbench.core.text import counted
from cooperbench.records import bundle
from cooperbench.records.base import write_json
from cooperbench.records.episodes import Episode
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.options import option
from cooperbench.report import spreadsheets, trajectories

ExportFormat = Literal["csv", "jsonl", "atif", "sft", "bundle"]


class ExportSpec(ArmOptions):
    format: ExportFormat | None = option(
        None, "(default: by -o's suffix, else csv)", group="output"
    )
    output: Path | None = option(None, "a file, or a folder for atif", "-o", "PATH", group="output")
    keep: trajectories.Keep | None = option(
        None,
        "for sft: the seats whose team passed (default), whose patch passed alone, or all",
        group="output",
    )
    transcripts: bool = option(
        False, "put trajectories, messages and test output in a bundle", group="output"
    )


_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", bundle.SUFFIX: "bundle"}


@dataclass(frozen=True)
class Export:
    format: str
    episodes: int
    files: list[Path] = field(default_factory=list)  # that were written
    rows: list[dict[str, object]] = field(default_factory=list, repr=False)  # of a table, or of sft
    sha256: str | None = None  # of a bundle
    warnings: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The rows as CSV or JSONL."""
        if self.format in ("jsonl", "sft"):
            return "".join(json.dumps(row) + "\n" for row in self.rows)
        return spreadsheets.as_csv(self.rows)


@with_keywords
def export(*runs: StrPath, **options: Unpack[keywords.Export]) -> Export:
    """What `cooperbench export` does. `rows` come back whether or not they are written."""
    spec = spec_of(ExportSpec, options, runs=runs)
    form = reading.format_of(spec.format, spec.output, _SUFFIXES, "csv")
    if spec.transcripts and form != "bundle":
        raise InputError("--transcripts is for --format bundle.")
    if spec.keep and form != "sft":
        raise InputError("--keep is for --format sft.")
    found, scope = reading.runs_and_scope(spec)
    if form in ("csv", "jsonl"):
        rows = rows_of(scope.read(found))
        return _written(Export(form, len(rows), rows=rows), spec.output)
    if spec.arm or spec.as_logged:
        raise InputError(f"--arm and --as-logged are for tables and reports, not --format {form}.")
    if names_of(found) != [run.name for run in found]:
        raise InputError("Two of the runs have one name. Export them one by one.")
    write = {"atif": _trajectories, "sft": _conversations, "bundle": _bundle}[form]
    return write(spec, found, scope)


def _written(found: Export, output: Path | None) -> Export:
    if output:
        reading.write_text(output, found.text)
        found.files.append(output)
    return found


def _conversations(spec: ExportSpec, runs: Sequence[RunDir], scope: Scope) -> Export:
    keep, selected = spec.keep or "passed", scope.read(runs)
    chosen = [each for each in selected if not _is_suspect(each)]
    suspect = len(selected) - len(chosen)
    warnings = [f"Left out as suspect: {counted(suspect, 'episode')}."] if suspect else []
    seats: list[trajectories.SeatRows] = []
    episodes, taken = 0, set[Path]()
    for episode in chosen:
        # One build of a feature serves every pair that has it.
        builds = dict(zip(episode.seats, (b.path for b in episode.folder.builds()), strict=False))
        new = [e for e in trajectories.seats_of(episode, keep) if builds.get(e.seat) not in taken]
        taken.update(builds[each.seat] for each in new if builds)
        seats += new
        episodes += bool(new)
    if not seats:
        advice = (
            "" if keep == "all" else " --keep all also takes those that failed or are ungraded."
        )
        raise InputError(
            f"No seat of the {counted(len(chosen), 'episode')} has a model's replies and "
            f"meets --keep {keep}.{advice} {' '.join(warnings)}".strip()
        )
    if count := sum(each.lacks_tools for each in seats):
        warnings.append(f"The logs of {counted(count, 'seat')} hold no tool schemas.")
    if count := sum(each.hides_compaction for each in seats):
        warnings.append(
            f"The logs of {counted(count, 'seat')} do not say what a compaction kept, so their "
            "rows are not just what the model saw."
        )
    rows = [row for each in seats for row in each.rows]
    return _written(Export("sft", episodes, rows=rows, warnings=warnings), spec.output)


def _is_suspect(episode: Episode) -> bool:
    """It is audited now, since `diagnose` may never have read it."""
    found = audit(EpisodeRecord(episode.folder))
    return bool(episode.suspect or (found and found.marks))


def _trajectories(spec: ExportSpec, runs: Sequence[RunDir], scope: Scope) -> Export:
    if not spec.output:
        raise InputError("ATIF is one file for each agent. Name a folder for them with -o.")
    chosen, roots, files = scope.read(runs), {run.name: run.path for run in runs}, []
    for episode in chosen:
        folder = spec.output / episode.run / episode.folder.path.relative_to(roots[episode.run])
        for seat, document in trajectories.in_atif(episode):
            write_json(file := folder / f"{seat}.atif.json", document, durable=False)
            files.append(file)
    if not files:
        raise InputError("These runs hold no trajectories.")
    lacking = sum(len(episode.folder.played()) for episode in chosen) - len(files)
    warnings = [f"{counted(lacking, 'seat')} had no trajectory."] if lacking else []
    return Export("atif", len(chosen), files, warnings=warnings)


def _bundle(spec: ExportSpec, runs: Sequence[RunDir], scope: Scope) -> Export:
    if scope.selection:
        raise InputError("A bundle holds whole runs. Its reader can select from it.")
    if not spec.output and len(runs) > 1:
        raise InputError("Name the bundle of these runs with -o FILE.zip.")
    output = spec.output or Path(runs[0].name + bundle.SUFFIX)
    if output.exists() and not output.is_file():
        raise InputError(f"A bundle is one file, and {output} is not a file.")
    packed = bundle.pack(runs, transcripts=spec.transcripts)
    write_atomically(output.resolve(), packed.archive)
    return Export(
        "bundle",
        sum(run.episodes for run in packed.manifest.runs),
        [output],
        sha256=hashlib.sha256(packed.archive).hexdigest(),
        warnings=packed.warnings,
    )
