"""Select pairs, run agents, grade patches, load a run and report on it.

There is one module for each command: its spec, which declares its options, and its call. Each call
that waits has an async twin, whose name begins with `a`. Both kinds work in a notebook.
"""

import ast
import importlib
from pathlib import Path

# The public names are those of the stub beside this file. Each is imported when it is first used,
# so that a command does not wait for the libraries of the others.
_MODULES = {
    alias.name: str(statement.module)
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_text()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
