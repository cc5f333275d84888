"""Quotes of messages and of changes, each with the step behind it."""

from cooperbench.analysis.diagnosis.diffs import LineChange
from cooperbench.analysis.diagnosis.findings import Quote
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.transcript import LoggedMessage

_CHARACTERS, _LINES = 400, 6


def quote_message(message: LoggedMessage, words: str | None = None) -> Quote:
    text = opening(words or message.text)
    return Quote(seat=message.sender, message=message.number, text=text, step=message.sent_step)


def quote_change(record: EpisodeRecord, seat: str, change: LineChange) -> Quote:
    blame = record.blame(seat, change)
    step = blame.step if blame else None
    return Quote(seat=seat, path=change.path, text=opening(change.text), step=step)


def opening(text: str) -> str:
    """The opening of a text, with no mark added, so that it can still be searched for."""
    return "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
