"""Runs for the viewer's tests, and its server."""

import contextlib
import itertools
import json
import re
import threading
import urllib.request

from cooperbench.api.forking import trust_needed
from cooperbench.records import events
from cooperbench.records.results import Usage
from cooperbench.records.rundir import RunDir
from cooperbench.report.viewer.server import Server, ViewerFiles
from tests.support.journals import add_step
from tests.support.runs import CART, DISCOUNT, SHIPPING, add_episode, calls, edit, new_run

get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
RETURN = "    return amount\n"
# What an agent's markup would leave in a page: the mark of its script, and images.
INJECTED = "[window.ran, document.querySelectorAll('img').length]"


@contextlib.contextmanager
def served(*runs):
    with Server(ViewerFiles(runs, trust_needed)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def data(url):
    return json.loads(get(url).read().decode().removeprefix("receive(").removesuffix(");\n"))


def offered(run):
    """Every command on the pages of a run."""
    with served(run) as url:
        pages = [data(f"{url}data/{row[0]}.js") for row in data(f"{url}data/index.js")["rows"]]
    text = json.dumps(pages)
    return [json.loads(each) for each in re.findall(r'"line": ("cooperbench .*?"), "caution', text)]


def take_step(episode, seat, command, output="", text=None, changes=None):
    """Log a step as a run does: a model call, its turns, and its entries in the journal."""
    log, usage = events.EventLog(episode.events_file), Usage(input_tokens=1000, output_tokens=100)
    episode.path.mkdir(parents=True, exist_ok=True)
    log.add(
        events.ModelCall(seat=seat, model="m", purpose="step", usage=usage, cost=0.01, seconds=1)
    )
    add_step(episode, seat, changes)
    log.add(events.Turn(seat=seat, message=calls(("c", "bash", {"command": command}), text=text)))
    log.add(
        events.Turn(seat=seat, message={"role": "tool", "tool_call_id": "c", "content": output})
    )


def send(episode, number, sender, to, text):
    events.EventLog(episode.events_file).add(
        events.MessageSent(seat=sender, id=number, to=to, text=text)
    )


def read(episode, number, seat):
    events.EventLog(episode.events_file).add(events.MessageRead(seat=seat, id=number))


def team_of_four(path):
    """Solo and a team of four on two pairs, twice. Each team conflicts in its first repeat.

    agent2 writes its side in step 2, after it has read message 1 and before it reads message 2.
    """
    run = new_run(path)
    for task, repeat in itertools.product((1, 2), (1, 2)):
        place = {"task": task, "features": (1, 2, 3, 4), "repeat": repeat}
        solo = add_episode(run, "solo", patches=[DISCOUNT], **place)
        take_step(solo, "solo", "cat shop/cart.py", CART)
        team = run.episode("coop", "shop_task", task, place["features"], repeat)
        for seat in team.seats:
            take_step(team, seat, "cat shop/cart.py", CART, text="I will **read** first.")
        send(team, 1, "agent1", "agent2", "I am changing `total()`.")
        read(team, 1, "agent2")
        send(team, 2, "agent4", "agent2", f"Mind the rounding of task {task}.")
        for seat, line in (("agent1", "amount - discount"), ("agent2", "amount + shipping")):
            changed = CART.replace(RETURN, f"    return {line}\n")
            take_step(team, seat, "python edit.py", changes={"shop/cart.py": (CART, changed)})
        read(team, 2, "agent2")
        take_step(team, "agent2", "pytest", f"ZeroDivisionError in repeat {repeat}")
        patches = [DISCOUNT, SHIPPING, *(edit("total", "sum", f"shop/{n}.py") for n in (3, 4))]
        add_episode(run, "coop", "merge" if repeat == 1 else "pass", patches=patches, **place)
    return run


def reference_episode(path, turns=(), **verdict):
    """A run of one team, as the reference tool logs it. `turns` are agent1's (role, content)."""
    episode = RunDir(path).episode("coop", "shop_task", 1, (1, 2))
    episode.path.mkdir(parents=True)
    place = {"repo": "shop_task", "task_id": 1, "features": [1, 2], "setting": "coop"}
    seats = {seat: {"status": "Submitted", "cost": 0.5, "steps": 2} for seat in episode.seats}
    uncounted = {"passed": False, "tests_passed": 0, "tests_failed": 0, "test_output": ""}
    merge = {"status": "conflicts", "strategy": "naive"}
    files = {
        episode.result_file: {"agents": seats, "total_cost": 1.0},
        episode.eval_file: {"merge": merge, "feature1": uncounted, "feature2": uncounted} | verdict,
        episode.trajectory_file("agent1"): {
            "messages": [{"role": role, "content": content} for role, content in turns]
        },
    }
    for file, fields in files.items():
        file.write_text(json.dumps(place | fields))
    for seat, patch in zip(episode.seats, (DISCOUNT, SHIPPING), strict=True):
        episode.patch_file(seat).write_text(patch)
    return episode
