"""The spec of `shell`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import model_validator

from cooperbench.records.spec.groups import DatasetOptions, LogOptions, SandboxOptions
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.values import Count, Several


class ShellSpec(SandboxOptions, DatasetOptions, LogOptions):
    """Which of an episode's trees to open, and what to run in it."""

    episode: Annotated[
        Path,
        Option("its folder, here or under --log-dir", metavar="EPISODE", positional=True),
    ]
    command: Annotated[Several[str], Option("a program and its arguments", flag=False)] = ()
    seat: Annotated[str | None, Option("whose tree, or whose steps (default: the first)")] = None
    step: Annotated[
        Count | None, Option("the tree after the seat's Nth step (default: its end)", metavar="N")
    ] = None
    merged: Annotated[bool, Option("all seats' work merged, with its conflict markers")] = False
    union: Annotated[bool, Option("as --merged, but keep both sides of each conflict")] = False
    tests: Annotated[Count | None, Option("add this feature's hidden tests", metavar="FEATURE")] = (
        None
    )

    @model_validator(mode="after")
    def _one_tree(self) -> Self:
        if (self.merged or self.union) and self.seat and self.step is None:
            raise ValueError("A merged tree is no one seat's. Leave out --seat, or add --step.")
        return self
