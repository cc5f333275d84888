"""What is handed in for grading: an episode's patches, or those that another system made."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cooperbench.core.errors import InputError, first_problem
from cooperbench.core.files import digest, read_lines
from cooperbench.dataset import patchfile
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading.patches import PATCH_LIMIT, read_patch
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir

LINE_LIMIT = 256 << 20
_CHECKED_BYTES = 1 << 16  # of each patch file, before any is graded


@dataclass(frozen=True)
class SeatHistory:
    """The commits under a seat's working tree, and a pack that holds them."""

    parents: Sequence[str] = ()
    pack: bytes = b""


@dataclass(frozen=True)
class Submission:
    patch: bytes
    history: SeatHistory = field(default_factory=SeatHistory)
    features: tuple[int, ...] | None = None  # its seat's. None: one each, or all for a lone patch
    seat: str | None = None  # None: it is named by its place


def fingerprint(submissions: Sequence[Submission]) -> str:
    return digest(*(submission.patch for submission in submissions))


def read_submission(episode: EpisodeDir, result: EpisodeResult | None, seat: str) -> Submission:
    """A seat's patch and commits. A patch that has lost lines since its episode is an error."""
    file, pack = episode.patch_file(seat), episode.history_file(seat)
    recorded = result.seats.get(seat) if result else None
    saved_lines = recorded.patch_lines if recorded else 0
    if not file.exists():
        # The reference tool may write no file for a seat that made no patch.
        if result and not result.format and not saved_lines:
            return Submission(b"", seat=seat)
        raise InputError(f"{file} is missing.")
    patch = read_patch(file)
    lines = len(patchfile.normalize(patch).decode(errors="replace").splitlines())
    if lines < saved_lines and len(patch) <= PATCH_LIMIT:
        raise InputError(
            f"{file} is damaged: it has {lines:,} of the {saved_lines:,} lines that its episode "
            "saved. To grade a patch of your own, use `cooperbench grade`."
        )
    parents = recorded.parents if recorded else []
    history = SeatHistory(parents, pack.read_bytes() if pack.exists() else b"")
    return Submission(
        patch, history, episode.features_of(seat) if episode.assignment else None, seat
    )


def read_submissions(episode: EpisodeDir, result: EpisodeResult | None) -> list[Submission]:
    """What an episode submitted. Every verdict and reward on an episode starts from this."""
    places = episode.submitted(result)
    found = [read_submission(at, at.result() if at.stage else result, seat) for at, seat in places]
    if len({seat for _, seat in places}) == len(places):
        return found
    names = (stage.full_name(seat) for stage, seat in places)
    return [replace(each, seat=name) for each, name in zip(found, names, strict=True)]


@dataclass(frozen=True)
class Entry:
    """Patches for a pair, with no episode behind them."""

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

    def read(self) -> list[Submission]:
        return [Submission(read_patch(p) if isinstance(p, Path) else p) for p in self.patches]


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
