"""--mcp: the settings of an arm's MCP servers, in the form that MCP clients share."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_serializer

from cooperbench.core.redaction import fingerprinted, is_credential
from cooperbench.core.yamlfile import YamlFile

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")  # with a default, as in ${NAME:-default}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")


class McpServer(BaseModel):
    """A program that speaks MCP on its standard streams. What is written holds no secret."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True
    )

    command: str = Field(min_length=1)
    args: list[str] = []
    env: dict[str, str] = Field(default={}, repr=False)
    type: Literal["stdio"] = "stdio"

    def settings(self) -> list[tuple[str, str]]:
        """Each argument with the flag before it, then each variable."""
        flags = [each if re.fullmatch(r"--?[\w-]+", each) else "" for each in ["", *self.args]]
        return [*zip(flags, self.args, strict=False), *self.env.items()]

    @model_serializer
    def _without_secrets(self) -> dict[str, Any]:
        values = [_recorded(name, value) for name, value in self.settings()]
        env = dict(zip(self.env, values[len(self.args) :], strict=True))
        return {"command": self.command, "args": values[: len(self.args)], "env": env}


def _recorded(name: str, value: str) -> str:
    """A value that only names a variable is no secret."""
    label, _, rest = value.partition(": ")  # as in a header
    if re.fullmatch(r"((--)?[\w-]+(=|: ))?(Bearer |Basic )?\$\{\w+\}", value):
        return value
    return fingerprinted(value, name=label if is_credential(label, rest) else name.upper())


def _servers(value: object) -> object:
    """From files, or from servers by name. Either may stand under `mcpServers`."""
    servers: dict[str, Any] = {}
    for given in value if isinstance(value, list | tuple) else [value]:
        is_file = isinstance(given, str | os.PathLike)
        found = YamlFile.read(Path(given).expanduser()).written if is_file else given
        found = found.get("mcpServers", found) if isinstance(found, Mapping) else found
        if not isinstance(found, Mapping) or (is_file and not found):
            raise ValueError("give servers by name, as in {memory: {command: mcp-server-memory}}")
        for name, server in found.items():
            if not _NAME.fullmatch(str(name)) or name == "team" or name in servers:
                raise ValueError(f"{name!r} cannot name a server: use a word, once, and not team")
            if isinstance(server, Mapping) and "url" in server:
                raise ValueError(
                    f"{name} has a url. Each episode starts its own server, so that none can "
                    "read another's notes. Give its command"
                )
            servers[name] = server
    return servers


McpServers = Annotated[dict[str, McpServer], BeforeValidator(_servers)]
