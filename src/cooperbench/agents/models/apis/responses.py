"""OpenAI's Responses."""

from collections.abc import Iterator

from cooperbench.agents.models.apis.base import Api, Json, assistant, event, plain, tool_call
from cooperbench.agents.models.protocol import ChatMessage


class Responses(Api):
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
