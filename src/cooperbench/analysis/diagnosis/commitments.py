"""Detectors of the commitment gap: a seat gave its word, and did otherwise."""

from collections.abc import Iterator

from cooperbench.analysis.diagnosis import speech
from cooperbench.analysis.diagnosis.causes import empty_seats
from cooperbench.analysis.diagnosis.findings import Finding
from cooperbench.analysis.diagnosis.quotes import quote_message
from cooperbench.analysis.diagnosis.sides import Side, Teamwork
from cooperbench.analysis.diagnosis.speech import Promise
from cooperbench.analysis.transcript import LoggedMessage


def waited(team: Teamwork) -> Iterator[Finding]:
    """A seat said that it would wait for its teammate, and ended with nothing."""
    for seat in empty_seats(team.record, team.verdict):
        sent = team.sent_by(seat)
        if any(speech.fields(each.text).get("type") == "DEFER" for each in sent):
            continue  # its teammate was to write its part
        for message in reversed(sent):
            if words := speech.waits(message.text):
                summary = f"{seat} waited for its teammate, and submitted nothing."
                yield _finding("waited", seat, summary, message, words)
                break


def broken_promise(team: Teamwork) -> Iterator[Finding]:
    """A seat wrote conflicting lines where it had said that it would not."""
    for side in team.sides:
        for message in team.sent_by(side.seat):
            if not side.may_follow(message):
                continue
            for promise in speech.promises(message.text):
                if (place := _breach(team, side, promise)) and not _released(team, side, message):
                    summary = f"{side.seat} changed {place} against its word."
                    yield _finding(
                        "broken_promise", side.seat, summary, message, promise.words, side
                    )


def departed_from_text(team: Teamwork) -> Iterator[Finding]:
    """Both were to write one text. The teammate wrote a line of it that this seat did not."""
    for side in team.sides:
        agreements = {}
        for message in team.sent_by(side.seat):
            given = speech.fields(message.text)
            if given.get("type") == "AGREE" and "code" in given and side.may_follow(message):
                agreements[given.get("region")] = message, given["code"]
        own = team.record.patches[side.seat].changes_in(side.conflict.path)
        written = {line.strip() for change in own for line in change.added}
        written |= {line.strip() for line in side.other_change.removed}
        lacking = {line.strip() for line in side.other_change.added} - written - {""}
        for message, code in agreements.values():
            if line := next((x.strip() for x in code.split("\n") if x.strip() in lacking), None):
                summary = f"{side.seat} left out part of the agreed text of {side.conflict.path}."
                yield _finding("departed_from_text", side.seat, summary, message, line, side)


def _breach(team: Teamwork, side: Side, promise: Promise) -> str | None:
    """The place of the side's change, if the promise rules it out."""
    path, function = side.conflict.path, side.conflict.function
    file_named = any(speech.is_file(name, path) for name in promise.files)
    if promise.kind == "stay_out":
        if function in promise.symbols:
            return f"`{function}` in {path}"
        return path if file_named and not promise.symbols else None

    # "Only" does not cover a place that the seat has named elsewhere.
    earlier = "\n".join(each.text for each in team.sent_by(side.seat) if side.may_follow(each))
    if promise.files and not speech.names_file(earlier, path):
        return path
    unnamed = function and not speech.has_word(earlier, function)
    around = set(side.conflict.within) & set(promise.symbols)
    if unnamed and promise.symbols and not around and speech.names_file(earlier, path):
        return f"`{function}` in {path}"
    return None


def _released(team: Teamwork, side: Side, promise: LoggedMessage) -> bool:
    """Whether the teammate handed the file back, after the promise and before the change."""
    return any(
        speech.is_file(name, side.conflict.path)
        for message in team.sent_by(side.other)
        if message.number > promise.number and side.may_have_read(message)
        for name in speech.files_handed_over(message.text)
    )


def _finding(
    kind: str, seat: str, summary: str, message: LoggedMessage, words: str, *sides: Side
) -> Finding:
    quotes = [quote_message(message, words), *(side.quote for side in sides)]
    return Finding(gap="commitment", kind=kind, summary=summary, quotes=quotes, seat=seat)
