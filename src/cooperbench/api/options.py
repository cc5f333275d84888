"""The names of each call's options, as dictionary types. The specs declare and check them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from cooperbench.core.errors import InputError
from cooperbench.dataset.tasks import Pair
from cooperbench.records.spec.grading import EvalSpec, GradeSpec
from cooperbench.records.spec.options import Spec
from cooperbench.records.spec.run import RunSpec

StrPath = str | os.PathLike[str]


def options_type(name: str, spec: type[Spec], **more: object) -> Any:
    fields = {key: field.annotation for key, field in spec.model_fields.items()}
    return TypedDict(name, fields | more, total=False)  # type: ignore[operator]


if TYPE_CHECKING:
    RunOptions = dict[str, Any]
    EvaluateOptions = dict[str, Any]
    GradeOptions = dict[str, Any]
else:
    RunOptions = options_type("RunOptions", RunSpec)
    EvaluateOptions = options_type("EvaluateOptions", EvalSpec)
    GradeOptions = options_type("GradeOptions", GradeSpec)


def with_pairs(options: Mapping[str, Any], pairs: Iterable[Pair | str] | None) -> dict[str, Any]:
    """The options that select these pairs, or their labels, from their own dataset."""
    if pairs is None:
        return dict(options)
    if not (chosen := list(pairs)):
        raise InputError("There are no pairs.")
    labels = [each.label if isinstance(each, Pair) else each for each in chosen]
    folder = dataset_of([e for e in chosen if isinstance(e, Pair)], options.get("dataset_dir"))
    return {**options, "pairs": labels, "dataset_dir": folder}


def dataset_of(pairs: Iterable[Pair], named: StrPath | None = None) -> Path | None:
    datasets = {pair.task.dataset_dir for pair in pairs}
    if named:
        datasets.add(Path(named).resolve())
    if len(datasets) > 1:
        raise InputError(f"Use one dataset, not {' and '.join(sorted(map(str, datasets)))}.")
    return next(iter(datasets), None)
