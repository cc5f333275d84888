"""What the gateway must know of a wire format, and the checks that all formats share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from cooperbench.agents.models.protocol import ChatMessage, Rejected, Tool

Json = dict[str, Any]

_REMOTE_FIELD = re.compile(r"search|^(mcp_servers|plugins|container|conversation|prompt)$")
# LiteLLM turns a function of one of these names into the provider's own tool.
_REMOTE_NAME = re.compile(
    r"(litellm_|enterprise_?)?web_?search|google_?(search|maps).*|url_?context|code_?execution",
    re.IGNORECASE,
)
_REMOTE_TYPE = re.compile(r"web_(search|fetch)|code_(execution|interpreter)|mcp$|mcp_toolset")
_LINKS = ("url", "image_url", "file_url", "video_url", "file_id", "file_data")
_OPAQUE = ("input", "input_schema", "parameters", "arguments", "schema")  # data, never obeyed


class Api(ABC):
    function: ClassVar[str]  # LiteLLM's
    history: ClassVar[str] = "messages"  # the field that holds the conversation
    # Only these reach LiteLLM, which would take `api_base` from a request as readily as `tools`.
    fields: ClassVar[frozenset[str]]
    local_tools: ClassVar[str]  # a pattern for the types of tool that the program runs itself
    marks_its_own_cache: ClassVar[bool] = False

    def admit(self, body: Json) -> Json:
        """The part of a request that goes to the provider. It refuses any way out to the web."""
        for name, value in body.items():
            if value is not None and (_REMOTE_FIELD.search(name) or name == "previous_response_id"):
                raise Rejected(f"`{name}` uses the provider's own tools or storage.")
        request = {k: v for k, v in body.items() if k in self.fields and v is not None}
        items = request.get(self.history)
        if isinstance(items, str):
            items = request[self.history] = [self.user(items)]
        if not (items and isinstance(items, list) and all(isinstance(i, dict) for i in items)):
            raise Rejected(f"`{self.history}` must be a list of objects.")
        for part in _objects([{**request, self.history: None}, items]):
            for tool in part.get("tools") or []:
                self._check_tool(tool)
            if _REMOTE_TYPE.match(str(part.get("type"))):
                raise Rejected(f"The provider's own tool {part['type']} is not allowed.")
            for link in (part.get(name) for name in _LINKS):
                if isinstance(link, str) and re.match(r"\s*(?!data:)[a-z][\w+.-]*:", link, re.I):
                    raise Rejected("A link would be fetched from outside. Send its content.")
        return request

    def _check_tool(self, tool: Json) -> None:
        kind, name = tool.get("type") or "", (tool.get("function") or tool).get("name") or ""
        if not re.fullmatch(self.local_tools, kind) or _REMOTE_NAME.fullmatch(name):
            raise Rejected(f"The provider's own tool {name or kind or tool} is not allowed.")

    def offers_tools(self, request: Json) -> bool:
        return any(part.get("tools") for part in (request, *request[self.history]))

    def tools(self, request: Json) -> list[Tool]:
        """The tools that a request offers, in the Chat Completions form."""
        parts = request, *request[self.history]
        return [each for part in parts for each in _functions(part.get("tools") or [])]

    def user(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def is_reply(self, item: Json) -> bool:
        """Whether the model wrote this item of the conversation."""
        return item.get("role") == "assistant"

    @abstractmethod
    def prompts(self, request: Json) -> Iterator[ChatMessage]:
        """All of a conversation that the model did not write, in the Chat Completions form."""

    @abstractmethod
    def reply(self, response: Json) -> ChatMessage:
        """The model's answer in the Chat Completions form."""

    @abstractmethod
    def events(self, response: Json) -> Iterator[str]:
        """A whole response as the events of a stream."""


def event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def plain(content: object) -> str:
    """Content as text. A part that has none, such as an image, is named."""
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)


def tool_call(id: str, name: str, arguments: object) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def assistant(text: list[str], thoughts: list[str], calls: list[Json]) -> ChatMessage:
    extras = {"reasoning_content": "\n".join(thoughts), "tool_calls": calls}
    message = {"role": "assistant", "content": "\n".join(text) or None}
    return message | {name: value for name, value in extras.items() if value}


def _functions(tools: list[Json]) -> Iterator[Tool]:
    for tool in tools:
        if tool.get("type") == "namespace":
            yield from _functions(tool.get("tools") or [])
            continue
        given = tool.get("function") or tool.get("custom") or tool
        schema = given.get("parameters") or given.get("input_schema")
        if tool.get("type") == "custom" and not schema:  # its input is free text
            schema = {"type": "object", "properties": {"input": {"type": "string"}}}
        function = {
            "name": given.get("name") or tool.get("type"),
            "description": given.get("description"),
            "parameters": schema,
        }
        yield {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def _objects(value: object) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = [each for name, each in value.items() if name not in _OPAQUE]
    for each in value if isinstance(value, list) else []:
        yield from _objects(each)
