"""What a draft description can take from a feature's tests: their titles, and one example."""

import re
import textwrap
from collections.abc import Collection

from cooperbench.authoring.drafts import BaseCommit, Draft
from cooperbench.authoring.pieces import Piece, Pieces

_TEST_NAME = re.compile(
    r"""^\s*(?:(?:(?:async )?def|func|fn) +([Tt]est\w+)"""
    r"""|(?:it|test|t\.Run)\((['"`])(.+?)(?<!\\)\2\s*,)""",
    re.MULTILINE,
)
_FEWEST_WORDS = 3  # a shorter title names a subject, and no case
_LONGEST_EXAMPLE = 30  # lines


async def new_tests(base: BaseCommit, draft: Draft) -> list[Piece]:
    return [piece for piece in (await Pieces.of(base, draft.tests)).all if _text(piece)]


def titles(tests: Collection[Piece]) -> list[str]:
    """The names of the tests that are added, as words."""
    found = (_as_words(name) for piece in tests for name in _added_names(piece))
    return [title for title in dict.fromkeys(found) if len(title.split()) >= _FEWEST_WORDS]


def example(tests: Collection[Piece], failing: Collection[str]) -> str:
    """The edit of the tests that shows most. `failing` names the tests that fail on the base."""

    def worth(piece: Piece) -> tuple[bool, bool, int]:
        fails = any(name in test for name in _added_names(piece) for test in failing)
        return fails, len(piece.new) <= _LONGEST_EXAMPLE, min(len(piece.new), _LONGEST_EXAMPLE)

    if not tests:
        return ""
    lines = _text(max(tests, key=worth)).splitlines()
    return "\n".join([*lines[:_LONGEST_EXAMPLE], "[…]"] if lines[_LONGEST_EXAMPLE:] else lines)


def _text(piece: Piece) -> str:
    lines = (line.decode(errors="replace").rstrip() for line in piece.new)
    return textwrap.dedent("\n".join(lines)).strip("\n")


def _added_names(piece: Piece) -> list[str]:
    old = b"".join(piece.old).decode(errors="replace")
    names = (function or title for function, _, title in _TEST_NAME.findall(_text(piece)))
    return [name for name in names if name not in old]


def _as_words(name: str) -> str:
    if " " in name:
        return name
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", re.sub("^[Tt]est", "", name))
    return " ".join(words).lower()
