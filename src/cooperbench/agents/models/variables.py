"""The reference tool's environment variables for models. Each works, or names its replacement."""

import math
import os
import re
from typing import Any

from cooperbench.core.errors import InputError


def deployment(name: str) -> str:
    """With both of Azure's variables set, a name without a provider is a deployment there."""
    bare = name.removeprefix("openai/")
    return f"azure/{bare}" if _azure() and "/" not in bare else name


def access(provider: str) -> dict[str, Any]:
    """LiteLLM's options for what these variables say."""
    found: dict[str, Any] = {}
    if provider == "azure":
        found = _azure()
    elif provider == "vertex_ai" and not os.environ.get("VERTEXAI_PROJECT"):
        found = {"vertex_project": os.environ.get("GOOGLE_CLOUD_PROJECT")}
    elif provider == "anthropic":
        found = {"api_base": os.environ.get("ANTHROPIC_BASE_URL")}
    return {name: value for name, value in found.items() if value}


def advice(missing: list[str]) -> str:
    if "ANTHROPIC_API_KEY" in missing and os.environ.get("CLAUDE_CODE_OAUTH_TOKEN"):
        return " It replaces CLAUDE_CODE_OAUTH_TOKEN, as no agent may hold a credential."
    return ""


def attempts() -> int | None:
    """The most attempts at one call, if the user has set a limit."""
    return math.ceil(_number("MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT")) or None


def max_cost() -> float | None:
    """The cap on a run that has no --max-cost. It also checks the other limits' variables."""
    if _number("MSWEA_GLOBAL_CALL_LIMIT"):
        raise InputError(
            "MSWEA_GLOBAL_CALL_LIMIT is not supported. Unset it, and use --step-limit for each "
            "agent or --max-cost for the run."
        )
    attempts()
    return _number("MSWEA_GLOBAL_COST_LIMIT") or None


def _azure() -> dict[str, str]:
    key, url = map(os.environ.get, ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"))
    if not (key and url):
        return {}
    root = re.sub(r"(/openai(/v1)?)?/*$", "", url)
    return {"api_key": key, "api_base": root}


def _number(name: str) -> float:
    text = os.environ.get(name, "").strip() or "0"
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise InputError(f"{name} must be a number, not {text!r}.")
    return float(text)
