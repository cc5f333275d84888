"""The gateway, with the providers' own clients' wire formats on both sides of it."""

import json
import os
from pathlib import Path

import httpx2
import openai
import pytest

from cooperbench.agents.gateway import Gateway
from cooperbench.agents.models.meter import Account, Budget, Meter
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.agents.protocol import Seat
from cooperbench.collab.inboxes import EmbeddedInboxes
from cooperbench.collab.messages import Messages
from cooperbench.core.errors import InputError
from cooperbench.records.config import Experiment, Limits
from cooperbench.records.events import EventLog
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support import images
from tests.support.modelserver import Refuse
from tests.support.programs import KEY, Call
from tests.support.tasks import make_task

HI = [{"role": "user", "content": "hi"}]
TOOL = {"name": "look", "input_schema": {"type": "object"}}


@pytest.fixture
def sit(provider, shop, tmp_path):
    def make(model):
        log = EventLog(tmp_path / "events.jsonl")
        served = ProviderModel(model, {"api_base": provider.url, "api_key": KEY})
        meter = Meter(served, "agent1", log, Budget(Limits()), Account())
        messages = Messages(EmbeddedInboxes(), "0", ["agent1", "agent2"], log)
        seat = Seat("agent1", shop, [], ["agent2"], Experiment(), None, log, messages, meter)
        return seat, Gateway(seat)

    return make


async def post(gateway, path, **body):
    return await gateway.handle("POST", f"/v1/{path}", {}, json.dumps(body).encode())


async def test_openais_client_reads_both_formats_streamed_or_not(sit, provider):
    seat, gateway = sit("gpt-5.5")

    async def relay(request):
        answer = await gateway.handle("POST", request.url.path, {}, request.content)
        return httpx2.Response(
            answer.status, content=answer.body, headers={"content-type": answer.kind}
        )

    transport = httpx2.AsyncClient(transport=httpx2.MockTransport(relay))
    client = openai.AsyncOpenAI(api_key="x", base_url="http://gateway/v1", http_client=transport)
    provider.scripts["solo"] = [Call("look", {"at": "ž"})]
    async with client.chat.completions.stream(model="dearer", messages=HI) as stream:
        streamed = await stream.get_final_completion()
    for answer in (streamed, await client.chat.completions.create(model="dearer", messages=HI)):
        assert json.loads(answer.choices[0].message.tool_calls[0].function.arguments) == {"at": "ž"}
    provider.scripts.clear()
    async with client.responses.stream(model="dearer", input="hi") as stream:
        streamed = await stream.get_final_response()
    whole = await client.responses.create(model="dearer", input="hi")
    assert streamed.output_text == whole.output_text == "Done."
    assert {request["model"] for request in provider.requests} == {"gpt-5.5"}
    assert (seat.meter.steps, seat.meter.cost) == (4, pytest.approx(provider.billed, rel=1e-9))


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "gpt-4o"])
@pytest.mark.parametrize("path", ["messages", "responses", "chat/completions"])
async def test_any_format_reaches_any_provider_at_the_same_price(sit, provider, model, path):
    seat, gateway = sit(model)
    body = {"input": "hi"} if path == "responses" else {"messages": HI, "max_tokens": 99}
    answer = await post(gateway, path, **body)
    assert answer.status == 200 and b"Done." in answer.body, answer.body
    assert seat.meter.cost == pytest.approx(provider.billed, rel=1e-9)
    assert [message["content"] for message in seat.transcript] == ["hi", "Done."]


async def test_no_request_reaches_the_web_or_steers_the_key(sit, provider):
    _, gateway = sit("claude-sonnet-4-6")
    link = f"{provider.url}/page"
    image = {"type": "image_url", "image_url": {"url": link}}
    document = {"type": "document", "source": {"type": "url", "url": link}}
    for path, body in [
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "s"}]}),
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "c"}]}),
        ("messages", {"mcp_servers": [{"url": link}]}),
        ("messages", {"messages": [{"role": "user", "content": [document]}]}),
        ("messages", {"messages": [{"role": "user", "content": [7]}]}),
        ("responses", {"tools": [{"type": "web_search"}]}),
        ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
        ("responses", {"previous_response_id": "r"}),
        ("chat/completions", {"web_search_options": {}}),
        ("chat/completions", {"tools": [{"googleSearch": {}}]}),
        ("chat/completions", {"tools": [{"type": "function", "function": {"name": "urlContext"}}]}),
        ("chat/completions", {"messages": [{"role": "user", "content": [image]}]}),
        ("chat/completions", {"messages": "", "tools": 3}),
    ]:
        assert (await post(gateway, path, **{"messages": HI, "input": HI, **body})).status == 400, (
            body
        )
    assert (await gateway.handle("POST", "/v1/messages", {}, b"[" * 100_000)).status == 400
    assert (await post(gateway, "embeddings")).status == 404 and not provider.requests

    steering = {"api_base": f"{provider.url}/other", "api_key": "theirs", "mock_response": "free"}
    answer = await post(gateway, "messages", messages=HI, max_tokens=9, **steering)
    assert b"Done." in answer.body and provider.paths == {"/v1/messages"} and provider.keys == {KEY}


async def test_a_message_keeps_its_place_and_outlasts_a_compaction(sit, provider):
    seat, gateway = sit("claude-sonnet-4-6")

    async def sent(*texts, tools=(TOOL,)):
        turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
        await post(gateway, "messages", messages=turns, tools=tools, max_tokens=9)
        return [message["content"] for message in provider.requests[-1]["messages"]]

    said = "[Message from agent2]: psst"
    await sent("task")
    await seat.messages.deliver("agent2", "agent1", "psst")
    assert await sent("a title, please", tools=()) == ["a title, please"]
    assert await sent("task", "a", "b") == ["task", "a", "b", said]
    assert await sent("task", "a", "b", "c", "d") == ["task", "a", "b", said, "c", "d"]
    assert await sent("summary", "c", "d") == ["summary", said, "c", "d"]
    assert [message["content"] for message in seat.transcript].count(said) == 1


async def test_an_outage_is_retried_and_a_full_context_is_the_programs_to_mend(sit, provider):
    seat, gateway = sit("claude-sonnet-4-6")
    steps = iter([Refuse(529), Refuse(400, "prompt is too long: 9 > 8"), None, Refuse(401, KEY)])
    provider.scripts["solo"] = [lambda _: next(steps)]
    answers = [await post(gateway, "messages", messages=HI, max_tokens=9) for _ in range(3)]
    assert [answer.status for answer in answers] == [400, 200, 400]
    assert b"prompt is too long" in answers[0].body and KEY.encode() not in answers[2].body
    assert seat.meter.steps == 1


# A whole agent in bash: it asks the gateway twice, and runs the first command that it is given.
SHELL_AGENT = r"""
agent:
  mounts: {/opt/mine: tool}
  command: |
    ask() {
      body='{"messages":[{"role":"user","content":"'$1'"}],"stream":true}'
      exec 3<>/dev/tcp/127.0.0.1/$(echo $OPENAI_BASE_URL | grep -o '[0-9]\{5\}')
      printf 'POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s' ${#body} "$body" >&3
      cat <&3
    }
    ! touch /opt/mine/x && cat /opt/mine/note $COOPERBENCH_PROMPT_FILE >seen.txt
    ask one | grep -o Done. >>seen.txt
    ask two; ask three; echo past the limit >>seen.txt
"""


@pytest.mark.parametrize("backend", ["local", "docker"])
def test_any_command_is_an_agent_with_perl_or_with_busybox(cli, provider, request, backend):
    Path("tool").mkdir()
    Path("tool/note").write_text("mounted\n")
    Path("agent.yaml").write_text(SHELL_AGENT)
    where = ON_SAMPLE
    if backend == "docker":
        request.getfixturevalue("engine").docker(
            "import", "--change=ENV PATH=/bin", "-", "bare:1", input=images.busybox_layer()
        )
        features = [({name: "x\n"}, {"t": name}) for name in "ab"]
        make_task("data", "bare_task", {"f": "f\n"}, features, "true", base="bare:1")
        where = "--dataset-dir", "data", "--backend", "docker", "--env", "dockerfile"
    flags = "-f", "1,2", "--setting", "solo", "-m", "gpt-4o", "--step-limit", 2, "--no-auto-eval"
    ran = cli(
        "run",
        "-n",
        "r",
        *where,
        *flags,
        "-a",
        "command",
        "--agent-config",
        "agent.yaml",
        *provider.flags,
    )
    (episode,) = RunDir(Path("logs/r")).episodes()
    assert episode.result().fault is None, ran.err
    assert (episode.result().agent.ending, len(provider.requests)) == ("step_limit", 2)
    assert all(text in episode.patch("solo") for text in (b"+mounted", b"+# Your task", b"+Done."))


@pytest.mark.parametrize(
    ("command", "seconds", "fault"),
    [("no-such-program", 600, "command not found"), ("sleep 600", 1, "no model call")],
)
def test_a_command_that_never_starts_is_not_scored(cli, provider, command, seconds, fault):
    Path("agent.yaml").write_text(f"agent: {{command: {command}}}")
    flags = "-f", "1,2", "-m", "gpt-4o", "-a", "command", "--agent-config", "agent.yaml"
    cli(
        "run",
        "-n",
        "r",
        *ON_SAMPLE,
        *flags,
        "--retries",
        0,
        "--time-limit",
        seconds,
        *provider.flags,
    )
    assert fault in RunDir(Path("logs/r")).episodes()[0].result().fault


async def test_the_reference_tools_variables(provider, tmp_path):
    os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy"
    with pytest.raises(InputError, match=r"ANTHROPIC_API_KEY.*replaces CLAUDE_CODE_OAUTH_TOKEN"):
        ProviderModel("claude-sonnet-4-6")
    os.environ |= {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_AUTH_TOKEN": KEY}
    assert (await ProviderModel("claude-sonnet-4-6").complete(HI, [])).message["content"] == "Done."
    assert KEY in provider.keys.pop()

    prices = {
        "input_cost_per_token": 1e-6,
        "output_cost_per_token": 2e-6,
        "litellm_provider": "openai",
    }
    (tmp_path / "models.json").write_text(json.dumps({"openai/ours": prices}))
    os.environ |= {"LITELLM_MODEL_REGISTRY_PATH": "models.json", "OPENAI_API_KEY": KEY}
    assert ProviderModel("openai/ours").priced

    os.environ |= {
        "AZURE_OPENAI_API_KEY": KEY,
        "AZURE_OPENAI_ENDPOINT": provider.url.removesuffix("v1"),
    }
    await ProviderModel("gpt-4o").complete(HI, [])
    assert "/openai/deployments/gpt-4o/chat/completions" in provider.paths
