"""Warm suites: what is imported ahead, what they share, and when they run cold."""

import contextlib
import json
import re

import pytest

from cooperbench.grading import collector as collecting
from cooperbench.records.config import Resources
from cooperbench.sandbox.forkserver import WARM
from cooperbench.sandbox.protocol import script
from tests.support.tasks import WITH_PYTEST, bring_pytest, diff, make_task, write_files

# Each notes who imported it: only a fork server is process 1.
AHEAD = "import os\nAHEAD = os.getpid() == 1\n"
PACKAGES = {
    "plain": "STATE = []\n",
    "plugin": "",
    "tries_an_extra": "try:\n    import extra\nexcept ImportError:\n    extra = None\n",
    "imports_the_repository": "try:\n    import lib\nexcept BaseException:\n    pass\n",
    "imports_one_that_does": "import imports_the_repository\n",
    "reads_the_repository": "open('/workspace/repo/lib.py').close()\n",
    "keeps_a_file_open": "FILE = open(__file__)\n",
    "shares_memory": "import mmap\nMEMORY = mmap.mmap(-1, 1)\n",
    "starts_a_thread": "import threading as t\nt.Thread(target=t.Event().wait, daemon=True).start()\n",
}
FILES = {"lib.py": "def work():\n    pass\n", "pytest.ini": "[pytest]\nfilterwarnings = error\n"}
TESTS = f"import lib, {', '.join(PACKAGES)}\n\ndef test_it():\n    assert lib.work()\n"


def task_with(tests, root):
    features = [({"lib.py": "def work():\n    return 1\n"}, {"test_lib.py": tests})]
    command = "timeout 300 python -m pytest -s test_lib.py"
    task = make_task(root, "warm_task", FILES, features, command, extra=WITH_PYTEST)
    site = {f"{name}.py": AHEAD + code for name, code in PACKAGES.items()}
    site["plugin-1.dist-info/METADATA"] = "Name: plugin\nVersion: 1\n"
    site["plugin-1.dist-info/RECORD"] = "plugin.py,,\n"
    site["plugin-1.dist-info/entry_points.txt"] = "[pytest11]\nplugin = plugin\n"
    write_files(bring_pytest(task).path / "site", site)
    return task


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    return task_with(TESTS, tmp_path_factory.mktemp("dataset"))


@pytest.fixture
def suites(task, graders):
    """Gives a function that runs the suite, with some code as the body of `lib.work`."""

    @contextlib.asynccontextmanager
    async def opened(**options):
        async with graders(**options) as grader:
            collector = await grader.collector(task)
            qualification = await collector.qualify()
            assert not (qualification and qualification.problem)

            async def run(code, files=None, repeat=0):
                body = "".join(f"    {line}\n" for line in [*code.splitlines(), "return 1"])
                patch = diff(FILES, {"lib.py": f"def work():\n{body}", **(files or {})})
                tree = (await collector.apply(patch)).tree
                return await collector.run(tree, task.features[1], repeat)

            yield run

    return opened


def told(run):
    assert run.exit_code == 0, run.output
    return json.loads(re.search("<<(.*)>>", run.output)[1])


async def test_only_what_is_apart_from_the_repository_is_imported_ahead(suites):
    ask = f"import sys, json; print('<<%s>>' % json.dumps([n for n in {list(PACKAGES)} if sys.modules[n].AHEAD]))"
    async with suites() as run:
        first = await run(ask)
    assert first.warm and told(first) == ["plain", "plugin", "tries_an_extra"]


LITTER = """\
import contextlib, os, plain, socket, subprocess, sys
plain.STATE.append(1)
os.environ["LEFT"] = "1"
for folder in ("/tmp", "/dev/shm", "/opt/site", "/workspace/repo", "/run/cooperbench/warm"):
    open(f"{folder}/left", "w").close()
open(plain.__file__, "a").write("STATE.append(2)")
with contextlib.suppress(OSError):
    os.utime("/proc/self/exe", (0, 0))
listener = socket.create_server(("127.0.0.1", 7777))
subprocess.Popen(["sleep", "600"], pass_fds=[listener.detach()], start_new_session=True).returncode = 0
"""
LOOK = """\
import glob, json, os, plain, resource, socket, sys
socket.create_server(("127.0.0.1", 7777)).close()
def read(path):
    with open(path) as file:
        return file.read()
status = read("/proc/self/status").splitlines()
print("<<%s>>" % json.dumps({
    "state": plain.STATE,
    "files": [each for folder in ("/*", "/*/*", "/run/*/*") for each in glob.glob(f"{folder}/left")],
    "sleeping": [each for each in glob.glob("/proc/*/comm") if read(each) == "sleep\\n"],
    "python": os.stat("/proc/self/exe").st_mtime,
    "variables": {name: value for name, value in os.environ.items() if not name.startswith(("COOPERBENCH_", "_", "SHLVL"))},
    "privileges": [line for line in status if line.startswith(("Cap", "NoNewPrivs", "Umask", "SigIgn", "SigBlk"))],
    "limits": read("/proc/self/limits"),
    "descriptors": len(os.listdir("/proc/self/fd")),
    "start": [sys.argv, sys.path, os.getcwd(), sys.modules["__main__"].__file__],
}))
"""


async def test_a_suite_cannot_affect_the_next_and_sees_what_a_cold_one_sees(suites):
    async with suites() as run:
        littered = await run("import warnings; warnings.simplefilter('ignore')\n" + LITTER)
        warm, cold = await run(LOOK), await run(LOOK, repeat=1)
    assert littered.exit_code == 0, littered.output
    assert (littered.warm, warm.warm, cold.warm) == (True, True, False)
    assert told(warm) == told(cold)
    assert told(warm)["state"] == told(warm)["files"] == told(warm)["sleeping"] == []


async def test_a_caller_has_its_own_streams_while_it_calls(shop_environment):
    """The fork takes over those streams at once. A full pipe holds the caller in that moment."""
    look = f"""cd {WARM}; echo $$ >server; mkfifo calls; exec 8<>calls
        dd if=/dev/zero of=calls bs=4096 oflag=nonblock 2>/dev/null
        bash call.sh >out 8>&- &
        until [[ -e /proc/$!/fd/9 ]]; do sleep 0.01; done
        sleep 0.3; readlink /proc/$!/fd/1"""
    async with shop_environment.sandbox(Resources()) as sandbox:
        await sandbox.write({f"{WARM}/call.sh": script("warm_call.sh").encode()})
        assert (await sandbox.run(look, timeout=60)).text == f"{WARM}/out\n"


async def test_what_could_change_an_import_runs_cold(suites):
    async with suites() as run:
        assert (await run("pass")).warm
        assert not (await run("pass", {"requirements.txt": "\n"})).warm
        tried = await run("import tries_an_extra; assert tries_an_extra.extra", {"extra.py": ""})
        assert tried.exit_code == 0 and not tried.warm
    for option in ("cold", "exact"):
        async with suites(**{option: True}) as run:
            assert not (await run("pass")).warm


async def test_an_environment_whose_runs_disagree_stays_cold(graders, tmp_path, monkeypatch):
    task = task_with(f"{TESTS}\ndef test_cold():\n    assert not plain.AHEAD\n", tmp_path)
    monkeypatch.setattr(collecting, "_COLD_SUITES_FOR_A_FEATURE", 0)
    monkeypatch.setattr(collecting, "_LEAST_COLD_SUITES", 1)  # so the first suite qualifies it
    async with graders() as grader:
        collector = await grader.collector(task)
        run = await collector.run((await collector.apply(b"")).tree, task.features[1])
        monkeypatch.setattr(collecting.warm, "qualify", None)
        problem = (await collector.qualify()).problem
    assert run.tests["test_lib.py::test_cold"] == "passed" and not run.warm
    assert problem == "Feature 1, on the base: test_lib.py::test_cold failed warm, and passed cold."
