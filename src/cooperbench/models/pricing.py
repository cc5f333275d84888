"""What a call costs, from the provider's token counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cooperbench.models.library import litellm
from cooperbench.models.protocol import Bill
from cooperbench.records.config import Price
from cooperbench.records.results import Usage


@dataclass(frozen=True)
class Pricing:
    provider: str
    listed_as: str | None  # the model's name in LiteLLM's list
    price: Price | None  # the user's, which wins

    @property
    def known(self) -> bool:
        """LiteLLM lists some models at nothing. That is a price unknown, not a model for free."""
        entry = litellm().model_cost.get(self.listed_as, {})
        return bool(self.price or entry.get("input_cost_per_token") or entry.get("tiered_pricing"))

    def bill(self, counts: Any) -> Bill:
        """`counts` is LiteLLM's `Usage`."""
        usage = Usage(
            input_tokens=counts.prompt_tokens or 0,
            output_tokens=counts.completion_tokens or 0,
            cache_read_tokens=getattr(counts.prompt_tokens_details, "cached_tokens", 0) or 0,
            cache_write_tokens=getattr(counts, "cache_creation_input_tokens", 0) or 0,
        )
        if not (self.known and usage.input_tokens):  # a server that reports no usage
            return Bill(usage, None)
        if self.price:
            return Bill(usage, cost_at(self.price, usage))
        costs = litellm().cost_per_token(
            model=self.listed_as,
            custom_llm_provider=self.provider,
            prompt_tokens=usage.input_tokens,
            completion_tokens=usage.output_tokens,
            usage_object=counts,
        )
        return Bill(usage, float(sum(costs)))

    def bill_of_body(self, body: Mapping[str, Any]) -> Bill | None:
        """The bill in a response that LiteLLM would not read, if it counts any tokens."""
        counts = body.get("usage") or {}
        if gemini := body.get("usageMetadata"):
            written = ("candidatesTokenCount", "thoughtsTokenCount")
            counts = {
                "prompt_tokens": gemini.get("promptTokenCount"),
                "completion_tokens": sum(gemini.get(name, 0) for name in written),
                "prompt_tokens_details": {"cached_tokens": gemini.get("cachedContentTokenCount")},
            }
        return self.bill(litellm().Usage(**counts)) if counts.get("prompt_tokens") else None


def listed_price(model: str) -> Price | None:
    """A model's usual prices in LiteLLM's list, for an estimate. It needs no key."""
    listed = litellm().model_cost
    entry = listed.get(model) or listed.get(model.partition("/")[2]) or {}
    if not entry.get("input_cost_per_token"):
        return None
    keys = {
        "input": "input_cost_per_token",
        "output": "output_cost_per_token",
        "cache_read": "cache_read_input_token_cost",
        "cache_write": "cache_creation_input_token_cost",
    }
    prices = {name: entry[key] * 1e6 for name, key in keys.items() if entry.get(key)}
    return Price.model_validate({"output": 0} | prices)


def cost_at(price: Price, usage: Usage) -> float:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return (
        (usage.input_tokens - read - written) * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1e6
