"""Anthropic's Claude Code."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from cooperbench.agents.gateway import Gateway
from cooperbench.agents.programs import in_sandbox, install
from cooperbench.agents.protocol import Seat, checked_options

_FOLDER = f"{in_sandbox.PROGRAMS}/claude_code"
# No sub-agents and no web: either would change what is being measured.
_TOOLS = "Bash,Edit,Glob,Grep,NotebookEdit,Read,TaskStop,Write"
_PATIENCE_MS = str(2**31 - 1)  # the gateway does the waiting and the retrying
# It gives the model paths in these: of a background task's output, and of a long result.
_TASKS, _RESULTS = f"{in_sandbox.HOME}/tmp", f"{in_sandbox.HOME}/config/projects"


class Options(BaseModel):
    effort: str | None = None


class ClaudeCode:
    needs_model: ClassVar[bool] = True
    version: str | None = "2.1.358"

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = checked_options(Options, options)

    async def install(self, cache: Path) -> Mapping[str, Path]:
        package = f"@anthropic-ai/claude-code-linux-{install.PROCESSOR}"
        builds = [f"{package}{libc}@{self.version}" for libc in ("", "-musl")]
        return {_FOLDER: await install.from_npm(cache, "claude_code", builds)}

    async def prepare(self, seat: Seat) -> None:
        builds = [f"{_FOLDER}/{number}/package/claude" for number in (0, 1)]
        program = await in_sandbox.first_that_starts(seat, "Claude Code", builds)
        await seat.sandbox.run(f"mkdir -p {_TASKS} && ln -s {program} {in_sandbox.HOME}/claude")
        await in_sandbox.open_port(seat)

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        if seat.journal:
            seat.journal.follow(_TASKS, _RESULTS)
        servers = {"team": {"type": "http", "url": in_sandbox.MCP_URL}} if seat.offers_mcp else {}
        argv = [f"{in_sandbox.HOME}/claude", "--print", "--dangerously-skip-permissions"]
        argv += [f"--model={gateway.model_name}", f"--tools={_TOOLS}", "--no-session-persistence"]
        argv += ["--strict-mcp-config", f"--mcp-config={json.dumps({'mcpServers': servers})}"]
        if self._options.effort:
            argv.append(f"--effort={self._options.effort}")
        env = {
            "ANTHROPIC_BASE_URL": in_sandbox.URL,
            "ANTHROPIC_API_KEY": in_sandbox.DUMMY_KEY,
            "CLAUDE_CONFIG_DIR": f"{in_sandbox.HOME}/config",
            "CLAUDE_CODE_TMPDIR": _TASKS,
            "IS_SANDBOX": "1",  # lets it skip its permission prompts as root
            "SHELL": "/bin/bash",
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            "API_TIMEOUT_MS": _PATIENCE_MS,
            "API_FORCE_IDLE_TIMEOUT": "0",
            # On a busy machine it would start without the team's tool.
            "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "120000",
            "MCP_TIMEOUT": "120000",
        }
        if seconds := seat.experiment.limits.command_seconds:
            for name in ("BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS"):
                env[name] = str(int(seconds * 1000))
        await in_sandbox.run(
            seat, gateway, "Claude Code", f"{shlex.join(argv)} <{in_sandbox.PROMPT}", env
        )
