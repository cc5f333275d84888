"""An episode's steps, messages and patches, and quotes of them. Each file is read once, at need."""

import json
from functools import cached_property

from cooperbench.analysis.diagnosis.blame import (
    Blame,
    StepEdit,
    blame_of,
    called_edits,
    journalled_edits,
)
from cooperbench.analysis.diagnosis.diffs import Collision, LineChange, Patch, collisions
from cooperbench.analysis.messages import LoggedMessage, messages_of
from cooperbench.analysis.transcript import Step, steps_of
from cooperbench.dataset.testfiles import is_reference_test
from cooperbench.records.base import read_json
from cooperbench.records.diagnosis import Quote
from cooperbench.records.events import BoardChanged, Event, PullRequestOpened
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.steps import EpisodeSteps
from cooperbench.records.verdicts import Evaluation

_CHARACTERS, _LINES = 400, 6


class EpisodeRecord:
    def __init__(self, episode: EpisodeDir) -> None:
        self.episode = episode
        self._steps: dict[str, list[Step]] = {}
        self._edits: dict[str, list[StepEdit]] = {}
        self._blames: dict[tuple[str, LineChange], Blame | None] = {}

    @cached_property
    def result(self) -> EpisodeResult | None:
        return self.episode.result()

    @cached_property
    def verdict(self) -> Evaluation | None:
        return self.episode.evaluation() if self.result and not self.result.fault else None

    @cached_property
    def events(self) -> list[Event]:
        return self.episode.events()

    @cached_property
    def journal(self) -> EpisodeSteps | None:
        return EpisodeSteps.read(self.episode)

    @cached_property
    def patches(self) -> dict[str, Patch]:
        return {seat: Patch.parse(self.episode.patch(seat)) for seat in self.episode.seats}

    @cached_property
    def messages(self) -> list[LoggedMessage]:
        return messages_of(self.episode, self.events, self.steps)

    @cached_property
    def posts(self) -> list[tuple[str | None, str]]:
        """What each seat wrote on the board or in a pull request."""
        if not self.events and (log := self.episode.path / "task_log.json").exists():
            return [(entry.get("by"), json.dumps(entry)) for entry in read_json(log)]
        kinds = BoardChanged | PullRequestOpened
        return [(e.seat, json.dumps(e.model_dump())) for e in self.events if isinstance(e, kinds)]

    @cached_property
    def collisions(self) -> list[Collision]:
        """Empty unless the merge did conflict."""
        verdict = self.verdict
        if not (verdict and verdict.merge and verdict.merge.status == "conflicts"):
            return []
        found = collisions(self.patches)
        if verdict.merge.conflicts:
            return [each for each in found if each.path in verdict.merge.conflicts]
        # The reference's verdicts name no files. It leaves tests out before it merges.
        return [each for each in found if not is_reference_test(each.path)]

    @property
    def seats_in_error(self) -> list[str]:
        seats = self.result.seats if self.result else {}
        return sorted(name for name, seat in seats.items() if seat.status == "Error")

    @property
    def lacks_messages(self) -> bool:
        """Whether the seats talked and the log lacks their words, as a bundle may."""
        return bool(self.result and self.result.messages_sent and not self.messages)

    @property
    def failed_team(self) -> bool:
        return len(self.episode.seats) > 1 and bool(self.verdict and self.verdict.outcome == "fail")

    @property
    def problems(self) -> list[str]:
        """A sentence for each trajectory that is there and cannot be read."""
        return [
            f"{self.episode.trajectory_file(seat).name} is damaged, and is left out."
            for seat in self.episode.seats
            if self.episode.trajectory_file(seat).exists() and not self.episode.trajectory(seat)
        ]

    def steps(self, seat: str) -> list[Step]:
        if seat not in self._steps:
            self._steps[seat] = steps_of(self.episode, seat, self.events)
        return self._steps[seat]

    def edits(self, seat: str) -> list[StepEdit]:
        """The seat's edits in order: the journal's, or else those that its trajectory shows."""
        if seat not in self._edits:
            edits = list(journalled_edits(self.journal.steps(seat))) if self.journal else []
            self._edits[seat] = edits or list(called_edits(self.steps(seat), self.patches[seat]))
        return self._edits[seat]

    def read_too_late(self, message: LoggedMessage) -> bool:
        """Whether its recipient read a message only after its last edit to a conflicting file."""
        paths = {each.path for each in self.collisions} or self.patches[message.to].files
        steps = [e.step for e in self.edits(message.to) if any(map(e.is_to, paths))]
        return bool(steps) and message.read_step is not None and not message.read_before(max(steps))

    def blame(self, seat: str, change: LineChange) -> Blame | None:
        """The step that wrote a change of the seat's patch. None if the log does not show it."""
        if (seat, change) not in self._blames:
            self._blames[seat, change] = blame_of(change, self.edits(seat))
        return self._blames[seat, change]


def quote_message(message: LoggedMessage, words: str | None = None) -> Quote:
    text = _opening(words or message.text)
    return Quote(seat=message.sender, message=message.number, text=text, step=message.sent_step)


def quote_change(record: EpisodeRecord, seat: str, change: LineChange) -> Quote:
    blame = record.blame(seat, change)
    step = blame.step if blame else None
    return Quote(seat=seat, path=change.path, text=_opening(change.text), step=step)


def _opening(text: str) -> str:
    """The opening of a text, with no mark added, so that it can still be searched for."""
    return "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
