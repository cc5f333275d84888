"""Which step wrote a line of a seat's patch."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cooperbench.analysis.diagnosis.diffs import LineChange, Patch
from cooperbench.analysis.transcript import FileEdit, Step
from cooperbench.records.steps import SeatStep

_SHORTEST_FRAGMENT = 8  # characters of an edit inside a line; a shorter one could be anywhere
_WRITES_FILES = re.compile(
    r"\bsed +-\w*i|\bperl +-\w*i|\bcat +>|\btee |\.write|\bgit apply|\bpatch +(?:-p|<)"
)


@dataclass(frozen=True)
class StepEdit:
    """One file's part of what a step changed."""

    step: int  # its number, as `--step` takes it
    edit: FileEdit

    def is_to(self, path: str) -> bool:
        return f"/{self.edit.path}".endswith(f"/{path}")


@dataclass(frozen=True)
class Blame:
    """The step that first wrote part of a change."""

    step: int
    lines: tuple[int | None, ...]  # the step that wrote each added line


def journalled_edits(steps: Sequence[SeatStep]) -> Iterator[StepEdit]:
    for step in steps:
        for change in Patch.parse(step.diff).changes:
            around = (f" {line}" for line in change.neighbours)
            lines = (*around, *change.text.split("\n"))
            yield StepEdit(step.number, FileEdit(change.path, lines))


def called_edits(steps: Sequence[Step], patch: Patch) -> Iterator[StepEdit]:
    """Without a journal: calls of editing tools, and commands that write a file of the patch."""
    for step in steps:
        for call in step.calls:
            edits = call.edits or _commanded_edits(call.arguments, patch)
            yield from (StepEdit(step.number or 0, edit) for edit in edits)


def _commanded_edits(arguments: dict[str, object], patch: Patch) -> list[FileEdit]:
    given = arguments.get("command") or arguments.get("cmd") or ""
    command = given if isinstance(given, str) else json.dumps(given)
    if not _WRITES_FILES.search(command):
        return []
    edits = []
    for path in patch.files:
        if path.rpartition("/")[2] in command:
            added = (line for change in patch.changes_in(path) for line in change.added)
            typed = [line for line in added if _is_fragment_of(line.strip(), command)]
            edits.append(FileEdit(path, tuple(f"+{line}" for line in typed)))
    return edits


def blame_of(change: LineChange, edits: Sequence[StepEdit]) -> Blame | None:
    """The earliest edit of a change. A line such as `)` counts only if no other is known."""
    authors, lines = _authors_of(change, edits), change.added or change.removed
    known = [(line, author) for line, author in zip(lines, authors, strict=True) if author]
    if not known:
        return None
    telling = [author for line, author in known if len(line.strip()) >= _SHORTEST_FRAGMENT]
    first = min(author.step for author in telling or [author for _, author in known])
    return Blame(first, tuple(each.step if each else None for each in authors[: len(change.added)]))


def _authors_of(change: LineChange, edits: Sequence[StepEdit]) -> list[StepEdit | None]:
    """The edit that wrote each added line or, of a change that adds none, took each line out.

    Where several edits hold a line, it is the first of those that share most with the change.
    """
    lines = change.added or change.removed
    whole = {line.strip() for line in (*change.neighbours, *change.removed, *change.added)} - {""}
    ranked = sorted(
        (each for each in edits if each.is_to(change.path)),
        key=lambda each: -len(whole & each.edit.texts),
    )
    written = [(each, each.edit.added if change.added else each.edit.removed) for each in ranked]

    def author(line: str) -> StepEdit | None:
        exact = (each for each, texts in written if line in texts)
        partial = (e for e, texts in written if any(_is_fragment_of(text, line) for text in texts))
        return next(exact, None) or next(partial, None)

    if len(ranked) == 1 and not ranked[0].edit.lines:  # one command, such as sed's, did it all
        return [ranked[0] for _ in lines]
    return [author(line.strip()) if line.strip() else None for line in lines]


def _is_fragment_of(fragment: str, text: str) -> bool:
    return len(fragment) >= _SHORTEST_FRAGMENT and fragment in text
