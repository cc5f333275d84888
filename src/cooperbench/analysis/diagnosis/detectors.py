"""Signs of the three gaps that need no model. Each bears on a conflict or an empty patch.

A seat is held only to what it had read, or said, before the step that wrote its conflicting lines.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from cooperbench.analysis.diagnosis import commitments, speech
from cooperbench.analysis.diagnosis.causes import empty_seats
from cooperbench.analysis.diagnosis.diffs import LineChange, defined
from cooperbench.analysis.diagnosis.findings import Conflict, Finding
from cooperbench.analysis.diagnosis.quotes import quote_change, quote_message
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.sides import Side, Teamwork
from cooperbench.analysis.transcript import LoggedMessage
from cooperbench.records.events import Fetched, Notified

_MESSAGING = re.compile(r"\b(?:send_message|coop-send)\b")  # in a prompt that offers a channel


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
                    quotes=[
                        quote_change(team.record, first, ours[key]),
                        quote_change(team.record, second, theirs[key]),
                    ],
                )


def uninformed(team: Teamwork) -> Iterator[Finding]:
    """At every conflict, both seats wrote before either had read of the other's work there."""
    other_channels = any(isinstance(each, Fetched | Notified) for each in team.record.events)
    if not team.sides or other_channels or team.record.posts:
        return  # the log does not say what a seat learnt from those
    for side in team.sides:
        if any(_tells_place(side, m.text) for m in team.messages if side.may_have_read(m)):
            return
    pair = team.sides[:2]
    conflict = pair[0].conflict
    place = f"`{conflict.function}` in {conflict.path}" if conflict.function else conflict.path
    # All that each had heard by then, if anything.
    heard = [[each for each in team.messages if side.had_read(each)] for side in pair]
    yield Finding(
        gap="communication",
        kind="uninformed",
        summary=f"Both changed {place} before either had heard that the other would work there.",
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
    commitments.waited,
    commitments.broken_promise,
    commitments.departed_from_text,
    duplicate_work,
    uninformed,
    shared_copy,
    separate_copies,
    ignored_plan,
)


def detect(record: EpisodeRecord, conflicts: Sequence[Conflict]) -> list[Finding]:
    """At most one finding of each kind for each seat. None for a team that could not talk."""
    if not record.verdict or record.seats_in_error or not has_channel(record):
        return []
    team = Teamwork(record, record.verdict, conflicts)
    found: dict[tuple[str, str | None], Finding] = {}
    for finding in itertools.chain.from_iterable(detector(team) for detector in DETECTORS):
        found.setdefault((finding.kind, finding.seat), finding)
    return list(found.values())


def has_channel(record: EpisodeRecord) -> bool:
    """Whether the seats talked, or their prompts told them how to."""
    if record.posts or any(not each.refusal for each in record.messages):
        return True
    prompts = (
        step.text
        for seat in record.episode.seats
        for step in itertools.takewhile(lambda step: step.role != "agent", record.steps(seat))
    )
    return any(_MESSAGING.search(text) for text in prompts)


def _belief(
    team: Teamwork,
    messages: Sequence[LoggedMessage],
    kind: str,
    find: Callable[[str], str | None],
    summary: str,
) -> Iterator[Finding]:
    stakes = {side.seat for side in team.sides} | set(empty_seats(team.record, team.verdict))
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
    conflict = side.conflict
    if conflict.function:
        return speech.has_word(text.replace("__init__.py", ""), conflict.function)
    named = speech.names_file(text, conflict.path)
    if conflict.place is None:  # the place is not known, so the file must do
        return named or any(speech.has_word(text, name) for name in conflict.within)
    return named and speech.arranges(text)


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
