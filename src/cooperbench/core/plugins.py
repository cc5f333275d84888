"""Agents, protocols and backends by name: our own, an entry point, or `module:Class`."""

import functools
import importlib.metadata
import pkgutil
import runpy
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cooperbench.core.errors import InputError, describe, first_problem, unknown
from cooperbench.core.files import digest

_M = TypeVar("_M", bound=BaseModel)
_DIGESTS: dict[type, str] = {}
_source = functools.cache(Path.read_bytes)


def load(kind: str, name: str, ours: Mapping[str, str], also_known: Iterable[str] = ()) -> Any:
    """The class called `name`. `ours` maps names to `module:Class`, and wins over a plug-in."""
    target = ours.get(name) or (name if ":" in name else advertised(kind).get(name))
    if target is None:
        raise unknown(kind, name, {*ours, *advertised(kind), *also_known})
    place, _, attribute = target.rpartition(":")
    try:
        if place.endswith(".py"):
            path = Path(place).resolve()
            return _run_file(path, _source(path))[attribute]
        return pkgutil.resolve_name(target)
    except Exception as error:
        raise InputError(f"Cannot load the {kind} {name}: {describe(error)}") from error


def take_up_edits() -> None:
    """Read plug-ins' files anew. Until then an edit cannot reach a run that is under way."""
    _source.cache_clear()


def advertised(kind: str) -> dict[str, str]:
    """What installed packages offer in the entry-point group of this kind."""
    found = importlib.metadata.entry_points(group=f"cooperbench.{kind}s")
    return {entry.name: entry.value for entry in found}


@functools.cache
def _run_file(path: Path, source: bytes) -> dict[str, Any]:
    """Once for each version of the file."""
    names = runpy.run_path(str(path))
    for each in names.values():
        if isinstance(each, type) and each.__module__ == names["__name__"]:
            _DIGESTS[each] = digest(source)
    return names


def source_digest(plugin: type) -> str | None:
    """A digest of the files that define a class and its bases, other than the harness's own."""
    ours = {"cooperbench", *sys.stdlib_module_names}
    theirs = [base for base in plugin.__mro__ if base.__module__.partition(".")[0] not in ours]
    for base in theirs:
        if base not in _DIGESTS:  # a file may change after it is imported, and the class does not
            _DIGESTS[base] = _class_digest(base)
    return digest(*(_DIGESTS[base] for base in theirs)) if theirs else None


def function_digest(function: FunctionType) -> str:
    """A digest of what a function does, without what it calls."""
    return digest(_definition(function))


def _class_digest(plugin: type) -> str:
    file = getattr(sys.modules.get(plugin.__module__), "__file__", None)
    if file and plugin.__module__ != "__main__" and Path(file).is_file():
        return digest(Path(file).read_bytes())
    # In a script or a notebook the class alone counts: the rest is what starts the run.
    members = {name: each for name, each in vars(plugin).items() if name != "__firstlineno__"}
    return digest(*(f"{name} {_definition(each)}" for name, each in members.items()))


def _definition(thing: object) -> str:
    """What a class's member does or is, without its address or its line numbers."""
    thing = getattr(thing, "__func__", getattr(thing, "fget", thing))
    match thing:
        case FunctionType():
            return _definition((thing.__code__, thing.__defaults__, thing.__kwdefaults__))
        case CodeType():
            return _definition((thing.co_code, thing.co_names, thing.co_consts))
        case tuple() | list():
            return f"({', '.join(map(_definition, thing))})"
        case dict():
            return _definition(list(thing.items()))
        case set() | frozenset():
            return str(sorted(map(_definition, thing)))
        case str() | bytes() | int() | float() | None:
            return repr(thing)
        case type() if issubclass(thing, BaseModel):
            return _definition({name: each.default for name, each in thing.model_fields.items()})
    return type(thing).__name__


def checked(kind: str, schema: type[_M], given: Mapping[str, Any], also: Iterable[str] = ()) -> _M:
    """A plug-in's options. A misspelt one is an error, and never a silent default."""
    for name in given.keys() - schema.model_fields.keys():
        raise unknown(f"{kind} option", name, [*schema.model_fields, *also])
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        raise InputError(f"Bad {kind} option {first_problem(error)}") from None
