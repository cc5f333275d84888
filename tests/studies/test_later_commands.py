"""What a run recorded holds for the commands that use it later, and they record no secret."""

import shutil
from pathlib import Path

from cooperbench import api
from cooperbench.collab.protocols import TeamProtocol
from cooperbench.core.files import cache_dir
from cooperbench.dataset.tasks import CONFLICT_REPORT
from cooperbench.runner.cluster.worker import PortableTask, Worker
from cooperbench.sandbox.environments.environment import OFFICIAL_DAY, Recipe
from tests.support import own_cache

SAMPLE = {"dataset_dir": api.SAMPLE, "backend": "local", "quiet": True}


def test_eval_grades_a_run_from_flags_as_it_was_asked_to_be():
    asked = {"exact": True, "test_timeout": 99, "setting": "solo"}
    api.run(["shop_task/1/1,3"], name="r", agent="oracle", no_auto_eval=True, **asked, **SAMPLE)
    (episode,) = api.evaluate("r", **SAMPLE).episodes
    assert (episode.outcome, episode.rule) == ("pass", "standard --exact")
    assert episode.evaluation().test_timeout == 99
    assert api.evaluate("r", rule="standard", **SAMPLE).episodes[0].rule == "standard"


def test_a_retest_uses_the_environment_of_its_verdict(monkeypatch, tmp_path, one_attempt):
    monkeypatch.setenv("COOPERBENCH_CACHE", str(own_cache(tmp_path / "cache")))
    run = api.run(["shop_task/1/1,2"], name="r", agent="oracle", as_of="2025-06-01", **SAMPLE)
    built = sorted((cache_dir() / "environments").iterdir())
    (found,) = api.diagnose(run, retest=True, quiet=True).episodes
    assert found.retest.remedy
    assert sorted((cache_dir() / "environments").iterdir()) == built


def test_an_official_task_keeps_its_day_on_a_worker(shop, tmp_path):
    path = shutil.copytree(shop.path, Path("dataset/shop_task/task1").resolve())
    Path("dataset", CONFLICT_REPORT).write_text("{}")
    worker = Worker()
    worker._folder = tmp_path / "worker"
    task = worker._task(PortableTask.of(api.Task.load(path, None)))
    assert task.path.is_relative_to(worker._folder) and Recipe().day_for(task) == OFFICIAL_DAY


class WithAKey(TeamProtocol):
    class Options(TeamProtocol.Options):
        api_key: str = ""


def test_a_fork_records_no_key_of_its_protocol(play, server):
    source = play("--no-auto-eval", agent1=["true"], agent2=["true"])
    access = {"base_url": server.flags[server.flags.index("--base-url") + 1], "auth_token": "none"}
    changes = {"protocol": WithAKey, "protocol_option": {"api_key": "a-very-secret-value"}}
    fork = api.fork(source.path, name="f", step=1, no_auto_eval=True, **changes, **access)
    assert fork.episodes[0].finished
    files = [each for each in fork.path.rglob("*") if each.is_file()]
    assert not [each.name for each in files if b"a-very-secret-value" in each.read_bytes()]
