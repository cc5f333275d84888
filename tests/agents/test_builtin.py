"""The built-in agent, over real HTTP and in real sandboxes."""

import json
import os
import re
from pathlib import Path

import pytest

from cooperbench.records.events import ModelCall
from tests.conftest import ON_SAMPLE
from tests.support.modelserver import CALL_COST, SUBMIT, Refuse, Say, bash, observed, step_of


def outputs(episode, seat="solo"):
    messages = episode.trajectory(seat).messages
    return [message["content"] for message in messages if message["role"] == "tool"]


def kinds(episode, kind):
    return [event for event in episode.events() if event.kind == kind]


def test_awkward_commands_come_back(play):
    commands = ["cat", "yes", r"printf '\xff\xfe'", "python -m http.server 0 &", "exit 124", "a\0b"]
    episode = play(
        "--command-timeout",
        8,
        "--no-auto-eval",
        solo=[*commands, "echo begun; sleep 600", f"{SUBMIT}; false", "echo more"],
    )
    cat, yes, binary, background, own, nul, slow, _, more, _ = map(observed, outputs(episode))
    assert cat == {"returncode": 0, "output": ""}
    head, tail = re.split(r"\n\[\d+ characters are left out\]\n", yes["output"])
    assert len(head) == len(tail) == 5000 and "too long" in yes["warning"]
    assert binary["output"] == "\ufffd\ufffd" and background["returncode"] == 0
    assert own == {"returncode": 124, "output": ""} and "NUL" in nul["output"]
    assert slow["output"] == "begun\n" and "ran out of time" in slow["warning"]
    assert more["output"] == "more\n" and episode.result().agent.status == "Submitted"


def test_bad_replies_get_a_reminder_and_are_billed(play, server):
    bad = [
        Say({"role": "assistant", "content": None}),
        Say({"role": "assistant", "content": "Let me think."}),
        bash("", 2, arguments='{"command": '),
        bash("", 3, arguments='["ls"]'),
    ]
    episode = play("--no-auto-eval", solo=[*bad, "true"])
    seat = episode.result().agent
    assert (seat.ending, seat.steps) == ("submitted", 6) and seat.cost == pytest.approx(
        6 * CALL_COST
    )
    history = server.seen_by("solo")
    assert sum("Nothing was run" in (message.get("content") or "") for message in history) == 4
    for message in history:  # as a strict provider would check
        assert message.get("content") or message["tool_calls"]
        for call in message.get("tool_calls", []):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)


def test_endless_bad_replies_are_the_agents_failure(play, server, one_attempt):
    episode = play(
        solo=["echo x >>shop/cart.py", *[Say({"role": "assistant", "content": "Hm."})] * 50]
    )
    result = episode.result()
    assert (result.agent.ending, result.fault, len(server.requests)) == ("crashed", None, 6)
    assert episode.evaluation().outcome == "fail" and b"+x" in episode.patch("solo")


def test_compaction_keeps_the_task_and_the_teammates_words(play, server):
    Path("agent.yaml").write_text("config:\n  agent:\n    compaction_token_trigger: 5000\n")

    def big(request):
        reply = bash("echo large", step_of(request))
        reply.usage = {"prompt_tokens": 6000, "completion_tokens": 100}
        return reply

    episode = play(
        "--agent-config", "agent.yaml", "--no-auto-eval",
        agent1=["send_message --wait agent2 early", "echo a", "echo b", "echo c", big, "echo d"],
        agent2=["send_message agent1 'keep off total()'"],
    )  # fmt: skip
    sent = server.seen_by("agent1")
    assert "Percentage discounts" in sent[1]["content"]
    assert "These are the notes." in sent[2]["content"]
    assert "from agent2" in sent[2]["content"] and "]: keep off total()" in sent[2]["content"]
    assert "echo a" not in json.dumps(sent) and "echo c" in json.dumps(sent)
    assert "echo a" in json.dumps(episode.trajectory("agent1").messages)
    calls = [e for e in episode.events() if isinstance(e, ModelCall) and e.seat == "agent1"]
    assert [call.purpose for call in calls].count("compaction") == 1
    seat = episode.result().agents["agent1"]
    assert seat.steps == 7 and seat.cost == pytest.approx(8 * CALL_COST + 5000 * 2.5e-6)


def test_a_history_that_cannot_fit_is_graded_as_it_stands(play, server, one_attempt):
    full = Refuse(
        400, "This model's maximum context length is 8 tokens.", code="context_length_exceeded"
    )
    episode = play(solo=[lambda _: full if server.requests[1:] else "echo x >>shop/cart.py", full])
    assert episode.result().agent.ending == "context_limit"
    assert episode.evaluation().outcome == "fail"


@pytest.mark.parametrize(
    ("flags", "has", "lacks"),
    [
        ([], ["send_message"], ["origin", "gh pr", "git push"]),
        (["--git", "--no-messaging"], ["origin/agent2", "gh pr"], ["send_message", "Message"]),
        (["--no-messaging"], ["agent2"], ["send_message", "Message", "origin", "gh pr"]),
    ],
)
def test_the_prompt_names_only_the_channels_that_are_on(play, server, flags, has, lacks):
    play(*flags, "--no-auto-eval", agent1=[], agent2=[])
    prompt = json.dumps(server.seen_by("agent1")[:2])
    assert all(word in prompt for word in has) and not any(word in prompt for word in lacks)
    assert "Percentage discounts" in prompt and "negative" not in prompt


def test_solo_is_told_both_features_and_of_no_team(play, server):
    play("--git", "--no-auto-eval", solo=[])
    prompt = server.seen_by("solo")[1]["content"]
    assert "## Feature 1" in prompt and "\n---\n" in prompt and "## Feature 3" in prompt
    assert not any(word in prompt for word in ("send_message", "origin", "team"))


def test_outages_and_rate_limits_are_retried_within_the_episode(play, server):
    trouble = iter([Refuse(429), Refuse(500), Refuse(503)])
    episode = play("--no-auto-eval", solo=[lambda _: next(trouble, "true")])
    assert len(kinds(episode, "model_retry")) == 3
    assert episode.result().agent.steps == 2 and len(server.requests) == 5


def test_cached_tokens_are_counted_and_priced(play):
    reply = bash(SUBMIT)
    reply.usage |= {"prompt_tokens_details": {"cached_tokens": 800}}
    seat = play("--no-auto-eval", solo=[reply]).result().agent
    assert (seat.input_tokens, seat.cache_read_tokens, seat.output_tokens) == (1000, 800, 100)
    assert seat.cost == pytest.approx(200 * 2.5e-6 + 800 * 1.25e-6 + 100 * 10e-6)


def test_an_unknown_price_is_unknown_and_not_zero(play, server):
    assert play("-m", "openai/mine", status=1, solo=[]) is None
    assert "no known price" in play.last.err and not server.requests

    episode = play("-m", "openai/mine", "--cost-limit", 0, solo=[])
    assert episode.result().total_cost is None and "Cost: unknown" in play.last.out
    assert json.loads(Path("logs/r/summary.json").read_text())["total_cost"] is None


def test_a_given_price_is_used(play):
    episode = play("-m", "openai/mine", "--price", "1,20", "--no-auto-eval", solo=[])
    assert episode.result().total_cost == pytest.approx(0.003)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-m", "gpt-4o"], "needs OPENAI_API_KEY"),
        (["-m", "gtp-4o"], "Did you mean gpt-4o"),
        (["-m", "openai/gpt-4oo"], "Unknown model"),
        (["-m", "gpt-4o-search-preview"], "search the web"),
        (["-a", "orcale"], "Did you mean oracle?"),
    ],
)
def test_mistakes_stop_the_run_before_any_sandbox(cli, flags, words):
    os.environ["COOPERBENCH_CACHE"] = "cache"
    ran = cli("run", *ON_SAMPLE, *flags)
    assert ran.status == 1 and words in ran.err
    assert not os.listdir()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model: {model_kwargs: {web_search_options: {}}}", "search the web"),
        ("agent: {step_limt: 5}", "Did you mean step_limit"),
        ("agent: {step_limit: -1}", "agent.yaml: step_limit"),
        ("agent: {instance_template: '{{ taks }}'}", "taks is not defined"),
        ("agent: [", "not valid YAML"),
        ("agnet: {}", "agnet"),
    ],
)
def test_a_bad_agent_config_is_named(play, text, words):
    Path("agent.yaml").write_text(text)
    assert play("--agent-config", "agent.yaml", status=1, solo=[]) is None
    assert words in play.last.err


def test_agent_config_reaches_the_prompt_the_model_and_the_sandbox(play, server):
    text = """\ufeffagent: {step_limit: 1, instance_template: "Do: {{ task }}"}
model: {model_kwargs: {temperature: 0.25, extra_headers: {X-Secret: hunter2}}}
environment: {env: {LEVEL: 3}}
"""
    Path("agent.yaml").write_bytes(text.replace("\n", "\r\n").encode())
    episode = play("--agent-config", "agent.yaml", solo=["echo $LEVEL"])
    assert server.requests[0]["temperature"] == 0.25
    assert server.seen_by("solo")[1]["content"].startswith("Do: ## Feature 1")
    assert observed(outputs(episode)[0])["output"] == "3\n"
    assert episode.result().agent.ending == "step_limit"
    for file in filter(Path.is_file, Path("logs").rglob("*")):
        assert b"hunter2" not in file.read_bytes() and b"sk-dummy" not in file.read_bytes()


def test_dotenv_in_the_working_folder_is_read_and_the_environment_wins(spawn, server):
    Path(".env").write_text("OPENAI_API_KEY=sk-from-file\nOPENAI_BASE_URL=http://127.0.0.1:1/v1\n")
    os.environ["OPENAI_BASE_URL"] = server.url
    process = spawn("run", *ON_SAMPLE, "-f", "1,2", "-m", "gpt-4o", "--no-auto-eval")
    assert process.wait() == 0, process.stdout.read()
    assert server.keys == {"Bearer sk-from-file"}
    assert os.listdir("logs") == ["coop-msa_v2-gpt-4o-shop"]
