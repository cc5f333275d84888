"""A feature whose own tests download something, which they then keep in a cache."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Recipe
from tests.sandbox.test_builds import serving
from tests.support import own_cache
from tests.support.tasks import diff, make_task

FILES = {"lib.py": "SIZE = 0\n"}
DOWNLOADS = """\
import os, unittest, urllib.request, lib
class Hidden(unittest.TestCase):
    def test_size(self):
        if not os.path.exists("/root/model"):
            urllib.request.urlretrieve("{url}/model", "/root/model")
        size = os.path.getsize("/root/model")
        {more}
        self.assertEqual(lib.SIZE, size)
"""
PLAIN = """\
import unittest, lib
class Hidden(unittest.TestCase):
    def test_set(self):
        self.assertTrue(lib.SIZE)
"""


@pytest.fixture
def site(tmp_path, one_attempt):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/model").write_text("12345")
    with serving(tmp_path / "site") as served:
        yield served


def task_that_downloads(url, more=""):
    gold = {"lib.py": "SIZE = 5  # the answer\n"}
    tests = DOWNLOADS.format(url=url, more=more), PLAIN
    features = [(gold, {"test_hidden.py": text}) for text in tests]
    return make_task(Path("dataset").resolve(), "own_task", FILES, features, "python -m unittest")


def grade(cli, size):
    Path("x.patch").write_bytes(diff(FILES, {"lib.py": f"SIZE = {size}\n"}))
    flags = ("-r", "own_task", "-t", 1, "-f", "1,2", "--env", "host", "--json")
    return json.loads(cli("grade", *flags, "x.patch").out)["outcome"]


async def search_an_agents_sandbox(task):
    async with Runtime(backend="local", recipe=Recipe("host")).environments(print) as built:
        environment = await built.get(task)
        async with environment.sandbox(Resources()) as sandbox:
            search = "grep -rlE 'the answer|Hidden' /workspace /patches /tmp /opt/cooperbench"
            return (await sandbox.run(f"{search}; cat /root/model lib.py 2>&-")).text


def test_it_is_fetched_once_and_only_for_the_suite_that_needs_it(cli, site, tmp_path):
    os.environ["COOPERBENCH_CACHE"] = str(cache := own_cache(tmp_path / "cache"))
    url, asked = site
    task = task_that_downloads(url)
    assert (grade(cli, 5), grade(cli, 4)) == ("pass", "fail")
    assert asked == ["/model"]
    assert len(list(cache.glob("*/*/downloads/*.log"))) == 1
    assert asyncio.run(search_an_agents_sandbox(task)) == FILES["lib.py"]


@pytest.mark.parametrize(
    "more",
    [
        'os.remove("/root/model")',
        'lib.SIZE = int(open("/root/size").read()) if os.path.exists("/root/size") else lib.SIZE; '
        'open("/root/size", "w").write(str(lib.SIZE))',
    ],
    ids=["it downloads every time", "it keeps the gold patch's result"],
)
def test_a_download_that_cannot_be_kept_is_an_error(cli, site, more):
    url, asked = site
    task_that_downloads(url, more)
    assert grade(cli, 4) == "error"
    assert asked == ["/model"]
