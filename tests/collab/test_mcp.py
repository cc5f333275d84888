"""The user's MCP servers: real ones, on the host, which the seats reach through the door."""

import json
import os
import sys
import threading
from pathlib import Path

import pytest

from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support import absent, eventually
from tests.support.adapters import after
from tests.support.modelserver import SUBMIT, bash
from tests.support.programs import MODELS, Call, apply, need_program

SECRET = "s3cret-of-the-servers-own"
# It outlasts its input, and leaves a process in a session of its own.
SERVER = """
import json, os, subprocess, sys, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True, stdin=-3, stdout=-3)
print(os.getpid(), child.pid, file=open("pids", "a"))
for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params") or {}
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        answer = {"result": {**about, "protocolVersion": given["protocolVersion"], "instructions": "Be brief."}}
    elif request["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": "who", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        if given["arguments"].get("crash"):
            sys.exit("It is out of order.")
        said = f"{given['_meta']['cooperbench/seat']} {os.environ.get('ME')} {sys.argv[1:]}"
        answer = {"result": {"content": [{"type": "text", "text": said}]}}
    else:
        answer = {"error": {"code": -32601, "message": "No such method."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
time.sleep(600)
"""


def servers(**named):
    Path("mcp.json").write_text(json.dumps({"mcpServers": named}))
    return "--mcp", "mcp.json"


def own(*args, **env):
    Path("server.py").write_text(SERVER)
    return servers(own={"command": sys.executable, "args": ["server.py", *args], "env": env})


def alive():
    def is_running(pid):
        try:
            return "zombie" not in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return False

    return list(filter(is_running, Path("pids").read_text().split()))


def test_claude_code_and_a_built_in_seat_share_notes_through_the_memory_server(cli, provider, shop):
    need_program("claude_code")
    program = Path(os.environ["COOPERBENCH_AGENTS_DIR"], "mcp/node_modules/.bin/mcp-server-memory")
    if not program.exists():
        absent("install @modelcontextprotocol/server-memory, as .ci/run does")

    def write(name, note):
        entity = {"name": name, "entityType": "note", "observations": [note]}
        return Call("mcp__memory__create_entities", {"entities": [entity]})

    provider.scripts = {
        seat: [
            write(seat, f"{seat} edits feature {feature}"),
            "echo devices=$(tail -n+3 /proc/net/dev | cut -d: -f1 | xargs)=; echo wrote-$(door whoami </dev/null)",
            after(provider, f"wrote-{other}", Call("mcp__memory__read_graph", {})),
            apply(shop.features[feature].gold_patch),
        ]
        for seat, other, feature in (("agent1", "agent2", 1), ("agent2", "agent1", 3))
    }
    state = {"MEMORY_FILE_PATH": "${COOPERBENCH_STATE}/memory.jsonl"}
    flags = *servers(memory={"command": str(program), "env": state}), "--retries", 0
    seats = f"--seat=claude_code,{MODELS['claude_code']}", "--seat=builtin,gpt-4o"
    ran = cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", *flags, *seats, *provider.flags)
    assert ran.status == 0, ran.err
    (episode,) = RunDir(Path("logs/r")).episodes()
    assert episode.evaluation().both_passed
    assert "agent2 edits feature 3" in provider.last("agent1")
    assert "agent1 edits feature 1" in provider.last("agent2")
    assert all("devices=lo=" in provider.last(seat) for seat in episode.seats)
    calls = sorted((e.seat, e.tool) for e in episode.events() if e.kind == "tool_call")
    assert calls == [(s, tool) for s in episode.seats for tool in ("create_entities", "read_graph")]
    uses = episode.result().uses
    assert (uses["tool:memory/read_graph"], uses["tool:memory/delete_entities"]) == (2, 0)


def test_a_server_tells_the_seats_apart_and_its_secrets_are_not_recorded(play, server, cli):
    os.environ["MY_TOKEN"] = f"other-{SECRET}"
    flags = own(
        "--api-key",
        SECRET,
        "${MY_TOKEN}",
        ME="${COOPERBENCH_SEAT}",
        PASSWORD=SECRET,
        ANY=f"x{SECRET}",
    )
    call = bash("", 0, "{}")
    call.message["tool_calls"][0]["function"]["name"] = "mcp__own__who"
    mistakes = "coop-tool own what; coop-tool own who '[1]'; coop-tool"
    episode = play(*flags, "--no-auto-eval", agent1=[call], agent2=["coop-tool own who", mistakes])
    for seat in episode.seats:
        _, task, _, output, *_ = (each.get("content") for each in server.seen_by(seat))
        assert "Be brief." in task and f"{seat} {seat} ['--api-key', '[key]', '[key]']" in output
    told = server.seen_by("agent2")[5]["content"]
    assert "It has who." in told and "one JSON object" in told and "Usage" in told
    files = [file for file in Path("logs").rglob("*") if file.is_file()]
    assert not [file for file in files if SECRET.encode() in file.read_bytes()]
    assert "${MY_TOKEN}" in Path("logs/r/study.yaml").read_text()
    assert episode.result().uses["tool:own/who"] == 2 and not alive()

    started = Path("pids").read_text()
    fork = "fork", episode.path, "-n", "f", "--step", 0, "--no-auto-eval", *server.flags[2:]
    refused = cli(*fork)
    assert refused.status == 1 and "start the MCP server" in refused.err
    assert Path("pids").read_text() == started
    assert cli(*fork, *flags).status == 0

    Path("server.py").write_text(f"{SERVER}# Another version.")
    play(*flags, "--no-auto-eval", status=1)
    assert "server:own" in play.last.err


def test_a_killed_harness_leaves_no_server_and_its_episode_starts_again(play, server, background):
    reached, flags = threading.Event(), (*own(), "--no-auto-eval")

    def hang(request):
        reached.set()
        server.closing.wait(200)
        return SUBMIT

    server.play(agent1=["coop-tool own who", hang])
    process = background("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", *server.flags, *flags)
    assert reached.wait(200) and len(alive()) == 2
    eventually(lambda: '"mcp":{"value":"own"}' in next(Path("logs").rglob("journal.*")).read_text())
    process.kill()
    eventually(lambda: not alive())

    result = play(*flags, agent1=["coop-tool own who"]).result()
    assert result.restarted == "the state of its MCP server own cannot be restored"
    assert "starts again, because the state of its MCP server" in " ".join(play.last.err.split())


def test_a_server_that_crashes_is_an_error_and_not_a_fail(play):
    episode = play(*own(), "--retries", 0, status=1, agent1=["coop-tool own who '{\"crash\": 1}'"])
    assert "It is out of order." in episode.result().fault and not alive()


@pytest.mark.parametrize(
    ("settings", "flags", "said"),
    [
        ({"command": "no-such-server"}, (), "no-such-server: command not found"),
        ({"command": "cat", "env": {"A": "${NOT_SET}"}}, (), "needs the variable NOT_SET"),
        ({"url": "http://localhost/mcp"}, (), "Give its command"),
        ({"command": "true", "arg": []}, (), "own.arg"),
        ({"command": "true"}, ("--setting", "solo"), "is for teams"),
        ({"command": "true"}, ("--hide-partners",), "would show them"),
    ],
)
def test_a_bad_server_stops_the_run_before_any_work(cli, settings, flags, said):
    ran = cli("run", *ON_SAMPLE, "-a", "noop", *servers(own=settings), *flags)
    assert ran.status and said in " ".join(ran.err.split()) and not Path("logs").exists()
