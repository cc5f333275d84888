"""How an option is declared: once, as a field with its type, check, help and default.

    repeats: Annotated[Positive, Option("attempts at each pair", logistics=True)] = 1

That field is the flag `--repeats`, the keyword `repeats=` and the study file's key `repeats:`.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cooperbench.core.errors import InputError, unknown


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
    positional: bool = False  # on the command line
    flag: bool = True  # False: it is only a keyword and a key
    group: str | None = None  # its heading in --help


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
        return {
            name: each
            for name, field in cls.model_fields.items()
            for each in field.metadata
            if isinstance(each, Option)
        }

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
