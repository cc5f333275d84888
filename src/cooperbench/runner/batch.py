"""Grade patches that some other system made, with no run folder."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cooperbench.agents.models.protocol import Model
from cooperbench.core.errors import InputError, first_problem
from cooperbench.core.files import read_lines
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import Submission
from cooperbench.grading.patches import read_patch
from cooperbench.records.base import now
from cooperbench.records.events import EventLog
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.dispatch import open_grader
from cooperbench.runner.evaluation import Evaluator
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime, for_each

LINE_LIMIT = 256 << 20
_CHECKED_BYTES = 1 << 16  # of each patch file, before any is graded


@dataclass(frozen=True)
class Entry:
    pair: Pair
    patches: Sequence[Path | bytes]  # one for all features, or one for each by ascending id
    id: str | int | None = None

    @classmethod
    def of(
        cls,
        task: Task,
        features: Sequence[int],
        patches: Sequence[Path | bytes],
        id: str | int | None = None,
    ) -> "Entry":
        """`patches` follow the order of `features`, whatever that is."""
        if len(features) < 2:
            raise InputError(f"A pair needs two features or more, not {list(features)}.")
        if len(patches) not in (1, len(features)):
            raise InputError(
                f"Give one patch for all features, or {len(features)}, one for each. "
                f"There are {len(patches)}."
            )
        for file in (each for each in patches if isinstance(each, Path)):
            if not file.exists():
                raise InputError(f"There is no file {file}.")
            if file.is_file():  # a pipe can be read only once
                read_patch(file, _CHECKED_BYTES)
        pair = task.pair(features)
        if len(patches) > 1:
            patches = [patches[features.index(feature)] for feature in pair.ids]
        return cls(pair, patches, id)


class _Line(BaseModel):
    repo: str
    task_id: int
    features: list[int]
    patches: list[str | None] = []
    patch_files: list[Path] = []
    id: str | int | None = None


def read_batch(path: Path, dataset: Dataset) -> list[Entry]:
    """Every line is checked before any is graded. Files are named relative to `path`."""
    entries = []
    for number, text in read_lines(path, LINE_LIMIT):
        if not text.strip():
            continue
        try:
            line = _Line.model_validate_json(text)
            if bool(line.patches) == bool(line.patch_files):
                raise InputError("Give either `patches` or `patch_files`.")
            patches: list[Path | bytes] = [path.parent / file for file in line.patch_files]
            patches += [(patch or "").encode() for patch in line.patches]
            task = dataset.task(line.repo, line.task_id)
            entries.append(Entry.of(task, line.features, patches, line.id))
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {first_problem(error)}") from None
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    if not entries:
        raise InputError(f"{path} is empty.")
    return entries


async def grade_all(
    entries: Sequence[Entry],
    runtime: Runtime,
    grading: Grading,
    progress: Progress,
    report: Callable[[Entry, Evaluation], None],
    resolver_model: Model | None = None,
) -> None:
    """Report each evaluation in the order of `entries`, as soon as those before it are known."""
    logs = runtime.log_dir / "resolver" / now().replace(":", "-")
    if resolver_model:
        logs.mkdir(parents=True)
        progress.say(f"The resolver's calls are logged in {logs}.")
    ready: dict[int, Evaluation] = {}
    reported = 0
    async with open_grader(runtime, grading, progress.say) as grader:
        evaluator = Evaluator(grader, progress.account, runtime.retries, resolver_model)

        async def grade(position: int) -> None:
            nonlocal reported
            entry = entries[position]
            patches = [
                await asyncio.to_thread(read_patch, each) if isinstance(each, Path) else each
                for each in entry.patches
            ]
            log = EventLog(logs / f"{position + 1}.jsonl")
            ready[position] = await evaluator.verdict(
                entry.pair, list(map(Submission, patches)), log
            )
            while reported in ready:
                report(entries[reported], ready.pop(reported))
                reported += 1

        await for_each(range(len(entries)), grade, grading.workers * 3)
