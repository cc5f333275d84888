"""`export`."""

from argparse import Namespace

from cooperbench.cli.specs import spec_of
from cooperbench.operations import export as operation
from cooperbench.records.spec.export import ExportSpec
from cooperbench.report import console
from cooperbench.report.tables import counted


def export(args: Namespace) -> int:
    spec = spec_of(args, ExportSpec)
    found = operation.export(spec)
    for warning in found.warnings:
        console.complain(f"Warning: {warning}")
    if found.format == "bundle":
        (file,) = found.files
        size = f"{counted(found.episodes, 'episode')}, {file.stat().st_size / 1000:,.0f} KB"
        console.show(f"Wrote {file}: {size}. SHA-256: {found.sha256}")
    elif found.format == "atif":
        console.show(f"Wrote {counted(len(found.files), 'file')} under {spec.output}.")
    elif found.format == "sft" and spec.output:
        rows, episodes = (
            counted(len(found.rows), "conversation"),
            counted(found.episodes, "episode"),
        )
        console.show(f"Wrote {spec.output}: {rows} from {episodes}.")
    elif spec.output:
        console.say(f"Wrote {spec.output}")
    else:
        console.print_text(found.text)
    return 0
