"""What a file is to a feature, by its path."""

import posixpath
import re
from typing import Literal

from cooperbench.dataset.testfiles import is_test

# docs: also changelogs and the project's housekeeping, which no patch of a task holds.
Kind = Literal["test", "docs", "source", "other"]

_LANGUAGES = {
    "python": "py pyi pyx",
    "go": "go",
    "node": "js jsx mjs cjs ts tsx mts cts vue svelte",
    "rust": "rs",
    "other": "c cc cpp h hpp cs java kt scala rb php swift sh lua ex exs hs ml zig dart jl r",
}
_BY_SUFFIX = {f".{end}": name for name, ends in _LANGUAGES.items() for end in ends.split()}
CHANGELOG = re.compile(
    r"(^|/)(change(s|log)|history|news|release.?notes)(\.(md|rst|txt))?$"
    r"|(^|/)(changelog\.d|newsfragments|\.changeset)/",
    re.IGNORECASE,
)
_DOCS = re.compile(
    r"^(\.|(docs?|_?examples?)/)|\.(md|mdx|rst|adoc)$"
    r"|(^|/)(readme|authors|contributors|licen[cs]e)(\.txt)?$",
    re.IGNORECASE,
)
_MANUAL = re.compile(
    r"(?!\.|(.*/)?(authors|contribut|licen[cs]e)).*\.(md|mdx|rst|adoc)$", re.IGNORECASE
)


def is_manual(path: str) -> bool:
    """Whether a file tells users how the code behaves."""
    return bool(_MANUAL.match(path)) and not (CHANGELOG.search(path) or is_test(path))


def language(path: str) -> str | None:
    """The language of a file of code."""
    return _BY_SUFFIX.get(posixpath.splitext(path)[1].lower())


def kind(path: str) -> Kind:
    if is_test(path):
        return "test"
    if _DOCS.search(path) or CHANGELOG.search(path):
        return "docs"
    return "source" if language(path) else "other"
