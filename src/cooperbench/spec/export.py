"""The options of `export`."""

from pathlib import Path
from typing import Annotated, Literal

from cooperbench.spec.options import Option
from cooperbench.spec.reports import ArmOptions

ExportFormat = Literal["csv", "jsonl", "atif", "bundle"]


class ExportSpec(ArmOptions):
    format: Annotated[
        ExportFormat | None, Option("(default: by -o's suffix, else csv)", group="output")
    ] = None
    output: Annotated[
        Path | None, Option("a file, or a folder for atif", "-o", "PATH", group="output")
    ] = None
    transcripts: Annotated[
        bool, Option("put trajectories, messages and test output in a bundle", group="output")
    ] = False
