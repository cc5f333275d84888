"""OpenAI's Chat Completions."""

import json
from collections.abc import Iterator

from cooperbench.agents.models.apis.base import Api, Json, plain
from cooperbench.agents.models.protocol import ChatMessage


class ChatCompletions(Api):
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
