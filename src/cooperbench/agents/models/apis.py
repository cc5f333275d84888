"""The wire formats that agent programs speak: what the gateway admits, reads and streams."""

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
    """What the gateway must know of a wire format, and the checks that all formats share."""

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


class ChatCompletions(Api):
    """OpenAI's Chat Completions."""

    function = "acompletion"
    fields = frozenset(
        {"messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stop"}
        | {"max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "verbosity"}
        | {"frequency_penalty", "presence_penalty", "logprobs", "top_logprobs"}
        | {"reasoning_effort", "thinking", "prompt_cache_key"}
    )
    local_tools = "function|custom"

    def prompts(self, request: Json) -> Iterator[ChatMessage]:
        for item in request["messages"]:
            if not self.is_reply(item):
                kept = {name: item[name] for name in ("role", "tool_call_id") if name in item}
                yield {**kept, "content": plain(item.get("content"))}

    def reply(self, response: Json) -> ChatMessage:
        choices = response.get("choices")
        return {"role": "assistant", **(choices[0]["message"] if choices else {})}

    def events(self, response: Json) -> Iterator[str]:
        delta = self.reply(response)
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
        reason = (response.get("choices") or [{}])[0].get("finish_reason", "stop")
        head = {name: response.get(name) for name in ("id", "created", "model")}
        for chunk in (
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
            | {"usage": response.get("usage")},
        ):
            yield f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **chunk})}\n\n"
        yield "data: [DONE]\n\n"


class Responses(Api):
    """OpenAI's Responses."""

    function = "aresponses"
    history = "input"
    fields = frozenset(
        {"input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning"}
        | {"text", "include", "store", "max_output_tokens", "temperature", "top_p", "truncation"}
        | {"prompt_cache_key"}
    )
    local_tools = "function|custom|namespace|tool_search|local_shell|apply_patch"

    def user(self, text: str) -> Json:
        content = [{"type": "input_text", "text": text}]
        return {"type": "message", "role": "user", "content": content}

    def is_reply(self, item: Json) -> bool:
        return super().is_reply(item) or str(item.get("type")).endswith(("_call", "reasoning"))

    def prompts(self, request: Json) -> Iterator[ChatMessage]:
        if instructions := request.get("instructions"):
            yield {"role": "system", "content": instructions}
        for item in request["input"]:
            if str(item.get("type")).endswith("_output"):
                content = plain(item.get("output"))
                yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": content}
            elif "content" in item and not self.is_reply(item):
                role = "user" if item.get("role") == "user" else "system"
                yield {"role": role, "content": plain(item["content"])}

    def reply(self, response: Json) -> ChatMessage:
        text, thoughts, calls = [], [], []
        for item in response.get("output", []):
            if item["type"] == "message":
                text.append(plain(item.get("content")))
            elif item["type"] == "reasoning" and item.get("summary"):
                thoughts.append(plain(item["summary"]))
            elif item["type"].endswith("_call"):
                given = item.get("arguments") or item.get("action") or {"input": item.get("input")}
                calls.append(tool_call(item.get("call_id"), item.get("name", item["type"]), given))
        return assistant(text, thoughts, calls)

    def events(self, response: Json) -> Iterator[str]:
        status = response.get("status", "completed")
        begun: Json = {**response, "status": "in_progress", "output": [], "usage": None}
        steps: list[tuple[str, Json]] = [("created", {"response": begun})]
        for index, item in enumerate(response.get("output", [])):
            empty: Json = {"content": []} if "content" in item else {}
            steps.append(("output_item.added", {"output_index": index, "item": item | empty}))
            for n, part in enumerate(item["content"] if item["type"] == "message" else []):
                place = {"item_id": item.get("id"), "output_index": index, "content_index": n}
                steps.append(("content_part.added", {**place, "part": {**part, "text": ""}}))
                steps.append(("output_text.delta", {**place, "delta": part.get("text", "")}))
                steps.append(("content_part.done", {**place, "part": part}))
            steps.append(("output_item.done", {"output_index": index, "item": item}))
        steps.append((status, {"response": response}))
        for number, (kind, fields) in enumerate(steps):
            yield event(f"response.{kind}", sequence_number=number, **fields)


class AnthropicMessages(Api):
    """Anthropic's Messages."""

    function = "anthropic_messages"
    fields = frozenset(
        {"messages", "system", "tools", "tool_choice", "max_tokens", "stop_sequences", "thinking"}
        | {"temperature", "top_k", "top_p", "context_management", "output_config", "cache_control"}
    )
    local_tools = r"|custom|(bash|text_editor|memory)_\d+"
    marks_its_own_cache = True

    def prompts(self, request: Json) -> Iterator[ChatMessage]:
        if system := request.get("system"):
            yield {"role": "system", "content": plain(system)}
        for item in request["messages"]:
            content = [] if self.is_reply(item) else item["content"]
            for block in [{"text": content}] if isinstance(content, str) else content:
                if block.get("type") == "tool_result":
                    text = plain(block.get("content"))
                    yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
                else:
                    yield {"role": item["role"], "content": plain([block])}

    def reply(self, response: Json) -> ChatMessage:
        blocks = response.get("content", [])
        return assistant(
            [block["text"] for block in blocks if block["type"] == "text"],
            [block["thinking"] for block in blocks if block.get("thinking")],
            [tool_call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"],
        )

    def events(self, response: Json) -> Iterator[str]:
        yield event("message_start", message={**response, "content": [], "stop_reason": None})
        for index, block in enumerate(response.get("content", [])):
            streamed = [name for name in ("text", "thinking", "signature") if name in block]
            deltas = [{"type": f"{name}_delta", name: block[name] or ""} for name in streamed]
            start = block | dict.fromkeys(streamed, "")
            if block["type"] == "tool_use":
                start["input"] = {}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield event("content_block_start", index=index, content_block=start)
            for delta in deltas:
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        ending = {name: response.get(name) for name in ("stop_reason", "stop_sequence")}
        yield event("message_delta", delta=ending, usage=response.get("usage", {}))
        yield event("message_stop")


BY_PATH: dict[str, Api] = {
    "/chat/completions": ChatCompletions(),
    "/responses": Responses(),
    "/messages": AnthropicMessages(),
}
