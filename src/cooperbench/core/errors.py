"""The ways in which work can go wrong. The type says what happens next."""

import difflib
import errno
import importlib.util
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `--help` must not wait for pydantic
    from pydantic import ValidationError


class CooperBenchError(Exception):
    """An error whose message is written for the user."""


class InputError(CooperBenchError, ValueError):
    """The user must change something. Retrying cannot help."""


class Fault(CooperBenchError):
    """The harness, an engine or a provider failed. It is retried, never cached, never scored."""


class FatalFault(Fault):
    """A fault that every other episode would meet too, such as a revoked key. It stops the run."""


def is_fatal(error: BaseException) -> bool:
    """Whether every other episode would meet this too."""
    disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return disk_full or isinstance(error, FatalFault)


def unknown(kind: str, name: str, known: Iterable[str], listed: int = 15) -> InputError:
    """The error for a misspelt name: the nearest valid ones, or else the first `listed`."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=3)
    close += [each for each in names if name and name in each and each not in close][:3]
    if close:
        hint = f"Did you mean {' or '.join(close)}?"
    elif names and listed:
        hint = f"Choose from: {', '.join(names[:listed])}{', …' if names[listed:] else ''}."
    else:
        hint = ""
    return InputError(f"Unknown {kind} {name!r}. {hint}".strip())


def need_extra(extra: str, module: str, user: str) -> None:
    if not importlib.util.find_spec(module):
        raise InputError(f"{user} needs {module}: pip install 'cooperbench-harness[{extra}]'")


def describe(error: BaseException) -> str:
    """One text for any exception: our own message as it is, anything else with its type."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CooperBenchError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def first_problem(error: "ValidationError") -> str:
    """Where a file departs from its schema, in one line."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_type" and isinstance(problem["input"], int | float):
        message += ". Put it in quotes"
    return f"{place}: {message}" if place else message
