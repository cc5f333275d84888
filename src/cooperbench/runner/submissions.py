"""Read back what an episode's seats submitted."""

from cooperbench.core.errors import InputError
from cooperbench.dataset import patchfile
from cooperbench.grading.collector import SeatHistory
from cooperbench.grading.grader import Submission
from cooperbench.grading.patches import PATCH_LIMIT, read_patch
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir


def read_submission(episode: EpisodeDir, result: EpisodeResult | None, seat: str) -> Submission:
    """A seat's patch and commits. A patch that has lost lines since its episode is an error."""
    file, pack = episode.patch_file(seat), episode.history_file(seat)
    recorded = result.seats.get(seat) if result else None
    saved_lines = recorded.patch_lines if recorded else 0
    if not file.exists():
        # The reference tool may write no file for a seat that made no patch.
        if result and not result.format and not saved_lines:
            return Submission(b"")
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
    return Submission(patch, history, episode.features_of(seat) if episode.assignment else None)


def read_submissions(episode: EpisodeDir, result: EpisodeResult | None) -> list[Submission]:
    return [read_submission(episode, result, seat) for seat in episode.seats]
