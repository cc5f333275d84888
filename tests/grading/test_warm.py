"""Warm suites: a patch finds the Python that it finds cold, or else the suite runs cold.

COOPERBENCH_WARM_PATCHES sets how many generated patches are graded both ways.
"""

import asyncio
import contextlib
import json
import os
import random
import re
from collections import Counter
from dataclasses import replace

import pytest

from cooperbench.grading import collector as collecting
from cooperbench.grading.submissions import Submission
from cooperbench.grading.warm import OBSERVER, WARM, WarmSuites
from cooperbench.records.config import Resources
from cooperbench.sandbox.protocol import script
from tests.support.tasks import WITH_PYTEST, bring_pytest, diff, make_task, write_files

DEPENDENCY = """\
import os, random, sys, threading, warnings
from time import time
MODE = os.environ.get("DEP_MODE", "default")
THREAD = threading.current_thread().name
FIRST = "other" not in sys.modules
DRAW = random.random()
warnings.warn("dep is old", ImportWarning)
"""
SITE = {
    "dep/__init__.py": DEPENDENCY,
    "dep/sub.py": "",
    "other.py": "",
    # It notes who imported it: only a fork server is process 1.
    "plugin.py": "import os, csv, contextlib\nAHEAD = os.getpid() == 1\nSTATE = []\n"
    "with contextlib.suppress(ImportError):\n    import extra\n",
    "plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1\n",
    "plugin-1.dist-info/RECORD": "plugin.py,,\n",
    "plugin-1.dist-info/entry_points.txt": "[pytest11]\nplugin = plugin\n",
}
FILES = {"lib.py": "", "conftest.py": "import lib\n", "pytest.ini": "[pytest]\n"}
DONE = "\nDONE = True\n"
TESTS = """\
import lib, dep.sub, other, email.parser, xml.dom.minidom, colorsys

def test_it():
    assert lib.DONE

def test_the_dependencies():
    assert (dep.MODE, dep.THREAD, dep.FIRST) == ("default", "MainThread", True)
    assert dep.time() > 1 and colorsys.ONE_THIRD
"""


def task_with(tests, root):
    features = [({"lib.py": DONE}, {"test_lib.py": tests})]
    command = "timeout 300 python -m pytest -s test_lib.py"
    task = make_task(root, "warm_task", FILES, features, command, extra=WITH_PYTEST)
    write_files(bring_pytest(task).path / "site", SITE)
    return task


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    return task_with(TESTS, tmp_path_factory.mktemp("dataset"))


def patch_of(code, files=None):
    return diff(FILES, {"lib.py": code + DONE, **(files or {})})


@pytest.fixture
def suites(task, graders):
    """Gives a function that runs the suite, with some code that runs as `lib` is imported."""

    @contextlib.asynccontextmanager
    async def opened(**options):
        async with graders(**options) as grader:
            collector = await grader.collector(task)
            qualification = await collector.qualify()
            assert not (qualification and qualification.problem)

            async def run(code, files=None):
                tree = (await collector.apply(patch_of(code, files))).tree
                return await collector.run(tree, task.features[1])

            yield run

    return opened


@pytest.fixture
def unread(monkeypatch):
    """As if each patch hid that it looks at its own process, so that it runs warm."""
    monkeypatch.setattr(collecting.warm, "_LOOKS_AT_ITS_PROCESS", re.compile("(?!)"))


LITTER = """\
import contextlib, os, plugin, socket, subprocess, sys
plugin.STATE.append(1)
os.environ["LEFT"] = "1"
for folder in ("/tmp", "/dev/shm", "/opt/site", "/workspace/repo", "/run/cooperbench/warm"):
    open(f"{folder}/left", "w").close()
open(plugin.__file__, "a").write("STATE.append(2)")
with contextlib.suppress(OSError):
    os.utime("/proc/self/exe", (0, 0))
listener = socket.create_server(("127.0.0.1", 7777))
subprocess.Popen(["sleep", "600"], pass_fds=[listener.detach()], start_new_session=True)
"""
LOOK = """\
import sys
modules = {name: sorted(set(vars(each)) - {"__warningregistry__"}) for name, each in sys.modules.items()}
import glob, json, os, plugin, signal, socket, threading, traceback, warnings, zlib
socket.create_server(("127.0.0.1", 7777)).close()
def read(path):
    with open(path) as file:
        return file.read()
status = read("/proc/self/status").splitlines()
streams = sys.__stdin__, sys.__stdout__, sys.__stderr__
print("<<%s>>" % json.dumps({
    "ahead": plugin.AHEAD,
    "order of imports": list(modules),
    "attributes": {name: zlib.crc32(repr(each).encode()) for name, each in modules.items()},
    "finders": [type(each).__name__ for each in sys.meta_path],
    "folders": sorted(sys.path_importer_cache),
    "filters": repr(warnings.filters),
    "stack": [(each.filename, each.name) for each in traceback.extract_stack()],
    "hooks": repr([sys.getprofile(), sys.gettrace(), signal.getsignal(signal.SIGCHLD)]),
    "thread": threading.main_thread().native_id == os.getpid(),
    "leads a group": os.getpgrp() == os.getpid(),
    "streams": [(each.seekable(), each.line_buffering, each.encoding) for each in streams],
    "state": plugin.STATE,
    "files": [each for folder in ("/*", "/*/*", "/run/*/*") for each in glob.glob(f"{folder}/left")],
    "sleeping": [each for each in glob.glob("/proc/*/comm") if read(each) == "sleep\\n"],
    "python": os.stat("/proc/self/exe").st_mtime,
    "variables": {name: value for name, value in os.environ.items() if not name.startswith(("COOPERBENCH_", "_", "SHLVL"))},
    "privileges": [line for line in status if line.startswith(("Cap", "NoNewPrivs", "Umask", "SigIgn", "SigBlk"))],
    "limits": read("/proc/self/limits"),
    "descriptors": len(os.listdir("/proc/self/fd")),
    "start": [sys.argv, sys.orig_argv, sys.path, os.getcwd(), sys.modules["__main__"].__file__, sys.flags],
}))
"""


def told(run):
    assert run.exit_code == 0 and "<<" in run.output, run.output
    return json.loads(re.search("<<(.*)>>", run.output)[1])


async def test_a_suite_cannot_affect_the_next_and_sees_what_a_cold_one_sees(suites, unread):
    async with suites() as run:
        littered, warm = await run(LITTER), await run(LOOK)
    async with suites(cold=True) as run:
        cold = await run(LOOK)
    assert littered.exit_code == 0, littered.output
    assert (littered.warm, warm.warm, cold.warm) == (True, True, False)
    warm, cold = told(warm), told(cold)
    assert (warm.pop("ahead"), cold.pop("ahead")) == (True, False)
    assert warm == cold
    assert warm["state"] == warm["files"] == warm["sleeping"] == []


VENDORED = "import sys; sys.path.insert(0, '/workspace/repo/vendor'); import dep"
BROKEN = "raise ImportError('broken')\n"
# Each ends the process as it is freed, and is held by a class that the server loaded.
LAST_OBJECTS = [
    "last = type('Last', (), {'__d' 'el__': leave})()",
    "last = type('Stream', (io.BytesIO,), {'close': leave})()",
    "def waits(leave=leave):\n    try:\n        yield\n    finally:\n        leave()\n"
    "next(last := waits())",
    "last = lambda: 0\nctypes.pythonapi.Py_IncRef(ctypes.py_object(weakref.ref(last, leave)))",
]
AT_SHUTDOWN = [
    "import ctypes, io, json, os, weakref\nleave = lambda *_, end=os._exit: end(3)\n"
    f"{each}\njson.JSONDecoder.last = last; del last"
    for each in LAST_OBJECTS
]


async def test_what_fails_cold_fails_warm(suites):
    async with suites() as run:
        runs = await asyncio.gather(
            run("import xml; xml.dom.minidom.Document()"),  # the tests import it, but later
            run(VENDORED, {"vendor/dep.py": BROKEN}),
            run("import os; os.environ['DEP_MODE'] = 'fast'"),
        )
        at_shutdown = await asyncio.gather(*map(run, AT_SHUTDOWN))
    assert [each.exit_code for each in runs] == [4, 4, 1] and runs[2].warm
    assert [(each.exit_code, each.warm) for each in at_shutdown] == [(3, True)] * 4


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("", {"requirements.txt": "\n"}),
        ("import plugin; plugin.extra", {"extra.py": ""}),
        ("import gc; assert not gc.get_freeze_count()", None),
        ("import ast; ast.parse = lambda *a, parse=ast.parse, **k: parse(*a, **k)", None),
        ("import atexit, os; atexit.register(os._exit, 0)", None),
    ],
)
async def test_what_could_tell_the_difference_runs_cold(suites, code, files):
    async with suites() as run:
        done = await run(code, files)
    assert (done.exit_code, done.warm) == (0, False)


@pytest.mark.parametrize("option", ["cold", "exact"])
async def test_an_option_turns_it_off(suites, option):
    async with suites(**{option: True}) as run:
        assert not (await run(f"# {option}")).warm


async def test_a_warm_hang_is_not_waited_out_cold_as_well(suites, monkeypatch):
    async with suites() as run:
        monkeypatch.setattr(
            collecting.warm, "replace", lambda suite, **new: replace(suite, **new, timeout=1)
        )
        hung = await run("import time; time.sleep(600)")
    assert hung.timed_out and hung.warm


async def test_an_idle_server_stops_and_the_next_suite_starts_another(suites, monkeypatch):
    servers, start = [], WarmSuites._start

    async def noted(*arguments):
        servers.append(await start(*arguments))
        return servers[-1]

    async with suites() as run:
        monkeypatch.setattr(WarmSuites, "_start", noted)
        monkeypatch.setattr(collecting.warm, "_IDLE_SECONDS", 0.01)
        assert (await run("# before a pause")).warm
        await servers[0].wait()
        assert (await run("# after it")).warm and len(servers) == 2


async def test_a_failure_of_the_warm_machinery_is_a_cold_run(suites, unread, monkeypatch):
    lose_the_answer = "import os, plugin; plugin.AHEAD and os.kill(os.getppid(), 9)"
    fork = WarmSuites._sandbox

    @contextlib.asynccontextmanager
    async def lose_the_server(warm, environment):
        async with fork(warm, environment) as sandbox:
            warm._server.kill()
            yield sandbox

    async with suites() as run:
        runs = [await run(lose_the_answer), await run("# still warm")]
        monkeypatch.setattr(WarmSuites, "_sandbox", lose_the_server)
        runs += [await run("# lost"), await run("# and from then on")]
    assert [each.exit_code for each in runs] == [0] * 4
    assert [each.warm for each in runs] == [False, True, False, False]


@pytest.mark.parametrize(
    ("answer", "seen"),
    [
        ("printf 4; sleep 1.1; printf '2\\n'", "42 warm"),  # as a busy machine may deliver it
        ("printf 0", "1 "),
        (":", "1 "),
    ],
)
async def test_only_a_whole_answer_counts_however_late(shop_environment, answer, seen):
    server = f"""cd {WARM}; mkdir -p ../reports; mkfifo call answer; exec 7<>call 8<>answer
        bash call.sh 7>&- 8>&- &
        read -r -u 7; {{ {answer}; }} >&8; exec 8>&-
        wait $!; printf '%s ' $?; cat ../reports/warm 2>/dev/null"""
    async with shop_environment.sandbox(Resources()) as sandbox:
        await sandbox.write({f"{WARM}/call.sh": script("warm_call.sh").encode()})
        assert (await sandbox.run(server, timeout=60)).text == seen


async def test_a_caller_has_its_own_streams_while_it_calls(shop_environment):
    """The fork takes over those streams at once. A full pipe holds the caller in that moment."""
    look = f"""cd {WARM}; mkfifo call answer; exec 8<>call
        dd if=/dev/zero of=call bs=4096 oflag=nonblock 2>/dev/null
        bash call.sh >out 8>&- &
        until [[ -e /proc/$!/fd/9 ]]; do sleep 0.01; done
        sleep 0.3; readlink /proc/$!/fd/1"""
    async with shop_environment.sandbox(Resources()) as sandbox:
        await sandbox.write({f"{WARM}/call.sh": script("warm_call.sh").encode()})
        assert (await sandbox.run(look, timeout=60)).text == f"{WARM}/out\n"


UNSHAREABLE = {
    "import lib": "imports lib from the repository",
    "import os; os.path.exists('.env')": "reads /workspace/repo/.env",
    "open('/opt/log', 'w').close()": "changes files or starts a process (open /opt/log)",
    "FILE = open(__file__)": "keeps a file open",
    "import mmap; MEMORY = mmap.mmap(-1, 1)": "shares memory",
    "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()": "starts a thread",
    "import random; random.seed(1)": "sets up random numbers",
}


async def test_a_start_that_forks_cannot_share_is_found(task, graders):
    files = {f"/opt/site/odd{n}.py": code.encode() for n, code in enumerate(UNSHAREABLE)}
    async with graders() as grader:
        environment = (await grader.collector(task)).environment
        async with environment.sandbox(Resources()) as sandbox:
            await sandbox.write(files | OBSERVER)
            for n, problem in enumerate(UNSHAREABLE.values()):
                await sandbox.run(f"python {WARM}/observer.py true -m pytest -p odd{n}")
                observed = json.loads(await sandbox.read(f"{WARM}/observed", 1 << 20))
                assert observed["problem"] == problem


async def test_an_environment_whose_runs_disagree_stays_cold(graders, tmp_path, monkeypatch):
    test = "def test_cold():\n    import plugin\n    assert not plugin.AHEAD\n"
    task = task_with(f"{TESTS}\n{test}", tmp_path)
    monkeypatch.setattr(collecting, "_COLD_SUITES_FOR_A_FEATURE", 0)
    monkeypatch.setattr(collecting, "_LEAST_COLD_SUITES", 1)  # so the first suite qualifies it
    async with graders() as grader:
        collector = await grader.collector(task)
        run = await collector.run((await collector.apply(b"")).tree, task.features[1])
        monkeypatch.setattr(collecting.warm, "qualify", None)
        problem = (await collector.qualify()).problem
    assert run.tests["test_lib.py::test_cold"] == "passed" and not run.warm
    assert problem == "Feature 1, on the base: test_lib.py::test_cold failed warm, and passed cold."


# Some are loaded by pytest, some by the plug-in, some by the tests, and some only by a fork server.
MODULES = (
    *("dep", "dep.sub", "other", "csv", "colorsys", "ctypes", "ctypes.util", "json.decoder"),
    *("resource", "pkgutil", "email.parser", "xml.dom.minidom", "logging.handlers", "pluggy"),
)


def imports(rng):
    name = rng.choice(MODULES)
    return rng.choice(
        [
            f"import {name}",
            f"import {name.partition('.')[0]}; {name}",
            f"import importlib, {name}; importlib.reload({name})",
            f"assert {name!r} {rng.choice(['in', 'not in'])} sys.modules",
            f"assert list(sys.modules).index('csv') % 2 == {rng.randrange(2)}",
            "import ctypes; assert ctypes.CDLL(None).abs(-1) == 1",
        ]
    ), {}


def changes_the_path(rng):
    name = rng.choice(MODULES).partition(".")[0]
    copy = {f"vendor/{name}.py": rng.choice([BROKEN, ""])}
    return rng.choice(
        [
            (f"sys.path.insert(0, '/workspace/repo/vendor'); import {name}", copy),
            ("sys.path.insert(0, '/workspace/repo/vendor')", copy),
            (f"sys.path.append('/workspace/repo/vendor'); import {name}", copy),
            ("sys.path[:] = [each for each in sys.path if each != '/opt/site']", {}),
            (f"sys.modules[{name!r}] = None", {}),
            (
                f"class Hook:\n    def find_spec(name, *_):\n        assert name != {name!r}\n"
                "sys.meta_path.insert(0, Hook)",
                {},
            ),
            ("", {"extra.py": rng.choice(["raise ValueError\n", ""])}),
        ]
    )


def sets_a_variable(rng):
    name = rng.choice(["DEP_MODE", "DEP_MODE", "TZ", "PYTHONPATH", "PYTEST_ADDOPTS"])
    value = rng.choice(["default", "fast"])
    return rng.choice(
        [
            f"os.environ[{name!r}] = {value!r}",
            f"os.environ.setdefault({name!r}, {value!r}); import dep; del os.environ[{name!r}]",
            f"import dep; os.environ[{name!r}] = {value!r}",
            "assert os.environ['PYTHONPATH'] == '/opt/site'",
        ]
    ), {}


def starts_a_thread(rng):
    name = rng.choice(MODULES)
    last = f"lambda: (threading.main_thread().join(), {rng.choice(['0', 'os._exit(5)'])})"
    return rng.choice(
        [
            f"t = threading.Thread(target=__import__, args=[{name!r}]); t.start(); t.join()",
            "threading.Thread(target=threading.Event().wait, daemon=True).start()",
            f"threading.Thread(target={last}).start()",
            "import concurrent.futures as f; POOL = f.ThreadPoolExecutor(); POOL.submit(int).result()",
            "import multiprocessing as m; p = m.Process(target=int); p.start(); p.join()",
            "assert threading.active_count() == 1",
        ]
    ), {}


def changes_python(rng):
    return rng.choice(
        [
            "import time; real, time.time = time.time, int; import dep; time.time = real",
            "import warnings; warnings.simplefilter('error'); import dep",
            "import random; random.seed(1); import dep; assert dep.DRAW == random.Random(1).random()",
            "import ast; del ast.parse",
            "os.setsid()",
            f"sys.setrecursionlimit({rng.choice([120, 5000])})",
            f"assert hash('{rng.random()}') % 2",
            rng.choice(AT_SHUTDOWN),
        ]
    ), {}


def generated_patch(seed):
    rng = random.Random(seed)
    kinds = [imports, changes_the_path, sets_a_variable, starts_a_thread]
    # Each has one of those, and most have something else beside it.
    chosen = [kinds[seed % 4], *rng.choices([*kinds, changes_python], k=rng.randrange(3))]
    rng.shuffle(chosen)
    parts = [kind(rng) for kind in chosen]
    code = "\n".join([f"import os, sys, threading  # {seed}", *(code for code, _ in parts)])
    return patch_of(code, {name: text for _, files in parts for name, text in files.items()})


async def test_generated_patches_get_the_same_verdict_by_default_and_cold(task, graders):
    patches = list(map(generated_patch, range(int(os.environ.get("COOPERBENCH_WARM_PATCHES", 8)))))
    results = []
    for cold in (False, True):
        async with graders(cold=cold) as grader:
            await (await grader.collector(task)).qualify()
            grading = (grader.grade(task.pair([1]), [Submission(each)], None) for each in patches)
            results.append(await asyncio.gather(*grading))

    def seen(verdict):
        return verdict.outcome, [(each.exit_code, each.tests) for each in verdict.merged]

    def ran_warm(verdict):
        return any(each.warm for each in verdict.merged)  # an error has no results

    counts = Counter((each.outcome, ran_warm(each)) for each in results[0])
    print("By outcome, and whether it ran warm:", counts)
    pairs = zip(patches, *results, strict=True)
    assert [patch.decode() for patch, warm, cold in pairs if seen(warm) != seen(cold)] == []
    assert not any(map(ran_warm, results[1]))
    assert counts["pass", True] and counts["fail", True]
    assert counts["pass", True] + counts["fail", True] >= len(patches) / 2
