"""Signs of the three gaps that need no model. Each rests on messages and diffs, and quotes them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from cooperbench.analysis.diagnosis import speech
from cooperbench.analysis.diagnosis.diffs import Collision, LineChange, defined, indent
from cooperbench.analysis.diagnosis.findings import Finding, Gap, Quote
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.speech import Statement
from cooperbench.analysis.transcript import LoggedMessage
from cooperbench.dataset.testfiles import is_test

Sign = tuple[str, list[Quote]]  # what happened, and what shows it
_QUOTED = 400  # characters


def missing_dependency(record: EpisodeRecord) -> Iterator[Sign]:
    """A seat said that it would provide a name. A teammate uses it, and nobody defines it."""
    for message, statement in _statements(record, "promise", "claim"):
        for name in _absent_symbols(record, message, statement):
            if use := _use_of(record, name, message.sender):
                yield (
                    f"{use.seat} relies on `{name}`, which {message.sender} announced "
                    "and no patch defines.",
                    [_said(message, statement.words), use],
                )


def broken_promise(record: EpisodeRecord) -> Iterator[Sign]:
    """A patch lacks what its seat promised, or changes what it promised to leave alone."""
    for message, statement in _statements(record, "promise", "abstain", "only"):
        seat, said = message.sender, _said(message, statement.words)
        if statement.act == "promise":
            if missing := _undelivered(record, message, statement):
                yield f"{seat} promised {missing}, and its patch has no such change.", [said]
            continue
        theirs = [c for s, patch in record.patches.items() if s != seat for c in patch.changes]
        shared = {change.path for change in theirs}
        # Through shared git, a patch takes in a teammate's lines. Those are not its seat's doing.
        taken = {(change.path, change.added[0]) for change in theirs if change.added}
        later = _later_words(record, message)
        for change in record.patches[seat].changes:
            if change.added and (change.path, change.added[0]) in taken:
                continue
            named = any(speech.is_file(name, change.path) for name in statement.files)
            symbol = next((name for name in statement.symbols if name in change.names), None)
            breach = not named if statement.act == "only" else named or symbol
            if statement.act == "only" and not statement.files:
                break
            owned_up = speech.names_file(later, change.path) or any(
                speech.has_word(later, name) for name in change.names if name == symbol
            )
            if breach and change.path in shared and not owned_up:
                place = f"`{symbol}` in {change.path}" if symbol else change.path
                yield (
                    f"{seat} changed {place} against its word, and did not say so.",
                    [said, _changed(seat, change)],
                )
                break


def false_claim(record: EpisodeRecord) -> Iterator[Sign]:
    """A seat reported work as finished that its patch does not hold."""
    for message, statement in _statements(record, "claim", "done"):
        seat, said = message.sender, _said(message, statement.words)
        if not record.patches[seat].text.strip():
            yield f"{seat} reported finished work, and its patch is empty.", [said]
        elif missing := _undelivered(record, message, statement):
            yield f"{seat} reported {missing} as done, and its patch has no such change.", [said]


def duplicate_work(record: EpisodeRecord) -> Iterator[Sign]:
    """Two seats each wrote their own version of one new function or class."""
    made = {seat: _new_definitions(record, seat) for seat in record.patches}
    for first, second in itertools.combinations(made, 2):
        for key in sorted(made[first].keys() & made[second].keys()):
            if made[first][key] != made[second][key]:
                path, _, name = key
                yield (
                    f"{first} and {second} each wrote their own `{name}` in {path}.",
                    [Quote(seat=s, path=path, text=_short(made[s][key])) for s in (first, second)],
                )


def ignored_plan(record: EpisodeRecord) -> Iterator[Sign]:
    """A seat was told where a teammate was working, and still submitted a conflict there."""
    for path, found in _by_file(record).items():
        told = (
            (collision, message, name)
            for collision in found
            for message in record.messages
            if {message.sender, message.to} == set(collision.sides) and _seen(record, message)
            for name in collision.sides[message.sender].names
            if speech.names_symbol(message.text, name)
        )
        for collision, message, name in itertools.islice(told, 1):
            yield (
                f"{message.sender} told {message.to} of its work on `{name}`. Their patches still "
                f"conflict there, in {path}.",
                [_said(message, _sentence_with(message, name)), *_sides(collision)],
            )


def unmentioned_conflict(record: EpisodeRecord) -> Iterator[Sign]:
    """The patches conflict in a file that no message names."""
    for path, found in _by_file(record).items():
        if not any(_about(text, found) for text in _all_words(record)):
            yield f"The patches conflict in {path}, which nobody mentioned.", _sides(found[0])


def unanswered_question(record: EpisodeRecord) -> Iterator[Sign]:
    """A question was delivered, and its recipient never wrote to the asker again."""
    for message in record.messages:
        asked = speech.questions(message.text)
        # No log says what a later message answers, so any later one counts as the answer.
        ignored = message.read is not False and not _replied(record, message)
        if asked and ignored and message.to not in record.seats_in_error:
            summary = f"{message.to} never answered {message.sender}'s question."
            yield summary, [_said(message, asked[0])]


def silent_seat(record: EpisodeRecord) -> Iterator[Sign]:
    """A seat was written to, and never sent a message."""
    for seat in record.patches:
        received = [each for each in record.messages if each.to == seat and not each.refusal]
        spoke = seat in {m.sender for m in record.messages} | {author for author, _ in record.posts}
        if received and not spoke and seat not in record.seats_in_error:
            yield f"{seat} was written to, and never sent a message.", [_said(received[0])]


def unread_message(record: EpisodeRecord) -> Iterator[Sign]:
    """A question, or news of code that both seats changed, came too late to be read."""
    for message in record.messages:
        seats = {message.sender, message.to}
        if message.read is not False or not seats <= record.patches.keys() - set(
            record.seats_in_error
        ):
            continue
        if message.sender == message.to:
            continue
        found = [each for each in record.collisions if set(each.sides) == seats]
        shared = (
            record.patches[message.sender].files.keys() & record.patches[message.to].files.keys()
        )
        asked = speech.questions(message.text)
        if (
            asked
            or _about(message.text, found)
            or any(speech.names_file(message.text, p) for p in shared)
        ):
            yield (
                f"{message.to} finished without reading a message from {message.sender}.",
                [_said(message, asked[0] if asked else None)],
            )


def vague_plan(record: EpisodeRecord) -> Iterator[Sign]:
    """A conflicting file was mentioned, but never the place in it."""
    for path, found in _by_file(record).items():
        changes = [change for collision in found for change in collision.sides.values()]
        names = {name for change in changes for name in change.names}
        clues = names | {name for change in changes for name in speech.symbols_in(change.text)}
        mentions = [each for each in record.messages if speech.names_file(each.text, path)]
        exact = any(speech.has_word(text, clue) for text in _all_words(record) for clue in clues)
        if mentions and names and not exact:
            words = _sentence_with(mentions[0], path.rpartition("/")[2])
            yield (
                f"The messages name {path}, but not `{min(names)}`, where the patches conflict.",
                [_said(mentions[0], words), *_sides(found[0])],
            )


# The most specific first: an episode takes the gap of its first finding.
DETECTORS: dict[Callable[[EpisodeRecord], Iterator[Sign]], Gap] = {
    missing_dependency: "commitment",
    false_claim: "commitment",
    duplicate_work: "expectation",
    broken_promise: "commitment",
    unanswered_question: "communication",
    ignored_plan: "expectation",
    silent_seat: "communication",
    unmentioned_conflict: "communication",
    unread_message: "communication",
    vague_plan: "communication",
}


def detect(record: EpisodeRecord) -> list[Finding]:
    found: dict[str, Finding] = {}
    for detector, gap in DETECTORS.items():
        for summary, quotes in detector(record):
            finding = Finding(gap=gap, kind=detector.__name__, summary=summary, quotes=quotes)
            found.setdefault(summary, finding)
    return list(found.values())


def _statements(record: EpisodeRecord, *acts: str) -> Iterator[tuple[LoggedMessage, Statement]]:
    for message in record.messages:
        seat = message.sender
        # Some published logs leave the patches out. A missing file is not an empty patch.
        known = seat in record.patches and record.episode.patch_file(seat).exists()
        if known and seat not in record.seats_in_error and not message.refusal:
            yield from ((message, s) for s in speech.statements(message.text) if s.act in acts)


def _later_words(record: EpisodeRecord, message: LoggedMessage) -> str:
    later = record.messages[message.number + 1 :]
    return "\n".join(m.text for m in later if m.sender == message.sender and m.text != message.text)


def _absent_symbols(
    record: EpisodeRecord, message: LoggedMessage, statement: Statement
) -> list[str]:
    patch = record.patches[message.sender].text
    return [name for name in statement.symbols if not speech.has_word(patch, name)]


def _undelivered(record: EpisodeRecord, message: LoggedMessage, statement: Statement) -> str | None:
    """What a statement names and the patch lacks. A seat that came back to it may have recanted."""
    files, later = record.patches[message.sender].files, _later_words(record, message)
    for name in _absent_symbols(record, message, statement):
        if not (speech.has_word(later, name) or _use_of(record, name, message.sender)):
            return f"`{name}`"
    for name in statement.files:
        touched = any(speech.is_file(name, path) for path in files)
        if not (touched or speech.names_file(later, name)):
            return f"work in {name}"
    return None


def _use_of(record: EpisodeRecord, name: str, provider: str) -> Quote | None:
    """A line in which a teammate calls or imports a name that no patch defines."""
    lines = [
        (seat, change.path, line)
        for seat, patch in record.patches.items()
        for change in patch.changes
        for line in change.added
        if speech.has_word(line, name)
    ]
    if any(defined(x) == name or re.match(rf"\s*{name}\s*(:.*)?=", x) for _, _, x in lines):
        return None
    for seat, path, line in lines:
        if seat != provider and re.search(rf"\b{name}\(|\b(import|use)\b", line):
            return Quote(seat=seat, path=path, text=_short(f"+{line}"))
    return None


def _new_definitions(
    record: EpisodeRecord, seat: str
) -> dict[tuple[str, tuple[str, ...], str], str]:
    """The text of each function or class that a patch adds, by file, owner and name."""
    patch, found = record.patches[seat], {}
    for change in patch.changes:
        if is_test(change.path):
            continue
        end = 0
        for number, line in enumerate(change.added):
            if number < end or not (name := defined(line)):
                continue  # a new class's methods are part of it
            rest = change.added[number + 1 :]
            body = list(itertools.takewhile(_inside(line), rest))
            end = number + 1 + len(body)
            old = (x for x in patch.files[change.path].split("\n") if not x.startswith("+"))
            overload = number and "overload" in change.added[number - 1]
            if not overload and not any(name in x and defined(x[1:]) == name for x in old):
                text = "\n".join(f"+{each}" for each in (line, *body)).rstrip("+\n")
                found[change.path, change.within[:1], name] = text
    return found


def _inside(head: str) -> Callable[[str], bool]:
    return lambda line: not line.strip() or indent(line) > indent(head) or line.lstrip()[0] in ")}"


def _by_file(record: EpisodeRecord) -> dict[str, list[Collision]]:
    paths = dict.fromkeys(each.path for each in record.collisions)
    return {path: [each for each in record.collisions if each.path == path] for path in paths}


def _all_words(record: EpisodeRecord) -> list[str]:
    return [each.text for each in record.messages] + [text for _, text in record.posts]


def _about(text: str, found: Sequence[Collision]) -> bool:
    return any(
        speech.names_file(text, collision.path)
        or any(speech.names_symbol(text, name) for name in change.names)
        for collision in found
        for change in collision.sides.values()
    )


def _replied(record: EpisodeRecord, message: LoggedMessage) -> bool:
    later = record.messages[message.number + 1 :]
    return any((each.sender, each.to) == (message.to, message.sender) for each in later)


def _seen(record: EpisodeRecord, message: LoggedMessage) -> bool:
    """Where the log does not record reading, a later reply stands for it."""
    return _replied(record, message) if message.read is None else message.read


def _sentence_with(message: LoggedMessage, word: str) -> str | None:
    return next((s for s in speech.sentences(message.text) if speech.has_word(s, word)), None)


def _said(message: LoggedMessage, words: str | None = None) -> Quote:
    return Quote(seat=message.sender, message=message.number, text=_short(words or message.text))


def _changed(seat: str, change: LineChange) -> Quote:
    return Quote(seat=seat, path=change.path, text=_short(change.text))


def _sides(collision: Collision) -> list[Quote]:
    return [_changed(seat, change) for seat, change in collision.sides.items()]


def _short(text: str) -> str:
    """The opening of a text, with no mark added, so that it can still be searched for."""
    return "\n".join(text[:_QUOTED].split("\n")[:6])
