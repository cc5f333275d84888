"""A harness for CooperBench, the benchmark of coding agents as teammates.

The typed API is `cooperbench.api`. The functions exported here are the reference tool's.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = [
    "__version__",
    "discover_runs",
    "discover_tasks",
    "evaluate",
    "evaluate_merge",
    "run",
    "test_merged",
    "test_solo",
]

if TYPE_CHECKING:
    from cooperbench.compat import (
        discover_runs,
        discover_tasks,
        evaluate,
        evaluate_merge,
        run,
        test_merged,
        test_solo,
    )
else:

    def __getattr__(name: str) -> object:
        """Imported when first used, since every command imports this file."""
        if name in __all__:
            return getattr(importlib.import_module("cooperbench.compat"), name)
        if name in ("agents", "api", "eval"):
            return importlib.import_module(f"cooperbench.{name}")
        raise AttributeError(f"module 'cooperbench' has no attribute {name!r}")
