"""The slow imports of a run, for a process that others are forked from."""

import openai.resources  # noqa: F401

import cooperbench.cli.main
import cooperbench.cli.running  # noqa: F401
from cooperbench.agents.models.library import litellm

litellm()
