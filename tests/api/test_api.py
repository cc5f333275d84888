import asyncio
import inspect
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.agents.baselines import Noop
from tests.conftest import ON_SAMPLE
from tests.support import eventually
from tests.support.modelserver import Refuse

pytestmark = pytest.mark.usefixtures("one_attempt")
LOCAL = {"backend": "local", "quiet": True}


def shop(*features):
    return api.select(repo="shop_task", features=features, dataset_dir=api.SAMPLE)


def scripted(server):
    return {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key", **LOCAL}


def test_a_study_is_written_in_python():
    arms = {"alone": {"setting": "solo"}, "together": {"setting": "coop"}}
    run = api.run(shop(1, 2), arms=arms, grid={"agent": ["oracle", "noop"]}, **LOCAL)
    assert dict(run.frame().set_index("arm").passed) == {
        "alone-oracle": 1,
        "alone-noop": 0,
        "together-oracle": 0,
        "together-noop": 0,
    }
    with pytest.raises(api.InputError, match=r"arms.alone.modle: .*Did you mean model"):
        api.run(arms={"alone": {"modle": "gpt-4o"}})


def test_a_run_is_played_read_and_regraded():
    run = api.run([*shop(1, 2), *shop(1, 3), *shop(3, 1)], agent="oracle", **LOCAL)
    assert [(e.features, e.outcome) for e in run.episodes] == [((1, 2), "fail"), ((1, 3), "pass")]
    assert run.tallies["coop", "standard"].rate == 0.5 and run.cost == 0
    assert b"discount" in run.episodes[1].patches()["agent1"]
    assert run.episodes[0].evaluation().failure.criterion == "merge"
    assert api.load(run.name) == run and api.load(run.path).tallies == run.tallies
    again = api.evaluate(run, rule="strict", dataset_dir=api.SAMPLE, **LOCAL)
    assert {episode.rule for episode in again.episodes} == {"strict"}


def test_reports_are_those_of_the_commands(cli):
    gold = api.run(shop(1, 2), name="gold", agent="oracle", setting="both", **LOCAL)
    assert api.report(gold).model_dump(mode="json") == json.loads(
        cli("report", "gold", "--json").out
    )
    api.run(shop(1, 2), name="idle", agent="noop", setting="both", **LOCAL)
    printed = json.loads(cli("compare", "gold", "idle", "--json").out)
    assert api.compare(gold, "idle").model_dump(mode="json") == printed


def test_the_command_line_resumes_what_the_api_began(server, cli):
    config = {"agent": {"step_limit": 7}}
    run = api.run(shop(1, 3), name="-r", agent_config=config, price=(1e-7, 2), **scripted(server))
    assert run.config.experiments["coop"].limits.steps == 7
    assert run.episodes[0].messages()["agent1"][0]["role"] == "system"
    calls, flags = len(server.requests), ("--step-limit", 7, "--price", "0.0000001,2")
    ran = cli("run", "--name=-r", *ON_SAMPLE, "-f", "1,3", *server.flags, *flags)
    assert ran.status == 0 and len(server.requests) == calls == 2


async def test_both_kinds_of_call_work_under_a_running_loop(tmp_path):
    (pair,) = shop(1, 3)
    first, third = (feature.gold_patch for feature in pair.features)
    (file := tmp_path / "third.patch").write_bytes(third)
    assert api.grade(pair, first.decode(), file, **LOCAL).outcome == "pass"
    batch = [(pair, [first, ""]), (pair, [pair.task.combined_patch]), (pair, ["nonsense", third])]
    verdicts, nothing = await asyncio.gather(
        api.agrade_many(batch, **LOCAL), api.agrade(pair, b"", **LOCAL)
    )
    assert [each.outcome for each in (*verdicts, nothing)] == ["fail", "pass", "fail", "fail"]
    assert "does not apply" in verdicts[2].failure.why
    assert inspect.signature(api.grade) == inspect.signature(api.agrade)


def test_an_agent_may_be_a_class(monkeypatch):
    class Mine(Noop):
        async def run(self, seat):
            await seat.run("echo mine >mine.txt")

    Mine.__module__, Mine.__qualname__ = "__main__", "Mine"  # as in a notebook
    monkeypatch.setattr("__main__.Mine", Mine, raising=False)
    run = api.run(shop(1, 3), name="r", agent=Mine, setting="solo", no_auto_eval=True, **LOCAL)
    assert b"+mine" in run.episodes[0].patches()["solo"] and run.episodes[0].outcome == "ungraded"


def test_a_run_that_stops_early_raises_with_what_it_has(server):
    server.respond = lambda _: Refuse(401)
    with pytest.raises(api.RunStopped, match="refuses the key") as caught:
        api.run(shop(1, 3), **scripted(server))
    assert [e.outcome for e in pickle.loads(pickle.dumps(caught.value)).run.episodes] == ["error"]


def test_ctrl_c_saves_the_patches_and_leaves_the_interpreter_usable():
    script = """
from cooperbench import api
from cooperbench.agents.baselines import Noop
import pathlib, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
class Slow(Noop):
    async def run(self, seat):
        await seat.run("echo paid >work")
        pathlib.Path("begun").touch()
        await seat.run("sleep 600")
pairs = api.select(repo="shop_task", features=[1, 3], dataset_dir=api.SAMPLE)
try:
    api.run(pairs, name="r", agent=Slow, setting="solo", backend="local")
except KeyboardInterrupt:
    print(api.load("r").episodes[0].patches(), api.grade(pairs[0], "", backend="local").outcome)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        eventually(lambda: Path("begun").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        out = process.communicate(timeout=90)[0].decode()
    assert "+paid" in out and out.endswith("fail\n")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.run(shop(1, 3), modle="x"), "Did you mean model"),
        (lambda: api.run(shop(1, 3), concurrency=0), "not a whole number above zero"),
        (lambda: api.run(shop(1, 3), setting="duo"), "setting: Input should be 'coop'"),
        (lambda: api.run(shop(1, 3), repo="shop_task"), "either pairs"),
        (lambda: api.run(shop(1, 3), dataset_dir="other"), "one dataset"),
        (lambda: api.run(shop(1, 3), agent_config={"agnet": {}}), "agnet"),
        (lambda: api.run([]), "no pairs"),
        (lambda: api.load("none"), "Unknown run"),
        (lambda: api.grade(shop(1, 3)[0], "a", "b", "c"), "There are 3"),
        (lambda: api.grade(shop(1, 3)[0], Path("none.patch")), "no file none.patch"),
        (lambda: api.grade_many([(shop(1, 3)[0], "ab")]), "list of patches"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(call, message):
    with pytest.raises(api.InputError, match=message):
        call()
    assert not os.listdir()
