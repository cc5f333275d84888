"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from cooperbench.agents.models.apis.base import Api, Json, assistant, event, plain, tool_call
from cooperbench.agents.models.protocol import ChatMessage


class AnthropicMessages(Api):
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
