"""The slow imports of a run, for a process that others are forked from."""

import gc
import importlib

gc.disable()
for name in ("openai.resources", "cooperbench.cli.main", "cooperbench.cli.running"):
    importlib.import_module(name)
importlib.import_module("cooperbench.agents.models.library").litellm()
gc.freeze()  # or each collection in a fork would copy all of its memory
gc.enable()
