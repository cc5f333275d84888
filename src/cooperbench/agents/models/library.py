"""LiteLLM. No other module imports it."""

import contextlib
import functools
import json
import logging
import os
import warnings
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from cooperbench.core.errors import InputError
from cooperbench.records.base import read_json

_RAW: ContextVar["RawResponse"] = ContextVar("raw_response")


class RawResponse:
    """A response's body as it came. LiteLLM's own lacks some errors, reasons and counts."""

    text = ""

    @classmethod
    def of_next_call(cls) -> "RawResponse":
        _RAW.set(raw := cls())
        return raw

    def body(self) -> dict[str, Any] | None:
        with contextlib.suppress(ValueError):
            body = json.loads(self.text)
            return body if isinstance(body, dict) else {}
        return None


@functools.cache
def litellm() -> Any:
    """Imported late, since it takes seconds, and told first not to fetch anything."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier|Pydantic serializer warnings")
    import litellm as module

    module.suppress_debug_info = True
    if "LITELLM_LOG" not in os.environ:  # it would print responses, which may echo a key
        logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)

    class Listener(module.CustomLogger):  # type: ignore[misc]
        def log_post_api_call(self, kwargs: dict[str, Any], *_: object, **__: object) -> None:
            if (raw := _RAW.get(None)) and isinstance(text := kwargs.get("original_response"), str):
                raw.text = text

    module.input_callback.append(Listener())  # Responses calls ignore a call's own `logger_fn`
    return module


def register_models(path: Path) -> None:
    """Add the models and prices in a file to LiteLLM's list."""
    models = read_json(path)
    if not (isinstance(models, dict) and all(isinstance(m, dict) for m in models.values())):
        raise InputError(
            f"{path} must map each model's name to its prices, as LiteLLM's list does."
        )
    litellm().register_model(models)
