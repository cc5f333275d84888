"""Read a user's YAML file strictly, within limits, and know the line of each key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cooperbench.errors import InputError
from cooperbench.files import read_text

SIZE_LIMIT = 1 << 20
DEPTH_LIMIT = 50
VALUE_LIMIT = 100_000  # with every alias written out

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class YamlFile:
    path: Path
    data: dict[str, Any]
    lines: dict[KeyPath, int]

    @classmethod
    def read(cls, path: Path) -> "YamlFile":
        text = read_text(path, SIZE_LIMIT)
        try:
            _check_size(text, path)
            lines = _lines_of(yaml.compose(text, yaml.SafeLoader), (), path)
            data = yaml.safe_load(text)
        except yaml.MarkedYAMLError as error:
            # Without the line's text, which may hold a key.
            mark = error.problem_mark or error.context_mark
            line = f", line {mark.line + 1}" if mark else ""
            raise InputError(f"{path}{line} is not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if not isinstance(data, dict | None):
            raise InputError(f"{path} must hold a dictionary of settings.")
        return cls(path, data or {}, lines)

    def place(self, *keys: object) -> str:
        """The file, the line and the name of a key, for an error."""
        names = tuple(map(str, keys))
        known = (names[:length] for length in range(len(names), 0, -1))
        line = next((self.lines[each] for each in known if each in self.lines), 1)
        return f"{self.path}, line {line}, {'.'.join(names)}"


def _check_size(text: str, path: Path) -> None:
    """Count from the parser's events, before anything is built or expanded."""
    values = 0
    anchored: dict[str | None, int] = {}  # the values in each anchored collection
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            anchored[event.anchor] = VALUE_LIMIT  # an alias inside itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchored[anchor] = values - before
        values += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > DEPTH_LIMIT:
            raise InputError(f"{path} is nested deeper than the limit of {DEPTH_LIMIT} levels.")
        if values > VALUE_LIMIT:
            raise InputError(
                f"{path} holds more than the limit of {VALUE_LIMIT:,} values, counting its aliases."
            )


def _lines_of(node: yaml.Node | None, keys: KeyPath, path: Path) -> dict[KeyPath, int]:
    if len(keys) > DEPTH_LIMIT:  # through aliases
        raise InputError(f"{path} is nested deeper than the limit of {DEPTH_LIMIT} levels.")
    if isinstance(node, yaml.SequenceNode):
        children = [(str(place), item, item) for place, item in enumerate(node.value)]
    elif isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    else:
        return {}
    lines: dict[KeyPath, int] = {}
    for name, start, child in children:
        here, line = (*keys, name), start.start_mark.line + 1
        if here in lines and name != "<<":
            raise InputError(
                f"{path}, line {line}: the key {'.'.join(here)} is already on line {lines[here]}."
            )
        lines[here] = line
        lines |= _lines_of(child, here, path)
    return lines
