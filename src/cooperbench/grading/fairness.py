"""Find what a feature's tests ask for and its description never says, and prove it by running.

A name, a text or an exception's type is changed throughout the gold patch. It is `unstated` if the
tests then fail, and pass again once the same change is made in them: so the code is still correct.
"""

import asyncio
import difflib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tree_sitter import Node

from cooperbench.core import syntax
from cooperbench.core.git import ABSENT, Repository
from cooperbench.dataset.tasks import Feature
from cooperbench.grading import judging
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.base import Record
from cooperbench.records.verdicts import FeatureResult

Kind = Literal["name", "text", "exception"]
_STRINGS = ("string_content", "string_fragment", "_literal_content")  # how their nodes' names end
_FIELDS = ("field_declaration", "property_signature", "public_field_definition", "method_elem")
_MEMBERS = ("attribute", "member_expression", "selector_expression", "field_expression")
_RAISES = ("raise_statement", "throw_statement")
_SHORTEST = 3


class Unstated(Record):
    kind: Kind
    text: str
    test: str  # one that fails without it. Where the tests no longer compile, their file
    reason: str
    signature: str | None = None  # of the function, type or field that declares a name


@dataclass(frozen=True)
class _Span:
    start: int
    end: int


@dataclass(frozen=True)
class ChangedFile:
    """A file after a patch. The spans cover only what the patch added."""

    path: str
    mode: str
    old: bytes
    new: bytes
    lines: Sequence[_Span]
    names: Sequence[_Span]  # less those that are only borrowed
    strings: Sequence[_Span]
    raised: Sequence[_Span] = ()  # the types of exceptions

    def texts(self, spans: Sequence[_Span]) -> list[str]:
        return [self.new[span.start : span.end].decode(errors="replace") for span in spans]


@dataclass(frozen=True)
class _Candidate:
    kind: Kind
    text: str

    @property
    def pattern(self) -> re.Pattern[bytes]:
        flags = re.IGNORECASE if self.kind == "text" else re.NOFLAG
        module = rb"(?:\w+\.)*" if self.kind == "exception" else b""
        return re.compile(rb"\b%s%s\b" % (module, re.escape(self.text.encode())), flags)

    def changed_in(self, file: ChangedFile, *, is_test: bool = False) -> bytes:
        """The file with the candidate misspelt or, for an exception, made the most general one."""

        def changed(found: re.Match[bytes]) -> bytes:
            if self.kind == "exception":
                return b"Exception" if file.path.endswith(".py") else b"Error"
            return re.sub(b"([A-Za-z])", rb"\1q", found[0], count=1)  # which keeps Go's capitals

        spans = {"name": file.lines, "text": file.strings, "exception": file.raised}[self.kind]
        if self.kind == "exception" and is_test:
            spans = [line for line in file.lines if not _is_import(file, line)]
        content = file.new
        for span in reversed(spans):
            part = self.pattern.sub(changed, content[span.start : span.end])
            content = content[: span.start] + part + content[span.end :]
        return content


async def find_unstated(
    collector: EvidenceCollector, feature: Feature, description: str, *, confirm: bool = True
) -> list[Unstated]:
    """What `description` leaves out of a sound feature. `confirm` rules out flaky failures."""
    repository = collector.repository
    gold_tree = (await collector.apply(feature.gold_patch, baseline=True)).tree
    tests_tree = (await collector.apply_unfiltered(feature.tests_patch)).tree
    gold = await changed_files(repository, gold_tree)
    tests = await changed_files(repository, tests_tree)
    baseline = await collector.baseline(feature)

    def judged(run: SuiteRun) -> FeatureResult:
        undecided = {"undecided": baseline.undecided}  # these fail with the gold patch too
        return judging.judge(feature.id, run.model_copy(update=undecided), None)

    async def prove(candidate: _Candidate) -> Unstated | None:
        changed = await _tree_with(candidate, gold, gold_tree, repository)
        result = judged(await collector.run(changed, feature))
        if result.passed:
            return None
        alike = await _tree_with(candidate, tests, tests_tree, repository, is_test=True)
        patch = await repository.diff(alike)
        with tempfile.TemporaryDirectory() as folder:
            await asyncio.to_thread(Path(folder, "tests.patch").write_bytes, patch)
            changed_tests = Feature(feature.id, Path(folder))
            control = await collector.run_cold(changed, feature, tests=changed_tests)
        if not judged(control).passed or control.passed < baseline.passed:
            return None
        if confirm:
            result = await collector.test(changed, feature)
        if not result.reason:
            return None
        return Unstated(
            kind=candidate.kind,
            text=candidate.text,
            test=result.test or next(f.path for f in tests if candidate.pattern.search(f.new)),
            reason=result.reason,
            signature=_signature(candidate, gold) if candidate.kind == "name" else None,
        )

    candidates = await asyncio.to_thread(_candidates, description, gold, tests)
    proven: dict[str, Unstated] = {}
    for each in filter(None, await asyncio.gather(*map(prove, candidates))):
        proven.setdefault(each.text, each)  # a new exception is a new name too
    return list(proven.values())


def _candidates(
    description: str, gold: Sequence[ChangedFile], tests: Sequence[ChangedFile]
) -> list[_Candidate]:
    """What both patches add, and neither the description nor the files to change have.

    That the files raise an exception elsewhere does not say where else it is wanted.
    """
    parsed = [file for file in gold if syntax.can_parse(file.path)]
    in_tests = {w for f in tests for text in f.texts(f.lines) for w in re.findall(r"\w+", text)}
    names = dict.fromkeys(n for file in parsed for n in file.texts(file.names) if n in in_tests)
    written = dict.fromkeys(text for file in parsed for text in file.texts(file.strings))
    expected = dict.fromkeys(text for file in tests for text in file.texts(file.strings))
    phrases = dict.fromkeys(_shared_phrase(one, other) for one in written for other in expected)
    found = [_Candidate("name", name) for name in names]
    found += [_Candidate("text", phrase) for phrase in phrases if phrase not in names]
    raised = dict.fromkeys(t.rpartition(".")[2] for file in parsed for t in file.texts(file.raised))
    found = [each for each in found if not any(each.pattern.search(file.old) for file in gold)]
    found += [
        _Candidate("exception", name)
        for name in raised
        if name in in_tests and name not in ("Exception", "Error")
    ]
    given = f" {_words(description)} "
    return [
        each
        for each in found
        if len(re.findall("[A-Za-z]", each.text)) >= _SHORTEST
        and not _is_given(each, description, given)
    ]


def _is_given(candidate: _Candidate, description: str, words: str) -> bool:
    """Capitals do not matter, and the option `--max-size` gives the name `max_size`."""
    if candidate.kind == "text":
        return f" {_words(candidate.text)} " in words
    return candidate.text.lower() in re.findall(r"\w+", description.lower()) or (
        "_" in candidate.text.strip("_") and candidate.text.replace("_", "-") in description
    )


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def _shared_phrase(written: str, expected: str) -> str:
    """The longest run of words in both. One word counts only if it is all that one of them says."""
    # The letter of `\n` or `%s` is no part of a word.
    ours, theirs = (list(re.finditer(r"[\\%]\w|\w+|[^\w\s]", text)) for text in (written, expected))
    one, other = ([token[0].lower() for token in tokens] for tokens in (ours, theirs))
    start, _, size = difflib.SequenceMatcher(None, one, other, False).find_longest_match()
    words = [token for token in ours[start : start + size] if re.match(r"\w", token[0])]
    if not words:
        return ""
    phrase = written[words[0].start() : words[-1].end()]
    whole = _words(phrase) in (_words(written), _words(expected))
    return phrase if len(words) > 1 or whole else ""


def _signature(candidate: _Candidate, files: Sequence[ChangedFile]) -> str | None:
    """The field, or the head of the definition, that has the name. Never any of a body."""
    for file in files:
        for span, text in zip(file.names, file.texts(file.names), strict=True):
            if text != candidate.text:
                continue
            node = syntax.parse(file.path, file.new).descendant_for_byte_range(span.start, span.end)
            while node and (node := node.parent):
                body = node.child_by_field_name("body")
                if body and not (node.child_by_field_name("name") and span.end <= body.start_byte):
                    break
                if body or node.type in _FIELDS:
                    head = file.new[node.start_byte : body.start_byte if body else node.end_byte]
                    code = re.sub(r"(#|//) .*", "", head.decode(errors="replace"))
                    return " ".join(code.split()).removesuffix(":")
    return None


async def _tree_with(
    candidate: _Candidate,
    files: Sequence[ChangedFile],
    tree: str,
    repository: Repository,
    *,
    is_test: bool = False,
) -> str:
    entries = [
        (file.mode, await repository.write(content), file.path)
        for file in files
        if (content := candidate.changed_in(file, is_test=is_test)) != file.new
    ]
    return await repository.edit(tree, entries)


async def changed_files(repository: Repository, tree: str) -> list[ChangedFile]:
    files = []
    for change in await repository.changes(tree):
        if not change.new_mode.startswith("100"):
            continue
        old = await repository.read(change.old) if change.old_mode.startswith("100") else b""
        new = await repository.read(change.new)
        rows = set(range(new.count(b"\n") + 1))
        if change.old_mode != ABSENT:
            diff = await repository.run("diff", "-U0", change.old, change.new)
            hunks = re.findall(rb"^@@ \S+ \+(\d+)(?:,(\d+))? @@", diff, re.MULTILINE)
            rows = {int(at) - 1 + n for at, size in hunks for n in range(int(size or 1))}
        files.append(await asyncio.to_thread(_read, change.path, change.new_mode, old, new, rows))
    return files


def _read(path: str, mode: str, old: bytes, new: bytes, rows: set[int]) -> ChangedFile:
    every_line = enumerate(re.finditer(rb"^.*", new, re.MULTILINE))
    lines = [_Span(*line.span()) for row, line in every_line if row in rows]
    if not syntax.can_parse(path):  # such as a test's expected output
        return ChangedFile(path, mode, old, new, lines, [], lines)
    names, strings, raised = [], [], []
    tokens = list(_tokens(syntax.parse(path, new), rows))
    # `hasattr(item, "render")` makes `item.render` a name that the patch asks its callers for.
    quoted = {node.text for node in tokens if node.type.endswith(_STRINGS)}
    for node in tokens:
        span = _Span(node.start_byte, node.end_byte)
        if node.type.endswith(_STRINGS):
            location = syntax.locate(path, new, *node.start_point)
            if not location or location.place not in ("docstring", "import"):
                strings.append(span)
        elif "identifier" in node.type and (node.text in quoted or not _is_borrowed(node)):
            names.append(span)
        elif node.parent and node.parent.type in _RAISES and node == node.parent.children[0]:
            raised += _newly_raised(node.parent, old)
    return ChangedFile(path, mode, old, new, lines, names, strings, raised)


def _newly_raised(statement: Node, old: bytes) -> list[_Span]:
    """The type that a statement raises, unless the statement was only moved or indented."""
    text = statement.text or b""
    found = re.match(rb"(?:raise|throw new) +((?:\w+\.)*[A-Z]\w*)", text)
    if not found or b"".join(text.split()) in b"".join(old.split()):
        return []
    return [_Span(*(statement.start_byte + place for place in found.span(1)))]


def _is_import(file: ChangedFile, line: _Span) -> bool:
    if not syntax.can_parse(file.path):
        return False
    text = file.new[line.start : line.end]
    row, column = file.new.count(b"\n", 0, line.start), len(text) - len(text.lstrip())
    location = syntax.locate(file.path, file.new, row, column)
    return bool(location and location.place == "import")


def _is_borrowed(name: Node) -> bool:
    """Whether this only reads a member, or passes a keyword, that is declared somewhere else.

    It may be a library's, and changing it would seem to work where the tests mock that library.
    """
    use = name.parent
    if not (use and use.parent):
        return False
    if use.type == "keyword_argument":
        return name == use.child_by_field_name("name")
    if use.type not in _MEMBERS or name != use.children[-1]:
        return False
    assigned = "assignment" in use.parent.type and use == use.parent.child_by_field_name("left")
    return not (assigned or use.parent.type == "pattern_list")


def _tokens(root: Node, rows: set[int]) -> Iterator[Node]:
    """The leaves and the strings that start on these rows, in order."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.children and not node.type.endswith(_STRINGS):
            pending += reversed(node.children)
        elif node.start_point.row in rows:
            yield node
