"""What a run pays is in its records, and under --max-cost, whoever made the call."""

import json
import shutil
from pathlib import Path

import pytest

from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import summarize
from tests.conftest import ON_SAMPLE
from tests.support.modelserver import CALL_COST, SUBMIT, Say, bash, step_of
from tests.support.programs import apply

RUN = RunDir(Path("logs/r"))


def purposes(episode):
    return [event.purpose for event in episode.events() if event.kind == "model_call"]


def test_a_routers_own_charges_reach_the_result_and_the_cap(play, server):
    def respond(request):
        reply = bash("true", step_of(request))
        reply.usage["cost"] = 0.25
        return reply

    server.respond = respond
    flags = "--setting", "solo", "-m", "openrouter/acme/brand-new", "--no-auto-eval"
    play(*flags, "--max-cost", 0.6, status=1)
    assert "--max-cost" in play.last.err and len(server.requests) == 3
    assert summarize(RUN).cost == 0.75


def test_a_model_without_a_price_is_refused_before_any_call(play, server):
    assert play("-m", "hosted_vllm/acme/brand-new", status=1) is None
    assert "no known price" in play.last.err and not server.requests


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        (["run", *ON_SAMPLE], "--cost-limit 0"),
        (["run", *ON_SAMPLE, "--max-cost", 1], "--cost-limit 0 --max-cost 0"),
        (["run", *ON_SAMPLE, "--max-cost", 1, "--cost-limit", 0], "--max-cost 0"),
        (["task", "new", ".", "--pr", 1, "--max-cost", 1], "--max-cost 0"),
    ],
)
def test_that_refusal_names_just_the_limits_that_are_set(cli, server, command, remedy):
    ran = cli(*command, *server.flags[2:], "-m", "hosted_vllm/acme/brand-new")
    assert f"set no limit: {remedy}." in " ".join(ran.err.split())


def test_a_first_reply_of_unknown_cost_is_kept_though_the_run_stops(play, server):
    first = Say(bash("echo mine >new").message, usage=None)
    play("--no-auto-eval", solo=[first], status=1)
    assert "no cost limit can be held" in play.last.err and len(server.requests) == 1
    episode = play("--no-auto-eval", solo=[first])
    assert b"+mine" in episode.patch("solo") and len(server.requests) == 2


def test_the_cap_sees_summaries(play, server):
    Path("agent.yaml").write_text(
        "agent: {compaction_token_trigger: 1, compaction_keep_recent_turns: 0}"
    )
    for _ in range(2):
        flags = "--agent-config", "agent.yaml", "--max-cost", 1.5 * CALL_COST, "--no-auto-eval"
        episode = play(*flags, solo=["true", "true"], status=1)
        assert purposes(episode) == ["step", "compaction"] and len(server.requests) == 2


def test_the_cap_sees_the_resolver(play, server, shop):
    golds = {f"agent{n}": [f"{apply(shop.features[n].gold_patch)} && {SUBMIT}"] for n in (1, 2)}

    def run(calls, *flags, status):
        cap = "--max-cost", calls * CALL_COST
        play("--resolver", "gpt-4o", *cap, *flags, features="1,2", status=status, **golds)
        return len(server.requests)

    assert run(1.5, status=1) == 2  # the seats', after which there is no room for the resolver
    assert run(2.5, status=0) == 3
    assert run(2.5, "--repeats", 2, status=1) == 3
    assert summarize(RUN).cost == pytest.approx(3 * CALL_COST)


def test_the_cap_sees_a_programs_streamed_calls(cli, server):
    body = {"model": "any", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
    ask = (
        "import os, urllib.request as u\n"
        "for _ in range(9):\n"
        "    url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'\n"
        f"    assert b'[DONE]' in u.urlopen(url, {json.dumps(body).encode()!r}).read()\n"
    )
    Path("agent.json").write_text(json.dumps({"agent": {"command": f"python <<'END'\n{ask}END"}}))
    flags = "-f", "1,2", "--setting", "solo", "-a", "command", "--agent-config", "agent.json"
    ran = cli("run", "-n", "r", *ON_SAMPLE, *flags, *server.flags, "--max-cost", 2.5 * CALL_COST)
    assert ran.status == 1 and "--max-cost" in ran.err and len(server.requests) == 3
    assert summarize(RUN).cost == pytest.approx(3 * CALL_COST)


def test_the_cap_sees_an_authors_calls(cli, server):
    shutil.copytree(SAMPLE / "shop_task", "dataset/shop_task")
    server.respond = lambda request: bash("true", step_of(request))
    flags = "--backend", "local", "--env", "host", "--max-cost", 1.5 * CALL_COST
    ran = cli("task", "grow", *flags, *server.flags)
    assert "--max-cost" in ran.out + ran.err and len(server.requests) == 2
