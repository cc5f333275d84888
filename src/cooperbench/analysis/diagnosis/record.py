"""An episode's steps, messages and patches, and which step wrote each line of a patch.

Each file is read once, when it is first needed.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cooperbench.analysis.diagnosis.diffs import Collision, LineChange, Patch, collisions
from cooperbench.analysis.messages import LoggedMessage, messages_of, remembered
from cooperbench.analysis.transcript import Call, FileEdit, Step, steps_of
from cooperbench.dataset.testfiles import is_reference_test
from cooperbench.records.diagnosis import Quote
from cooperbench.records.events import Event, Turn
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.steps import EpisodeSteps, SeatStep
from cooperbench.records.verdicts import Evaluation

_CHARACTERS, _LINES = 400, 6  # of a quote
_BEFORE = 20  # characters of a long line that are quoted before two changes differ
_SHORTEST_FRAGMENT = 8  # characters of an edit inside a line; a shorter one could be anywhere


@dataclass(frozen=True)
class Blame:
    """The step that first wrote part of a change."""

    step: int
    lines: tuple[int | None, ...]  # the step that wrote each added line


class EpisodeRecord:
    """Of an episode, or of one of its stages. Seats, steps and patches belong to a stage."""

    def __init__(self, episode: EpisodeDir) -> None:
        self.episode = episode
        self._steps: dict[str, list[Step]] = {}
        self._edits: dict[str, list[FileEdit]] = {}
        self._blames: dict[tuple[str, LineChange], Blame | None] = {}

    @cached_property
    def result(self) -> EpisodeResult | None:
        return self.episode.result()

    @cached_property
    def stages(self) -> list["EpisodeRecord"]:
        """In order. An episode without stages is its own."""
        return [EpisodeRecord(each) if each.stage else self for each in self.episode.stages()]

    @cached_property
    def graded(self) -> "EpisodeRecord":
        """The stage whose trees were submitted."""
        return next((each for each in self.stages if each.submitted), self)

    @cached_property
    def submitted(self) -> list[str]:
        """Its seats whose trees were graded."""
        whole = self.episode.whole
        places = whole.submitted(whole.result() if self.episode.stage else self.result)
        return [seat for stage, seat in places if stage == self.episode]

    @cached_property
    def verdict(self) -> Evaluation | None:
        """None for a stage that was not submitted, as for an episode that was not graded."""
        if self.episode.stage:
            return EpisodeRecord(self.episode.whole).verdict if self.submitted else None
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
        """Its own, and then those that the same agents exchanged in earlier stages."""
        episode = self.episode
        if episode.shape.staged:
            return []  # its stages have them
        found = messages_of(episode, self.events, self.steps)
        for stage in itertools.takewhile(lambda each: each != episode, episode.whole.stages()):
            same = {s for s in episode.seats if stage.agent_in(s) == episode.agent_in(s)}
            for message in EpisodeRecord(stage).messages if len(same) > 1 else ():
                if {message.sender, message.to} <= same and not message.earlier:
                    steps = self.steps(message.to)
                    found.append(remembered(message, stage, len(found), steps))
        return found

    @cached_property
    def collisions(self) -> list[Collision]:
        """Empty unless the merge did conflict."""
        verdict = self.verdict
        if not (verdict and verdict.merge and verdict.merge.status == "conflicts"):
            return []
        found = collisions({seat: self.patches[seat] for seat in self.submitted})
        if verdict.merge.conflicts:
            return [each for each in found if each.path in verdict.merge.conflicts]
        # The reference's verdicts name no files. It leaves tests out before it merges.
        return [each for each in found if not is_reference_test(each.path)]

    @property
    def seats_in_error(self) -> list[str]:
        seats = self.result.seats if self.result else {}
        return sorted(name for name, seat in seats.items() if seat.status == "Error")

    @property
    def empty_seats(self) -> list[str]:
        """The seats that had a feature to build, and submitted nothing."""
        episode, verdict = self.episode, self.verdict

        def is_empty(seat: str) -> bool:
            if verdict and verdict.apply_status:
                return verdict.apply_status.get(seat) == "skipped"
            # Some published logs leave the patches out. A missing file is not an empty patch.
            return episode.patch_file(seat).exists() and not self.patches[seat].text.strip()

        empty = [seat for seat in self.submitted if is_empty(seat)]
        if verdict and verdict.delegated:
            return empty if empty == self.submitted else []
        return [seat for seat in empty if episode.features_of(seat)]

    @property
    def lacks_messages(self) -> bool:
        """Whether the seats talked and the log lacks their words, as a bundle may."""
        return bool(
            self.result
            and self.result.messages_sent
            and all(m.channel or m.earlier for m in self.messages)
        )

    @property
    def failed_team(self) -> bool:
        return self.episode.whole.shape.is_team and bool(
            self.verdict and self.verdict.outcome == "fail"
        )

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

    def events_of(self, seat: str) -> Iterator[tuple[int, Event]]:
        """A seat's events, each with the number of steps that it had begun by then."""
        steps = 0
        for event in (each for each in self.events if each.seat == seat):
            steps += isinstance(event, Turn) and event.message.get("role") == "assistant"
            yield steps, event

    def edits(self, seat: str) -> list[FileEdit]:
        """The seat's edits in order: the journal's, or else those that its trajectory shows."""
        if seat not in self._edits:
            edits = list(_journalled_edits(self.journal.steps(seat))) if self.journal else []
            self._edits[seat] = edits or list(_called_edits(self.steps(seat), self.patches[seat]))
        return self._edits[seat]

    def read_too_late(self, message: LoggedMessage) -> bool:
        """Whether its recipient read a message only after its last edit to a conflicting file."""
        paths = {each.path for each in self.collisions} or self.patches[message.to].files
        steps = [e.step for e in self.edits(message.to) if any(map(e.is_to, paths))]
        return bool(steps) and message.read_step is not None and not message.read_before(max(steps))

    def blame(self, seat: str, change: LineChange) -> Blame | None:
        """The step that wrote a change of the seat's patch. None if the log does not show it."""
        if (seat, change) not in self._blames:
            self._blames[seat, change] = _blame_of(change, self.edits(seat))
        return self._blames[seat, change]


def quote_message(message: LoggedMessage, words: str | None = None) -> Quote:
    text = _opening(words or message.text)
    return Quote(seat=message.sender, message=message.number, text=text, step=message.sent_step)


def quote_changes(record: EpisodeRecord, changes: Mapping[str, LineChange]) -> list[Quote]:
    """Two seats' changes to one place, each from just before the two differ."""
    texts = [change.text for change in changes.values()]
    same = os.path.commonprefix(texts)  # noqa: RUF071, since these are no paths
    same = same[: min(map(len, texts)) - 1]  # so that neither quote is empty
    start = same.rfind("\n") + 1
    if len(" ".join(same[start:].split())) > 2 * _BEFORE:
        start = max(same.find(" ", len(same) - _BEFORE) + 1, len(same) - _BEFORE)
    quotes = []
    for seat, change in changes.items():
        step = blame.step if (blame := record.blame(seat, change)) else None
        text = _opening(change.text[start:])
        quotes.append(Quote(seat=seat, path=change.path, text=text, step=step))
    return quotes


def _opening(text: str) -> str:
    """The opening of a text, with no mark added, so that it can still be searched for."""
    return "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])


def _journalled_edits(steps: Sequence[SeatStep]) -> Iterator[FileEdit]:
    for step in steps:
        for change in Patch.parse(step.diff).changes:
            around = (f" {line}" for line in change.neighbours)
            lines = (*around, *change.text.split("\n"))
            yield FileEdit(change.path, lines, step.number)


def _called_edits(steps: Sequence[Step], patch: Patch) -> Iterator[FileEdit]:
    """Without a journal: calls of editing tools, and commands that write a file of the patch."""
    for step in steps:
        for call in step.calls:
            edits = call.edits or _commanded_edits(call, patch)
            yield from (replace(edit, step=step.number or 0) for edit in edits)


def _commanded_edits(call: Call, patch: Patch) -> list[FileEdit]:
    edits, command = [], call.command
    for path in patch.files if call.writes_files else ():
        if path.rpartition("/")[2] in command:
            added = (line for change in patch.changes_in(path) for line in change.added)
            typed = [line for line in added if _is_fragment_of(line.strip(), command)]
            edits.append(FileEdit(path, tuple(f"+{line}" for line in typed)))
    return edits


def _blame_of(change: LineChange, edits: Sequence[FileEdit]) -> Blame | None:
    """The earliest edit of a change. A line such as `)` counts only if no other is known."""
    authors, lines = _authors_of(change, edits), change.added or change.removed
    known = [(line, author) for line, author in zip(lines, authors, strict=True) if author]
    if not known:
        return None
    telling = [author for line, author in known if len(line.strip()) >= _SHORTEST_FRAGMENT]
    first = min(author.step for author in telling or [author for _, author in known])
    return Blame(first, tuple(each.step if each else None for each in authors[: len(change.added)]))


def _authors_of(change: LineChange, edits: Sequence[FileEdit]) -> list[FileEdit | None]:
    """The edit that wrote each added line or, of a change that adds none, took each line out.

    Where several edits hold a line, it is the first of those that share most with the change.
    """
    lines = change.added or change.removed
    whole = {line.strip() for line in (*change.neighbours, *change.removed, *change.added)} - {""}
    ranked = sorted(
        (each for each in edits if each.is_to(change.path)),
        key=lambda each: -len(whole & each.texts),
    )
    written = [(each, each.added if change.added else each.removed) for each in ranked]

    def author(line: str) -> FileEdit | None:
        exact = (each for each, texts in written if line in texts)
        partial = (e for e, texts in written if any(_is_fragment_of(text, line) for text in texts))
        return next(exact, None) or next(partial, None)

    if len(ranked) == 1 and not ranked[0].lines:  # one command, such as sed's, did it all
        return [ranked[0] for _ in lines]
    return [author(line.strip()) if line.strip() else None for line in lines]


def _is_fragment_of(fragment: str, text: str) -> bool:
    return len(fragment) >= _SHORTEST_FRAGMENT and fragment in text
