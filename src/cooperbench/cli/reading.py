"""What the commands that read runs share: their inputs, and where their output goes."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from cooperbench.analysis.traits import Traits
from cooperbench.dataset.catalog import Dataset
from cooperbench.errors import InputError
from cooperbench.files import write_atomically
from cooperbench.records.rundir import RunDir
from cooperbench.report import console
from cooperbench.report.formats import print_table
from cooperbench.report.tables import ReportTable


def runs(args: Namespace) -> list[RunDir]:
    return [RunDir.existing(args.log_dir, name) for name in args.runs]


def traits(args: Namespace) -> Traits:
    """A dataset that was named must be there. The usual one may be absent."""
    return Traits(Dataset(args.dataset_dir).path if args.dataset_dir else Path("dataset"))


def format_of(args: Namespace, suffixes: Mapping[str, str], usual: str) -> str:
    if args.format or not args.output:
        return args.format or usual
    if (found := suffixes.get(args.output.suffix.lower())) is None:
        raise InputError(f"End {args.output} in {', '.join(suffixes)}, or give --format.")
    return found


def deliver(text: str, output: Path | None) -> None:
    data = text.encode(errors="backslashreplace")
    if output is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    elif output.exists() and not output.is_file():  # such as /dev/stdout, never to be replaced
        output.write_bytes(data)
    else:
        write_atomically(output.resolve(), data)
        console.say(f"Wrote {output}")


def show_table(content: ReportTable) -> None:
    print_table(console.out, content)
