"""What a message says: the code that it names, its promises, and what its sender believes.

The patterns are English, and narrow on purpose: a missed promise costs less than an invented one.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

_LONGEST = 20_000  # characters of a message that are searched
_SHORTEST_NAME = 6  # a shorter ending of a name, such as "file", is a common word
_CODE = re.compile(r"```.*?(?:```|\Z)|^code:.*?(?=^note:|\Z)", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^(type|\w*files|region|code|spec|note|summary): ", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+|\n")
_CLAUSE_END = re.compile(r";\s| [-\u2013\u2014]+ |,? (?:but|so|since|because|while|and I)\b")
_FILE = re.compile(
    r"(?<![\w./-])[\w./-]*\w\.(?:py|pyi|go|rs|tsx?|jsx?|java|rb|c|h|cpp|rst|md|toml|ya?ml)\b(?!\()"
)
_SYMBOL = re.compile(
    r"`(?:\w+\.)*([A-Za-z_]\w*)(?:\([^`]*\))?`|\b([A-Za-z_]\w*)(?=\()"
    r"|\b(_*[A-Za-z][A-Za-z0-9]*_\w+|_+[A-Za-z]\w*|[A-Za-z][a-z0-9]+[A-Z][a-z]\w*)\b(?!\.\w)"
)


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_HEDGE = _pattern(
    r"\b(?:if|unless|maybe|may|might|possibly|probably|perhaps|could|would|should|try|either)\b",
    r"\b(?:until|yet|once|except|beyond|besides|other than|apart from|further|again|more)\b",
    r"\?",
)
_SPEAKER = r"(?:^(?:[\w ]{0,20}: *)?|\bI )"  # "I", or no subject at all
_WILL = rf"(?:\bI'll|{_SPEAKER}will|\bI(?:'m| am) going to)"
_CHANGE = r"(?:touch|modify|change|edit)\b"
_MAY_PROMISE = re.compile("touch|modify|chang|edit|out of|own")  # a quick first look
_STAY_OUT = _pattern(
    rf"(?:{_SPEAKER}(?:won't|will not)|\bI'll not) {_CHANGE}",
    rf"{_WILL} (?:stay out of|keep out of|avoid touching)",
    r"\bI(?:'m| am) not (?:touching|modifying|changing|editing)",
    r"\byou own\b",
)
_ONLY = _pattern(rf"{_WILL} only {_CHANGE}", rf"{_WILL} {_CHANGE}(?=.{{0,120}} only\b)")
# Past these, a clause names the neighbours of the thing and no longer the thing.
_OBJECT_END = re.compile(
    r" \(|: |\b(?:to|in|into|inside|on|at|of|for|from|with|without|via|by|as|after|before|near|"
    r"above|below|around|alongside|that|which|your|like|using|instead|not|no|I|\w+ing)\b"
)
_PART = re.compile(r"'s\b|\b(?:logic|signature|body|behaviou?r|call|block|line|param)s?\b")

_ONE_TREE = _pattern(
    r"\bwe(?: all| both)? share (?:one|the same|a) (?:work|file|repo|check|dir|tree)",
    r"\b(?:the|this|our) shared (?:working )?(?:tree|directory|file ?system|checkout)",
    r"\bsame physical file|\bedits (?:may have |might have )?raced?\b",
    r"\b(?:layer|build|rebase|merge|add|apply|implement|edit)\b[^.;]{0,120}"
    r"(?<!stays )(?<!not )\bon top\b(?! of (?:the )?(?:base|main|function|method|class))",
    r"\bre-?read(?:ing)?\b[^.;]{0,40}\b(?:files?|before|fresh)\b",
    r"\bpull the (?:updated|working|latest)|\bcurrent (?:file|working tree) state",
    r"\b(?:won't|doesn't|didn't|don't|never) (?:persist|appeared)",
    r"\bwait (?:for|until you see) (?:my|your) done before (?:touch|edit)",
    r"\blost update\b|n't in the working tree|\b(?:when|once|after) your \w+ lands\b",
)
_NOT_ONE_TREE = _pattern(
    r"(?<!not )\b(?:separate|isolated|independent|own) (?:\w+ ){0,2}(?:cop|sandbox)"
)
_MAY_BE_APART = re.compile("separate|isolated|independent|standalone")  # a quick first look
_APART = _pattern(
    r"\b(?:separate|isolated|independent)(?: \w+){0,2} (?:cop(?:y|ies)|sandbox|work|env|patch)",
    r"\b(?:env\w*|sandbox\w*|cop(?:y|ies)) (?:\w+ ){0,2}isolated",
    r"\bpatch(?:es|\.txt)? (?:is |are )?(?:graded |evaluated )?"
    r"(?:independent|separately|standalone)",
)
_NO_CLASH = _pattern(
    r"\bno (?:[\w-]+ ){0,2}(?:clobber|conflict|collision|clash|merge needed|action needed)",
    r"\b(?:can't|cannot|won't|will not|shouldn't) (?:conflict|collide|clash|clobber)",
    r"\b(?:should be|that's|is) fine\b",
)
_WAITS = _pattern(r"\b(?:I'll|I will|will) (?:wait|hold off)\b", r"\b(?:waiting for|holding off)\b")
_DISOWNS = _pattern(
    r"\b(?:not|never|untouched|unchanged|yours|you own|you can|your)\b|n't\b|\?",
    r"\bI(?:'ll| will) (?:stay|keep|leave|avoid)\b",
)
_ARRANGES = _pattern(
    r"\b(?:after|before|above|below|between|near|next to|end of|start of|top of|first|last)\b",
    r"\b(?:own|owns|yours|split|turns?|defer|draft|agreed?|accept|append\w*|verbatim)\b",
)


@dataclass(frozen=True)
class Promise:
    """The speaker's word about where its own patch will not go."""

    kind: Literal["stay_out", "only"]  # of what it names, or within what it names
    words: str  # as they were written
    files: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()


@functools.lru_cache(maxsize=256)
def sentences(text: str) -> list[str]:
    prose = _CODE.sub("\n", text[:_LONGEST])
    return [each.strip() for each in _SENTENCE_END.split(prose) if each.strip()]


def fields(text: str) -> dict[str, str]:
    """A structured message's fields, as the reference tool prints them. Empty for free text."""
    if not text.startswith("type: "):
        return {}
    _, *parts = _FIELD.split(text)
    return {name: value.rstrip("\n") for name, value in zip(parts[::2], parts[1::2], strict=True)}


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
    marked = rf"[`./:]{word}\b|\b{word}(?:[(`/]|\.\w| (?:function|method|class))"
    # `__init__.py` is a file.
    as_code = re.search(marked if re.fullmatch("[a-z]+", name) else rf"{word}(?!\.py\b)", text)
    return bool(as_code)


def names_for(function: str) -> list[str]:
    """What a seat may call a function: `sync_do_groupby` is also `do_groupby` and `groupby`."""
    parts = function.split("_")
    endings = ("_".join(parts[start:]) for start in range(1, len(parts)))
    return [function, *(each for each in endings if len(each.strip("_")) >= _SHORTEST_NAME)]


def announces_work(text: str, function: str) -> str | None:
    """A sentence that names a function, and neither disowns it nor asks about it."""
    for sentence, name in itertools.product(sentences(text), names_for(function)):
        clauses = (each for each in _CLAUSE_END.split(sentence) if names_symbol(each, name))
        if any(not _DISOWNS.search(_plain(each)) for each in clauses):
            return sentence
    return None


def assumes_one_tree(text: str) -> str | None:
    """A sentence that makes sense only if the seats edit the same files on one disk."""
    return next((each for each in sentences(text) if _ONE_TREE.search(_plain(each))), None)


def knows_copies_are_separate(text: str) -> bool:
    return bool(_NOT_ONE_TREE.search(text))


def denies_clash(text: str) -> str | None:
    """A sentence that gives separate copies as the reason why the patches cannot clash."""
    if not _MAY_BE_APART.search(text.lower()):
        return None
    both = (s for s in sentences(text) if _APART.search(s) and _NO_CLASH.search(_plain(s)))
    return next(both, None)


def waits(text: str) -> str | None:
    return next((each for each in sentences(text) if _WAITS.search(_plain(each))), None)


def arranges(text: str) -> bool:
    """Whether it may say who writes what, where, or in which order. It is broad on purpose."""
    return bool(_ARRANGES.search(text))


def files_handed_over(text: str) -> tuple[str, ...]:
    """The files that a structured message leaves to its recipient, by agreement."""
    given = fields(text)
    if given.get("type") == "DEFER":
        return files_in(given.get("files", ""))
    if given.get("type") == "ACCEPT":
        own = files_in(given.get("my_files", ""))
        return tuple(name for name in files_in(given.get("your_files", "")) if name not in own)
    return ()


@functools.lru_cache(maxsize=256)
def promises(text: str) -> list[Promise]:
    return list(_promises(text))


def _promises(text: str) -> Iterator[Promise]:
    if files := files_handed_over(text):
        yield Promise("stay_out", text, files)
    if fields(text).get("type") in ("PROPOSE", "REVISE"):
        return  # an offer binds nobody until it is accepted
    for sentence in sentences(text):
        if not _MAY_PROMISE.search(sentence.lower()) or _HEDGE.search(sentence):
            continue
        for clause in map(str.strip, _CLAUSE_END.split(sentence)):
            plain = _plain(clause)
            if only := _ONLY.search(plain):
                rest = plain[only.end() :]
                yield Promise("only", clause, files_in(rest), symbols_in(rest))
            elif stay_out := _STAY_OUT.search(plain):
                thing = _OBJECT_END.split(plain[stay_out.end() :])[0]
                # "foo's docstring" and "the foo logic" promise less than all of foo.
                if not _PART.search(thing):
                    yield Promise("stay_out", clause, files_in(thing), symbols_in(thing))


def _plain(text: str) -> str:
    return text.replace("\u2019", "'")
