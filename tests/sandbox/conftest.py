import importlib.util
import os

import pytest

from cooperbench.core.files import cache_dir
from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Recipe
from tests.support import absent, images, need
from tests.support.services import registry
from tests.support.tasks import make_task

FILES = {"lib.sh": "one() { echo 1; }\n", ".gitignore": "*.log\n"}


@pytest.fixture(scope="session")
def busybox():
    return images.busybox_layer()


@pytest.fixture(scope="session")
def registry_host(tmp_path_factory, busybox):
    with registry(storage := tmp_path_factory.mktemp("registry")) as host:
        images.push(host, "library/tiny:1", [busybox])
        yield host, storage


@pytest.fixture(scope="session")
def tiny_task(tmp_path_factory):
    """A task that needs only a shell, so that any image can run it."""
    features = [
        (
            {f"{name}.sh": f"{name}() {{ echo {name}; }}\n"},
            {"tests/check.sh": f". ./{name}.sh; {name}\n"},
        )
        for name in ("two", "three")
    ]
    command = 'bash -e tests/check.sh && echo "1 passed"'
    return make_task(
        tmp_path_factory.mktemp("dataset"), "tiny_task", FILES, features, command, base="tiny:1"
    )


@pytest.fixture(scope="session")
def tiny_in_engine(session_engine, busybox):
    session_engine.docker("import", "-", "tiny:1", input=busybox)


@pytest.fixture
def modal_stand_in(shared, monkeypatch):
    need("nsenter", "pivot_root", "ip")
    if not importlib.util.find_spec("modal"):
        absent("Modal's SDK is not installed")
    from tests.support.modalstandin import StandIn

    monkeypatch.setattr("cooperbench.sandbox.modal.modal", stand_in := StandIn(shared / "modal"))
    return stand_in


# Set to a public image that has bash and git. The tests then use, and bill, a real Modal account.
LIVE_MODAL = os.environ.get("COOPERBENCH_LIVE_MODAL")
BACKENDS = ["local on the host", "local on an image", "docker", "modal stand-in"]


@pytest.fixture(params=BACKENDS + ["modal live"] * bool(LIVE_MODAL))
def site(request, tiny_task):
    """Every backend, on each kind of image that it takes."""
    folder = tiny_task.path.parent.parent
    if request.param == "docker":
        request.getfixturevalue("engine")
        request.getfixturevalue("tiny_in_engine")
        # Each worker has an engine of its own, and so needs a cache of its own.
        cache = cache_dir() / os.environ.get("PYTEST_XDIST_WORKER", "only")
        return Runtime(
            folder, backend="docker", recipe=Recipe("dockerfile"), retries=0, cache=cache
        )
    if request.param == "modal live":
        return Runtime(
            folder, backend="modal", recipe=Recipe("dockerfile", None, {"tiny:1": LIVE_MODAL})
        )
    if request.param == "modal stand-in":
        request.getfixturevalue("modal_stand_in")
        host, _ = request.getfixturevalue("registry_host")
        return Runtime(folder, backend="modal", recipe=Recipe("dockerfile", host), retries=0)
    if request.param == "local on an image":
        host, _ = request.getfixturevalue("registry_host")
        return Runtime(folder, backend="local", recipe=Recipe("dockerfile", host), retries=0)
    return Runtime(folder, backend="local", recipe=Recipe("host"), retries=0)


@pytest.fixture
async def environment(site, tiny_task):
    async with site.environments(print) as environments:
        yield await environments.get(tiny_task)


@pytest.fixture
async def sandbox(environment):
    async with environment.sandbox(Resources()) as opened:
        yield opened
