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
_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=.-]{24,}")  # whatever its variable is called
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

    def secrets(self) -> set[str]:
        """The settings that hold one. A value that only names a variable does not."""
        keys = {value for value in self.env.values() if _KEY.fullmatch(value)}
        return keys | {value for name, value in self.settings() if _holds_a_secret(name, value)}

    @model_serializer
    def _without_secrets(self) -> dict[str, Any]:
        hidden = {value: fingerprinted(value, name="key") for value in self.secrets()}
        return {
            "command": self.command,
            "args": [hidden.get(value, value) for value in self.args],
            "env": {name: hidden.get(value, value) for name, value in self.env.items()},
        }


def _holds_a_secret(name: str, value: str) -> bool:
    if re.fullmatch(r"((--)?[\w-]+(=|: ))?(Bearer |Basic )?\$\{\w+\}", value):
        return False
    header, _, rest = value.partition(": ")
    return is_credential(header, rest) or fingerprinted(value, name=name.upper()) != value


def _servers(value: object) -> object:
    """From files, or from servers by name. Either may stand under `mcpServers`."""
    servers: dict[str, Any] = {}
    for given in value if isinstance(value, list | tuple) else [value]:
        is_file = isinstance(given, str | os.PathLike)
        found = YamlFile.read(Path(str(given)).expanduser()).written if is_file else given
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
