"""Access to a model: its keys, logins and variables, checked before any call is made.

Each of the reference tool's environment variables for models works, or names its replacement.
"""

import json
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cooperbench.agents.models.library import litellm
from cooperbench.core.errors import InputError

_WEB_MODELS = re.compile(
    r"(?<![a-z])search[^/]*$|deep-?(re)?search[^/]*$|:online$|(^|/)(perplexity/|sonar)|groq/compound"
)
_WEB_OPTIONS = re.compile(r"(?<!beam_)search|^(tools|plugins|mcp_servers)$", re.IGNORECASE)
# These only run the weights, whatever a model's name says.
_SELF_HOSTED = ("hosted_vllm/", "ollama/", "ollama_chat/", "lm_studio/", "llamafile/")

# LiteLLM starts a login when it is so much as asked about these. Each keeps its token in a file.
_LOGINS = {
    "github_copilot": ("GITHUB_COPILOT_ACCESS_TOKEN_FILE", "access-token"),
    "chatgpt": ("CHATGPT_AUTH_FILE", "auth.json"),
}


def login_provider(name: str) -> str | None:
    """A model's provider, if it is one that takes a login. The user must have made it."""
    if (provider := name.partition("/")[0]) not in _LOGINS:
        return None
    folder = os.environ.get(f"{provider.upper()}_TOKEN_DIR", f"~/.config/litellm/{provider}")
    token = Path(folder, os.environ.get(*_LOGINS[provider])).expanduser()
    if not token.exists():
        code = f"import litellm; litellm.get_llm_provider({json.dumps(name)})"
        raise InputError(
            f"{name} needs a login, and {token} holds none. "
            f"Log in with: {shlex.join([sys.executable, '-c', code])}"
        )
    return provider


def refuse_web_search(name: str, options: Mapping[str, Any]) -> None:
    by_name = _WEB_MODELS.search(name) and not name.startswith(_SELF_HOSTED)
    if by_name or any(map(_WEB_OPTIONS.search, _options_in_use(options))):
        raise InputError(
            f"{name} or its options would search the web on the provider's side, where the "
            "upstream solution can be found. Choose a model and options without that."
        )


def missing_keys(name: str, options: Mapping[str, Any]) -> list[str]:
    """The variables that a model needs and that are not set."""
    if login_provider(name):
        return []
    found = litellm().validate_environment(name, api_key=options.get("api_key"))
    if found["keys_in_environment"]:
        return []
    # Cloud providers' other settings may come from the options or from their own files.
    optional = ("AWS_", "VERTEXAI_LOCATION", "AZURE_API_VERSION")
    missing = [key for key in found["missing_keys"] if not key.startswith(optional)]
    if "vertex_project" in options or os.environ.get("GOOGLE_CLOUD_PROJECT"):
        missing = [key for key in missing if key != "VERTEXAI_PROJECT"]
    return missing


def need_credentials(name: str, provider: str, options: Mapping[str, Any]) -> None:
    """Look for a model's keys, and for Google's credentials as a call to Vertex AI would."""
    if missing := missing_keys(name, options):
        advice = "Set it in the environment or in ./.env."
        if "ANTHROPIC_API_KEY" in missing and os.environ.get("CLAUDE_CODE_OAUTH_TOKEN"):
            advice += " It replaces CLAUDE_CODE_OAUTH_TOKEN, as no agent may hold a credential."
        raise InputError(f"{name} needs {' and '.join(missing)}. {advice}")
    if provider != "vertex_ai":
        return
    if options.get("vertex_credentials") or os.environ.get("VERTEXAI_CREDENTIALS"):
        return
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    try:
        google.auth.default()
    except DefaultCredentialsError:
        raise InputError(
            f"{name} needs Google's credentials. Run `gcloud auth application-default login`, or "
            "set GOOGLE_APPLICATION_CREDENTIALS to a key file. With a GEMINI_API_KEY, use "
            "-m gemini/NAME."
        ) from None


def _options_in_use(options: Mapping[str, Any]) -> list[str]:
    """The names of options at any depth, except those that are switched off."""
    names = [str(name) for name, value in options.items() if value is not False]
    for value in options.values():
        if isinstance(value, dict):
            names += _options_in_use(value)
    return names


def deployment(name: str) -> str:
    """With both of Azure's variables set, a name without a provider is a deployment there."""
    bare = name.removeprefix("openai/")
    return f"azure/{bare}" if _azure() and "/" not in bare else name


def options_for(provider: str) -> dict[str, Any]:
    """LiteLLM's options for what these variables say."""
    found: dict[str, Any] = {}
    if provider == "azure":
        found = _azure()
    elif provider == "vertex_ai" and not os.environ.get("VERTEXAI_PROJECT"):
        found = {"vertex_project": os.environ.get("GOOGLE_CLOUD_PROJECT")}
    elif provider == "anthropic":
        found = {"api_base": os.environ.get("ANTHROPIC_BASE_URL")}
    return {name: value for name, value in found.items() if value}


def attempts() -> int | None:
    """The most attempts at one call, if the user has set a limit."""
    return math.ceil(_number("MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT")) or None


def usual_max_cost() -> float | None:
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
