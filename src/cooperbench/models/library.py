"""LiteLLM. No other module imports it."""

import functools
import logging
import os
import warnings
from pathlib import Path
from typing import Any

from cooperbench.errors import InputError
from cooperbench.records.base import read_json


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
    return module


def register_models(path: Path) -> None:
    """Add the models and prices in a file to LiteLLM's list."""
    models = read_json(path)
    if not (isinstance(models, dict) and all(isinstance(m, dict) for m in models.values())):
        raise InputError(
            f"{path} must map each model's name to its prices, as LiteLLM's list does."
        )
    litellm().register_model(models)
