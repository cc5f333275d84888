"""A study of two scripted models and four arms on jinja, stopped half-way and resumed."""

import signal
from collections import Counter
from pathlib import Path

import yaml

from cooperbench import api
from tests.support import eventually
from tests.support.gold import applying

AT_ONCE = 4


def test_a_study_stops_balanced_and_resumes(official, server, spawn, cli):
    task = api.select(repo="pallets_jinja_task", task=1621, dataset_dir=official)[0].task

    def solve(request):
        """The first model builds what it is asked for, and the second does nothing."""
        text = request["messages"][1]["content"]
        asked = [each for each in task.features.values() if each.description.strip() in text]
        patch = asked[0].gold_patch if len(asked) == 1 else task.combined_patch
        return applying(patch) if request["model"] == "gpt-4o" else "true"

    server.play(solo=[solve], agent1=[solve], agent2=[solve])
    arms = {
        "solo": {"setting": "solo"},
        "free": {"setting": "coop"},
        "warned": {"protocol": "early-warning"},
        "control": {"hide_partners": True},
    }
    study = {
        "name": "protocols",
        "pairs": [f"pallets_jinja_task/1621/{ids}" for ids in ("1,2", "1,6", "2,3")],
        "dataset_dir": str(official),
        "backend": "local",
        "env": "host",
        "base_url": server.url,
        "auth_token": "sk-dummy-key",
        "repeats": 2,
        "concurrency": AT_ONCE,
        "arms": arms,
        "grid": {"model": ["gpt-4o", "gpt-4o-mini"]},
    }
    Path("study.yaml").write_text(yaml.safe_dump(study))
    names = {f"{arm}-{model}" for arm in arms for model in study["grid"]["model"]}

    running = spawn("run", "--study", "study.yaml")
    eventually(lambda: len(list(Path("logs").rglob("result.json"))) >= 24, seconds=1800)
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 130
    episodes = api.load("protocols").episodes
    begun = Counter(each.arm for each in episodes)
    finished = Counter(e.arm for e in episodes if (result := e.result()) and not result.fault)
    print(f"begun {dict(begun)}, finished {dict(finished)}")
    assert begun.keys() == names and max(begun.values()) - min(begun.values()) <= 1
    assert begun.total() - finished.total() <= AT_ONCE and finished.total() < 48

    assert cli("run", "--study", "study.yaml").status == 0
    run = api.load("protocols")
    assert Counter(e.arm for e in run.episodes if e.outcome != "error") == dict.fromkeys(names, 6)
    report = api.report("protocols")
    assert {arm.name for arm in report.arms} == names
    assert {(each.solo, each.team) for each in report.deficits} == {
        (f"solo-{name.partition('-')[2]}", name) for name in names if not name.startswith("solo")
    }
    print(cli("report", "protocols").out)
