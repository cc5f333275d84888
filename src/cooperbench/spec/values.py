"""The types of options. Each takes a flag's text, or the value that Python or YAML gives."""

import math
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator

_T = TypeVar("_T")


def _whole_number(value: object, least: int, meaning: str) -> int:
    if not re.fullmatch("[0-9]+", str(value)) or int(str(value)) < least:
        raise ValueError(f"{value!r} is not a whole number {meaning}")
    return int(str(value))


def _positive(value: object) -> int:
    return _whole_number(value, 1, "above zero")


def _count(value: object) -> int:
    return _whole_number(value, 0, "of zero or more")


def _amount(value: object) -> float:
    try:
        amount = float(str(value).removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"{value!r} is not a number of zero or more")
    return amount


def _parts(value: object) -> list[object]:
    if isinstance(value, list | tuple | range):
        return list(value)
    return [part.strip() for part in str(value).split(",")]


def _feature_ids(value: object) -> tuple[int, ...]:
    try:
        return tuple(map(_count, _parts(value) or [value]))
    except ValueError:
        raise ValueError(f"{value!r} is not a list of feature ids, such as 1,2") from None


def _prices(value: object) -> tuple[float, ...]:
    try:
        prices = tuple(map(_amount, _parts(value)))
    except ValueError:
        prices = ()
    if not 2 <= len(prices) <= 4:
        raise ValueError(f"{value!r} is not two to four prices, such as 2.5,10")
    return prices


def _name(value: object) -> object:
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike | Mapping) else value


def _assignments(value: object) -> object:
    if not isinstance(value, str | list | tuple):
        return value
    found = {}
    for text in [value] if isinstance(value, str) else map(str, value):
        name, equals, assigned = text.partition("=")
        if not (name and equals):
            raise ValueError(f"{text!r} is not of the form NAME=VALUE")
        found[name] = assigned
    return found


Positive = Annotated[int, BeforeValidator(_positive)]
Count = Annotated[int, BeforeValidator(_count)]
Amount = Annotated[float, BeforeValidator(_amount)]  # dollars or seconds
FeatureIds = Annotated[tuple[int, ...], BeforeValidator(_feature_ids)]
Prices = Annotated[tuple[float, ...], BeforeValidator(_prices)]
Name = Annotated[str, BeforeValidator(_name)]  # a path gives its text, and a class `module:Class`
Several = Annotated[tuple[_T, ...], BeforeValidator(_listed)]  # one alone will do
Assignments = Annotated[dict[str, Any], BeforeValidator(_assignments)]
