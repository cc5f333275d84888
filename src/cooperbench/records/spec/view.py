"""The spec of `view`."""

from pathlib import Path
from typing import Annotated

from cooperbench.records.spec.groups import LogOptions
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.values import Count, Name, Several


class ViewSpec(LogOptions):
    """Which runs to open in a browser, and how to deliver them."""

    runs: Annotated[
        Several[Name],
        Option(
            "a run's name under --log-dir, its path, a glob, a folder of runs or a bundle",
            metavar="RUN",
            positional=True,
            repeatable=True,
            logistics=True,
        ),
    ]
    export: Annotated[
        Path | None, Option("write static files, and end", metavar="DIR", logistics=True)
    ] = None
    port: Annotated[Count, Option("(default: any free one)", logistics=True)] = 0
    no_browser: Annotated[bool, Option("only print the address", logistics=True)] = False
