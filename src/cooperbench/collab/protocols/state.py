"""A protocol's attributes as JSON, so that an episode can resume with them.

This is not `pickle`, because opening somebody else's run must not run their code.
"""

import asyncio
import dataclasses
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from cooperbench.collab.protocols import TeamProtocol
from cooperbench.core.redaction import keys_in

# What `__init__` makes again as it was, and so need not be saved.
_STATELESS = (asyncio.Lock, asyncio.Condition, asyncio.Semaphore, re.Pattern, PurePath)
_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str, bool, deque)}


class NotPlainData(Exception):
    """An attribute holds something that cannot be saved."""


def stand_ins(options: Mapping[str, Any]) -> dict[str, str]:
    """What the journal has in place of each key that a protocol could copy into an attribute.

    It names the option or the variable, so a resume puts back the key that is given then.
    """
    return {
        spelling: f"\0[key {name} {number} {form}]\0"
        for name, value in {**os.environ, **options}.items()
        for number, key in enumerate(sorted(keys_in({name: value})))
        for form, spelling in {"text": key, "bytes": os.fsencode(key).hex()}.items()
    }


def saved(protocol: TeamProtocol) -> dict[str, Any]:
    """A protocol's state or, as `unsaved`, why it has none."""
    attributes = {}
    for name, value in vars(protocol).items():
        if name in ("team", "options") or isinstance(value, _STATELESS) or callable(value):
            continue
        try:
            attributes[name] = _encode(value, protocol)
        except (NotPlainData, RecursionError):
            return {"unsaved": f"its attribute `{name}` is not plain data"}
    return {"attributes": attributes}


def restore(protocol: TeamProtocol, state: dict[str, Any]) -> None:
    if "unsaved" in state:
        raise NotPlainData(state["unsaved"])
    for name, value in state["attributes"].items():
        setattr(protocol, name, _decode(value, protocol))


def _encode(value: Any, protocol: TeamProtocol) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, protocol) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return each(value)
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind in _SEQUENCES.values():
        return {"sequence": kind.__name__, "items": each(value)}
    if kind is deque:
        return {"deque": each(value), "maxlen": value.maxlen}
    if kind is dict:
        return {"dict": each(map(list, value.items()))}
    if kind is Counter:
        return {"counter": each(map(list, value.items()))}
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return {"defaults": value.default_factory.__name__, "items": each(map(list, value.items()))}
    if kind is asyncio.Event:
        return {"event": value.is_set()}
    if _record_class(kind.__name__, protocol) is kind:
        if isinstance(value, BaseModel):
            fields = dict(value)
        else:
            fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"record": kind.__name__, "fields": _encode(fields, protocol)}
    raise NotPlainData


def _decode(value: Any, protocol: TeamProtocol) -> Any:
    def each(items: Any) -> list[Any]:
        return [_decode(item, protocol) for item in items]

    match value:
        case list():
            return each(value)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"sequence": name, "items": items}:
            return _SEQUENCES[name](each(items))
        case {"deque": items, "maxlen": maxlen}:
            return deque(each(items), maxlen)
        case {"dict": items}:
            return dict(each(items))
        case {"counter": items}:
            return Counter(dict(each(items)))
        case {"defaults": name, "items": items}:
            return defaultdict(_FACTORIES[name], each(items))
        case {"event": is_set}:
            event = asyncio.Event()
            if is_set:
                event.set()
            return event
        case {"record": name, "fields": encoded}:
            return _rebuild(name, _decode(encoded, protocol), protocol)
    return value


def _rebuild(name: str, fields: dict[str, Any], protocol: TeamProtocol) -> Any:
    if (kind := _record_class(name, protocol)) is None:
        raise NotPlainData(f"it no longer has a class {name}")
    if issubclass(kind, BaseModel):
        return kind.model_construct(**fields)
    record = object.__new__(kind)
    for field, value in fields.items():
        object.__setattr__(record, field, value)  # it may be frozen
    return record


def _record_class(name: str, protocol: TeamProtocol) -> type | None:
    """A dataclass or pydantic model that the protocol's class, or its methods, know by `name`."""
    for owner in type(protocol).__mro__:
        # A plug-in that was loaded from a file is in no module, but its methods keep its names.
        scopes = [getattr(member, "__globals__", {}) for member in vars(owner).values()]
        for scope in (vars(owner), *scopes):
            found = scope.get(name)
            if isinstance(found, type) and (
                dataclasses.is_dataclass(found) or issubclass(found, BaseModel)
            ):
                return found
    return None
