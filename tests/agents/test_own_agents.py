"""The design `program`: one program's conversations are costed apart, and resume."""

import json
import shutil
from pathlib import Path

import pytest

from cooperbench.records.journal import JOURNAL_FILE, read_journal
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.journal.test_resume import cut_at
from tests.support.modelserver import SUBMIT, Refuse, bash, step_of
from tests.support.programs import Call, history, need_program

AT_ONCE = r"""python3 - <<'END'
import json, os, subprocess, threading, urllib.error, urllib.request
def ask(model, messages):
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]
def work(model):
    messages = [{"role": "user", "content": model}]
    while "SUBMIT" not in str(reply := ask(model, messages)):
        (call,) = reply["tool_calls"]
        subprocess.run(json.loads(call["function"]["arguments"])["command"], shell=True)
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "done"}]
try:
    ask("gpt-5.5", [{"role": "user", "content": "Hello."}])
except urllib.error.HTTPError as error:
    open("refused", "w").write(json.load(error)["error"]["message"])
for model in os.environ["COOPERBENCH_MODELS"].split(","):
    threading.Thread(target=work, args=[model]).start()
END"""


def run(cli, *flags, status=0):
    ran = cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "--design", "program", *flags)
    assert ran.status == status, ran.err
    return RunDir(Path("logs/r")).episodes()[0]


def test_conversations_that_run_at_once_are_costed_apart_and_resume(cli, server):
    def respond(request):
        step = step_of(request)
        return bash(f"echo {step} >>{request['model']}.log" if step < 3 else SUBMIT, step)

    server.respond = respond
    Path("mine.json").write_text(json.dumps({"agent": {"command": AT_ONCE}}))
    flags = "-a", "command", "--agent-config", "mine.json", "--no-auto-eval", *server.flags
    flags += "--design-option", "models=gpt-4o-mini"
    episode = run(cli, *flags)
    whole, patch = episode.result(), episode.patch("program")
    assert patch.count(b"+0\n+1\n+2\n") == 2 and b"Use gpt-4o-mini, gpt-4o" in patch
    costs = {"gpt-4o": 4 * 0.0035, "gpt-4o-mini": 4 * 0.00021}
    assert {each.model: each.cost for each in whole.helpers} == pytest.approx(costs)
    assert {each.name for each in whole.helpers} == {"program-1", "program-2"}
    assert whole.total_cost == pytest.approx(whole.seats["program"].cost)

    entries = read_journal(episode.path / JOURNAL_FILE)
    shutil.copytree(episode.path, "whole")
    replies = [n for n, entry in enumerate(entries, 1) if entry.kind == "reply"]
    left = next(n for n, entry in enumerate(entries, 1) if entry.kind == "left")
    for count in (replies[4], left + 1):
        shutil.copytree("whole", episode.path, dirs_exist_ok=True)
        kept = sum(entry.kind == "reply" for entry in cut_at(episode, count))
        server.requests.clear()
        result = run(cli, *flags).result()
        assert (result.resumed, result.restarted, len(server.requests)) == (1, None, 8 - kept)
        assert episode.patch("program") == patch and result.total_steps == 8
        lost = sum(e.kind == "model_call" and e.purpose == "lost" for e in episode.events())
        assert len(result.helpers) == 2 and sum(e.calls for e in result.helpers) == 8 + lost


def test_claude_codes_sub_agent_is_costed_apart_and_resumes_with_its_hooks(cli, provider):
    need_program("claude_code")

    def either(own, of_the_sub_agent):
        return lambda r: of_the_sub_agent if "Make it." in json.dumps(history(r)[0]) else own

    task = {"description": "Help", "prompt": "Make it.", "run_in_background": False}
    script = [either(Call("Agent", task), "echo made >>log"), Refuse(401)]
    provider.scripts["solo"] = script
    hook = {"hooks": [{"type": "command", "command": "true"}], "matcher": "Bash"}
    Path("hooks.json").write_text(json.dumps({"hooks": {"PostToolUse": [hook]}}))
    flags = "-a", "claude_code", "-m", "claude-sonnet-4-6", "--no-auto-eval", *provider.flags
    flags += "--hooks", "hooks.json"
    run(cli, *flags, status=1)
    script[1] = either(None, "echo more >>log")
    episode = run(cli, *flags)
    result = episode.result()
    assert episode.patch("program").endswith(b"@@\n+made\n+more\n") and result.resumed == 1
    assert [each.calls for each in result.helpers] == [2, 3]
    assert sum(each.cost for each in result.helpers) == pytest.approx(provider.billed)
    assert result.uses == {"hook:PostToolUse Bash": 2}
