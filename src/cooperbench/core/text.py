"""Counts, lists and excerpts in words, and text that is safe to show or to send."""

import re
from collections.abc import Iterable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def printable(value: object) -> str:
    """Text with its control characters spelt out, since they could move or reorder other text."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(value))


def encodable(text: str) -> str:
    """A model's text without halves of surrogate pairs, which JSON can carry and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(value: object, longest: int | None = None) -> str:
    """Printable text on one line, so that an agent's words cannot pass for a line of ours."""
    line = " ".join(printable(value).split())
    return f"{line[:longest]}…" if longest and len(line) > longest else line


def shortened(text: str, most: int | None) -> str:
    """Text without its middle, if it has more characters than this."""
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Iterable[str], most: int = 6) -> str:
    """The first few distinct names, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if distinct[most:] else ""
    separator = "; " if any("," in name for name in distinct) else ", "
    return separator.join(distinct[:most]) + more
