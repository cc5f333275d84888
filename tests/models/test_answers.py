"""Each row of the table of answers, over real HTTP and through LiteLLM."""

import json
import socket
import sys
import typing
from pathlib import Path

import pytest

from cooperbench.agents.models import protocol
from cooperbench.agents.models.answers import Action, table
from cooperbench.agents.models.apis import BY_PATH
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.core.errors import InputError
from tests.support import answers, free_port
from tests.support.answers import EXAMPLES, HI, check_example, examples, model_at
from tests.support.modelserver import Drop, Raw
from tests.support.raycluster import confined


def test_every_row_has_an_example_from_each_provider_that_it_names():
    assert [row.name for row in table()] == list(EXAMPLES)
    assert {row.action for row in table()} == set(typing.get_args(Action))
    for row in table():
        assert set(row.seen_at) == {each.provider for each in EXAMPLES[row.name]}, row.name


@pytest.mark.parametrize(("row", "example"), examples(lambda provider: provider != "Bedrock"))
async def test_an_answer_has_its_rows_effect(server, row, example):
    await check_example(server, row, example)


def test_bedrock_and_vertex_ai():
    """In a network with no route out, where their libraries can reach no metadata address."""
    tests = Path(__file__).with_name("in_clouds.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    done = confined(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("provider", "path", "example", "error"),
    [
        ("Anthropic", "/messages", answers.anthropic(529, "overloaded_error", "Overloaded"), protocol.RateLimited),
        ("Anthropic", "/messages", answers.claude("refusal"), protocol.PromptRefused),
        ("Anthropic", "/responses", answers.claude("refusal"), protocol.PromptRefused),
        ("vLLM", "/messages", answers.chat("vLLM", None), protocol.Unavailable),
        ("vLLM", "/chat/completions", answers.chat("vLLM", None), protocol.Unavailable),
        ("Gemini", "/chat/completions", answers.candidate("MALFORMED_FUNCTION_CALL"), protocol.Unavailable),
        ("OpenAI", "/responses", EXAMPLES["context_overflow"][0], protocol.ContextTooLong),
    ],
)  # fmt: skip
async def test_a_programs_call_is_read_by_the_same_table(server, provider, path, example, error):
    server.wire = lambda *_: (example.status, example.headers, example.body)
    api = BY_PATH[path]
    request = api.admit({api.history: HI, "max_tokens": 9})
    with pytest.raises(error) as raised:
        await model_at(server, provider).relay(api, request, {})
    assert type(raised.value) is error and bool(raised.value.bill) == (example.status == 200)


@pytest.mark.parametrize(
    ("example", "headers", "seconds"),
    [
        (answers.openai(429, "no"), {"Retry-After": "3", "retry-after-ms": "2500"}, 2.5),
        (answers.anthropic(529, "overloaded_error", "Overloaded"), {"retry-after": "3"}, 3),
        (answers.openai(503, "no"), {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        (answers.quota("PerMinute"), {}, 7),
        (answers.openai(429, "no"), {"Retry-After": "soon"}, None),
    ],
)
async def test_the_wait_that_is_asked_for_is_read(server, example, headers, seconds):
    server.wire = lambda *_: (example.status, headers, example.body)
    with pytest.raises(protocol.Unavailable) as raised:
        await model_at(server, example.provider).complete(HI, [])
    assert raised.value.retry_after == seconds


@pytest.mark.parametrize("provider", ["OpenAI", "Anthropic", "Gemini", "vLLM", "Claude Code"])
async def test_failures_of_the_network_are_told_from_local_ones(server, provider):
    async def error_of(**options):
        with pytest.raises(protocol.NoReply) as raised:
            if provider == "Claude Code":
                request = {"messages": HI, "max_tokens": 9}
                await model_at(server, "Anthropic", **options).relay(
                    BY_PATH["/messages"], request, {}
                )
            await model_at(server, provider, **options).complete(HI, [])
        return type(raised.value)

    assert await error_of(api_base=f"http://127.0.0.1:{free_port()}/v1") is protocol.Unreachable
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert await error_of(api_base=url, timeout=0.2) is protocol.Unavailable
    for reply in (Drop(), Raw("<html>"), Raw({})):
        server.respond = lambda _, reply=reply: reply
        assert await error_of() is protocol.Unavailable
    assert await error_of(api_base="localhost/v1") is protocol.Unusable
    assert await error_of(temperature=object()) is protocol.Rejected


async def test_a_blank_reply_of_no_tokens_is_a_failed_call(server):
    blank = answers.chat("vLLM", "stop", message={"role": "assistant", "content": ""})
    blank.body["usage"] = {"prompt_tokens": 1000, "completion_tokens": 0, "total_tokens": 1000}
    server.wire = lambda *_: (200, {}, blank.body)
    with pytest.raises(protocol.Unavailable) as raised:
        await model_at(server, "vLLM").complete(HI, [])
    assert raised.value.bill.cost == 0.001


async def test_openrouters_reasoning_goes_back_where_it_came_from(server):
    details = [{"type": "reasoning.encrypted", "data": "sealed", "id": "r1", "index": 0}]
    message = {"role": "assistant", "content": "So", "reasoning_details": details}
    server.wire = lambda *_: (200, {}, answers.chat("OpenRouter", "stop", message=message).body)
    model = model_at(server, "OpenRouter")
    reply = await model.complete(HI, [])
    await model.complete([*HI, reply.message, *HI], [])
    sent = server.requests[-1]["messages"][1]
    assert sent["reasoning_details"] == details and json.dumps(sent).count("sealed") == 1
    relayed = await model.relay(BY_PATH["/chat/completions"], {"messages": HI}, {})
    assert relayed.response["choices"][0]["message"]["reasoning_details"] == details


@pytest.mark.parametrize(
    ("name", "options", "searches"),
    [
        ("hosted_vllm/NousResearch/Hermes-4-70B", {}, False),
        ("openrouter/nousresearch/hermes-4-70b", {}, False),
        ("hosted_vllm/PeterJinGo/search-r1", {"extra_body": {"use_beam_search": True}}, False),
        ("openai/qwen-plus", {"extra_body": {"enable_search": False}}, False),
        ("openai/qwen-plus", {"extra_body": {"enable_search": True}}, True),
        ("openai/o3-deep-research", {}, True),
        ("openai/gpt-5-search-api", {}, True),
        ("openrouter/perplexity/sonar", {}, True),
        ("openrouter/openai/gpt-4o:online", {}, True),
    ],
)
def test_only_what_would_search_the_web_is_refused(server, name, options, searches):
    options = {"api_base": server.url, **options}
    if searches:
        with pytest.raises(InputError, match="search the web"):
            ProviderModel(name, options)
    else:
        assert ProviderModel(name, options).name == name
