"""The reference tool's plug-in interface. This imports nothing heavy."""

import importlib
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, runtime_checkable

from cooperbench.core.errors import unknown

_C = TypeVar("_C", bound=type)


@dataclass
class AgentResult:
    status: str
    patch: str
    cost: float
    steps: int
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    messages: list[dict[str, Any]] = field(default_factory=list)
    sent_messages: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None


@runtime_checkable
class AgentRunner(Protocol):
    def run(self, task: str, image: str, **context: Any) -> AgentResult:
        """Make a sandbox from `image`, work in it, and return the patch."""


_RUNNERS: dict[str, type] = {}


def register(name: str) -> Callable[[_C], _C]:
    """A class decorator, which makes a runner known to `-a` by this name."""

    def add(runner: _C) -> _C:
        _RUNNERS[name] = runner
        return runner

    return add


def registered() -> dict[str, type]:
    for module in os.environ.get("COOPERBENCH_EXTERNAL_AGENTS", "").replace(",", " ").split():
        try:
            importlib.import_module(module)
        except ImportError as error:
            warnings.warn(f"Cannot import the external agent {module}: {error}", stacklevel=1)
    return _RUNNERS


def runner_class(name: str) -> type:
    if name not in registered():
        raise unknown("agent", name, _RUNNERS)
    return _RUNNERS[name]
