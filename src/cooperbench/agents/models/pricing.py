"""What a call costs. How a model is priced is settled before its first call.

The user's price comes first, then what the provider says that it charged, and then LiteLLM's
cost function at the prices in its list.
"""

import contextlib
import functools
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from cooperbench.agents.models.apis import Json
from cooperbench.agents.models.library import litellm
from cooperbench.agents.models.protocol import Bill
from cooperbench.records.config import Price
from cooperbench.records.results import Usage

_PROXY_CHARGE = "llm_provider-x-litellm-response-cost"  # the header of a LiteLLM proxy


@dataclass(frozen=True)
class Pricing:
    rates: Json | None  # an entry in the form of LiteLLM's list
    is_listed: bool = False  # in that list, if only at nothing
    is_users: bool = False
    states_charge: bool = False  # the provider puts what it charged in every reply
    terms: Json = field(default_factory=dict)  # what else LiteLLM's prices depend on

    @classmethod
    def of(
        cls,
        name: str,
        price: Price | None = None,
        provider: str = "",
        options: Mapping[str, Any] | None = None,
    ) -> "Pricing":
        """This only reads the list. LiteLLM's own look-up would ask some models' servers."""
        if price:
            return cls(_as_entry(price), is_users=True)
        options = options or {}
        host = urlsplit(options.get("api_base") or "").hostname or ""
        entry = _entry(name, provider, options.get("aws_region_name") or _aws_region())
        terms: Json = {"optional_params": {"service_tier": options.get("service_tier")}}
        if region := re.fullmatch(r"(eu|us)\.api\.openai\.com", host):
            terms["data_residency"] = region[1]
        if entry and provider == "vertex_ai":
            chosen = options.get("vertex_location") or os.environ.get("VERTEXAI_LOCATION")
            terms["vertex_location"] = chosen or entry.get("supported_regions", ["us-central1"])[0]
        return cls(
            entry if entry and _has_prices(json.dumps(entry)) else None,
            is_listed=bool(entry),
            states_charge=provider == "openrouter" or host == "openrouter.ai",
            terms=terms,
        )

    @property
    def known(self) -> bool:
        return bool(self.rates) or self.states_charge

    def bill(self, body: Json, response: Any = None) -> Bill:
        """`body` is what the provider sent, and `response` what LiteLLM made of it, if anything.

        This never raises, since the reply is paid for. What cannot be told is unknown.
        """
        usage, cost = Usage(), None
        with contextlib.suppress(Exception):
            cost = None if self.is_users else self._stated(body, response)
            counts = _counts(body, response)
            usage = Usage(
                input_tokens=counts.prompt_tokens,
                output_tokens=counts.completion_tokens,
                cache_read_tokens=_detail(counts, "cached_tokens"),
                cache_write_tokens=_detail(counts, "cache_write_tokens"),
            )
            if cost is None and self.rates and usage.input_tokens:
                tier = body.get("service_tier") or (body.get("usage") or {}).get("service_tier")
                cost = _cost(self.rates, counts, tier, **self.terms)
        return Bill(usage, cost)

    def _stated(self, body: Json, response: Any) -> float | None:
        usage = body.get("usage") or {}
        headers = getattr(response, "_hidden_params", {}).get("additional_headers") or {}
        cost = _amount(usage.get("cost", headers.get(_PROXY_CHARGE)))
        if cost is not None and usage.get("is_byok"):  # then OpenRouter's own charge is only a fee
            cost += _amount((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
        # A proxy says zero for a model whose price it does not know.
        return cost if cost or self.states_charge else None


def _entry(name: str, provider: str, region: str | None) -> Json | None:
    """A model's entry in the list. Behind a proxy or a router, it is that of the model's maker."""
    listed: dict[str, Json] = litellm().model_cost
    bare = name.removeprefix(f"{provider or name.partition('/')[0]}/")
    for each in (f"{provider}/{region}/{bare}", name, f"{provider}/{bare}", bare):
        if each in listed:
            return listed[each]
    maker, _, model = bare.partition("/")
    return listed[model] if listed.get(model, {}).get("litellm_provider") == maker else None


def _aws_region() -> str | None:
    return os.environ.get("AWS_REGION_NAME") or os.environ.get("AWS_REGION")


def _as_entry(price: Price) -> Json:
    read, write = (price.input if p is None else p for p in (price.cache_read, price.cache_write))
    return {
        "input_cost_per_token": price.input / 1e6,
        "output_cost_per_token": price.output / 1e6,
        "cache_read_input_token_cost": read / 1e6,
        "cache_creation_input_token_cost": write / 1e6,
    }


@functools.cache
def _has_prices(entry: str) -> bool:
    """Try an entry, given as JSON. One that lists nothing has a price unknown, and is not free."""
    rates = json.loads(entry)
    if not (rates.get("output_cost_per_token") or rates.get("tiered_pricing")):
        return False
    try:
        return _cost(rates, litellm().Usage(prompt_tokens=1000), None) > 0
    except Exception:
        return False


def _cost(rates: Json, counts: Any, tier: str | None, **terms: Any) -> float:
    reply = litellm().ModelResponse(model="settled", usage=counts, service_tier=tier)
    # LiteLLM would price Replicate's models by the second, whatever their entries say.
    provider = rates.get("litellm_provider", "openai").replace("replicate", "openai")
    return float(
        litellm().completion_cost(
            reply, custom_llm_provider=provider, requested_model_info_override=rates, **terms
        )
    )


def _counts(body: Json, response: Any) -> Any:
    """LiteLLM's `Usage` for a reply, with every token of its total as input or as output."""
    if isinstance(response, litellm().ModelResponse):
        counts = response.usage.model_dump(exclude_none=True)
    else:  # counts that LiteLLM has translated for a program lose their details
        counts = _as_chat(body) or _as_chat(dict(response or {}))
    counts.pop("cost", None)
    usage = litellm().Usage(**counts)
    total = (body.get("usage") or {}).get("total_tokens") or 0
    beside = total - usage.prompt_tokens - usage.completion_tokens
    if beside > 0 and usage.prompt_tokens:
        if beside == _detail(usage, "cached_tokens") + _detail(usage, "cache_write_tokens"):
            counts["prompt_tokens"] += beside
        else:
            counts["completion_tokens"] = usage.completion_tokens + beside
            counts["completion_tokens_details"] = {"reasoning_tokens": beside}
    return litellm().Usage(**counts)


def _as_chat(body: Json) -> Json:
    """The counts of a response in any wire format, in the form of Chat Completions."""
    usage = dict(body.get("usage") or {})
    if gemini := body.get("usageMetadata"):
        thoughts = gemini.get("thoughtsTokenCount", 0)
        return {
            "prompt_tokens": gemini.get("promptTokenCount"),
            "completion_tokens": gemini.get("candidatesTokenCount", 0) + thoughts,
            "reasoning_tokens": thoughts,
            "prompt_tokens_details": {"cached_tokens": gemini.get("cachedContentTokenCount")},
        }
    if "inputTokens" in usage:  # Bedrock's names for the counts of Messages
        usage = {
            "input_tokens": usage["inputTokens"],
            "output_tokens": usage.get("outputTokens"),
            "cache_read_input_tokens": usage.get("cacheReadInputTokens"),
            "cache_creation_input_tokens": usage.get("cacheWriteInputTokens"),
        }
    if "prompt_tokens" in usage:
        return usage
    if "input_tokens_details" in usage:  # Responses
        return {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "prompt_tokens_details": dict(usage["input_tokens_details"] or {}),
            "completion_tokens_details": dict(usage.get("output_tokens_details") or {}),
        }
    if "input_tokens" in usage:  # Messages, whose input leaves out what the cache gave and took
        return dict(litellm().AnthropicConfig().calculate_usage(usage, None))
    return {}


def _detail(counts: Any, name: str) -> int:
    return getattr(counts.prompt_tokens_details, name, 0) or 0


def _amount(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError):
        return float(value) if 0 <= float(value) < math.inf else None
    return None
