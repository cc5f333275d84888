"""The agent protocol, the built-in agents, adapters for real programs, and their prompts."""

from cooperbench.agents.registry import AgentResult, AgentRunner, get_runner, list_agents, register

__all__ = ["AgentResult", "AgentRunner", "get_runner", "list_agents", "register"]
