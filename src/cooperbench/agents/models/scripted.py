"""A model that plays back fixed commands, for the demo. It thinks nothing and costs nothing."""

import json
from collections.abc import Sequence

from cooperbench.agents.models.protocol import ChatMessage, Completion, Tool
from cooperbench.records.results import Usage


class ScriptedModel:
    name = "scripted"

    def __init__(self, commands: Sequence[str]) -> None:
        self._commands = iter(enumerate(commands))

    async def complete(self, messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> Completion:
        number, command = next(self._commands)
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        return Completion({"role": "assistant", "tool_calls": [call]}, Usage(), 0.0)
