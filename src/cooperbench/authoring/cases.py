"""The tests that a feature adds or extends: which fail on the base, and which a text shows."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cooperbench.authoring.drafts import BaseCommit, Draft, distinctive, tree_of
from cooperbench.core import syntax
from cooperbench.dataset.tasks import Feature
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import SuiteRun
from cooperbench.grading.fairness import ChangedFile, changed_files

_TEST_NAME = re.compile(
    rb"""^[ \t]*(?:(?:(?:async )?def|func) +([Tt]est\w*)"""
    rb"""|#\[(?:\w+::)?test\]\s*(?:async )?fn +(\w+)"""
    rb"""|(?:it|test|t\.Run)\(\s*(['"`])(.+?)(?<!\\)\3\s*,)""",
    re.MULTILINE,
)
_FEWEST_WORDS = 3  # a shorter title names a subject, and no case
_LONGEST_EXAMPLE = 30  # lines


@dataclass(frozen=True)
class Case:
    """A test function, with only the lines that the feature adds to it."""

    name: str
    lines: Sequence[str]

    @property
    def checks(self) -> list[str]:
        """The lines that give it away: not its name, nor its comments."""
        code = [line for line in self.lines if not line.lstrip().startswith(("#", "//", '"""'))]
        return distinctive([line for line in code if self.name not in line] or code)

    def is_shown_by(self, text: str) -> bool:
        words = " ".join(text.split())
        return bool(self.checks) and all(line in words for line in self.checks)


@dataclass(frozen=True)
class NewTests:
    titles: Sequence[str]  # the names of the tests that are added, as words
    failing: Sequence[Case]  # on the base. Never empty

    @classmethod
    async def of(cls, collector: EvidenceCollector, feature: Feature) -> "NewTests":
        tree = (await collector.apply_unfiltered(feature.tests_patch)).tree
        files = await changed_files(collector.repository, tree)
        on_base = await collector.run((await collector.apply(b"")).tree, feature)
        cases = [case for file in files for case in _cases(file)]
        return cls._in(files, _failing(cases, await collector.baseline(feature), on_base))

    @classmethod
    async def at_best(cls, base: BaseCommit, draft: Draft) -> "NewTests":
        """With nothing run: as if every test that the draft touches failed on the base."""
        files = await changed_files(base.repository, await tree_of(base.repository, draft.tests))
        return cls._in(files, [case for file in files for case in _cases(file)])

    @classmethod
    def _in(cls, files: Sequence[ChangedFile], failing: Sequence[Case]) -> "NewTests":
        # Where no function can be blamed, as for a table's rows, all that is added is one test.
        whole = Case("", [line for file in files for line in file.texts(file.lines)])
        return cls(_titles(files), failing or [whole])

    def are_all_shown_by(self, text: str) -> bool:
        return all(case.is_shown_by(text) for case in self.failing)

    def example(self, beside: str, *, may_be_last: bool = False) -> str:
        """The failing test that shows most, if another stays hidden from it and from `beside`."""
        by_worth = sorted(self.failing, key=lambda case: _worth(len(case.lines)), reverse=True)
        for case in by_worth:
            lines = textwrap.dedent("\n".join(case.lines)).strip("\n").splitlines()
            if lines[_LONGEST_EXAMPLE:]:
                lines[_LONGEST_EXAMPLE:] = ["[…]"]
            text = "\n".join(lines)
            # Of two tests with one name, it may be only one that fails.
            others = (other for other in self.failing if other.name != case.name)
            if may_be_last or not all(other.is_shown_by(f"{beside} {text}") for other in others):
                return text
        return ""


def _worth(lines: int) -> tuple[bool, int]:
    return lines <= _LONGEST_EXAMPLE, min(lines, _LONGEST_EXAMPLE)


def _cases(file: ChangedFile) -> Iterator[Case]:
    """The file's test functions that gained a line. A subtest is part of its function."""
    if not syntax.can_parse(file.path):
        return
    root, end = syntax.parse(file.path, file.new), 0
    for found in _TEST_NAME.finditer(file.new):
        node = root.descendant_for_byte_range(found.end() - 1, found.end())
        while node and not (node.child_by_field_name("body") or node.type == "call_expression"):
            node = node.parent
        if node and node.parent and node.parent.type == "decorated_definition":
            node = node.parent
        if not node or node.start_byte < end:
            continue
        start, end = min(found.start(), node.start_byte), node.end_byte
        added = [line for line in file.lines if line.end > start and line.start < end]
        if added:
            yield Case(_name(found), [text.rstrip() for text in file.texts(added)])


def _failing(cases: Sequence[Case], gold: SuiteRun, on_base: SuiteRun) -> list[Case]:
    """Those that are known to fail on the base. One that a crash kept from running is not."""
    passing = [test for test, outcome in gold.tests.items() if outcome == "passed"]
    failed = [test for test in passing if on_base.tests.get(test) == "failed"]
    if not (failed or on_base.passed or on_base.stopped):  # they do not compile, or import
        failed = passing

    def name_of(test: str) -> str:
        ending = r"($|[\[/]| #\d+$)"  # a parameter, a subtest or a count may follow
        fits = (c.name for c in cases if re.search(rf"(?<!\w){re.escape(c.name)}{ending}", test))
        return max(fits, key=len, default="")

    names = set(map(name_of, failed))
    return [case for case in cases if case.name in names]


def _titles(files: Sequence[ChangedFile]) -> list[str]:
    titles = []
    for file in files:
        old = set(map(_name, _TEST_NAME.finditer(file.old)))
        titles += [_as_words(n) for n in map(_name, _TEST_NAME.finditer(file.new)) if n not in old]
    return [title for title in dict.fromkeys(titles) if len(title.split()) >= _FEWEST_WORDS]


def _name(found: re.Match[bytes]) -> str:
    return (found[1] or found[2] or found[4]).decode(errors="replace")


def _as_words(name: str) -> str:
    if " " in name:
        return name
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", re.sub("^[Tt]est", "", name))
    return " ".join(words).lower()
