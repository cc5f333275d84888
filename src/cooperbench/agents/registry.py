"""Agents by name. Each is imported only when it is asked for."""

from typing import TYPE_CHECKING, Any

from cooperbench.agents.reference import AgentRunner, register, registered, runner_class
from cooperbench.core.errors import InputError

if TYPE_CHECKING:
    from cooperbench.agents.protocol import Agent

__all__ = ["agent_class", "agent_digest", "canonical", "get_runner", "list_agents", "register"]

_OURS = {
    "builtin": "cooperbench.agents.builtin:Builtin",
    "oracle": "cooperbench.agents.baselines:Oracle",
    "noop": "cooperbench.agents.baselines:Noop",
    "claude_code": "cooperbench.agents.programs.claude_code:ClaudeCode",
    "codex": "cooperbench.agents.programs.codex:Codex",
    "command": "cooperbench.agents.programs.command:Command",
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
