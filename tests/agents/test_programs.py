"""The real agent programs, against a scripted provider. None of them has a route out."""

import sys
import threading
from pathlib import Path

import pytest

from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support import images
from tests.support.adapters import check_adapter
from tests.support.modelserver import Refuse
from tests.support.programs import MODELS, Call, apply, need_program
from tests.support.tasks import make_task


def episodes():
    return RunDir(Path("logs/r")).episodes()


@pytest.mark.parametrize("name", MODELS)
def test_a_program_edits_talks_meets_its_limit_and_is_graded(cli, provider, shop, name):
    need_program(name)
    check_adapter(cli, provider, name, shop, (1, 3), "--backend", "local")
    if name == "openhands_sdk":
        offered = {tool["function"]["name"] for tool in provider.requests[0]["tools"]}
        assert offered == {"terminal", "file_editor", "task_tracker", "finish", "think"}


def test_claude_code_and_codex_are_one_team_in_both_orders(cli, provider, shop):
    need_program("claude_code codex")

    waiting = threading.Semaphore(0)

    def once_it_waits(request):
        assert waiting.acquire(timeout=200)
        return "coop-send agent1 Ready."

    def wait_over_mcp(request):
        waiting.release()
        tool = (
            "mcp__team__wait_for_message" if "messages" in request else "mcp__team.wait_for_message"
        )
        return Call(tool, {"timeout_ms": 60_000})

    provider.scripts = {
        "agent1": [apply(shop.features[1].gold_patch), wait_over_mcp],
        "agent2": [
            apply(shop.features[3].gold_patch),
            once_it_waits,
        ],
    }
    seats = [f"--seat={name},{MODELS[name]}" for name in ("claude_code", "codex")]
    flags = "-f", "1,3", "--setting", "team", "--both-orders", "--retries", 0, "-c", 1
    ran = cli("run", "-n", "r", *ON_SAMPLE, *flags, *seats, *provider.flags)
    assert ran.status == 0, ran.err
    results = [episode.result() for episode in episodes()]
    assert [[seat.agent for seat in result.seats.values()] for result in results] == [
        ["claude_code", "codex"],
        ["codex", "claude_code"],
    ]
    assert sum(result.total_cost for result in results) == pytest.approx(provider.billed, rel=1e-9)
    assert provider.paths == {"/v1/messages", "/v1/responses"}
    for episode in episodes():
        assert episode.evaluation().both_passed
        outputs = [
            m["content"] for m in episode.trajectory("agent1").messages if m["role"] == "tool"
        ]
        assert "[Message from agent2]: Ready." in outputs[1]
    for request in provider.requests:  # signed reasoning goes back to the provider whole
        assert ("signed-call_step0" in str(request)) == ("call_step0" in str(request))
        assert not {"Agent", "WebSearch", "WebFetch", "multi_agent_v1"} & {
            tool.get("name") for tool in request["tools"]
        }


@pytest.mark.parametrize("name", ["claude_code", "codex"])
def test_a_providers_refusal_is_a_fault_and_not_a_failed_agent(cli, provider, name):
    need_program(name)
    provider.scripts["solo"] = [Refuse(400, "no such parameter")]
    flags = "-f", "1,3", "--setting", "solo", "-a", name, "-m", MODELS[name], "--retries", 0
    cli("run", "-n", "r", *ON_SAMPLE, *flags, *provider.flags)
    assert "no such parameter" in episodes()[0].result().fault


def test_on_docker_with_busybox_codex_runs_and_claude_code_says_why_not(cli, provider, engine):
    need_program("claude_code codex")
    engine.docker("import", "--change=ENV PATH=/bin", "-", "lean:1", input=images.busybox_layer())
    features = [({name: "x\n"}, {"t": name}) for name in "ab"]
    as_debian = "RUN echo PATH=/bin >/etc/profile"
    make_task("data", "lean_task", {"f": "f\n"}, features, "true", base="lean:1", extra=as_debian)
    provider.scripts["solo"] = ["door whoami </dev/null >me.txt"]
    where = "--dataset-dir", "data", "--backend", "docker", "--env", "dockerfile"

    def play(name):
        flags = "--setting", "solo", "-a", name, "-m", MODELS[name], "--no-auto-eval"
        cli("run", "-n", name, *where, *flags, *provider.flags)
        return RunDir(Path("logs", name)).episodes()[0]

    assert "Claude Code cannot start" in play("claude_code").result().fault  # it has no libm
    assert not provider.requests and b"+solo" in play("codex").patch("solo")


@pytest.mark.parametrize(
    ("module", "flags"),
    [("uv", ("-a", "mini_swe_agent")), ("mcp", ("-a", "codex", "--setting", "team"))],
)
def test_a_missing_extra_is_named_before_anything_runs(cli, provider, monkeypatch, module, flags):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("COOPERBENCH_AGENTS_DIR", "agents")
    ran = cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,2", "-m", "gpt-4o", *flags, *provider.flags)
    assert ran.status == 1 and "cooperbench-harness[agents]" in ran.err
    assert not Path("logs/r").exists()
