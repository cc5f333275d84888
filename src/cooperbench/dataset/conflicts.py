"""What a dataset's own report says of which gold patches conflict."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from cooperbench.core.errors import InputError, first_problem
from cooperbench.core.files import read_text
from cooperbench.dataset.catalog import CONFLICT_REPORT


class _Merge(BaseModel):
    repo: str
    task_id: int
    f1: int
    f2: int
    has_conflict: bool | None = None


class _Report(BaseModel):
    all_results: list[_Merge]


def reported_conflicts(dataset: Path) -> dict[tuple[str, int, int, int], bool]:
    """By repository, task and two feature ids, the lower first. Without a report it is empty."""
    if not (file := dataset / CONFLICT_REPORT).exists():
        return {}
    try:
        merges = _Report.model_validate_json(read_text(file)).all_results
    except ValidationError as error:
        raise InputError(f"{file} is damaged: {first_problem(error)}") from None
    return {
        (each.repo, each.task_id, min(each.f1, each.f2), max(each.f1, each.f2)): each.has_conflict
        for each in merges
        if each.has_conflict is not None
    }
