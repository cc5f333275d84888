"""Split a change into its features. Whoever proposes a split, the tests decide if it stands."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from pydantic import BaseModel, Field, ValidationError

from cooperbench.authoring.drafts import NO_TESTS, BaseCommit, Draft, missing_part
from cooperbench.authoring.history import Contribution
from cooperbench.authoring.layout import render
from cooperbench.authoring.moving import NOTHING, Unfit
from cooperbench.authoring.staging import Staging
from cooperbench.core.errors import first_problem
from cooperbench.core.git import Files

_MOST_RUNS = 200  # new tests times source pieces, which is about what a split by tests costs
_DEFINES_TEST = re.compile(
    rb"^\s*((async )?def test|class Test|func (Test|Example)|#\[(\w+::)?test\b"
    rb"|(it|test|describe)[.(])",
    re.MULTILINE,
)


@dataclass(frozen=True, eq=False)
class Piece:
    """`new` in the place of `old`, which starts after `start` lines of the base's file."""

    path: str
    start: int = 0
    old: Sequence[bytes] = ()
    new: Sequence[bytes] = ()  # with neither, the piece is all that happens to the file

    @property
    def size(self) -> int:
        return len(self.old) + len(self.new) or 1

    @property
    def defines_test(self) -> bool:
        return bool(_DEFINES_TEST.search(b"".join(self.new)))

    @property
    def diff(self) -> str:
        lines = [b"-" + line for line in self.old] + [b"+" + line for line in self.new]
        return b"".join(lines).decode(errors="replace").rstrip("\n") or "(the whole file)"


@dataclass(frozen=True)
class Pieces:
    """A change, cut into the smallest edits that can be taken or left."""

    base: BaseCommit
    changed: Files
    originals: Mapping[str, Sequence[bytes]]
    all: Sequence[Piece]

    @classmethod
    async def of(cls, base: BaseCommit, changed: Files) -> "Pieces":
        originals = {}
        pieces: list[Piece] = []
        for path, (mode, blob) in changed.items():
            cut = []
            old_mode, old_blob = base.files.get(path, NOTHING)
            if mode.startswith("100") and (path not in base.files or old_mode == mode):
                old = await base.repository.read(old_blob) if path in base.files else b""
                new = await base.repository.read(blob)
                if b"\0" not in old + new:
                    originals[path] = old.splitlines(keepends=True)
                    cut = list(_cut(path, originals[path], new.splitlines(keepends=True)))
            pieces += cut or [Piece(path)]
        return cls(base, changed, originals, pieces)

    async def files(self, chosen: Collection[Piece]) -> Files:
        """The files that these pieces alone would change."""
        files = {}
        for path in dict.fromkeys(piece.path for piece in self.all if piece in chosen):
            pieces = [piece for piece in self.all if piece.path == path]
            files[path] = self.changed[path]
            if not all(piece in chosen for piece in pieces):
                lines = list(self.originals[path])
                for piece in reversed(pieces):
                    if piece in chosen:
                        lines[piece.start : piece.start + len(piece.old)] = piece.new
                blob = await self.base.repository.write(b"".join(lines))
                files[path] = self.changed[path][0], blob
        return files


def _cut(path: str, old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Piece]:
    for tag, first, last, start, end in SequenceMatcher(None, old, new, False).get_opcodes():
        if tag != "equal":
            head, *rest = _blocks(new[start:end])
            yield Piece(path, first, old[first:last], head)
            yield from (Piece(path, last, (), block) for block in rest)


def _blocks(lines: Sequence[bytes]) -> list[list[bytes]]:
    """Split added lines at blank ones, so that two new functions side by side are two blocks."""
    blocks: list[list[bytes]] = [[]]
    blanks: list[bytes] = []
    outermost = None
    for line in lines:
        if not line.strip():
            blanks.append(line)
            continue
        depth = len(line) - len(line.lstrip())
        if blanks and outermost is not None and depth <= outermost:
            blocks.append([])
        outermost = depth if outermost is None else min(depth, outermost)
        blocks[-1] += [*blanks, line]
        blanks = []
    blocks[-1] += blanks
    return blocks


class _Part(BaseModel):
    title: str = Field(min_length=1)
    source: list[int] = Field(min_length=1)
    tests: list[int] = Field(min_length=1)


class _Proposal(BaseModel):
    features: list[_Part] = Field(min_length=1)


async def features(
    staging: Staging, change: Contribution, steps: Sequence[Contribution] | None
) -> list[Draft]:
    """The proven features of a change that was made in `steps`. With None, it is not split."""
    whole, unfit = None, ""
    try:
        whole = await staging.sound_draft(change)
    except Unfit as reason:
        unfit = str(reason)
    if whole and steps is None:
        return [whole]
    if whole and staging.context.meter and (parts := await _by_model(staging, whole)):
        return parts
    parts = await _by_commits(staging, steps) if steps and len(steps) > 1 else []
    if len(parts) > 1:
        return parts
    if whole:
        return await _by_tests(staging, whole)
    staging.context.say(f"Dropped {change.label}: {unfit}")
    return parts


async def _by_commits(staging: Staging, steps: Sequence[Contribution]) -> list[Draft]:
    """One part for each commit with tests, and for the untested neighbours that it needs."""
    missing = [missing_part(await staging.context.history.edits(step)) for step in steps]
    tested = [n for n, reason in enumerate(missing) if reason != NO_TESTS]
    parts, free = [], 0
    for place, following in itertools.pairwise([*tested, len(steps)]):
        spans = [(place, place + 1), (free, place + 1), (place, following), (free, following)]
        free, problem = place + 1, ""
        for first, end in dict.fromkeys(spans):
            commits = tuple(commit for step in steps[first:end] for commit in step.commits)
            origin = Contribution(steps[first].before, commits, steps[place].number)
            try:
                parts.append(await staging.sound_draft(origin, "commits"))
                free = end
                break
            except Unfit as reason:
                problem = str(reason)
        else:
            staging.context.say(f"{steps[place].label} does not stand alone: {problem}")
    return parts


async def _by_tests(staging: Staging, whole: Draft) -> list[Draft]:
    """Find the source that each new test needs, and group the tests that need the same."""
    source, tests = await _pieces(staging, whole)
    units = [piece for piece in tests.all if piece.defines_test]
    if min(len(units), len(source.all)) < 2:
        return [whole]
    if len(units) * len(source.all) > _MOST_RUNS:
        staging.context.say(f"{whole.label} is too large to split by its tests. -m can split it.")
        return [whole]
    staging.context.say(
        f"Finding which of {len(source.all)} edits each of {len(units)} tests needs."
    )
    groups: list[tuple[set[Piece], set[Piece]]] = []
    for unit in units:
        chosen = _with_support(unit, tests.all)
        if needs := await _needs(staging, source, tests, chosen):
            while related := [group for group in groups if _mostly_shared(group[0], needs)]:
                groups.remove(related[0])
                needs, chosen = needs | related[0][0], chosen | related[0][1]
            groups.append((needs, chosen))
    if len(groups) > 1:
        parts = [
            Draft(
                whole.origin,
                await source.files(needs),
                await tests.files(chosen),
                "tests",
                _title([piece for piece in units if piece in chosen]),
            )
            for needs, chosen in groups
        ]
        try:
            return await _check_parts(staging, parts)
        except Unfit as reason:
            staging.context.say(f"The split by tests does not stand: {reason}")
    return [whole]


async def _needs(staging: Staging, source: Pieces, tests: Pieces, chosen: set[Piece]) -> set[Piece]:
    """Pieces that pass these tests, of which no single one can be spared."""
    files = await tests.files(chosen)
    needs = set(source.all)
    if not await staging.passes(await source.files(needs), files):
        return set()
    before = None
    while needs != before:  # a piece may be needed only by one that went after it was tried
        before = set(needs)
        for piece in reversed(source.all):
            fewer = needs - {piece}
            if piece in needs and await staging.passes(await source.files(fewer), files):
                needs = fewer
    return needs


async def _by_model(staging: Staging, whole: Draft) -> list[Draft] | None:
    source, tests = await _pieces(staging, whole)

    async def pick(pieces: Pieces, numbers: Sequence[int], kind: str) -> Files:
        if unknown := [n for n in numbers if not 1 <= n <= len(pieces.all)]:
            raise Unfit(f"There is no {kind} edit {unknown[0]}.")
        return await pieces.files([pieces.all[n - 1] for n in numbers])

    async def accept(answer: str) -> list[Draft]:
        try:
            proposal = _Proposal.model_validate_json(
                answer[answer.find("{") : answer.rfind("}") + 1]
            )
        except ValidationError as error:
            raise Unfit(f"It is not JSON of that form: {first_problem(error)}") from None
        parts = [
            Draft(
                whole.origin,
                await pick(source, part.source, "source"),
                await pick(tests, part.tests, "test"),
                "model",
                " ".join(part.title.split()),
            )
            for part in proposal.features
        ]
        return await _check_parts(staging, parts) if len(parts) > 1 else [whole]

    if min(len(source.all), len(tests.all)) < 2:
        return None
    prompt = render("split.md", commits=whole.origin.commits, source=source.all, tests=tests.all)
    return await staging.context.ask("split", prompt, accept)


async def _pieces(staging: Staging, whole: Draft) -> tuple[Pieces, Pieces]:
    return await Pieces.of(staging.base, whole.gold), await Pieces.of(staging.base, whole.tests)


async def _check_parts(staging: Staging, parts: list[Draft]) -> list[Draft]:
    """Raise Unfit unless each part is sound by itself, and holds no other."""
    for part in parts:
        try:
            await staging.check_alone(part)
        except Unfit as reason:
            raise Unfit(f"{part.title!r} fails by itself. {reason}") from None
    await staging.check_distinct(parts)
    return parts


def _with_support(unit: Piece, pieces: Sequence[Piece]) -> set[Piece]:
    """A test with its file's imports and helpers, and with the files that define no test."""
    others = {piece.path for piece in pieces if piece.defines_test} - {unit.path}
    return {unit, *(each for each in pieces if not each.defines_test and each.path not in others)}


def _mostly_shared(one: set[Piece], other: set[Piece]) -> bool:
    """Whether over half of the smaller set is in both. A shared import is not enough."""
    shared = sum(piece.size for piece in one & other)
    smaller = min(sum(piece.size for piece in each) for each in (one, other))
    return 2 * shared > smaller


def _title(units: Sequence[Piece]) -> str:
    """The first test's name, in words."""
    named = re.search(r"(?:def|class|func|fn) (\w+)|\(\s*[\"'`](.+?)[\"'`]", units[0].diff)
    name = re.sub(r"^[Tt]est_?", "", (named[1] or named[2]) if named else units[0].path)
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).capitalize() or units[0].path
