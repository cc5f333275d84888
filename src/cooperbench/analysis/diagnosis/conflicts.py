"""Each conflict's class, from its line numbers, and its place, from a parse of the base file."""

import re
from collections.abc import Mapping

from cooperbench.analysis.diagnosis.diffs import Collision, LineChange, defined, indent
from cooperbench.analysis.diagnosis.record import EpisodeRecord, quote_changes
from cooperbench.analysis.transcript import path_in
from cooperbench.core import syntax
from cooperbench.records.diagnosis import Conflict, Overlap

_NUMBERED_LINE = re.compile(r"^ *(\d+)[\t→](.*)$", re.MULTILINE)  # as `cat -n` prints it
_LINES_BELOW = (60, 30, 12, 5, 2)  # tried in turn, since an excerpt may end inside a string


def conflicts_of(record: EpisodeRecord, base_files: Mapping[str, bytes]) -> list[Conflict]:
    """One for each of `record.collisions`, then one for each other file that git names."""
    paths = dict.fromkeys(each.path for each in record.collisions)
    bases = {path: _Base(record, path, base_files.get(path)) for path in paths}
    found = [_conflict(record, each, bases[each.path]) for each in record.collisions]
    merge = record.verdict.merge if record.verdict else None
    others = [path for path in merge.conflicts if path not in paths] if merge else []
    return found + [Conflict(path=path, overlap="whole_file") for path in others]


def overlap_of(first: LineChange, second: LineChange) -> Overlap:
    if not first.removed and not second.removed:
        return "same_point"
    return "same_lines" if first.start < second.end and second.start < first.end else "adjacent"


def _conflict(record: EpisodeRecord, collision: Collision, base: "_Base") -> Conflict:
    first, second = collision.sides.values()
    line = max(first.start, second.start)  # the first line at which the two meet
    conflict = Conflict(
        path=collision.path,
        overlap=overlap_of(first, second),
        line=line,
        within=max(list(first.within), list(second.within), key=len),
        sides=quote_changes(record, collision.sides),
    )
    if not (location := base.locate(_placing_change(first, second))):
        return conflict
    names = [each.name for each in location.within]
    functions = [each.name for each in location.within if each.is_function]
    if not base.is_whole:  # an excerpt may begin below the class that git's hunk header names
        names = [*(name for name in conflict.within[:1] if base.is_class(name)), *names]
    return conflict.model_copy(
        update={
            "place": location.place,
            "within": list(dict.fromkeys(names)),
            "function": functions[-1] if functions else None,
        }
    )


def _placing_change(first: LineChange, second: LineChange) -> LineChange:
    """The change whose first line lies where the two meet."""
    inserted, other = sorted((first, second), key=lambda each: bool(each.removed))
    if inserted.removed:
        return max(first, second, key=lambda each: each.start)
    # A whole new definition has no place but the one beside it.
    return other if other.removed and defined(_first_statement(inserted)) else inserted


class _Base:
    """What the logs show of a file in the base commit: all of it, or some of its lines."""

    def __init__(self, record: EpisodeRecord, path: str, content: bytes | None) -> None:
        self._path = path
        self._sections = [patch.files.get(path, "") for patch in record.patches.values()]
        if content is None and record.journal:
            content = record.journal.base_file(path)
        self._content = content
        self.is_whole = content is not None
        if content is None:
            self._lines = _lines_shown(record, path)
        else:
            self._lines = dict(enumerate(content.decode(errors="replace").split("\n"), 1))

    def is_class(self, name: str) -> bool:
        return any(f" @@ class {name}" in section for section in self._sections)

    def locate(self, change: LineChange) -> syntax.Location | None:
        if not syntax.can_parse(self._path):
            return None
        # git applies a patch whose line numbers are a little off. Its places cannot be trusted.
        stated = enumerate(change.removed, change.start)
        if any(self._lines.get(number, "").strip() != line.strip() for number, line in stated):
            return None
        if self._content is not None:
            return self._locate(change, self._content, 1, len(self._lines))
        if (top := self._top_of_excerpt(change)) is None:
            return None
        end = change.start - 1
        while end + 1 in self._lines:
            end += 1
        for bottom in dict.fromkeys(min(end, change.end + more) for more in _LINES_BELOW):
            source = "".join(f"{self._lines[n]}\n" for n in range(top, bottom + 1))
            if location := self._locate(change, source.encode(errors="replace"), top, bottom):
                return location
        return None

    def _top_of_excerpt(self, change: LineChange) -> int | None:
        """A line from which to parse: that of the outermost function in sight, else of the nearest
        class, else the file's first. An inner definition could be an example in a docstring.
        """
        depth, top = indent(_first_text(change)), None
        number = change.start if change.removed else change.start - 1
        while number in self._lines:
            line = self._lines[number]
            encloses = indent(line) < depth or not indent(line) or number == change.start
            if encloses and defined(line):
                if top and line.lstrip().startswith("class "):  # long, and git has named it
                    return top
                depth, top = indent(line), number
                if not depth:
                    return top
            number -= 1
        return top or (1 if number == 0 else None)

    def _locate(
        self, change: LineChange, source: bytes, top: int, bottom: int
    ) -> syntax.Location | None:
        def at(number: int) -> syntax.Location | None:
            return syntax.locate(self._path, source, number - top, indent(self._lines[number]))

        def with_text(numbers: range) -> int | None:
            return next((n for n in numbers if self._lines.get(n, "").strip()), None)

        if (replaced := with_text(range(change.start, min(change.end, bottom + 1)))) is not None:
            return at(replaced)
        # New lines have no place in the base, so they are put in and parsed where they stand.
        if not (offset := next((n for n, x in enumerate(change.added, 1) if x.strip()), 0)):
            above = with_text(range(change.start - 1, top - 1, -1))
            return at(above) if above else None
        lines = source.split(b"\n")
        added = [line.encode(errors="replace") for line in change.added]
        lines[change.start - top : change.end - top] = added
        row, column = change.start - top + offset - 1, indent(change.added[offset - 1])
        location = syntax.locate(self._path, b"\n".join(lines), row, column)
        new = defined(_first_statement(change))
        if location and new:  # a new definition lies in the body of what holds it
            return syntax.Location("body", tuple(d for d in location.within if d.name != new))
        return location


def _first_text(change: LineChange) -> str:
    return next((line for line in (*change.removed, *change.added) if line.strip()), "")


def _first_statement(change: LineChange) -> str:
    """The first added line that is not a decorator, an attribute or a comment."""
    return next((x for x in change.added if x.strip() and x.strip()[0] not in "@#/*"), "")


def _lines_shown(record: EpisodeRecord, path: str) -> dict[int, str]:
    """The patches' own context, and what a seat read of the file before it first changed it."""
    certain = {n: x for patch in record.patches.values() for n, x in patch.base_lines(path).items()}
    lines: dict[int, str] = {}
    for seat in record.patches:
        first_edit = min((each.step for each in record.edits(seat) if each.is_to(path)), default=0)
        for step in record.steps(seat):
            for call in step.calls if (step.number or 0) < first_edit else ():
                if path_in(call.arguments) == path:
                    read = {int(n): x for n, x in _NUMBERED_LINE.findall(call.output or "")}
                    if all(read[n] == certain[n].rstrip("\r") for n in read.keys() & certain):
                        lines |= read
    return lines | certain
