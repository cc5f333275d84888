"""A reply is billed as its provider would bill it, or its model is refused before any call."""

import asyncio
import json
import os
import random
import socket
from collections import Counter
from pathlib import Path

import pytest

from cooperbench.agents.models.apis import BY_PATH
from cooperbench.agents.models.library import litellm
from cooperbench.agents.models.protocol import NoReply
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.core.errors import InputError
from cooperbench.records.config import Price
from tests.support.answers import HI, USAGE
from tests.support.modelserver import CALL_COST

PREFIXES = ("", "openai/", "openrouter/", "hosted_vllm/")
CHARGE = 0.0123  # what OpenRouter says of the scripted reply


def chat(usage, **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi."}}
    choices = [choice | {"finish_reason": "stop"}]
    return {"id": "x", "object": "chat.completion", "choices": choices, "usage": usage, **more}


def answer(server, usage=USAGE, headers=None, **more):
    """Reply with these counts, in whichever of OpenAI's two formats is asked for."""
    names = {"prompt": "input", "completion": "output"}

    def wire(path, request):
        body = chat(usage, model=request["model"], **more)
        if path.endswith("/responses"):
            text = {"type": "output_text", "text": "Hi.", "annotations": []}
            item = {"type": "message", "id": "m", "role": "assistant", "content": [text]}
            parts = (key.partition("_") for key in usage)
            keys = [names.get(first, first) + gap + rest for first, gap, rest in parts]
            del body["choices"]
            body |= {"object": "response", "created_at": 1, "status": "completed"}
            body |= {"output": [item], "usage": dict(zip(keys, usage.values(), strict=True))}
        return 200, headers or {}, body

    server.wire = wire


def model_at(server, name, price=None, **options):
    return ProviderModel(name, {"api_base": server.url, "api_key": "sk-dummy", **options}, price)


async def ask(model, path=None):
    """As the built-in agent does, or as a program that posts to `path`."""
    if path is None:
        return await model.complete(HI, [])
    api = BY_PATH[path]
    return await model.relay(api, api.admit({api.history: HI, "max_tokens": 99}), {})


every_way_in = pytest.mark.parametrize("path", [None, *BY_PATH])


def listed(name, *kinds):
    return [litellm().model_cost[name][kind] for kind in kinds]


@pytest.mark.parametrize(
    ("name", "maker"),
    [
        ("openrouter/deepseek/deepseek-chat", "deepseek/deepseek-chat"),
        ("openai/claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("openai/anthropic/claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("hosted_vllm/gpt-4o", "gpt-4o"),
    ],
)
@every_way_in
async def test_a_model_behind_another_provider_has_its_makers_price(server, name, maker, path):
    answer(server)
    read, written = listed(maker, "input_cost_per_token", "output_cost_per_token")
    reply = await ask(model_at(server, name), path)
    assert reply.message["content"] == "Hi."
    assert reply.cost == pytest.approx(1000 * read + 100 * written)


@pytest.mark.parametrize(
    ("said", "cost"),
    [
        ({"cost": CHARGE}, CHARGE),
        ({"cost": 0}, 0),
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.4}}, 0.5),
        ({"cost": 0.02, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.4}}, 0.42),
        ({"cost": -1}, None),
    ],
)
@every_way_in
async def test_openrouter_is_billed_as_it_says(server, said, cost, path):
    os.environ["OPENROUTER_API_KEY"] = "sk-dummy"
    assert ProviderModel("openrouter/acme/brand-new").priced
    answer(server, USAGE | said)
    reply = await ask(model_at(server, "openrouter/acme/brand-new"), path)
    assert (reply.cost, reply.usage.input_tokens) == (pytest.approx(cost), 1000)


async def test_the_users_price_comes_before_a_stated_charge_and_that_before_the_list(server):
    async def cost(price=None):
        return (await ask(model_at(server, "gpt-4o", price))).cost

    answer(server, USAGE | {"cost": CHARGE})
    assert await cost() == CHARGE
    assert await cost(Price(input=1, output=10)) == pytest.approx(0.002)
    assert await cost(Price(input=0, output=0)) == 0
    answer(server, headers={"x-litellm-response-cost": CHARGE})
    assert await cost() == CHARGE
    answer(server, headers={"x-litellm-response-cost": 0})  # a proxy that knows no price
    assert await cost() == pytest.approx(CALL_COST)


@pytest.mark.parametrize(
    "details", [{}, {"completion_tokens_details": {"reasoning_tokens": 20_000, "text_tokens": 100}}]
)
@pytest.mark.parametrize("price", [None, Price(input=2.5, output=10)])
@every_way_in
async def test_every_token_of_the_total_is_billed(server, details, price, path):
    answer(server, USAGE | details | {"total_tokens": 21_100})
    reply = await ask(model_at(server, "gpt-4o", price), path)
    assert (reply.usage.output_tokens, reply.cost) == (20_100, pytest.approx(CALL_COST + 0.2))


async def test_cached_tokens_beside_the_prompt_are_not_taken_for_output(server):
    answer(server, USAGE | {"cache_read_input_tokens": 8000, "total_tokens": 9100})
    reply = await ask(model_at(server, "gpt-4o"))
    assert (reply.usage.input_tokens, reply.cost) == (9000, pytest.approx(CALL_COST + 0.01))


@pytest.mark.parametrize(
    ("asked", "served", "suffix"),
    [
        (None, "priority", "_priority"),
        ("flex", "flex", "_flex"),
        ("flex", None, "_flex"),
        ("priority", "default", ""),
    ],
)
@every_way_in
async def test_a_service_tier_has_its_listed_prices(server, asked, served, suffix, path):
    answer(server, **({"service_tier": served} if served else {}))
    reply = await ask(model_at(server, "gpt-5", service_tier=asked), path)
    read, written = listed(
        "gpt-5", f"input_cost_per_token{suffix}", f"output_cost_per_token{suffix}"
    )
    assert reply.cost == pytest.approx(1000 * read + 100 * written)


@pytest.mark.parametrize(
    ("price", "dollars"),
    [
        (None, (3, 0.3, 3.75, 15)),
        (Price(input=1, output=10, cache_read=0, cache_write=2), (1, 0, 2, 10)),
        (Price(input=1, output=10), (1, 1, 1, 10)),
    ],
)
@every_way_in
async def test_writes_to_the_cache_are_billed(server, price, dollars, path):
    details = {"cached_tokens": 300, "cache_write_tokens": 600}
    answer(server, USAGE | {"prompt_tokens_details": details})
    reply = await ask(model_at(server, "openai/claude-sonnet-4-5", price), path)
    assert (reply.usage.cache_read_tokens, reply.usage.cache_write_tokens) == (300, 600)
    parts = zip((100, 300, 600, 100), dollars, strict=True)
    assert reply.cost == pytest.approx(sum(tokens * each for tokens, each in parts) / 1e6)


@pytest.mark.parametrize("path", [None, "/messages"])
async def test_claudes_hour_long_cache_has_its_own_price(server, path):
    kept = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 400}
    usage = {"input_tokens": 100, "output_tokens": 100, "cache_creation_input_tokens": 600}
    body = {"id": "x", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    body |= {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}
    server.wire = lambda *_: (200, {}, body | {"usage": usage | {"cache_creation": kept}})
    reply = await ask(model_at(server, "claude-sonnet-4-5"), path)
    assert reply.cost == pytest.approx((100 * 3 + 200 * 3.75 + 400 * 6 + 100 * 15) / 1e6)
    usage["cost"] = CHARGE
    assert (await ask(model_at(server, "claude-sonnet-4-5"), path)).cost == CHARGE


async def test_calls_at_once_each_get_their_own_charge(server):
    def wire(path, request):
        charge = float(request["messages"][0]["content"])
        return 200, {}, chat(USAGE | {"cost": charge})

    server.wire, model = wire, model_at(server, "gpt-4o")
    calls = (model.complete([{"role": "user", "content": str(n)}], []) for n in range(1, 21))
    assert [reply.cost for reply in await asyncio.gather(*calls)] == list(range(1, 21))


async def test_a_reply_outlasts_a_fault_in_pricing_it(server, monkeypatch):
    answer(server)
    model = model_at(server, "gpt-4o")
    monkeypatch.setattr(litellm(), "completion_cost", lambda *_, **__: 1 / 0)
    reply = await ask(model)
    assert (reply.message["content"], reply.usage.input_tokens, reply.cost) == ("Hi.", 1000, None)


@pytest.mark.parametrize(
    ("name", "path", "body"),
    [
        ("gpt-4o", "/responses", {"usage": {"input_tokens": 1000, "output_tokens": 100}}),
        ("claude-sonnet-4-5", None, {"usage": {"input_tokens": 1000, "output_tokens": 100}}),
        ("claude-sonnet-4-5", "/messages", {"content": [{}], "usage": {"input_tokens": 1000, "output_tokens": 100}}),
    ],
)  # fmt: skip
async def test_a_reply_that_cannot_be_read_is_billed(server, name, path, body):
    server.wire = lambda *_: (200, {}, body)
    with pytest.raises(NoReply) as raised:
        await ask(model_at(server, name, Price(input=1, output=10)), path)
    assert raised.value.bill.cost == pytest.approx(0.002)


@pytest.fixture
def connections(monkeypatch, tmp_path):
    """Each attempt to reach a host. None is let through, and the home folder is an empty one."""
    tried = []

    def refuse(*arguments, **_):
        tried.append(arguments)
        raise OSError("There is no network in this test.")

    for owner, name in (socket, "getaddrinfo"), (socket.socket, "connect"):
        monkeypatch.setattr(owner, name, refuse)
    (tmp_path / "home").mkdir()
    os.environ["HOME"] = str(tmp_path / "home")
    return tried


@pytest.mark.parametrize(("provider", "file"), [("github_copilot", "access-token"), ("chatgpt", "auth.json")])  # fmt: skip
def test_naming_a_model_starts_no_login(connections, provider, file):
    name, price = f"{provider}/gpt-5.4", Price(input=0, output=0)
    with pytest.raises(InputError, match=r"needs a login.*Log in with"):
        ProviderModel(name, price=price)
    token = Path.home() / ".config/litellm" / provider / file
    token.parent.mkdir(parents=True)
    token.write_text("{}")
    assert ProviderModel(name, price=price).priced and not connections


def chat_models():
    return {
        name: entry for name, entry in litellm().model_cost.items() if entry.get("mode") == "chat"
    }


@pytest.mark.slow
@pytest.mark.parametrize("prefix", PREFIXES)
async def test_every_listed_chat_model_is_billed_or_refused(prefix, connections, monkeypatch):
    """Only LiteLLM's sending is replaced, as each provider has a wire format of its own."""
    response = litellm().ModelResponse(**chat(USAGE))

    async def send(model, **_):
        usage = USAGE | {"cost": CHARGE} if model.startswith("openrouter/") else USAGE
        for listener in litellm().input_callback:
            if not isinstance(listener, str):  # LiteLLM adds names of its own after a real call
                listener.log_post_api_call({"original_response": json.dumps(chat(usage))})
        return response

    monkeypatch.setattr(litellm(), "acompletion", send)
    outcomes = Counter()
    for bare, entry in chat_models().items():
        name = prefix + bare
        try:
            model = ProviderModel(name, {"api_base": "http://127.0.0.1:9", "api_key": "sk-dummy"})
        except InputError as error:
            (why,) = (
                w for w in ("search the web", "a login", "Name its provider") if w in str(error)
            )
            outcomes[f"refused: {why}"] += 1
            continue
        if not model.priced:
            assert not (entry.get("input_cost_per_token") and entry.get("output_cost_per_token")), (
                name
            )
            outcomes["refused: no price"] += 1
            continue
        cost = (await model.complete(HI, [])).cost
        assert cost > 0, name
        outcomes["billed"] += 1
        if name.startswith("openrouter/"):
            assert cost == CHARGE, name
        elif not {"tiered_pricing", "off_peak_pricing", "regional_endpoint_uplift_multiplier"} & {
            *entry
        }:
            usual = 1000 * entry["input_cost_per_token"] + 100 * entry["output_cost_per_token"]
            assert cost == pytest.approx(usual), name
    print(prefix, dict(outcomes))
    assert outcomes["billed"] > 0.85 * outcomes.total()
    assert not connections and not list(Path.home().iterdir())


async def test_a_sample_of_the_list_is_billed_over_http(server):
    answer(server)
    flat = [
        n
        for n, e in chat_models().items()
        if e.get("litellm_provider") in ("anthropic", "mistral", "groq")
    ]
    for bare in random.Random(0).sample(flat, 15):
        costs = set()
        for prefix in PREFIXES[1:]:
            if (model := model_at(server, prefix + bare)).priced:
                costs.add((await ask(model)).cost)
        assert len(costs) == 1 and (
            None not in costs or not any(listed(bare, "input_cost_per_token"))
        )
