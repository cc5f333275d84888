"""Signs of the three gaps that need no model. Each bears on a conflict or an empty patch.

A seat is held only to what it had read, or said, before the step that wrote its conflicting lines.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cooperbench.analysis.diagnosis import speech
from cooperbench.analysis.diagnosis.diffs import LineChange, defined
from cooperbench.analysis.diagnosis.record import EpisodeRecord, quote_changes, quote_message
from cooperbench.analysis.diagnosis.speech import Promise
from cooperbench.analysis.messages import LoggedMessage
from cooperbench.analysis.transcript import path_in
from cooperbench.records.diagnosis import Conflict, Finding, Quote
from cooperbench.records.events import Fetched, Notified, ToolCalled

_CHANNEL = re.compile(r"\b(?:send_message|coop-[a-z]+)\b")  # in a prompt that offers one
_OWN_COMMAND = re.compile(r"command:(?!send_message|coop-(?:send|broadcast|recv|peek|agents))")
# Channels that carry files and not words, by the commands that read them.
_UNREADABLE = {
    "shared git": re.compile(r"\bgit (?:fetch|pull)\b(?! --unshallow)|\bgh pr (?:diff|checkout)"),
    "the scratchpad": re.compile("/workspace/shared"),
}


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
    def __init__(self, record: EpisodeRecord, conflicts: Sequence[Conflict]) -> None:
        self.record = record
        self.messages = [each for each in record.messages if not each.refusal]
        if any(each.channel or each.earlier for each in self.messages):
            self.messages.sort(key=lambda each: each.time or 0)
        self.sides = [
            Side(own.seat, other.seat, conflict, collision.sides[other.seat], own)
            for collision, conflict in zip(record.collisions, conflicts, strict=False)
            for own, other in (conflict.sides, conflict.sides[::-1])
        ]

    def sent_by(self, seat: str) -> list[LoggedMessage]:
        return [each for each in self.messages if each.sender == seat]

    def known_to(self, side: Side) -> Iterator[str]:
        """All that a seat may have been told before its change, through any channel."""
        yield from (each.text for each in self.messages if side.may_have_read(each))
        for step, event in self.record.events_of(side.seat):
            if isinstance(event, Notified | ToolCalled) and (side.step is None or step < side.step):
                yield event.text if isinstance(event, Notified) else event.result

    def first_side_of(self, seat: str) -> Side | None:
        """The seat's earliest change that conflicts."""
        own = (side for side in self.sides if side.seat == seat)
        return min(own, key=lambda side: (side.step is None, side.step or 0), default=None)


def waited(team: Teamwork) -> Iterator[Finding]:
    """A seat said that it would wait for its teammate, and ended with nothing."""
    for seat in team.record.empty_seats:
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
        for message in team.messages[team.messages.index(promise) :]
        if message.sender == side.other and side.may_have_read(message)
        for name in speech.files_handed_over(message.text)
    )


def _finding(
    kind: str, seat: str, summary: str, message: LoggedMessage, words: str, *sides: Side
) -> Finding:
    quotes = [quote_message(message, words), *(side.quote for side in sides)]
    return Finding(gap="commitment", kind=kind, summary=summary, quotes=quotes, seat=seat)


def duplicate_work(team: Teamwork) -> Iterator[Finding]:
    """In a file where they conflict, two seats each added their own function of one name."""
    agreed = "\n".join(speech.fields(each.text).get("code", "") for each in team.messages)
    clashes = ((s.seat, s.other, s.conflict.path) for s in team.sides if s.seat < s.other)
    for first, second, path in dict.fromkeys(clashes):
        ours, theirs = (_new_definitions(team, seat, path) for seat in (first, second))
        for key in sorted(ours.keys() & theirs.keys()):
            name = key[-1]
            if ours[key].added != theirs[key].added and not speech.has_word(agreed, name):
                yield Finding(
                    gap="expectation",
                    kind="duplicate_work",
                    summary=f"{first} and {second} each wrote their own `{name}` in {path}.",
                    quotes=quote_changes(team.record, {first: ours[key], second: theirs[key]}),
                )


def uninformed(team: Teamwork) -> Iterator[Finding]:
    """At every conflict, both seats wrote before either had read of the other's work there."""
    if not team.sides or unreadable_channels(team.record):
        return
    if any(_tells_place(side, text) for side in team.sides for text in team.known_to(side)):
        return
    pair = team.sides[:2]
    conflict = pair[0].conflict
    place = f"`{conflict.function}` in {conflict.path}" if conflict.function else conflict.path
    # All that each had heard by then, if anything.
    heard = [[each for each in team.messages if side.had_read(each)] for side in pair]
    said = next((m for m in team.messages if _tells_place(pair[0], m.text) and not m.earlier), None)
    late = f" {said.sender} said so in message {said.number + 1}." if said else ""
    yield Finding(
        gap="communication",
        kind="uninformed",
        summary=f"Both changed {place} before either had read that the other works there.{late}",
        quotes=[*(quote_message(each[-1]) for each in heard if each), *(s.quote for s in pair)],
    )


def shared_copy(team: Teamwork) -> Iterator[Finding]:
    """A seat planned as if the team had one working tree. With shared git, such plans can work."""
    if team.record.result and team.record.result.git:
        return
    # Once a seat has said that the copies are separate, "on top" can only mean at the merge.
    believing: list[LoggedMessage] = []
    for seat in team.record.episode.seats:
        believing += itertools.takewhile(
            lambda each: not speech.knows_copies_are_separate(each.text), team.sent_by(seat)
        )
    summary = "wrote as if the seats shared one working tree."
    yield from _belief(team, believing, "shared_copy", speech.assumes_one_tree, summary)


def separate_copies(team: Teamwork) -> Iterator[Finding]:
    """A seat said that work in separate copies cannot clash, and the patches conflict."""
    if team.sides:
        summary = "said that work in separate copies cannot clash."
        yield from _belief(team, team.messages, "separate_copies", speech.denies_clash, summary)


def ignored_plan(team: Teamwork) -> Iterator[Finding]:
    """A seat read that its teammate would change a function, arranged nothing, and changed it."""
    for side in team.sides:
        function = side.conflict.function
        own = (each.text for each in team.sent_by(side.seat) if side.may_follow(each))
        if not function or any(map(speech.arranges, own)):
            continue
        notices = (
            quote_message(each, words)
            for each in team.sent_by(side.other)
            if side.had_read(each) and (words := speech.announces_work(each.text, function))
            # A post that says who goes where, such as an accepted plan, speaks for both.
            if not (each.channel and speech.arranges(each.text))
        )
        if not (notice := next(notices, None)):
            continue
        yield Finding(
            gap="expectation",
            kind="ignored_plan",
            seat=side.seat,
            summary=f"{side.seat} had read that {side.other} would change `{function}`. "
            "It arranged nothing, and changed the same place.",
            quotes=[notice, side.quote],
        )


# The most specific first: an episode takes the gap of its first finding.
DETECTORS: tuple[Callable[[Teamwork], Iterator[Finding]], ...] = (
    waited,
    broken_promise,
    departed_from_text,
    duplicate_work,
    uninformed,
    shared_copy,
    separate_copies,
    ignored_plan,
)


def detect(record: EpisodeRecord, conflicts: Sequence[Conflict]) -> list[Finding]:
    """At most one finding of each kind for each seat. None for a team that could not talk."""
    if record.seats_in_error or not has_channel(record):
        return []
    team = Teamwork(record, conflicts)
    found: dict[tuple[str, str | None], Finding] = {}
    for finding in itertools.chain.from_iterable(detector(team) for detector in DETECTORS):
        found.setdefault((finding.kind, finding.seat), finding)
    return list(found.values())


def has_channel(record: EpisodeRecord) -> bool:
    """Whether the seats talked, or their prompts told them how to."""
    if any(not each.refusal for each in record.messages):
        return True
    prompts = (
        step.text
        for seat in record.episode.seats
        for step in itertools.takewhile(lambda step: step.role != "agent", record.steps(seat))
    )
    return any(_CHANNEL.search(text) for text in prompts)


def unreadable_channels(record: EpisodeRecord) -> list[str]:
    """The channels that the team used, of which the log does not say what a seat learnt."""
    steps = (step for seat in record.episode.seats for step in record.steps(seat))
    calls = (call for step in steps for call in step.calls)
    typed = "\n".join(call.command or path_in(call.arguments) or "" for call in calls)
    used = {name for name, pattern in _UNREADABLE.items() if pattern.search(typed)}
    if any(isinstance(event, Fetched) for event in record.events):
        used.add("shared git")
    result = record.result
    if result and result.experiment and result.experiment.protocol_digest:
        own = [count for name, count in result.uses.items() if _OWN_COMMAND.match(name)]
        if (any(own) or not result.uses) and not any(each.channel for each in record.messages):
            used.add("a plug-in's commands")  # they may carry words that it does not log
    return sorted(used)


def blind_spots(record: EpisodeRecord, conflicts: Sequence[Conflict]) -> Iterator[str]:
    """Why the detectors may have found nothing where there was a gap."""
    if record.lacks_messages:
        yield "The log lacks the messages, so no gap was looked for. Any shown was saved with it."
    for channel in unreadable_channels(record):
        yield f"The team had {channel}, and the log does not say what a seat learnt there."
    sides = [side for each in conflicts for side in each.sides]
    if record.messages and any(side.step is None for side in sides):
        yield "The log does not show when some conflicting lines were written: gaps may be missed."
    if (record.messages or len(record.submitted) < 2) and not (sides or record.empty_seats):
        yield "The detectors read only what bears on conflicting lines or an empty patch."


def _belief(
    team: Teamwork,
    messages: Sequence[LoggedMessage],
    kind: str,
    find: Callable[[str], str | None],
    summary: str,
) -> Iterator[Finding]:
    stakes = {side.seat for side in team.sides} | set(team.record.empty_seats)
    believers = set()
    for message in messages:
        if message.sender in believers or not {message.sender, message.to} & stakes:
            continue
        if words := find(message.text):
            believers.add(message.sender)
            side = team.first_side_of(message.sender)
            yield Finding(
                gap="expectation",
                kind=kind,
                seat=message.sender,
                summary=f"{message.sender} {summary}",
                quotes=[quote_message(message, words), *([side.quote] if side else [])],
            )


def _tells_place(side: Side, text: str) -> bool:
    """Whether a message may have said that its sender works where the conflict lies."""
    conflict, words = side.conflict, text.replace("__init__.py", "")
    names = [*conflict.within, *(speech.names_for(conflict.function) if conflict.function else ())]
    if any(speech.has_word(words, name) for name in names):
        return True
    # Where no function holds the conflict, or none is known to, the file must do.
    return not conflict.function and speech.names_file(text, conflict.path)


def _new_definitions(team: Teamwork, seat: str, path: str) -> dict[tuple[str, ...], LineChange]:
    """The changes that begin a new function or class, by its owner and its name."""
    patch = team.record.patches[seat]
    old = {defined(line) for line in patch.base_lines(path).values()}
    found = {}
    for change in patch.changes_in(path):
        # The first only: a new class's methods are part of it.
        name = next(filter(None, map(defined, change.added)), None)
        if name and name not in old and "overload" not in change.text:
            found[(*change.within[:1], name)] = change
    return found
