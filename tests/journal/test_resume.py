"""An episode that is stopped anywhere ends as it would have, and pays for no step twice."""

import json
import os
import random
import re
import shutil
import signal
from pathlib import Path

import pytest

from cooperbench.agents.journal.rewind import Past
from cooperbench.records.journal import JOURNAL_FILE, read_journal
from cooperbench.records.steps import EpisodeSteps, is_step
from cooperbench.sandbox import processes
from tests.support import eventually
from tests.support.drill import LOG, CarefulTeam
from tests.support.modelserver import CALL_COST, Refuse, observed, seat_of, step_of

EDIT = "echo '# mine' >>shop/cart.py"
SPENT_KEY = Refuse(401)


def cut_at(episode, count):
    """Leave the folder as a kill after `count` entries would."""
    journal = episode.path / JOURNAL_FILE
    lines = journal.read_bytes().splitlines(keepends=True)
    events = episode.events_file.read_bytes().splitlines(keepends=True)
    episode.events_file.write_bytes(b"".join(events[: json.loads(lines[count])["events"]]))
    journal.write_bytes(b"".join(lines[:count]) + lines[count][:30])
    for file in episode.path.iterdir():
        if file not in (journal, episode.events_file):
            file.unlink()
    return read_journal(journal)


def after(episode, condition):
    """The number of entries up to the first that meets the condition."""
    entries = read_journal(episode.path / JOURNAL_FILE)
    return next(number for number, entry in enumerate(entries, 1) if condition(entry))


def shown(episode, seat):
    return "\n".join(each.get("content") or "" for each in episode.trajectory(seat).messages[2:])


def outputs(episode, seat):
    return [each["content"] for each in episode.trajectory(seat).messages if each["role"] == "tool"]


def test_a_team_that_is_cut_anywhere_ends_the_same(play, server):
    server.respond = CarefulTeam()
    flags = "--git", "--no-auto-eval"
    episode = play(*flags)
    patches = [episode.patch(seat) for seat in episode.seats]
    assert all(LOG in patch for patch in patches)
    shutil.copytree(episode.path, "whole")
    for count in random.Random(0).sample(
        range(4, after(episode, lambda e: e.kind == "left") + 3), 2
    ):
        shutil.copytree("whole", episode.path, dirs_exist_ok=True)
        kept, calls = sum(map(is_step, cut_at(episode, count))), len(server.requests)
        result = play(*flags).result()
        assert [episode.patch(seat) for seat in episode.seats] == patches, count
        assert (result.resumed, result.total_steps) == (1, kept + len(server.requests) - calls)
        steps = EpisodeSteps.read(episode)
        for seat in episode.seats:
            turns = [e.message for e in episode.events() if e.kind == "turn" and e.seat == seat]
            assert turns == episode.trajectory(seat).messages
            assert steps.patch(seat) == episode.patch(seat)


def test_a_command_that_was_waiting_for_a_reply_does_not_send_again(play):
    flags = "--message-budget", 1, "--no-auto-eval"
    episode = play(
        *flags,
        agent1=["echo once >>log; send_message --wait agent2 Ready?"],
        agent2=["until [[ $(coop-peek) == 1 ]]; do sleep 0.1; done", "send_message agent1 Yes."],
    )
    cut_at(episode, after(episode, lambda entry: "Ready?" in str(entry.channels)))
    play(*flags)
    assert [said.message for said in episode.conversation()] == ["Ready?", "Yes."]
    assert "[Reply from agent2]: Yes." in shown(episode, "agent1")
    assert shown(episode, "agent2").count("Ready?") == 1
    assert episode.patch("agent1").count(b"once") == 1


def test_the_board_the_shared_folder_and_the_protocol_come_back(play, server):
    flags = "--setting", "team", "--protocol", "claims", "--no-auto-eval"
    before = "coop-task-claim t1; coop-claim shop; echo plan >/workspace/shared/p; coop-request agent2 ask Why?"
    wait = "until [[ -f /workspace/shared/p && $(coop-pending) == *Why* ]]; do sleep 0.1; done"
    look = "cat /workspace/shared/p; coop-claims; coop-task-list; coop-pending"
    episode = play(*flags, agent1=[before], agent2=[wait, SPENT_KEY], status=1)
    play(*flags, agent1=[before], agent2=[wait, look])
    seen = observed(outputs(episode, "agent2")[1])["output"]
    assert (
        seen.startswith("plan\nagent1\tshop\n")
        and "in_progress" in seen
        and seen.count("Why?") == 1
    )
    assert episode.result().metrics["claims_per_agent"] == {"agent1": 1}


def test_budgets_and_the_clock_come_back(play, server):
    flags = "--step-limit", 3, "--no-auto-eval"
    episode = play(*flags, solo=["sleep 0.5", EDIT, SPENT_KEY], status=1)
    used = Past.read(episode).clock("solo")
    seat = play(*flags, solo=["", "", EDIT, EDIT]).result().agent
    assert (seat.ending, seat.steps, seat.input_tokens) == ("step_limit", 3, 3000)
    assert seat.cost == episode.result().total_cost == pytest.approx(3 * CALL_COST)
    assert Past.read(episode).clock("solo") > used > 0.25
    assert (
        "resumes, with 2 of its steps kept" in play.last.err
        and episode.patch("solo").count(b"mine") == 2
    )


def test_a_dead_sandbox_costs_no_step(play, server, monkeypatch):
    started, start = [], processes.start

    async def watched(*args, **kwargs):
        started.append(await start(*args, **kwargs))
        return started[-1]

    def killing(request):
        (journal,) = Path("logs/r/solo").rglob(JOURNAL_FILE)
        eventually(lambda: any(entry.snapshot for entry in read_journal(journal)))
        os.kill(started[-1].pid, signal.SIGKILL)
        return EDIT

    monkeypatch.setattr(processes, "start", watched)
    episode = play("--no-auto-eval", solo=[EDIT, killing])
    assert "stopped answering" in play.last.err and len(server.requests) == 3
    assert episode.result().resumed == 1 and episode.patch("solo").count(b"mine") == 2


PLUG_IN = """
import time
class Agent:
    needs_model = True
    def __init__(self, options): pass
    async def run(self, seat):
        await seat.sandbox.write({"/workspace/repo/note": b"one"})
        note = (await seat.sandbox.read("/workspace/repo/note", 100)).decode()
        messages = [{"role": "user", "content": f"{note} %s"}]
        for _ in range(2):
            messages.append((await seat.complete(messages, [{"type": "function", "function": {"name": "bash"}}])).message)
            await seat.run("echo two >>note")
"""


@pytest.mark.parametrize(("prompt", "calls"), [("", 3), ("{time.time()}", 4)])
def test_a_plug_in_resumes_unless_it_acts_otherwise(play, server, prompt, calls):
    Path("agent.py").write_text(PLUG_IN % prompt)
    flags = "-a", "agent.py:Agent", "--no-auto-eval"
    play(*flags, solo=["true", SPENT_KEY], status=1)
    episode = play(*flags, solo=["true", "true"])
    result = episode.result()
    assert len(server.requests) == calls and episode.patch("solo").endswith(b"+onetwo\n+two\n")
    if prompt:
        assert result.restarted == "solo cannot be restored: its agent did not act as it had before"
        assert f"starts again, because {result.restarted}" in play.last.err
        assert Path("logs/r/attempts/solo/shop_task/1/f1_f3/1/solo.patch").exists()
    else:
        assert (result.resumed, result.restarted) == (1, None)


def test_an_episode_starts_again_after_a_fault_that_recurs(play, server):
    episode = play("--no-auto-eval", solo=[EDIT, Refuse(418)], status=1)
    assert len(server.requests) == 4 and episode.result().resumed == 0
    play("--no-auto-eval", solo=[])
    assert episode.result().restarted == "3 attempts in a row met a fault at the same step"


def once(refusal, then):
    """A step that is refused the first time that it is asked for."""
    answers = iter([refusal])
    return lambda request: next(answers, None) or (then(request) if callable(then) else then)


PUT_ASIDE = f"{EDIT}; cp shop/cart.py $(mktemp | tee /dev/stderr); git checkout -q ."


def copy_back(request):
    return f"cp {re.search(r'/tmp/tmp[.][A-Za-z0-9]+', json.dumps(request))[0]} shop/cart.py"


def test_work_that_was_put_aside_under_a_random_name_is_still_there(play):
    script = [PUT_ASIDE, once(SPENT_KEY, copy_back)]
    play("--no-auto-eval", solo=script, status=1)
    episode = play("--no-auto-eval", solo=script)
    assert episode.patch("solo").endswith(b"+# mine\n") and episode.result().resumed == 1
    assert "restarted" not in shown(episode, "solo")


def test_a_providers_fault_needs_no_new_sandbox(play, server):
    script = [f"{PUT_ASIDE}; sleep 600 & echo $! >/tmp/pid", once(Refuse(400), copy_back)]
    episode = play("--no-auto-eval", solo=[*script, "kill $(</tmp/pid) && echo alive"])
    assert episode.patch("solo").endswith(b"+# mine\n") and "alive" in outputs(episode, "solo")[2]
    assert (episode.result().resumed, len(server.requests)) == (0, 5)
    assert [event.kind for event in episode.events()].count("model_retry") == 1


def test_a_background_job_acts_once_and_its_seat_is_told_that_it_is_gone(play, server):
    def journalled(condition):
        (journal,) = Path("logs/r/coop").rglob(JOURNAL_FILE)
        eventually(lambda: any(map(condition, read_journal(journal))))
        return SPENT_KEY

    job = "mkfifo /tmp/go; (: </tmp/go; echo line >>log; send_message agent2 Hi; sleep 600) &"
    script = [job, "(sleep 0.3; : >/tmp/go) &", lambda _: journalled(lambda e: e.kind == "door")]
    partner = [lambda _: journalled(lambda e: e.kind == "door")]
    play("--no-auto-eval", agent1=script, agent2=partner, status=1)
    # It is stopped once more, just after it was told.
    partner = [lambda _: journalled(lambda e: e.kind == "told")]
    play("--no-auto-eval", agent1=["", "", SPENT_KEY], agent2=partner, status=1)
    stay = "until [[ $(coop-recv) == *Bye* ]]; do sleep 0.1; done"
    episode = play("--no-auto-eval", agent1=["", "", "send_message agent2 Bye"], agent2=[stay])

    assert episode.patch("agent1").count(b"+line") == 1
    assert [said.message for said in episode.conversation()] == ["Hi", "Bye"]
    assert (episode.result().resumed, episode.result().restarted) == (2, None)
    told = [each["content"] for each in server.seen_by("agent1") if "restarted" in str(each)]
    assert len(told) == 1 and "These background processes have ended" in told[0]
    assert "restarted" not in shown(episode, "agent2")
    third = next(r for r in reversed(server.requests) if (seat_of(r), step_of(r)) == ("agent1", 2))
    assert third["messages"][-1]["content"] == told[0]  # before it acts, and not a step later


def test_a_seat_is_told_of_a_file_that_was_too_large_to_keep(play):
    large = "head -c 20000000 /dev/zero >/tmp/large; echo small >/tmp/small"
    play("--no-auto-eval", solo=[large, SPENT_KEY], status=1)
    episode = play("--no-auto-eval", solo=["", "cat /tmp/small /tmp/large >log"])
    assert "missing or out of date: /tmp/large." in shown(episode, "solo")
    assert b"+small\n" in episode.patch("solo")


def test_a_finished_seats_patch_keeps_what_was_too_large_for_the_journal(play):
    def stop_once_it_has_left(request):
        (events,) = Path("logs/r/coop").rglob("events.jsonl")
        eventually(lambda: "seat_ended" in events.read_text())
        return SPENT_KEY

    large = "head -c 20000000 /dev/zero >large"
    episode = play("--no-auto-eval", agent1=[large], agent2=[stop_once_it_has_left], status=1)
    patch = episode.patch("agent1")
    play("--no-auto-eval", agent2=[])
    assert b"b/large" in patch and episode.patch("agent1") == patch


def test_a_changed_condition_is_refused_from_the_first_paid_step_on(play):
    play("--no-auto-eval", "--step-limit", 9, agent1=[SPENT_KEY], agent2=[SPENT_KEY], status=1)
    play("--no-auto-eval", "--git", agent1=[EDIT, SPENT_KEY], status=1)
    before = {file: file.read_bytes() for file in Path("logs").rglob("*.*")}
    play("--no-auto-eval", status=1)
    assert "git was True and is now False" in " ".join(play.last.err.split())
    assert before == {file: file.read_bytes() for file in Path("logs").rglob("*.*")}
    result = play("--no-auto-eval", "--git", agent1=[EDIT]).result()
    assert result.resumed and not result.restarted
