"""OpenAI's Codex."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import tomlkit
from pydantic import BaseModel

from cooperbench.agents.gateway import Gateway
from cooperbench.agents.programs import in_sandbox, install
from cooperbench.agents.protocol import Seat, checked_options

_PATIENCE = 7 * 24 * 3600  # seconds. The harness does the waiting for a provider.
_FOLDER = f"{in_sandbox.PROGRAMS}/codex"
_PROGRAM = f"{_FOLDER}/0/package/vendor/*/bin/codex"
_OFF = ("multi_agent", "goals", "apps", "plugins", "image_generation", "enable_request_compression")


class Options(BaseModel):
    effort: str | None = None


class Codex:
    needs_model: ClassVar[bool] = True
    version: str | None = "0.177.3"

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = checked_options(Options, options)

    async def install(self, cache: Path) -> Mapping[str, Path]:
        package = f"@openai/codex@{self.version}-linux-{install.PROCESSOR}"
        return {_FOLDER: await install.from_npm(cache, "codex", [package])}

    async def prepare(self, seat: Seat) -> None:
        await in_sandbox.first_that_starts(seat, "Codex", [_PROGRAM])
        await in_sandbox.open_port(seat)

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        access = {"base_url": f"{in_sandbox.URL}/v1", "stream_idle_timeout_ms": _PATIENCE * 1000}
        config: dict[str, Any] = {
            "model": gateway.model_name,
            "model_provider": "gateway",
            "model_providers": {"gateway": {"name": "gateway", **access}},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            # No sub-agents and no web: either would change what is being measured.
            "web_search": "disabled",
            "agents": {"enabled": False},
            "features": dict.fromkeys(_OFF, False),
        }
        if self._options.effort:
            config["model_reasoning_effort"] = self._options.effort
        if seat.offers_mcp:
            server = {"url": in_sandbox.MCP_URL, "tool_timeout_sec": _PATIENCE, "required": True}
            config["mcp_servers"] = {"team": server}
        await seat.sandbox.write({f"{in_sandbox.HOME}/config.toml": tomlkit.dumps(config).encode()})
        flags = "--skip-git-repo-check --dangerously-bypass-approvals-and-sandbox --ephemeral"
        code = f"{_PROGRAM} exec {flags} - <{in_sandbox.PROMPT}"
        await in_sandbox.run(seat, gateway, "Codex", code, {"CODEX_HOME": in_sandbox.HOME})
