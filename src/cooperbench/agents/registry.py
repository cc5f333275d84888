"""Agents by name: ours, plug-ins, and those written for the reference tool. Imports are lazy."""

import importlib
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from cooperbench.core.errors import InputError, unknown

if TYPE_CHECKING:
    from cooperbench.agents.protocol import Agent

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


_OURS = {
    "builtin": "cooperbench.agents.builtin:Builtin",
    "oracle": "cooperbench.agents.baselines:Oracle",
    "noop": "cooperbench.agents.baselines:Noop",
    "claude_code": "cooperbench.agents.programs.in_sandbox:ClaudeCode",
    "codex": "cooperbench.agents.programs.in_sandbox:Codex",
    "command": "cooperbench.agents.programs.in_sandbox:Command",
    "mini_swe_agent": "cooperbench.agents.programs.on_host:MiniSweAgent",
    "openhands_sdk": "cooperbench.agents.programs.on_host:OpenHands",
}
_ALIASES = {"mini_swe_agent_v2": "builtin"}  # the reference tool's default agent


def canonical(name: str) -> str:
    agent_class(name)
    return name if name in registered() else _ALIASES.get(name, name)


def agent_class(name: str) -> "type[Agent]":
    from cooperbench.core import plugins

    if name in registered():
        from cooperbench.agents.external import External

        return type(name, (External,), {"runner": runner_class(name)})
    if name == "swe_agent" and name not in plugins.advertised("agent"):
        raise InputError(
            "SWE-agent's authors have replaced it with mini-swe-agent. Use -a mini_swe_agent, "
            "or run SWE-agent itself with -a command."
        )
    found: type[Agent] = plugins.load(
        "agent", _ALIASES.get(name, name), _OURS, [*_ALIASES, *registered()]
    )
    if not (isinstance(found, type) and hasattr(found, "needs_model") and hasattr(found, "run")):
        raise InputError(f"The agent {name} must be a class with `needs_model` and `run`.")
    return found


def agent_digest(name: str) -> str | None:
    """A digest of a plug-in agent's code. The harness's own agents have none."""
    from cooperbench.core import plugins

    return plugins.source_digest(runner_class(name) if name in registered() else agent_class(name))


def list_agents() -> list[str]:
    from cooperbench.core import plugins

    return sorted({*_OURS, *_ALIASES, *plugins.advertised("agent"), *registered()})


def get_runner(name: str, **kwargs: Any) -> AgentRunner:
    """A new instance of an agent that was added with `register`."""
    if name not in registered() and name in list_agents():
        raise InputError(
            f"{name} acts in a seat that the harness makes, and has no runner of its own. "
            f"Use cooperbench.run(agent={name!r}), or `cooperbench run -a {name}`."
        )
    runner: AgentRunner = runner_class(name)(**kwargs)
    return runner
