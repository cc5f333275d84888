"""What the detectors work on: each seat's side of each conflict, and the messages around it."""

from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.analysis.diagnosis.diffs import LineChange
from cooperbench.analysis.diagnosis.findings import Conflict, Quote
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.transcript import LoggedMessage
from cooperbench.records.verdicts import Evaluation


@dataclass(frozen=True)
class Side:
    """One seat's change in a conflict with one teammate."""

    seat: str
    other: str
    conflict: Conflict
    other_change: LineChange
    quote: Quote  # of the seat's own change

    @property
    def step(self) -> int | None:
        """The step that first wrote the change."""
        return self.quote.step

    def had_read(self, message: LoggedMessage) -> bool:
        """Whether the log shows that the seat had read a message when it wrote the change."""
        return message.to == self.seat and self.step is not None and message.read_before(self.step)

    def may_have_read(self, message: LoggedMessage) -> bool:
        """Whether the log leaves it open that it had."""
        if message.to != self.seat or message.read is False:
            return False
        return self.step is None or message.read_step is None or message.read_before(self.step)

    def may_follow(self, own: LoggedMessage) -> bool:
        """False if the log shows that the change was written before the seat sent a message."""
        return self.step is None or own.sent_step is None or own.sent_step <= self.step


class Teamwork:
    def __init__(
        self, record: EpisodeRecord, verdict: Evaluation, conflicts: Sequence[Conflict]
    ) -> None:
        self.record = record
        self.verdict = verdict
        self.messages = [each for each in record.messages if not each.refusal]
        self.sides = [
            Side(own.seat, other.seat, conflict, collision.sides[other.seat], own)
            for collision, conflict in zip(record.collisions, conflicts, strict=False)
            for own, other in (conflict.sides, conflict.sides[::-1])
        ]

    def sent_by(self, seat: str) -> list[LoggedMessage]:
        return [each for each in self.messages if each.sender == seat]

    def first_side_of(self, seat: str) -> Side | None:
        """The seat's earliest change that conflicts."""
        own = (side for side in self.sides if side.seat == seat)
        return min(own, key=lambda side: (side.step is None, side.step or 0), default=None)
