"""The wire formats that agent programs speak, by the path that they post to."""

from cooperbench.agents.models.apis.anthropic import AnthropicMessages
from cooperbench.agents.models.apis.base import Api
from cooperbench.agents.models.apis.chat import ChatCompletions
from cooperbench.agents.models.apis.responses import Responses

BY_PATH: dict[str, Api] = {
    "/chat/completions": ChatCompletions(),
    "/responses": Responses(),
    "/messages": AnthropicMessages(),
}
