"""What real Claude Code sessions did is played through `run`, unbroken and with kills."""

import functools
import json
import random
import re
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cooperbench.records.rundir import RunDir
from tests.support import eventually
from tests.support.drill import start_run
from tests.support.programs import MODELS, Call, Provider, need_program

TEAMS = [
    *(f"pallets_click_task/{each}" for each in ("2068/f1_f6", "2800/f1_f7", "2956/f3_f6")),
    *(f"pallets_jinja_task/{each}" for each in ("1465/f1_f8", "1559/f2_f4", "1621/f1_f6")),
]
SEATS = "agent1", "agent2"
KILLS = 3
DOWNLOAD = re.compile(r"^(curl|pip download) |/tmp/clickdl")
EDIT = """\
import json, pathlib, sys
edit = json.loads(sys.argv[1])
file = pathlib.Path(edit["file_path"])
text = file.read_text()
assert text.count(edit["old_string"]) == 1 or edit["replace_all"]
file.write_text(text.replace(edit["old_string"], edit["new_string"]))"""


def calls_of(session):
    """Each of a session's tool calls but its downloads, with its time. Its end is a last None."""
    lines = [
        line for line in map(json.loads, session.read_text().splitlines()) if "message" in line
    ]
    calls = [
        (line["timestamp"], Call(block["name"], block["input"]))
        for line in lines
        for block in line["message"]["content"]
        if isinstance(block, dict) and block["type"] == "tool_use"
        if not DOWNLOAD.search(block["input"].get("command", ""))
    ]
    return [*calls, (lines[-1]["timestamp"], None)]


def in_bash(call):
    """The call for an agent whose only tool is a shell."""
    if call is None:
        return "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    given, path = call.arguments, shlex.quote(call.arguments.get("file_path", ""))
    if call.name == "Edit":
        return shlex.join(["python3", "-c", EDIT, json.dumps(given)])
    if call.name == "Write":
        return f"printf %s {shlex.quote(given['content'])} >{path}"
    return given["command"] if call.name == "Bash" else f"cat {path}"


class Team(Provider):
    """Answers each seat with its session's calls, in the order that they had among both seats."""

    def __init__(self, folder, agent):
        super().__init__()
        self.calls = {seat: calls_of(folder / f"{seat}_session.jsonl") for seat in SEATS}
        self.agent, self.asked, self.turn = agent, dict.fromkeys(SEATS, -1), threading.Condition()
        for seat, calls in self.calls.items():
            self.scripts[seat] = [functools.partial(self.step, seat, n) for n in range(len(calls))]

    def step(self, seat, number, request):
        (other,), (when, call) = set(SEATS) - {seat}, self.calls[seat][number]
        earlier = sum(t < when for t, _ in self.calls[other][:-1])
        with self.turn:
            self.asked[seat] = max(self.asked[seat], number)
            self.turn.notify_all()
            self.turn.wait_for(lambda: self.asked[other] >= earlier, 1800)
        return call if self.agent == "claude_code" else in_bash(call)

    def has_passed(self, step):
        return sum(self.asked.values()) >= step


def changed_lines(patch):
    files = (part.splitlines() for part in re.split(rb"(?m)^diff --git ", patch)[1:])
    return {lines[0]: [line for line in lines if line.startswith((b"+", b"-"))] for lines in files}


@pytest.mark.parametrize("kills", [0, KILLS])
@pytest.mark.parametrize("agent", ["builtin", "claude_code"])
def test_each_team_gets_its_published_verdict(published, on_host, tmp_path, agent, kills):
    if agent == "claude_code":
        need_program(agent)
    with ThreadPoolExecutor(len(TEAMS)) as pool:
        plays = [
            pool.submit(check_team, published, team, agent, kills, on_host, tmp_path / str(number))
            for number, team in enumerate(TEAMS)
        ]
    for play in plays:
        play.result()


def check_team(published, team, agent, kills, on_host, logs):
    logs.mkdir()
    source = published / "protocols/nano_msg_1/coop" / team
    repo, task, *features = re.split("/f|_f|/", team)
    rng, output = random.Random(f"{agent} {team}"), logs / "output.txt"
    with Team(source, agent) as provider:
        flags = [*on_host, "-r", repo, "-t", task, "-f", ",".join(features), "--rule", "reference"]
        flags += ["-a", agent, "-m", MODELS.get(agent, "gpt-4o"), *provider.flags]
        flags += ["--log-dir", logs, "-n", "r"]
        steps = sum(map(len, provider.calls.values()))
        for step in sorted(rng.sample(range(2, steps - 4, 3), kills)):
            step = max(step, sum(provider.asked.values()) + 1)
            process = start_run(flags, output)
            eventually(lambda s=step, p=process: provider.has_passed(s) or not p.is_alive(), 3600)
            time.sleep(rng.uniform(0, 0.1))  # in a model call, a command or a snapshot
            assert process.is_alive(), output.read_text()
            process.kill()
            process.join()
        (process := start_run(flags, output)).join()
        assert process.exitcode == 0, output.read_text()

    (episode,) = RunDir(logs / "r").episodes()
    result, verdict = episode.result(), episode.evaluation()
    expected = json.loads((source / "eval.json").read_text())
    assert (verdict.both_passed, verdict.error) == (expected["both_passed"], None)
    assert verdict.merge.status == expected["merge"]["status"]
    assert (result.resumed, result.restarted, result.total_steps) == (kills, None, steps)
    assert len(provider.requests) <= steps + kills * len(SEATS)
    for seat in SEATS:
        theirs = changed_lines((source / episode.patch_file(seat).name).read_bytes())
        ours = changed_lines(episode.patch(seat))
        assert {name: ours.get(name) for name in theirs} == theirs
        assert "sandbox was restarted" not in provider.last(seat)
    said = [(each.sender, each.message) for each in episode.conversation()]
    assert said and len(said) == len(set(said))
    print(team, verdict.outcome, verdict.merge.status, steps, len(provider.requests), len(said))
