"""The MCP tool `wait_for_message`, served by the official SDK behind a seat's door."""

from collections.abc import Awaitable, Callable, Mapping

import httpx
from mcp.server.mcpserver import MCPServer

from cooperbench.collab.messages import WAIT_SECONDS


async def answer(
    wait: Callable[[float], Awaitable[str]], headers: Mapping[str, str], body: bytes
) -> httpx.Response:
    """One request of the streamable HTTP transport. The server keeps nothing between two."""
    # The door carries whole answers, so a subscription's endless stream would never arrive.
    server = MCPServer("cooperbench", log_level="ERROR", subscriptions=False)

    @server.tool()
    async def wait_for_message(timeout_ms: int = 5000) -> str:
        """Wait until a teammate sends you a message or leaves, for a minute at most."""
        return await wait(min(timeout_ms / 1000, WAIT_SECONDS)) or "No message came."

    app = server.streamable_http_app(json_response=True, stateless_http=True)
    async with (
        server.session_manager.run(),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False) as client,
    ):
        return await client.post("http://127.0.0.1/mcp", headers=headers, content=body)
