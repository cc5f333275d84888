"""What a message says about code: the names in it, and its questions, promises and claims.

The patterns are English, and narrow on purpose: a missed promise costs less than an invented one.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

_LONGEST = 20_000  # characters of a message that are searched
_CODE = re.compile(r"```.*?(?:```|\Z)|^code:.*?(?=^note:|\Z)", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+|\n")
_CLAUSE_END = re.compile(r";\s| [-\u2013\u2014]+ |,? (?:but|so|since|because|while|and I)\b")
_FILE = re.compile(
    r"(?<![\w./-])[\w./-]*\w\.(?:py|pyi|go|rs|tsx?|jsx?|java|rb|c|h|cpp|rst|md|toml|ya?ml)\b(?!\()"
)
_SYMBOL = re.compile(
    r"`(?:\w+\.)*([A-Za-z_]\w*)(?:\([^`]*\))?`|\b([A-Za-z_]\w*)(?=\()"
    r"|\b(_*[A-Za-z][A-Za-z0-9]*_\w+|_+[A-Za-z]\w*|[A-Za-z][a-z0-9]+[A-Z][a-z]\w*)\b"
)
_HEDGE = re.compile(
    r"\b(?:if|unless|maybe|may|might|possibly|probably|perhaps|could|would|should|try|either|"
    r"until|yet|once|except|beyond|besides|other than|apart from)\b|\?",
    re.IGNORECASE,
)
_LEAD = r"(?:^(?:[\w ]{0,20}: *)?|\bI )"  # the speaker, or no subject at all
_SOON = rf"(?:\bI'll|{_LEAD}will|\bI(?:'m| am) going to)(?: also| now| only| just)?"
_ACTS = {
    "abstain": rf"(?:{_LEAD}(?:won't|will not)|\bI'll not) (?:touch|modify|change|edit)"
    rf"|{_SOON} (?:stay out of|keep out of|avoid touching)"
    r"|\bI(?:'m| am) not (?:touching|modifying|changing|editing)"
    rf"|{_LEAD}(?:did not|didn't) (?:touch|modify|change|edit)",
    "promise": rf"{_SOON} (?:add|create|define|implement|write|provide|expose|export)"
    r"|\bI(?:'m| am) (?:adding|creating|defining|writing)",
    "claim": rf"(?:{_LEAD}|\bI(?:'ve| have) )(?:already |just |now |also )?"
    r"(?:added|created|defined|implemented|written|wrote|finished|exposed|exported)",
}
_ACT = re.compile("|".join(rf"(?P<{k}>(?:{v})\b)" for k, v in _ACTS.items()), re.IGNORECASE)
# Past these, a clause names the neighbours of the thing and no longer the thing.
_OBJECT_END = re.compile(
    r" \(|: |\b(?:to|in|into|inside|on|at|of|for|from|with|without|via|by|as|after|before|near|"
    r"above|below|around|alongside|that|which|your|like|using|instead|not|no|\w+ing)\b"
)
_PLACE = re.compile(r"\b(?:to|in|into) +`?$")
_ONLY = re.compile(
    rf"{_SOON} (?:touch|modify|change|edit)\b.{{0,80}}\b(?:files?|\.\w{{1,4}}) only\b"
    rf"|(?:\bI'll|{_LEAD}will) only (?:touch|modify|change|edit) +`?{_FILE.pattern}",
    re.IGNORECASE,
)
_DONE = re.compile(
    rf"{_LEAD}(?:done|finished)(?:[.,:!]|$| with\b)|\bI(?:'m| am|'ve| have) (?:done|finished)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Statement:
    """The speaker's word about its own patch."""

    act: Literal["promise", "claim", "abstain", "only", "done"]
    words: str  # the clause, as it was written
    files: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()


@functools.lru_cache(maxsize=256)
def sentences(text: str) -> list[str]:
    prose = _CODE.sub("\n", text[:_LONGEST])
    return [each.strip() for each in _SENTENCE_END.split(prose) if each.strip()]


def questions(text: str) -> list[str]:
    return [each for each in sentences(text) if re.search(r"\w \S*[\w)`'\"]\?$", each)]


def files_in(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_FILE.findall(text[:_LONGEST])))


def symbols_in(text: str) -> tuple[str, ...]:
    """Words that can only be code: in backticks, called, or in snake or camel case."""
    found = _SYMBOL.findall(_FILE.sub(" ", text.replace("(s)", "")))
    return tuple(dict.fromkeys("".join(groups) for groups in found))


def is_file(name: str, path: str) -> bool:
    """Whether a name, which may be short or absolute, means a repository's path."""
    name = name.removeprefix("./")
    return f"/{path}".endswith(f"/{name}") or name.endswith(f"/{path}")


def has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def names_file(text: str, path: str) -> bool:
    name = path.rpartition("/")[2]
    stem = name.partition(".")[0]
    if stem.lower() in ("changes", "changelog") and "changelog" in text.lower():
        return True
    return has_word(text, name) or (stem.isupper() and has_word(text, stem))


def names_symbol(text: str, name: str) -> bool:
    """A plain word such as `total` counts only where it is written as code."""
    if not has_word(text, name):
        return False
    word = re.escape(name)
    marked = rf"[`.]{word}\b|\b{word}(?:[(`]|\.\w| (?:function|method|class))"
    return not re.fullmatch("[a-z]+", name) or bool(re.search(marked, text))


def statements(text: str) -> Iterator[Statement]:
    for sentence in sentences(text):
        if _HEDGE.search(sentence):
            continue
        for clause in map(str.strip, _CLAUSE_END.split(sentence)):
            plain = clause.replace("\u2019", "'")
            if _ONLY.search(plain):
                yield Statement("only", clause, files_in(text))
            if _DONE.search(plain):
                yield Statement("done", clause)
            if not (act := _ACT.search(plain)):
                continue
            rest = plain[act.end() :]
            thing = _OBJECT_END.split(rest)[0]
            if act["abstain"]:
                # "foo's docstring" and "the foo logic" promise less than all of foo.
                if not re.search(r"'s\b|\b(?:logic|signature|body|behaviou?r|call)s?\b", thing):
                    symbols = symbols_in(re.sub(r"\b\w+\.(?=\w+\b(?<!\.py))(?=_|\w+\()", "", thing))
                    yield Statement("abstain", clause, files_in(thing), symbols)
                continue
            places = [f[0] for f in _FILE.finditer(rest) if _PLACE.search(rest[: f.start()])]
            if re.search(r"\b(?:your|not|no)\b|n't", rest):
                places = []
            files = (*files_in(thing), *places)
            yield Statement(
                "claim" if act["claim"] else "promise", clause, files, symbols_in(thing)
            )
