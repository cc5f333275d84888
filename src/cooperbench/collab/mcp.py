"""MCP through the door: the user's servers, which run on the host, and the team's own tool.

The official SDK does both ends. It is slow to import, so that is done only where it is used.
"""

import asyncio
import contextlib
import json
import os
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cooperbench.collab.command import Command, failed, printed, text_of
from cooperbench.collab.messages import WAIT_SECONDS
from cooperbench.collab.protocols import Channel, Team
from cooperbench.collab.protocols.state import NotPlainData
from cooperbench.core.errors import Fault, InputError, describe
from cooperbench.core.files import digest
from cooperbench.core.redaction import keys_in, redact
from cooperbench.core.tasks import cancel_all
from cooperbench.records.events import ToolCalled
from cooperbench.records.spec.servers import VARIABLE, McpServer
from cooperbench.sandbox.protocol import Reply

if TYPE_CHECKING:
    from mcp import Client
    from mcp.server import Server

Json = dict[str, Any]

TOOL_COMMAND = "coop-tool"
SEAT_KEY = "cooperbench/seat"  # in the `_meta` of each call
_SEAT_VARIABLE = "COOPERBENCH_SEAT"  # a server whose settings name it has a process for each seat
_START_SECONDS = 120.0  # npx and uvx may have to download it
_ANSWER_SECONDS = 20.0  # for a server to show that it is alive
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_LOGGED = 20_000  # characters of a result


class ServerProcess:
    """One running server. The SDK's client must be entered and left in one task, so it has one."""

    def __init__(self, name: str, server: McpServer, folder: Path, seat: str) -> None:
        self.name = name
        self.tools: list[Json] = []
        self.instructions = ""
        folder.mkdir(parents=True, exist_ok=True)
        self._own = {"COOPERBENCH_STATE": str(folder), _SEAT_VARIABLE: seat}
        self._secrets: set[str] = set()
        self._server = McpServer(
            command=os.path.expanduser(self._expanded(server.command)),
            args=list(map(self._expanded, server.args)),
            env={variable: self._expanded(value) for variable, value in server.env.items()},
        )
        self._secrets |= keys_in([{key.upper(): value} for key, value in self._server.settings()])
        self._secrets |= keys_in([{"key": value} for value in server.secrets()])
        self._ready: asyncio.Future[Client] = asyncio.Future()

    async def __aenter__(self) -> "ServerProcess":
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._task = asyncio.create_task(self._hold())
        either: list[asyncio.Future[Any]] = [self._task, self._ready]
        try:
            await asyncio.wait(either, timeout=_START_SECONDS, return_when="FIRST_COMPLETED")
            if self._task.done():
                raise self._fault(f"did not start ({describe(self._task.exception() or Fault())})")
            if not self._ready.done():
                raise self._fault(f"did not answer in {_START_SECONDS:g} seconds")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_all(self._task)
        self._errors.close()

    async def call(self, seat: str, tool: str, arguments: Json, seconds: float | None) -> Json:
        """A tool's result. An error is one too, unless the server itself is no longer of use."""
        from mcp import MCPError

        client, meta = self._ready.result(), {SEAT_KEY: seat}
        try:
            result = await client.call_tool(tool, arguments, seconds, meta=meta)  # type: ignore[arg-type]
        except MCPError as error:
            await self.check()
            return _error(redact(error.message, self._secrets))
        except Exception as error:
            raise self._fault(f"failed in {tool} ({describe(error)})") from None
        dumped = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        return redact(dumped, self._secrets)

    async def check(self) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._ready.result().list_tools(cache_mode="bypass")
        except Exception as error:
            raise self._fault(f"no longer answers ({describe(error)})") from None

    async def _hold(self) -> None:
        from mcp import Client, StdioServerParameters, stdio_client

        server, guard = self._server, Path(__file__).with_suffix(".sh")
        parameters = StdioServerParameters(
            command="bash",
            args=[str(guard), secrets.token_hex(8), server.command, *server.args],
            env=self._own | server.env,
        )
        async with Client(stdio_client(parameters, self._errors)) as client:
            cursor = None
            while True:
                page = await client.list_tools(cursor=cursor)
                listed = page.model_dump(mode="json", by_alias=True, exclude_none=True)["tools"]
                self.tools += redact(listed, self._secrets)
                if not (cursor := page.next_cursor):
                    break
            if not self.tools:
                raise Fault("it has no tools")
            self.instructions = redact(client.instructions or "", self._secrets)
            self._ready.set_result(client)
            await asyncio.Future()

    def _expanded(self, text: str) -> str:
        def value_of(found: Any) -> str:
            value: str | None = self._own.get(found[1]) or os.environ.get(found[1], found[2])
            if value is None:
                raise InputError(f"The MCP server {self.name} needs the variable {found[1]}.")
            self._secrets |= keys_in({found[1]: value})
            return value

        return VARIABLE.sub(value_of, text)

    def _fault(self, what: str) -> Fault:
        self._errors.seek(0)
        said = " ".join(redact(self._errors.read(), self._secrets).split())[-500:]
        text = f"The MCP server {self.name} {redact(what, self._secrets)}. {said}"
        return Fault(text.strip())


async def check_servers(servers: Mapping[str, McpServer]) -> None:
    """Start each once, so that one which cannot start stops the run."""
    for name, server in servers.items():
        with tempfile.TemporaryDirectory(prefix="cooperbench-") as folder:
            try:
                async with ServerProcess(name, server, Path(folder), "agent1"):
                    pass
            except Fault as error:
                raise InputError(str(error)) from None


def script_digests(servers: Mapping[str, McpServer]) -> dict[str, str]:
    """A digest of the scripts that each server's command names, where it names any."""
    found = {}
    for name, server in servers.items():
        words = (each for each in (server.command, *server.args) if each.endswith(_SCRIPTS))
        if files := [Path(each) for each in words if os.path.isfile(each)]:
            found[f"server:{name}"] = digest(*(file.read_bytes() for file in files))
    return found


class Servers(Channel):
    """An episode's servers. Any agent can call their tools with a command."""

    def __init__(self, team: Team, servers: Mapping[str, McpServer], seconds: float) -> None:
        """A call may take a little less than `seconds`, the limit on a command. 0 is no limit."""
        super().__init__(team, {})
        self.tools: dict[str, list[Json]] = {}  # by server
        self._servers = servers
        self._seconds = seconds * 0.9 or None
        self._processes: dict[tuple[str, str], ServerProcess] = {}  # by server and seat
        self._called: str | None = None  # a server that may hold something

    async def open(self, stack: contextlib.AsyncExitStack) -> None:
        for name, server in self._servers.items():
            folder = self.team.repository.path / "mcp" / name  # it goes with the episode's scratch
            is_own = any(f"${{{_SEAT_VARIABLE}" in value for _, value in server.settings())
            for seat in self.team.seats:
                if is_own or seat == self.team.seats[0]:
                    process = ServerProcess(name, server, folder, seat if is_own else "")
                    await stack.enter_async_context(process)
                self._processes[name, seat] = process
            self.tools[name] = process.tools

    def state(self) -> str | None:
        return self._called

    def restore(self, state: str | None) -> None:
        if state:
            raise NotPlainData(f"the state of its MCP server {state} cannot be restored")

    def offered(self) -> list[str]:
        return [f"tool:{name}/{tool['name']}" for name in self.tools for tool in self.tools[name]]

    def prompt(self, seat: str) -> str:
        """It names the tools, since Codex offers one to its model only after a search."""
        shared = " Your teammates use the same server." * (len(self.team.seats) > 1)
        parts = []
        for name, tools in self.tools.items():
            listed = ", ".join(tool["name"] for tool in tools)
            parts += [f"## The MCP server `{name}`", f"Its tools are {listed}.{shared}"]
            parts.append(self._processes[name, seat].instructions.strip())
        return "\n\n".join(filter(None, parts))

    def commands(self) -> Mapping[str, Command]:
        return {TOOL_COMMAND: self._command}

    async def call(self, seat: str, server: str, tool: str, arguments: Json) -> Json:
        names = [each["name"] for each in self.tools[server]]
        if tool not in names:
            return _error(f"{server} has no tool {tool}. It has {', '.join(names)}.")
        self._called, began = server, time.monotonic()
        self.team.uses[f"tool:{server}/{tool}"] += 1
        result = _error("The call did not end.")
        try:
            result = await self._processes[server, seat].call(seat, tool, arguments, self._seconds)
        finally:
            call = ToolCalled(
                seat=seat,
                server=server,
                tool=tool,
                arguments=arguments,
                result=_text_in(result)[:_LOGGED],
                is_error=result.get("isError", False),
                seconds=time.monotonic() - began,
            )
            self.team.log.add(call)
        if call.is_error:
            self.team.uses[f"tool:{server}/{tool}/failed"] += 1
        return result

    def proxy(self, seat: str, name: str, on_fault: Callable[[Fault], None]) -> "Server[Any]":
        """One of the servers, as an agent program's own MCP client is to see it."""
        from mcp import types
        from mcp.server import Server

        async def list_tools(*_: object) -> types.ListToolsResult:
            return types.ListToolsResult.model_validate({"tools": self.tools[name]})

        async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
            try:
                result = await self.call(seat, name, call.name, call.arguments or {})
            except Fault as error:  # the SDK would turn it into an answer
                on_fault(error)
                result = _error("The episode is over.")
            return types.CallToolResult.model_validate(result)

        return Server(name, on_list_tools=list_tools, on_call_tool=call_tool)

    async def _command(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        if len(args) < 2 or args[0] not in self.tools:
            servers = "|".join(self.tools)
            return failed(f"Usage: {TOOL_COMMAND} {servers} TOOL - <<'END'\n{{...}}\nEND")
        try:
            arguments = json.loads(text_of(args[2:], stdin).strip() or "{}")
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            return failed("A tool's arguments must be one JSON object.")
        result = await self.call(seat, args[0], args[1], arguments)
        return failed(_text_in(result)) if result.get("isError") else printed(_text_in(result))


def team_server(wait: Callable[[float], Awaitable[str]]) -> Any:
    """The `team` setting's server, whose one tool is `wait_for_message`."""
    from mcp.server.mcpserver import MCPServer

    # The door carries whole answers, so a subscription's endless stream would never arrive.
    server = MCPServer("cooperbench", log_level="ERROR", subscriptions=False)

    @server.tool()
    async def wait_for_message(timeout_ms: int = 5000) -> str:
        """Wait until a teammate sends you a message or leaves, for a minute at most."""
        return await wait(min(timeout_ms / 1000, WAIT_SECONDS)) or "No message came."

    return server


async def answer(server: Any, headers: Mapping[str, str], body: bytes) -> tuple[int, bytes]:
    """One request of the streamable HTTP transport, to a server that is made for it alone."""
    import httpx

    app = server.streamable_http_app(json_response=True, stateless_http=True)
    async with (
        server.session_manager.run(),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False) as client,
    ):
        response = await client.post("http://127.0.0.1/mcp", headers=headers, content=body)
    return response.status_code, response.content


def _error(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def _text_in(result: Json) -> str:
    parts = (part.get("resource", part) for part in result.get("content", []))
    text = "\n".join(part.get("text", f"[{part.get('mimeType', 'a link')}]") for part in parts)
    structured = result.get("structuredContent")
    return text if text or structured is None else json.dumps(structured)
