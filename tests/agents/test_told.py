"""What agents are shown works as it stands, and what they are told is true."""

import json
import re
import shutil
import threading
from pathlib import Path

import pytest

from cooperbench.agents import builtin, prompting
from cooperbench.dataset.catalog import SAMPLE
from tests.support import eventually
from tests.support.modelserver import SUBMIT, Refuse, observed

CODE = 'I\'ll add a `foo` option: "$HOME", $(id) and \\n!'
UNREAD = "They never read your last message."


def told(server, seat):
    return [each["content"] for each in server.seen_by(seat)[2:] if each["role"] != "assistant"]


def logged(kind):
    return any(f'"{kind}"' in log.read_text() for log in Path("logs").rglob("events.jsonl"))


def test_each_example_that_takes_text_is_safe_for_code(play, server):
    def examples(request):
        prompt = request["messages"][1]["content"]
        assert not re.search(r'^ *(send_message|coop-|gh |git ).*"', prompt, re.M)
        found = re.findall(r"^.*<<'END'.*\nYour text\.\nEND$", prompt, re.M)
        assert len(found) == 8
        blanks = {
            r"\[.*?\] ": "",
            r"AGENT": "agent2",
            r"update ID \S+": "update t1 blocked",
            r"respond ID": "respond r1",
            r"Your text\.": CODE.replace("\\", "\\\\"),
        }
        script = "\n".join(found)
        for blank, filled in blanks.items():
            script = re.sub(blank, filled, script)
        asked = "until coop-pending | grep -q r1; do sleep .05; done"
        return f"set -e; {asked}; touch new\n{script}\ngit log -1 --format=%B"

    ask = "coop-request agent1 question why; coop-recv --wait; until coop-plan wait | grep -q foo"
    episode = play(
        *("--setting", "team", "--git", "--protocol", "plan-first", "--no-auto-eval"),
        agent1=[examples],
        agent2=[f"{ask}; do sleep .05; done"],
    )
    (result,) = [observed(text) for text in told(server, "agent1") if "<returncode>" in text]
    assert result["returncode"] == 0 and result["output"].strip().endswith(CODE)
    carried = [
        getattr(event, "action", None) or event.kind
        for event in episode.events()
        if event.seat == "agent1"
        and event.kind not in ("turn", "command", "notified")
        and json.dumps(CODE)[1:-1] in event.model_dump_json()
    ]
    assert len(carried) == 7 and {"message_sent", "update", "create", "response"} <= set(carried)


@pytest.mark.parametrize("last", [SUBMIT, "true"], ids=["it submits", "it meets its limit"])
def test_the_sender_learns_that_a_message_came_in_the_partners_last_step(play, server, last):
    thinking = threading.Event()

    def last_step(_):
        thinking.set()
        eventually(lambda: logged("message_sent"))
        return last

    episode = play(
        *("--no-auto-eval", "--step-limit", 2),
        agent1=[lambda _: thinking.wait(60) and "send_message --wait agent2 hello"],
        agent2=["true", last_step],
    )
    assert UNREAD in told(server, "agent1")[0]
    assert "message_read" not in [event.kind for event in episode.events()]


def test_a_source_file_reaches_the_model_as_it_is(play, server):
    play("--no-auto-eval", solo=["cat shop/cart.py"])
    source = (SAMPLE / "shop_task/task1/repo/shop/cart.py").read_text()
    assert '"""' in source
    assert told(server, "solo") == [f"<returncode>0</returncode>\n<output>\n{source}</output>"]


def test_submitting_is_seen_after_a_shells_warning(play, server):
    Path("agent.yaml").write_text("environment: {env: {LC_ALL: xx_YY.UTF-8}}")
    mention = f"echo '{SUBMIT}' >/tmp/notes; cat /tmp/notes"
    episode = play(
        *("--no-auto-eval", "--agent-config", "agent.yaml", "--step-limit", 5),
        solo=[mention, f"cd /workspace/repo && {SUBMIT}"],
    )
    assert "setlocale" in observed(told(server, "solo")[0])["output"].splitlines()[0]
    assert (episode.result().agent.ending, episode.result().agent.steps) == ("submitted", 2)


def test_an_episode_resumes_under_a_release_with_other_words(play, server, monkeypatch):
    shutil.copytree(Path(prompting.__file__).with_name("prompts"), "prompts")
    Path("prompts/task.md").write_text("An earlier prompt. {{ task }}")
    steps = ["echo one", f"echo not yet; {SUBMIT}", "echo two"]
    with monkeypatch.context() as earlier:
        loader = prompting.jinja2.FileSystemLoader("prompts")
        earlier.setattr(prompting, "_TEMPLATES", prompting._TEMPLATES.overlay(loader=loader))
        earlier.setattr(builtin, "_observation", lambda result: json.dumps({"output": result.text}))
        earlier.setattr(builtin, "_submits", lambda *_: False)
        play("--no-auto-eval", solo=[*steps, Refuse(401)], status=1)
    before, calls = server.seen_by("solo"), len(server.requests)

    episode = play("--no-auto-eval", solo=[*steps, "echo three"])
    assert len(server.requests) == calls + 2
    assert before[1]["content"].startswith("An earlier prompt.")
    assert server.seen_by("solo")[: len(before) - 1] == before[:-1]
    assert observed(told(server, "solo")[-1])["output"] == "three\n"
    assert episode.trajectory("solo").messages[1] == before[1]


def test_a_template_cannot_run_python(play, server):
    Path("agent.yaml").write_text(
        "agent: {system_template: '{{ cycler.__init__.__globals__.os.mkdir(task[:0] ~ \"made\") }}'}"
    )
    episode = play("--no-auto-eval", "--agent-config", "agent.yaml", solo=[])
    assert "unsafe" in episode.result().agent.error
    assert not Path("made").exists() and not server.requests
