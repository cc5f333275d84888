"""A merge of words where a merge of lines conflicts. Git does both."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cooperbench.core.git import FILE, Repository

_WORD = re.compile(rb"\w+|[ \t]+|.", re.DOTALL)
_MARKER = 31  # characters, so that no file's own text is taken for a marker
_CONFLICT = re.compile(
    rb"^<{31} [^\n]*\n(.*?)^\|{31} [^\n]*\n(.*?)^={31}\r?\n(.*?)^>{31} [^\n]*\n",
    re.MULTILINE | re.DOTALL,
)


async def merge_words(repository: Repository, trees: Sequence[str]) -> str | None:
    """The merged tree. None if two seats rewrote the same words, or the same binary file."""
    so_far, *rest = trees
    for tree in rest:
        # The later seat is "ours", as in the union merge.
        merged = await repository.merge(*[await repository.commit(each) for each in (tree, so_far)])
        modes = {change.path: change.new_mode for change in await repository.changes(merged.tree)}
        edits = []
        for path in merged.conflicts:
            versions = [
                await read_file(repository, t, path) for t in (tree, repository.base, so_far)
            ]
            ours, base, theirs = versions
            if ours is None or theirs is None:
                return None
            text = await _merge(repository, ours, base or b"", theirs, by_words=False)
            if text is None:
                return None
            edits.append((modes.get(path, FILE), await repository.write(text), path))
        so_far = await repository.edit(merged.tree, edits)
    return so_far


async def read_file(repository: Repository, tree: str, path: str) -> bytes | None:
    done = await repository.attempt("cat-file", "blob", f"{tree}:{path}")
    return None if done.returncode else done.stdout


async def _merge(
    repository: Repository, ours: bytes, base: bytes, theirs: bytes, *, by_words: bool
) -> bytes | None:
    """What both sides insert at one point is kept. Other conflicts of lines are merged by words."""
    with tempfile.TemporaryDirectory(prefix="cooperbench-") as folder:
        files = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(_word_per_line(text) if by_words else text)
        options = "-p", "--diff3", f"--marker-size={_MARKER}"
        done = await repository.attempt("merge-file", *options, *map(str, files))
    if not 0 <= done.returncode < 128:  # the number of conflicts, or else an error
        return None

    text, *parts = _CONFLICT.split(done.stdout)
    for start in range(0, len(parts), 4):
        our_part, base_part, their_part, after = parts[start : start + 4]
        if not base_part:
            text += our_part + their_part + after
            continue
        if by_words:
            return None
        words = await _merge(repository, our_part, base_part, their_part, by_words=True)
        if words is None:
            return None
        text += words + after
    return bytes.fromhex(text.decode()) if by_words else text


def _word_per_line(text: bytes) -> bytes:
    """In hexadecimal, since a line's end is a word too."""
    return "".join(f"{word.hex()}\n" for word in _WORD.findall(text)).encode()
