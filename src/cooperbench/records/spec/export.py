"""The options of `export`."""

from pathlib import Path
from typing import Annotated, Literal

from cooperbench.records.spec.options import Option
from cooperbench.records.spec.reports import ArmOptions

ExportFormat = Literal["csv", "jsonl", "atif", "sft", "bundle"]
Keep = Literal["passed", "own-tests", "all"]


class ExportSpec(ArmOptions):
    format: Annotated[
        ExportFormat | None, Option("(default: by -o's suffix, else csv)", group="output")
    ] = None
    output: Annotated[
        Path | None, Option("a file, or a folder for atif", "-o", "PATH", group="output")
    ] = None
    keep: Annotated[
        Keep | None,
        Option(
            "for sft: the seats whose team passed (default), whose patch passed alone, or all",
            group="output",
        ),
    ] = None
    transcripts: Annotated[
        bool, Option("put trajectories, messages and test output in a bundle", group="output")
    ] = False
