"""Claude's signed thinking blocks, which are valid only after the history that they followed.

Anthropic's page "Preserved thinking" allows removing them from the start of a history. One that
has been removed must stay removed.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from cooperbench.agents.models.protocol import ChatMessage

_FIRST_TO_BIND = 5  # Claude's major version
# The fields that may hold blocks: in Anthropic's format, in LiteLLM's and in OpenRouter's.
_LISTS = ("content", "thinking_blocks", "reasoning_details")
_COPIES = ("reasoning_content", "reasoning", "provider_specific_fields")  # of the same thinking


def binds_thinking(model: str) -> bool:
    """Whether a model is known to refuse thinking that was kept through an edit of its history."""
    version = re.search(r"claude-[a-z]+-(\d+)", model)
    return bool(version and int(version[1]) >= _FIRST_TO_BIND)


def signatures_in(messages: Sequence[ChatMessage]) -> set[str]:
    signed = {signature for message in messages for signature in _signatures(message)}
    # In the Responses format, thinking is an item of its own.
    return signed | {
        each["encrypted_content"] for each in messages if each.get("encrypted_content")
    }


def drop_stale(messages: Sequence[ChatMessage], stale: Collection[str]) -> list[ChatMessage]:
    """A conversation, in any wire format, without the thinking that has these signatures."""
    return [
        without_thinking(message, stale)
        for message in messages
        if message.get("encrypted_content") not in stale
    ]


def without_thinking(message: ChatMessage, stale: Collection[str] | None = None) -> ChatMessage:
    """A message without its thinking, if that has a `stale` signature. None stands for any."""
    if not any(stale is None or signature in stale for signature in _signatures(message)):
        return message
    kept = {name: value for name, value in message.items() if name not in (*_LISTS, *_COPIES)}
    content = message.get("content")
    if isinstance(content, list):
        content = [block for block in content if not _signature(block)]
    if content or not message.get("tool_calls"):
        kept["content"] = content or "(empty)"
    return kept


def _signatures(message: ChatMessage) -> Iterator[str]:
    for name in _LISTS:
        if isinstance(blocks := message.get(name), list):
            yield from filter(None, map(_signature, blocks))


def _signature(block: Any) -> str | None:
    if isinstance(block, dict) and re.search("thinking|reasoning", str(block.get("type"))):
        signature: str | None = block.get("signature") or block.get("data")
        return signature
    return None
