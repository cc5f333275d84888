"""`command`: any program, described in --agent-config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from cooperbench.agents.gateway import Gateway
from cooperbench.agents.programs import in_sandbox
from cooperbench.agents.protocol import Seat, checked_options
from cooperbench.core.errors import InputError


class Options(BaseModel):
    command: str = Field(min_length=1)
    setup: str = ""
    mounts: dict[Annotated[str, Field(pattern=r"^(/\w[\w.-]*){2,}$")], Path] = {}
    version: str | None = None


class Command:
    needs_model: ClassVar[bool] = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = checked_options(Options, options)
        self.version = self._options.version

    async def install(self, cache: Path) -> Mapping[str, Path]:
        mounts = {at: path.expanduser().resolve() for at, path in self._options.mounts.items()}
        for path in mounts.values():
            if not path.exists():
                raise InputError(f"The agent's mount {path} does not exist.")
        return mounts

    async def prepare(self, seat: Seat) -> None:
        await in_sandbox.open_port(seat)
        if self._options.setup and (done := await seat.run(self._options.setup)).exit_code != 0:
            raise InputError(f"The agent's setup failed: {done.text.strip()[-1000:]}")

    async def run(self, seat: Seat) -> None:
        gateway = Gateway(seat)
        env = {
            "COOPERBENCH_PROMPT_FILE": in_sandbox.PROMPT,
            "COOPERBENCH_MODEL": gateway.model_name,
            "COOPERBENCH_SEAT": seat.id,
            "COOPERBENCH_MCP_URL": in_sandbox.MCP_URL if seat.offers_mcp else "",
            "OPENAI_BASE_URL": f"{in_sandbox.URL}/v1",
            "OPENAI_API_BASE": f"{in_sandbox.URL}/v1",
            "OPENAI_API_KEY": in_sandbox.DUMMY_KEY,
            "ANTHROPIC_BASE_URL": in_sandbox.URL,
            "ANTHROPIC_API_KEY": in_sandbox.DUMMY_KEY,
        }
        await in_sandbox.run(seat, gateway, "The agent's command", self._options.command, env)
