"""Find a name that a change takes from the changes between it and a base.

Such a change often moves cleanly and then fails its tests. git can tell that without a build.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from cooperbench.authoring import paths
from cooperbench.authoring.history import Files
from cooperbench.core import syntax
from cooperbench.core.git import Change, Repository

_MOST_FILES_KEPT = 1000
_WORD = re.compile(rb"\w+")


@dataclass(frozen=True)
class _File:
    path: str
    content: bytes
    words: Counter[bytes]


class Prerequisites:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._files: dict[tuple[str, str], _File] = {}
        self._is_borrowed: dict[tuple[bytes, tuple[Change, ...]], bool] = {}

    async def missing(self, edits: Iterable[Change], base: Files) -> str | None:
        """A name that `edits` use, and that their files declare before them but not in `base`."""
        code = tuple(e for e in edits if syntax.can_parse(e.path) and paths.kind(e.path) != "docs")
        old = await self._read({e.path: (e.old_mode, e.old) for e in code})
        new = await self._read({e.path: (e.new_mode, e.new) for e in code})
        ours = await self._read({e.path: base[e.path] for e in code if e.path in base})
        before, after, in_base = map(_count_words, (old, new, ours))
        for name in sorted(before.keys() - in_base.keys()):
            if after[name] <= before[name]:
                continue
            if (name, code) not in self._is_borrowed:
                was, now = _count_roles(name, old), _count_roles(name, new)
                self._is_borrowed[name, code] = (
                    0 < was["declared"] == now["declared"] and was["used"] < now["used"]
                )
            if self._is_borrowed[name, code]:
                return name.decode()
        return None

    async def _read(self, files: Files) -> list[_File]:
        if len(self._files) > _MOST_FILES_KEPT:
            self._files.clear()
        regular = [(path, blob) for path, (mode, blob) in files.items() if mode.startswith("100")]
        for path, blob in regular:
            if (path, blob) not in self._files:
                content = await self._repository.read(blob)
                self._files[path, blob] = _File(path, content, Counter(_WORD.findall(content)))
        return [self._files[each] for each in regular]


def _count_words(files: Sequence[_File]) -> Counter[bytes]:
    return sum((file.words for file in files), Counter())


def _count_roles(name: bytes, files: Sequence[_File]) -> Counter[str]:
    roles = Counter[str]()
    for file in files:
        for found in re.finditer(rb"\b%s\b" % name, file.content):
            node = syntax.parse(file.path, file.content).descendant_for_byte_range(*found.span())
            if node and "identifier" in node.type:
                roles["declared" if _declares(node) else "used"] += 1
    return roles


def _declares(name: Node) -> bool:
    """Whether this is where a name is defined, imported or assigned, or is made a parameter."""
    parent = name.parent
    if not parent or parent.type in ("keyword_argument", "qualified_type"):
        return False
    if parent.type in ("attribute", "member_expression"):  # as in `self.name = …`
        return name == parent.children[-1] and _declares(parent)
    if parent.type in ("expression_list", "dotted_name"):
        return _declares(parent)
    if "assignment" in parent.type or parent.type.startswith(("short_var", "for_", "range_")):
        return name == parent.child_by_field_name("left")
    if "pattern" in parent.type or "import" in parent.type or parent.type == "parameters":
        return True
    if parent.type in ("typed_parameter", "required_parameter", "optional_parameter"):
        return name == parent.children[0]
    return name in parent.children_by_field_name("name")
