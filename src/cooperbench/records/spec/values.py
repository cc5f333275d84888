"""The types of options. Each takes the text of a flag or a YAML file, or a Python value."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator

from cooperbench.core.yamlfile import inferred

_T = TypeVar("_T")


def _whole_number(value: object, least: int, meaning: str) -> int:
    digits = re.fullmatch(r"\+?([0-9](_?[0-9])*)(\.0)?", str(value))
    if not digits or int(digits[1]) < least:
        raise ValueError(f"{value!r} is not a whole number {meaning}")
    return int(digits[1])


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
    return [value] if isinstance(value, str | int | os.PathLike | Mapping) else value


def _assignments(value: object) -> object:
    if not isinstance(value, str | list | tuple):
        return inferred(value)
    found: dict[str, str] = {}
    for text in [value] if isinstance(value, str) else map(str, value):
        name, equals, assigned = text.partition("=")
        if not (name and equals):
            raise ValueError(f"{text!r} is not of the form NAME=VALUE")
        if found.setdefault(name, assigned) != assigned:
            raise ValueError(f"{name} is given twice, with different values")
    return found


def _not_empty(value: object) -> object:
    if value in ("", ()):
        raise ValueError("it is empty. To select everything, leave it out")
    return value


def agent_settings(value: Any) -> Any:
    """What an agent config holds. Variables stay text, and the rest goes to code of any kind."""
    if not isinstance(value, dict):
        return value
    settings = {str(key): inferred(each) for key, each in value.items()}
    if "config" in value:
        settings["config"] = agent_settings(value["config"])
    match value:
        case {"environment": {"env": dict() as variables}}:
            settings["environment"]["env"] = {
                str(name): str(each) if isinstance(each, str) else each
                for name, each in variables.items()
            }
    return settings


Positive = Annotated[int, BeforeValidator(_positive)]
Count = Annotated[int, BeforeValidator(_count)]
Amount = Annotated[float, BeforeValidator(_amount)]  # dollars or seconds
FeatureIds = Annotated[tuple[int, ...], BeforeValidator(_feature_ids)]
Prices = Annotated[tuple[float, ...], BeforeValidator(_prices)]
Name = Annotated[str, BeforeValidator(_name)]  # a path gives its text, and a class `module:Class`
Several = Annotated[tuple[_T, ...], BeforeValidator(_listed)]  # one alone will do
Assignments = Annotated[dict[str, Any], BeforeValidator(_assignments)]
Selector = Annotated[_T, AfterValidator(_not_empty)]  # an empty one would select everything
AgentSettings = Annotated[dict[str, Any] | Path | None, BeforeValidator(agent_settings)]
