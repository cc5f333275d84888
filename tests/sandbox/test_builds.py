"""Builds that do not rot: dated packages, retries with a cause, and images that cannot be used."""

import contextlib
import functools
import itertools
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cooperbench.core.errors import Fault, InputError
from cooperbench.dataset.tasks import Task
from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.build import host_access
from cooperbench.sandbox.environments.dockerfile import Instruction
from cooperbench.sandbox.environments.environment import OFFICIAL_DAY, Recipe
from cooperbench.sandbox.local import LocalBackend
from tests.support.images import layer, push
from tests.support.tasks import make_task

FEATURES = [({name: "x"}, {f"tests/{name}": "x"}) for name in "ab"]


def task_in(root, extra="", base="scratch"):
    return make_task(root, "own_task", {"f": "1"}, FEATURES, "true", base=base, extra=extra)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A='$HOME'", "$HOME"),
        (r"A=\$HOME", "$HOME"),
        (r'A="\$HOME $HOME"', "$HOME /a b"),
        ("A=\"it's $HOME\"'${HOME}'", "it's /a b${HOME}"),
        ("A=${HOME}/x:${NONE:-d}$NONE", "/a b/x:d"),
        (r"A=x\ y", "x y"),
        ('A=""', ""),
        ("A  the $HOME", "the /a b"),
    ],
)
def test_env_is_quoted_as_in_docker(text, value):
    assert Instruction("ENV", text, "here").assignments({"HOME": "/a b"}) == {"A": value}


def test_an_open_quote_names_its_line():
    with pytest.raises(InputError, match="here: No closing"):
        Instruction("ENV", "A='x", "here").assignments({})


def test_the_certificates_are_copied_beside_the_build(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "company.pem").write_text("ours")
    os.environ["SSL_CERT_FILE"] = str(tmp_path / "company.pem")
    mounts, env = host_access({}, tmp_path / "build")
    copy = mounts[env["PIP_CERT"]]
    assert copy.parent == tmp_path / "build" and copy.read_text() == "ours"


def test_only_the_official_dataset_has_a_day_by_default(tmp_path):
    path = task_in(tmp_path).path
    assert Recipe().day_for(Task.load(path)) is None
    (tmp_path / "gold_conflict_report.json").touch()
    assert Recipe().day_for(Task.load(path)) == OFFICIAL_DAY
    assert Recipe(as_of="latest").day_for(Task.load(path)) is None
    assert Recipe(as_of="2025-03-01").day_for(Task.load(path)) == "2025-03-01"
    (path / "source.json").touch()
    assert Recipe().day_for(Task.load(path)) is None


async def test_the_day_reaches_the_build_and_the_versions_are_recorded(tmp_path):
    extra = (
        "RUN echo $PIP_UPLOADED_PRIOR_TO $UV_EXCLUDE_NEWER $npm_config_before >/seen\n"
        "RUN cd /opt/venv/lib/*/site-packages && mkdir a-1.dist-info && "
        "printf 'Name: a\\nVersion: 1.2\\n' >a-1.dist-info/METADATA"
    )
    task = task_in(tmp_path, extra, "python:3-slim")
    runtime = Runtime(backend="local", recipe=Recipe("host", as_of="2025-03-01"))
    async with runtime.environments(print) as environments:
        environment = await environments.get(task)
        async with environment.sandbox(Resources()) as sandbox:
            assert (await sandbox.run("cat /seen")).text.split() == ["2025-03-01T23:59:59Z"] * 3
    assert environment.provenance.packages_as_of == "2025-03-01"
    assert environment.provenance.packages == {"pypi:a": "1.2"}


@contextlib.contextmanager
def serving(folder):
    """A folder's address on loopback, and the paths that were asked for."""
    asked = []

    class Files(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Files, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(("cause", "tries"), [("no such package", 1), ("Connection reset", 3)])
async def test_a_build_is_tried_again_only_for_a_cause_that_may_pass(tmp_path, cause, tries):
    said = []
    runtime = Runtime(backend="local", recipe=Recipe("host"), retries=2)
    async with runtime.environments(said.append) as environments:
        with pytest.raises(Fault, match=cause):
            await environments.get(task_in(tmp_path, f"RUN echo {cause}; false"))
    assert sum("again" in line for line in said) == tries - 1


def test_a_task_that_cannot_be_built_is_not_checked(cli):
    task_in("dataset", "RUN false")
    ran = cli("validate", "--env", "host")
    assert ran.status == 1 and "0 of 0 tasks have defects" in ran.out
    assert "Tasks not checked: 1." in ran.out
    assert "nor a day" in cli("validate", "--as-of", "January").err


async def test_an_image_for_another_processor_gives_way_to_the_dockerfile(registry_host, tiny_task):
    host, _ = registry_host
    shutil.copytree(tiny_task.path, "dataset/arm_task/task1")
    task = type(tiny_task).load(Path("dataset/arm_task/task1").resolve())
    push(host, task.image, [layer({"bin/true": b"foreign"})], processors=["s390x"])
    runtime = Runtime(backend="local", recipe=Recipe(registry_mirror=host))
    async with runtime.environments(print) as environments:
        provenance = (await environments.get(task)).provenance
    assert provenance.env == "dockerfile" and "is built for s390x" in provenance.fallback


async def test_a_pull_outlasts_its_token_and_keeps_its_layers(registry_host, tmp_path):
    inner, _ = registry_host
    push(inner, "slow:1", [layer({name: os.urandom(9)}) for name in "abc"])
    tickets, valid, blobs = itertools.count(), set(), []

    class Gate(BaseHTTPRequestHandler):
        """A token serves one request, and the first try at the last layer breaks."""

        def do_GET(self):
            status, body = 401, b""
            if self.path.startswith("/token"):
                valid.add(f"Bearer {(ticket := next(tickets))}")
                status, body = 200, b'{"token": "%d"}' % ticket
            elif self.headers["Authorization"] in valid:
                valid.clear()
                blobs.append(self.path)
                status = 400 if len(blobs) == 5 else 307
            self.send_response(status)
            self.send_header("Location", f"http://{inner}{self.path}")
            self.send_header("Www-Authenticate", f'Bearer realm="http://{gate}/token",service="s"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    said = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        gate = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            with pytest.raises(Fault, match="400"):
                await LocalBackend(tmp_path).pull(f"{gate}/slow:1", print)
            image = await LocalBackend(tmp_path).pull(f"{gate}/slow:1", said.append)
        finally:
            server.shutdown()
    assert len(said) == 1 and "layer 3 of 3" in said[0]
    assert sorted(os.listdir(Path(image.layers[0], "root"))) == ["a", "b", "c"]
