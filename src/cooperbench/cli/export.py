"""`export`."""

from argparse import Namespace

from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.facts import names_of, read_runs
from cooperbench.cli import display, reading
from cooperbench.errors import InputError
from cooperbench.records.base import write_json
from cooperbench.report import atif, spreadsheets
from cooperbench.report.tables import counted


def export(args: Namespace) -> int:
    form = reading.format_of(args, {".csv": "csv", ".jsonl": "jsonl"}, "csv")
    if form == "atif":
        return _trajectories(args)
    arms = arms_of(read_runs(reading.runs(args), reading.traits(args)))
    episodes = sorted((each for arm in arms.values() for each in arm), key=lambda e: e.path)
    write = spreadsheets.as_csv if form == "csv" else spreadsheets.as_jsonl
    reading.deliver(write(spreadsheets.episode_rows(episodes)), args.output)
    return 0


def _trajectories(args: Namespace) -> int:
    if not args.output:
        raise InputError("ATIF is one file for each agent. Name a folder for them with -o.")
    runs, seats, written = reading.runs(args), 0, 0
    if names_of(runs) != [run.name for run in runs]:
        raise InputError("Two of the runs have one name. Export them to two folders.")
    for run in runs:
        for episode in run.episodes():
            seats += len(episode.seats)
            folder = args.output / run.name / episode.path.relative_to(run.path)
            for seat, document in atif.trajectories(episode, run.name):
                write_json(folder / f"{seat}.atif.json", document, durable=False)
                written += 1
    if not written:
        raise InputError("These runs hold no trajectories.")
    lacking = f" {counted(seats - written, 'seat')} had no trajectory." * (seats > written)
    display.show(f"Wrote {counted(written, 'file')} under {args.output}.{lacking}")
    return 0
