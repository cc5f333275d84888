from dataclasses import replace

import pytest

from cooperbench.agents.configfile import AgentConfig
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.records.events import TokenIds
from tests.support.modelserver import bash


@pytest.mark.parametrize("name", ["openai/policy", "hosted_vllm/policy"])
@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({}, None),
        ({"capture_token_ids": True}, TokenIds(prompt=[1, 2, 3], completion=[4, 5])),
        (
            {"capture_token_ids": True, "model_kwargs": {"logprobs": True}},
            TokenIds(prompt=[1, 2, 3], completion=[4, 5], logprobs=[-0.5, -0.5]),
        ),
    ],
)
async def test_token_ids_are_kept_when_asked_for(server, name, section, expected):
    server.respond = lambda _: replace(bash("ls"), token_ids=([1, 2, 3], [4, 5]))
    options = AgentConfig(model=section).model_options | {"api_base": server.url}
    completion = await ProviderModel(name, options).complete([{"role": "user", "content": "x"}], ())
    assert completion.token_ids == expected
