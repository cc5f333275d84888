"""Read a user's YAML file strictly, within limits, and know the line of each key.

YAML would read `050` as 40, `1.10` as 1.1 and `on` as true, whatever they are for. Here each value
stays text until its field's type reads it, as a flag's does.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cooperbench.core.errors import InputError
from cooperbench.core.files import read_text

SIZE_LIMIT = 1 << 20
DEPTH_LIMIT = 50
VALUE_LIMIT = 100_000  # with every alias written out

KeyPath = tuple[str, ...]

_BOOLEANS = {
    spelt: meaning
    for word, meaning in yaml.SafeLoader.bool_values.items()
    for spelt in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,99})")
_FRACTION = re.compile(
    r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]{1,2})\Z"
)


class _Unquoted(str):
    """A value as it was written. It may mean text, a number or a boolean."""


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        return tag if value and tag.endswith((":null", ":merge")) else "!unquoted"


class _Dumper(yaml.SafeDumper):
    """It also quotes text such as `1e5`, which only `inferred` would take for a number."""


_Loader.add_constructor("!unquoted", lambda _, node: _Unquoted(node.value))
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _FRACTION, None)


def inferred(value: Any) -> Any:
    """A value for a field without a type. Unquoted, it may be a decimal number or a boolean."""
    if isinstance(value, dict):
        return {inferred(key): inferred(each) for key, each in value.items()}
    if isinstance(value, list):
        return [inferred(each) for each in value]
    if not isinstance(value, _Unquoted):
        return value
    if _INTEGER.fullmatch(value):
        return int(value)
    if _FRACTION.match(value):
        return float(value)
    return _BOOLEANS.get(value, str(value) or None)


def yaml_text(data: object) -> str:
    """YAML that reads back as `data`."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


@dataclass(frozen=True)
class YamlFile:
    path: Path
    written: dict[str, Any]  # each value is text, or None for `null`
    lines: dict[KeyPath, int]

    @classmethod
    def read(cls, path: Path) -> "YamlFile":
        text = read_text(path, SIZE_LIMIT)
        try:
            _check_size(text, path)
            lines = _lines_of(yaml.compose(text, _Loader), (), path)
            data = yaml.load(text, _Loader)
        except yaml.MarkedYAMLError as error:
            # Without the line's text, which may hold a key.
            mark = error.problem_mark or error.context_mark
            line = f", line {mark.line + 1}" if mark else ""
            raise InputError(f"{path}{line} is not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, ValueError, KeyError) as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if not data:
            raise InputError(f"{path} is empty: it holds no settings.")
        if not isinstance(data, dict):
            raise InputError(f"{path} must hold a dictionary of settings.")
        return cls(path, data, lines)

    @property
    def data(self) -> dict[str, Any]:
        """With numbers and booleans inferred. That is exact for a file that `yaml_text` wrote."""
        return {str(key): inferred(value) for key, value in self.written.items()}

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
        if isinstance(node, yaml.MappingNode) and child.end_mark.index == start.end_mark.index:
            raise InputError(
                f"{path}, line {line}: a key in {{…}} has no value. Put a space after each colon, "
                "and quotes around text that has a comma."
            )
        lines[here] = line
        lines |= _lines_of(child, here, path)
    return lines
