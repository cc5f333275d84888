"""Whole runs against providers that limit, fail and refuse. No agent is blamed for that."""

import json
import os
import random
import signal
import threading
import time
from pathlib import Path

import pytest

from cooperbench.agents.models import meter, queue
from cooperbench.collab import messages
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import summarize
from tests.conftest import ON_SAMPLE
from tests.support import eventually, free_port
from tests.support.limits import TokenBucket, correct_teams, figures_of, limited
from tests.support.modelserver import (
    CALL_COST,
    SUBMIT,
    Drop,
    Raw,
    Refuse,
    Say,
    bash,
    observed,
    step_of,
)
from tests.support.tasks import make_task

pytestmark = pytest.mark.usefixtures("one_attempt")

RUN = RunDir(Path("logs/r"))
EDIT = "echo '# mine' >>shop/cart.py"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
NO_CHOICES = Raw({"id": "x", "choices": [], "usage": USAGE})
FLAGGED = Refuse(403, "This model requires moderation. Your input was flagged.")
TOO_LARGE = Refuse(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000.")


@pytest.fixture
def teams(server):
    return ("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", *server.flags)


@pytest.fixture
def solo(server):
    return ("run", "-n", "r", *ON_SAMPLE, "--setting", "solo", *server.flags)


def test_teams_behind_a_rate_limit_discard_nothing(cli, server, teams):
    bucket = TokenBucket(rate=4 * 1100, size=2 * 1100)
    server.respond = limited(correct_teams(steps=1), bucket, 1100)
    ran = cli(*teams, "--repeats", 3, "-c", 2)
    figures = figures_of(RUN)
    assert (figures.passed, figures.discarded, figures.calls) == (3, 0, len(bucket.granted))
    assert figures.retries == len(bucket.refusals) and ran.status == 0
    for row in summarize(RUN).rows:
        waits = [event.seconds for event in row.events() if event.kind == "held_up"]
        assert row.waited_seconds <= sum(waits) + 1e-6
        assert row.seconds == pytest.approx(row.result().duration_seconds - row.waited_seconds)
    assert any(row.waited_seconds for row in summarize(RUN).rows) == bool(bucket.refusals)


def test_an_outage_costs_no_time_not_even_a_waiting_teammates(play, server, monkeypatch):
    monkeypatch.setattr(messages, "WAIT_SECONDS", 8)
    monkeypatch.setattr(meter, "_OUTAGE_SECONDS", 1)
    monkeypatch.setattr(queue, "_LONGEST_BACKOFF", 1)
    began = []

    def down_for_a_while(_):
        began.append(time.monotonic())
        return Refuse(503) if began[-1] - began[0] < 12 else "send_message agent1 back"

    episode = play(
        *("--time-limit", 10, "--no-auto-eval"),
        agent1=["send_message --wait agent2 there?"],
        agent2=[down_for_a_while],
    )
    assert [seat.ending for seat in episode.result().seats.values()] == ["submitted"] * 2
    assert "[Reply from agent2]: back" in json.dumps(server.seen_by("agent1"))
    assert "1 call waits for gpt-4o at 127.0.0.1" in play.last.err
    assert "The run stops in 0:29" in play.last.err


def test_a_call_that_hangs_is_tried_again_and_is_not_the_agents_time(play, server):
    Path("agent.yaml").write_text("model: {model_kwargs: {timeout: 6}}")
    hangs = iter([True])
    episode = play(
        *("--time-limit", 5, "--agent-config", "agent.yaml", "--no-auto-eval"),
        solo=[lambda _: (next(hangs, False) and server.closing.wait(120)) or SUBMIT],
    )
    assert (episode.result().agent.ending, episode.result().agent.steps) == ("submitted", 1)


def test_a_suspension_is_not_the_agents_time(background, server, solo):
    server.play(solo=["sleep 2; echo woke"])
    limits = "--time-limit", 8, "--command-timeout", 8
    process = background(*solo, "-f", "1,2", *limits, "--no-auto-eval")
    eventually(
        lambda: any("model_call" in log.read_text() for log in RUN.path.rglob("events.jsonl"))
    )
    time.sleep(0.5)
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(9)
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert process.exitcode == 0, Path("said.txt").read_text()
    assert RUN.episodes()[0].result().agent.ending == "submitted"
    assert observed(server.seen_by("solo")[-1]["content"]) == {
        "returncode": 0,
        "output": "woke\n",
    }


def test_replies_without_a_choice_are_tried_again_and_billed(play, monkeypatch):
    monkeypatch.setattr(queue, "_FIRST_BACKOFF", 0.001)
    choice = {"index": 0, "message": {"role": "assistant"}, "error": {"code": 502, "message": "?"}}
    trouble = iter(
        [*[NO_CHOICES] * 5, Raw({"choices": [choice], "usage": USAGE}), Raw({"choices": []})]
    )
    episode = play("--no-auto-eval", solo=[lambda _: next(trouble, SUBMIT)])
    result = episode.result()
    assert (result.agent.ending, result.agent.steps) == ("submitted", 1)
    assert result.total_cost == result.agent.cost == pytest.approx(7 * CALL_COST)


@pytest.mark.parametrize("refusal", [FLAGGED, Refuse(400, "No.", code="invalid_prompt"), TOO_LARGE])
def test_a_refused_seat_ends_with_the_cause_and_keeps_its_work(cli, server, teams, refusal):
    correct = correct_teams(steps=0)
    has_begun = set()

    def respond(request):
        if "You are agent2" in json.dumps(request["messages"][:2]):
            if has_begun:
                return refusal
            has_begun.add(True)
        return correct(request)

    server.respond = respond
    assert cli(*teams).status == 0
    (episode,) = RUN.episodes()
    first, second = episode.result().seats.values()
    assert (first.ending, second.ending) == ("submitted", "refused")
    assert refusal.message in second.error and episode.evaluation().outcome == "pass"
    assert figures_of(RUN).discarded == 0


def test_a_refused_seat_whose_work_does_not_pass_is_an_error_and_is_not_paid_for_again(
    cli, server, solo
):
    server.play(solo=[EDIT, FLAGGED])
    for _ in range(2):
        cli(*solo, "-f", "1,2")
        (episode,) = RUN.episodes()
        assert "was flagged" in episode.evaluation().error and b"mine" in episode.patch("solo")
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (Refuse(400, "You have reached your specified API usage limits."), "provider refuses"),
        (Refuse(400, "Unknown parameter: 'x'."), "rejected every call so far"),
        (Refuse(400, "This model's maximum context length is 8 tokens."), "had no turn"),
        (None, "cannot be reached"),
    ],
)
def test_what_every_call_would_meet_stops_the_run_and_it_resumes(cli, server, solo, refusal, words):
    server.respond = lambda _: refusal
    flags = [*solo, "-c", 1, "--repeats", 2, "--retries", 0, "--no-auto-eval"]
    ran = cli(*flags, *([] if refusal else ["--base-url", f"http://127.0.0.1:{free_port()}"]))
    assert ran.status == 1 and words in ran.err and "6 episodes are left" in ran.err
    assert len(RUN.episodes()) <= 3
    server.play()
    assert cli(*solo, "-f", "1,2", "--no-auto-eval").status == 0
    assert RUN.episodes()[0].result().agent.ending == "submitted"


def test_a_run_stops_after_the_stated_wait_and_resumes_without_paying_again(cli, server, solo):
    server.play(solo=[EDIT, Refuse(503)])
    ran = cli(*solo, "-f", "1,2", "--provider-wait", 1, "--no-auto-eval")
    assert ran.status == 1 and "has answered no call for" in ran.err
    trouble = iter([Refuse(400, "For once.")])
    server.play(solo=[EDIT, lambda _: next(trouble, SUBMIT)])
    assert cli(*solo, "-f", "1,2", "--no-auto-eval").status == 0
    assert summarize(RUN).cost == pytest.approx(2 * CALL_COST)


def test_a_run_of_nothing_but_errors_exits_with_1(cli, server, solo):
    server.respond = lambda _: Refuse(418)
    ran = cli(*solo, "-f", "1,2", "--retries", 0, "--no-auto-eval")
    assert ran.status == 1 and "stopped early" not in ran.err and "HTTP 418" in ran.out


def test_a_reply_without_usage_hides_no_known_spend(cli, server, solo):
    def respond(request):
        reply = bash("true", step_of(request))
        if len(server.requests) == 2:
            reply.usage = None
        return reply

    server.respond = respond
    for _ in range(3):
        ran = cli(*solo, "-f", "1,2", "--max-cost", 4.5 * CALL_COST, "--no-auto-eval")
        assert ran.status == 1 and "--max-cost" in ran.err and len(server.requests) == 5


def test_a_pair_whose_gold_patch_cannot_pass_is_an_error_that_cost_nothing(cli, server):
    checks = {"a": "test -e a", "b": "test -e b", "c": "false"}
    features = [({n: "x"}, {"tests/t": f"{check} && echo 1 passed"}) for n, check in checks.items()]
    make_task("dataset", "t_task", {"f": ""}, features, "bash tests/t")
    server.play(solo=["touch a b"])
    where = "--backend", "local", "--env", "host"
    for _ in range(2):
        ran = cli("run", "-n", "r", "--setting", "solo", *where, *server.flags)
        rows = summarize(RUN).rows
        assert [(row.outcome, row.cost) for row in rows[1:]] == [("error", 0)] * 2
        assert rows[0].outcome == "pass" and len(server.requests) == 2
        assert "not played" in ran.out and "gold patch of feature 3" in ran.out
    assert not (RUN.path / "attempts").exists()


PLUGIN = """
import asyncio

class Agent:
    needs_model = False

    def __init__(self, options): ...

    async def run(self, seat):
        await seat.run("echo '# mine' >>shop/cart.py")
        async with asyncio.timeout(0.01):
            await seat.run("sleep 60")
"""


def test_a_plugins_own_timeout_is_a_crash_that_is_graded(cli, monkeypatch, tmp_path):
    Path("impatient.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,2", "--setting", "solo", "-a", "impatient:Agent")
    (episode,) = RUN.episodes()
    assert (episode.result().agent.ending, episode.result().fault) == ("crashed", None)
    assert episode.evaluation().outcome == "fail" and b"mine" in episode.patch("solo")
    assert figures_of(RUN).discarded == 0


def test_a_yaml_error_does_not_show_the_key_on_its_line(cli, solo):
    Path("agent.yaml").write_text("model:\n  model_kwargs: {api_key: sk-very-secret: }}")
    ran = cli(*solo, "--agent-config", "agent.yaml")
    assert ran.status == 1 and "line 2" in ran.err and "very-secret" not in ran.out + ran.err


def test_secrets_reach_no_file_and_no_screen(cli, server, solo):
    secrets = [
        "in-the-body-123",
        "in-a-header-456",
        "in-the-env-7890",
        "sk-dummy-key",
        "plug-in-key-1",
        "a-urls-password",
    ]
    os.environ["ACME_TOKEN"] = secrets[2]
    Path("agent.yaml").write_text(
        f"model: {{model_kwargs: {{extra_body: {{api_key: {secrets[0]}, top_k: 5}},"
        f" extra_headers: {{X-Tenant: {secrets[1]}}}}}}}\n"
        f"environment: {{env: {{SERVICE_TOKEN: {secrets[4]},"
        f" DATABASE_URL: 'postgres://me:{secrets[5]}@db/x'}}}}"
    )
    echo = f"{'x' * 575} {' '.join(secrets[:4])}"  # the first lies across the cut
    trouble = iter([Refuse(500, echo), Refuse(429, " ".join(secrets[:4]))])
    reply = bash(f"echo {secrets[0]} {secrets[3]} >said.txt")
    server.play(solo=[lambda _: next(trouble, reply), Refuse(401, " ".join(secrets[:4]))])
    flags = [*solo, "-f", "1,2", "--agent-config", "agent.yaml"]
    screens = [
        cli(*flags),
        cli("report", "r", "-o", "logs/report.html"),
        cli("view", "r", "--export", "logs/site"),
    ]
    assert server.requests[0]["api_key"] == secrets[0] and server.requests[0]["top_k"] == 5
    assert "[key] [key]" in screens[0].err and [each.status for each in screens] == [1, 0, 0]
    texts = [each.out + each.err for each in screens]
    texts += [f.read_text(errors="replace") for f in Path("logs").rglob("*") if f.is_file()]
    assert [secret for secret in secrets if any(secret[:9] in text for text in texts)] == []


def test_no_mix_of_provider_faults_makes_a_correct_team_fail(cli, server, teams, monkeypatch):
    monkeypatch.setattr(queue, "_FIRST_BACKOFF", 0.01)
    monkeypatch.setattr(meter, "_GRACE_SECONDS", 120)
    rng, lock, correct, billed = random.Random(12), threading.Lock(), correct_teams(steps=2), []
    half = Say({"role": "assistant", "content": "Half a pair: \ud83d"})
    passing = [Refuse(429), Refuse(529), Refuse(500), Refuse(502), Drop(), NO_CHOICES, Raw({})]
    ending = [FLAGGED, TOO_LARGE, Refuse(400), Refuse(402), Refuse(418)]
    unusable = [half, Say({"role": "assistant", "content": "Let me"}, finish="length")]

    def respond(request):
        history = json.dumps(request["messages"][-2:])
        with lock:
            draw = rng.random()
            if draw < 0.25:
                reply = rng.choice(passing)
            elif draw < 0.29:
                reply = rng.choice(ending)
            elif draw < 0.37 and '"role": "tool"' in history:
                reply = rng.choice([*unusable, Refuse(400, "prompt is too long")])
            elif draw < 0.7 and not request.get("tools"):
                reply = Say({"role": "assistant", "content": ""})
            else:
                reply = correct(request)
        billed.append(isinstance(reply, Say) or reply is NO_CHOICES)
        return reply

    server.respond = respond
    for _ in range(20):
        if "stopped early" not in cli(*teams, "--repeats", 8).err:
            break
    summary = summarize(RUN)
    assert len(summary.rows) == 8 and {row.outcome for row in summary.rows} <= {"pass", "error"}
    assert summary.tally.passed >= 2 and summary.cost == pytest.approx(sum(billed) * CALL_COST)
