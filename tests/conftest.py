import fcntl
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest

from cooperbench.cli.main import main
from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.grading import reruns
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.run import RunSpec
from cooperbench.runner.runtime import Runtime
from tests.support.drill import start_run
from tests.support.modelserver import ModelServer
from tests.support.programs import Provider
from tests.support.services import Engine, Redis

pytest_plugins = ["tests.support.fast"]
_ACCOUNTS = ("ANTHROPIC", "OPENAI", "CLAUDE", "GEMINI", "VERTEX", "GOOGLE", "AWS", "HF_TOKEN")

# Under nohup, or in the background, these are ignored, and each program that a test starts would too.
for _number in (signal.SIGHUP, signal.SIGQUIT):
    signal.signal(_number, signal.SIG_DFL)

gc.set_threshold(50_000)  # as the command does


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes a minute, so it starts first and not last")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (not item.get_closest_marker("long"), not _needs_a_daemon(item)))


def _needs_a_daemon(item):
    """Each worker would start its own fork server and engine. Side by side, these share one."""
    on_docker = "site" in item.fixturenames and "[docker" in item.name
    return on_docker or not {"fork_server", "engine"}.isdisjoint(item.fixturenames)


def pytest_collection_finish():
    gc.freeze()  # what is imported by now stays, so no collection need look at it


def pytest_unconfigure():
    gc.freeze()  # or pytest and Python each collect for seconds, as the process ends


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all workers share, so that each environment is built once."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(autouse=True)
def apart_from_the_machine(shared, tmp_path, monkeypatch):
    """No test sees the user's keys, cache, container engine or working folder."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(_ACCOUNTS):
            del os.environ[name]
    os.environ |= {
        # Google's and AWS's libraries would look in the home folder, and at a metadata address.
        "CLOUDSDK_CONFIG": str(tmp_path / "gcloud"),
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "COOPERBENCH_CACHE": str(shared / "cache"),
        "LANGUAGE": "C",  # or argparse looks for translations
        "COOPERBENCH_ENGINE": "docker",
        "DOCKER_HOST": f"unix://{tmp_path}/none.sock",
        "DOCKER_CONFIG": str(tmp_path / "docker"),
    }
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)


@dataclass
class Ran:
    status: int
    out: str
    err: str


_ONE_VALUE = {
    flag: name
    for name, option in RunSpec.options().items()
    if not option.repeatable and RunSpec.model_fields[name].annotation is not bool
    for flag in (option.short, f"--{name.replace('_', '-')}")
}


def overridden(args):
    """Lets a test override a flag of a shared list. The command itself refuses a second value."""
    args, places = [str(arg) for arg in args], {}
    for place, arg in enumerate(args[: args.index("--") if "--" in args else None]):
        if arg in _ONE_VALUE and (args[0], arg) != ("fork", "--model"):
            if (earlier := places.get(_ONE_VALUE[arg])) is not None:
                args[earlier] = args[earlier + 1] = None
            places[_ONE_VALUE[arg]] = place
    return [arg for arg in args if arg is not None]


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    def run(*args):
        capsys.readouterr()
        try:
            status = main(overridden(args))
        except SystemExit as ended:
            status = ended.code
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Start the command as a process of its own, which can be signalled."""
    started = []

    def start(*args, prefix=()):
        command = [*prefix, sys.executable, "-m", "cooperbench", *overridden(args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def fork_server():
    """A test that calls `start_run` or `drill` asks for this, for the order of the tests."""


@pytest.fixture
def background(tmp_path, fork_server):
    """As `spawn`, for `run`, without the seconds of imports. What it prints goes to `said.txt`."""
    started = []

    def start(*args):
        started.append(start_run(overridden(args)[1:], tmp_path / "said.txt"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


@pytest.fixture
def demo(cli, shared):
    """What `cooperbench demo` printed, with a copy of its `logs`. It runs once for all workers."""
    with open(shared / "demo.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (said := shared / "demo.json").exists():
            said.write_text(json.dumps(vars(cli("demo"))))
            shutil.copytree("logs", shared / "demo")
        else:
            shutil.copytree(shared / "demo", "logs")
    ran = Ran(**json.loads(said.read_text()))
    assert ran.status == 0, ran.err
    return ran


ON_SAMPLE = ("--dataset-dir", SAMPLE, "-r", "shop_task", "--backend", "local")


@pytest.fixture
def play(cli, server, tmp_path):
    """Play one episode of the sample with the built-in agent, and give its folder."""

    def run(*flags, features="1,3", status=0, **scripts):
        if scripts:
            server.play(**scripts)
        setting = "solo" if "solo" in scripts else "coop"
        run.last = cli(
            *("run", "-n", "r", *ON_SAMPLE, "-f", features, "--setting", setting),
            *server.flags,
            *flags,
        )
        assert run.last.status == status, run.last.err
        return next(iter(RunDir(tmp_path / "logs/r").episodes()), None)

    return run


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def redis_server():
    running = Redis().start()
    yield running
    running.kill()


@pytest.fixture(scope="session")
def session_engine():
    running = Engine().start()
    yield running
    running.remove()


@pytest.fixture
def engine(session_engine, apart_from_the_machine):
    os.environ["DOCKER_HOST"] = session_engine.host
    return session_engine


@pytest.fixture
def one_attempt(monkeypatch):
    """Where suites are steady, a failure needs no confirming. test_reruns.py tests that."""
    monkeypatch.setattr(reruns, "_GOLD_RUNS", 1)
    monkeypatch.setattr(reruns, "_ATTEMPTS", 1)


@pytest.fixture
def shop():
    return Dataset(SAMPLE).task("shop_task", 1)


@pytest.fixture
async def shop_environment(shop):
    async with Runtime(SAMPLE, backend="local").environments(print) as environments:
        yield await environments.get(shop)
