"""How an option is declared: once, as a field with its type, check, default and help.

    repeats: Positive = option(1, "attempts at each pair", logistics=True)

That field is the flag `--repeats`, the keyword `repeats=` and the study file's key `repeats:`.
Each type at the end of this file takes the text of a flag or a YAML file, or a Python value.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cooperbench.core.errors import InputError, unknown
from cooperbench.core.yamlfile import inferred

_T = TypeVar("_T")
_S = TypeVar("_S", bound="Spec")


@dataclass(frozen=True)
class Option:
    """An option is a condition, which can change a score, unless it is marked as `logistics`."""

    help: str
    short: str | None = None  # such as "-c"
    metavar: str | None = None
    logistics: bool = False
    teams_only: bool = False  # a condition that means nothing to a solo agent
    whole_run: bool = False  # the arms of a study cannot differ in it
    repeatable: bool = False  # its flag is given once for each item
    many_values: bool = False  # its flag is given once, with all the items
    positional: bool = False  # on the command line, and in Python
    flag: bool = True  # False: it is only a keyword and a key
    group: str | None = None  # its heading in --help


def option(default: object, *described: Any, secret: bool = False, **facts: Any) -> Any:
    """A field of a spec. The other arguments are an `Option`'s. With `...` it has no default."""
    return Field(default, repr=not secret, json_schema_extra=vars(Option(*described, **facts)))


class OptionError(InputError):
    """An error in one option. A study file adds the line."""

    def __init__(self, message: str, option: str) -> None:
        super().__init__(message, option)
        self.option = option

    def __str__(self) -> str:
        return str(self.args[0])


class BadValue(OptionError):
    """A value that is not of its option's type."""

    def __str__(self) -> str:
        return f"Bad option {self.option}: {self.args[0]}"


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


@contextlib.contextmanager
def about(option: str) -> Iterator[None]:
    """Put the input errors that are raised here down to `option`."""
    try:
        yield
    except OptionError:
        raise
    except InputError as error:
        raise OptionError(str(error), option) from error


class Spec(BaseModel):
    """A group of options. A command's spec inherits the groups that it takes."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, protected_namespaces=(), coerce_numbers_to_str=True
    )

    @classmethod
    def options(cls) -> dict[str, Option]:
        facts: dict[str, Any] = {n: each.json_schema_extra for n, each in cls.model_fields.items()}
        return {name: Option(**each) for name, each in facts.items()}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Check the values, which may be a flag's text. None and False mean "left out"."""
        for name in given:
            if name not in cls.model_fields:
                raise OptionError(str(unknown("option", str(name), cls.model_fields)), name)
        chosen = {k: v for k, v in given.items() if v is not None and v is not False}
        try:
            return cls.model_validate(chosen)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if not problem["loc"]:
                raise InputError(message) from None
            name, *inner = map(str, problem["loc"])
            place = f"{'.'.join(inner)}: " if inner else ""
            raise BadValue(place + message, name) from None

    def given(self, name: str) -> bool:
        """Whether the user chose this option's value."""
        return name in self.model_fields_set

    def only(self, kind: type[_S]) -> _S:
        """The chosen options that another spec has too, as that spec."""
        return kind.of(
            {name: each for name, each in self if self.given(name) and name in kind.model_fields}
        )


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


def name_of(value: object) -> object:
    if isinstance(value, type | FunctionType):
        return f"{value.__module__}:{value.__qualname__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | os.PathLike | Mapping) else value


def _assignments(value: object) -> object:
    if isinstance(value, Mapping):
        return inferred({str(name): each for name, each in value.items()})
    if not isinstance(value, str | list | tuple):
        return value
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
Name = Annotated[str, BeforeValidator(name_of)]  # a path gives its text, and a class `module:Class`
Several = Annotated[tuple[_T, ...], BeforeValidator(_listed)]  # one alone will do
Assignments = Annotated[dict[str, Any], BeforeValidator(_assignments)]
Selector = Annotated[_T, AfterValidator(_not_empty)]  # an empty one would select everything
AgentSettings = Annotated[dict[str, Any] | Path | None, BeforeValidator(agent_settings)]
