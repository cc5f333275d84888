"""Runs as tables, trajectories, conversations and bundles."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

from cooperbench.api.reports import Runs, StrPath
from cooperbench.operations import export as operation
from cooperbench.operations.export import Export
from cooperbench.operations.process import prepare_process
from cooperbench.records.spec.export import ExportFormat, ExportSpec, Keep


class ExportOptions(TypedDict, total=False):
    """The command's long flags, with `_` for `-`."""

    format: ExportFormat | None
    output: StrPath | None
    keep: Keep | None
    transcripts: bool
    log_dir: StrPath
    dataset_dir: StrPath | None
    subset: StrPath | None
    repo: str | Sequence[str] | None
    task: int | Sequence[int] | None
    features: Sequence[int] | None
    arm: Mapping[str, Runs]
    as_logged: bool


def export(*runs: StrPath, **options: Unpack[ExportOptions]) -> Export:
    """What `cooperbench export` does. `rows` come back whether or not they are written."""
    prepare_process()  # the keys in ./.env are among those that a bundle must not hold
    return operation.export(ExportSpec.of({"runs": runs, **options}))
