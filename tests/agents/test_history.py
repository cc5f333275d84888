"""What the built-in agent does when a reply or its history is not what it should be."""

import hashlib
import json
from pathlib import Path

import pytest

from cooperbench.agents.models.apis import BY_PATH
from cooperbench.records.events import ModelCall
from tests.support import answers
from tests.support.modelserver import SUBMIT, Refuse, Say, bash

COMPACT_EARLY = "agent: {compaction_token_trigger: 2000, compaction_keep_recent_turns: 1}"
OVERFLOW = Refuse(400, "However, the model's context length is only 8 tokens.")


def calls(episode):
    return [event for event in episode.events() if isinstance(event, ModelCall)]


def test_a_cut_reply_runs_nothing_and_the_model_and_the_log_are_told(play, server):
    cut_call = bash("echo x >half.txt", 1)
    cut_call.finish = "length"
    cut_text = Say({"role": "assistant", "content": "First, I"}, finish="length")
    episode = play("--no-auto-eval", solo=[cut_text, cut_call])
    told = [each["content"] for each in server.seen_by("solo")[2:] if each["role"] != "assistant"]
    assert len(told) == 2 and all("cut off at its limit" in text for text in told)
    assert [call.finish for call in calls(episode)] == ["cut", "cut", "whole"]
    assert episode.patch("solo") == b""


def test_geminis_malformed_call_is_a_billed_format_error(play, server):
    submit = {"functionCall": {"name": "bash", "args": {"command": SUBMIT}}}
    submits = [{"content": {"role": "model", "parts": [submit]}, "finishReason": "STOP"}]
    bodies = iter(
        [answers.candidate("MALFORMED_FUNCTION_CALL"), answers.candidate(candidates=submits)]
    )
    server.wire = lambda *_: (200, {}, next(bodies).body)
    episode = play("-m", answers.MODELS["Gemini"], "--price", "1,10", "--no-auto-eval", solo=[])
    assert [(call.finish, call.cost) for call in calls(episode)] == [
        ("malformed", answers.COST),
        ("whole", answers.COST),
    ]
    assert "your tool call could not be read" in json.dumps(server.requests[-1])


def test_half_a_surrogate_pair_does_no_harm(play, server):
    text = Say({"role": "assistant", "content": "Nice \ud83d"})
    episode = play("--no-auto-eval", solo=[text, bash("echo \ud83d >smile", 1)])
    assert episode.result().agent.ending == "submitted" and len(server.requests) == 3
    assert "\ufffd".encode() in episode.patch("solo")


def test_an_empty_summary_leaves_the_history_as_it_was(play, server):
    Path("agent.yaml").write_text(COMPACT_EARLY)
    large = bash("echo c", 2)
    large.usage["prompt_tokens"] = 3000
    server.play(solo=["echo a", "echo b", large, "echo d"])
    steps = server.respond
    empty = Say({"role": "assistant", "content": " "})
    server.respond = lambda request: steps(request) if request.get("tools") else empty
    episode = play("--agent-config", "agent.yaml", "--setting", "solo", "--no-auto-eval")
    assert [call.purpose for call in calls(episode)].count("compaction") == 1
    sent = json.dumps(server.seen_by("solo"))
    assert "echo a" in sent and "replaced by these notes" not in sent


def test_an_overflow_is_compacted_even_if_the_summary_overflows_too(play, server):
    def respond(request):
        text = json.dumps(request["messages"])
        if text.count("y\\n") > 1000:
            return OVERFLOW
        if not request.get("tools"):
            return Say({"role": "assistant", "content": "It printed a lot."})
        return bash(SUBMIT if "It printed a lot." in text else "yes | head -c 9000")

    server.respond = respond
    episode = play("--setting", "solo", "--no-auto-eval")
    assert episode.result().agent.ending == "submitted"
    assert [call.purpose for call in calls(episode)] == ["step", "compaction", "step"]


class BindingClaude:
    """Signs each thinking block with all that came before it, and checks those that come back."""

    def __init__(self, steps):
        self.steps, self.rejections, self.blocks_seen = steps, 0, []

    @staticmethod
    def signature(request, messages):
        def said(block):
            return {k: v for k, v in block.items() if k != "cache_control"}

        prefix = [request.get("system"), request.get("tools")]
        for message in messages:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            prefix += [said(block) for block in blocks if block["type"] != "thinking"]
        return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

    def __call__(self, path, request):
        messages, blocks = request["messages"], 0
        for number, message in enumerate(messages):
            for block in message["content"] if message["role"] == "assistant" else []:
                if block["type"] == "thinking":
                    blocks += 1
                    if block["signature"] != self.signature(request, messages[:number]):
                        self.rejections += 1
                        return 400, {}, answers.invalid(answers.UNBOUND).body
        reply = answers.claude("end_turn").body
        if request.get("tools"):
            self.blocks_seen.append(blocks)
            step = len(self.blocks_seen)
            command = {"command": "true" if step < self.steps else SUBMIT}
            reply["usage"]["input_tokens"] = 3000 if step == 3 else 1000
            reply["content"] = [
                {"type": "thinking", "thinking": "Hm.", "signature": self.signature(request, messages)},
                {"type": "tool_use", "id": f"call_{step}", "name": "bash", "input": command},
            ]  # fmt: skip
        return 200, {}, reply


@pytest.mark.parametrize(("model", "rejections"), [("claude-opus-5-5", 0), ("an-alias", 1)])
def test_compaction_drops_only_the_thinking_that_it_invalidates(play, server, model, rejections):
    Path("agent.yaml").write_text(COMPACT_EARLY)
    server.wire = claude = BindingClaude(steps=6)
    flags = "-m", f"anthropic/{model}", "--price", "1,1", "--agent-config", "agent.yaml"
    episode = play(*flags, "--no-auto-eval", solo=[])
    assert episode.result().agent.ending == "submitted"
    assert (claude.blocks_seen, claude.rejections) == ([0, 1, 2, 0, 1, 2], rejections)


@pytest.mark.parametrize("path", ["/messages", "/chat/completions"])
async def test_a_programs_edit_of_its_history_is_survived(server, path):
    server.wire = BindingClaude(steps=9)
    model, api = answers.model_at(server, "Anthropic"), BY_PATH[path]
    tool = {"name": "bash", "input_schema": {"type": "object"}}
    if path != "/messages":
        tool = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}
    request = {"messages": answers.HI, "tools": [tool], "max_tokens": 9}
    first = await model.relay(api, request, {})
    if path == "/messages":
        result = {"type": "tool_result", "tool_use_id": "call_1", "content": "ok"}
        turn = [
            {"role": "assistant", "content": first.response["content"]},
            {"role": "user", "content": [result]},
        ]
    else:
        turn = [first.message, {"role": "tool", "tool_call_id": "call_1", "content": "ok"}]
    edited = [{"role": "user", "content": "A summary."}, *turn]
    second = await model.relay(api, {**request, "messages": edited}, {})
    assert second.message["tool_calls"][0]["id"] == "call_2"
