"""Images from a real registry on loopback, with and without an engine."""

import asyncio
import contextlib
import email.utils
import os
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from cooperbench.core.errors import Fault, InputError
from cooperbench.records.rundir import RunDir
from cooperbench.sandbox.docker import DockerBackend
from cooperbench.sandbox.environments.environment import Recipe
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import NoSuchImage
from cooperbench.sandbox.registry import unpack_layer
from tests.support import free_port
from tests.support.images import MACHINE, layer, push
from tests.support.services import registry
from tests.support.tasks import git


def listing(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


async def test_whiteouts_and_links(registry_host, tmp_path):
    host, _ = registry_host
    lower = {
        "a/gone": b"1",
        "a/kept": b"2",
        "b/old": b"3",
        "b/sub/old": b"4",
        "c/x": b"5",
        "d": b"6",
    }
    lower |= {
        "real/": None,
        "lib": ("link", "/real"),
        "real/one": b"7",
        "two": ("hard", "real/one"),
    }
    upper = {"a/.wh.gone": b"", "b/sub/new": b"8", "b/.wh..wh..opq": b"", "c": b"9", "d/": None}
    upper |= {"d/y": b"10", "lib/through": b"11", "real/one": b"12"}
    digest = push(host, "layered:1", [layer(lower), layer(upper)], env=["A=b=c"])
    said = []
    image = await LocalBackend(tmp_path).pull(f"{host}/layered:1", said.append)
    root = Path(image.layers[0], "root")
    assert listing(root) == [
        "a/kept",
        "b/sub/new",
        "c",
        "d/y",
        "lib",
        "real/one",
        "real/through",
        "two",
    ]
    assert (root / "two").read_text() == "7" and (root / "real/one").read_text() == "12"
    assert image.identity == f"layered@{digest}" and image.env["A"] == "b=c" and len(said) == 2

    push(host, "layered:1", [layer({"other": b""})])
    assert await LocalBackend(tmp_path).pull(f"{host}/layered:1", said.append) == image


def test_no_layer_writes_outside_its_folder(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").write_text("mine")
    entries = {"../escape": b"1", "abs": ("link", str(outside)), "abs/precious": b"2"}
    entries |= {"up": ("link", "../outside"), "up/.wh.precious": b"", ".wh...": b""}
    entries |= {"file": ("link", str(outside / "precious")), "./file": b"3"}
    (tmp_path / "layer").write_bytes(layer(entries))
    (tmp_path / "root").mkdir()
    unpack_layer(tmp_path / "layer", tmp_path / "root")
    assert sorted(os.listdir(tmp_path)) == ["layer", "outside", "root"]
    assert listing(outside) == ["precious"] and (outside / "precious").read_text() == "mine"


@pytest.fixture(params=["local", "docker"])
async def puller(request, registry_host, tmp_path):
    """A backend, and the registry's name where that backend can reach it."""
    host, storage = registry_host
    if request.param == "local":
        yield LocalBackend(tmp_path), host
        return
    engine = request.getfixturevalue("engine")
    await (backend := DockerBackend(tmp_path)).check()
    with registry(storage, prefix=engine.inside) as inner:
        yield backend, inner


async def test_an_image_for_another_processor_says_so(puller, registry_host):
    backend, host = puller
    content = [layer({"bin/true": b"\x7fELF for another machine"})]
    push(registry_host[0], "foreign:one", content, processors=["s390x"])
    push(registry_host[0], "foreign:many", content, processors=["s390x", "ppc64le"], index=True)
    digest = push(
        registry_host[0], "foreign:ours", content, processors=["s390x", MACHINE], index=True
    )
    for tag in ("one", "many"):
        with pytest.raises(InputError, match=f"is built for .* this machine is {MACHINE}"):
            await backend.pull(f"{host}/foreign:{tag}", print)
    assert (await backend.pull(f"{host}/foreign:ours", print)).identity == f"foreign@{digest}"


async def test_a_missing_image_differs_from_a_missing_registry(puller):
    backend, host = puller
    with pytest.raises(NoSuchImage):
        await backend.pull(f"{host}/nothing:1", print)
    with pytest.raises(Fault, match="Cannot pull"):
        await backend.pull(f"127.0.0.1:{free_port()}/nothing:1", print)


async def test_a_registry_that_hands_out_tokens_as_docker_hub_does(registry_host, tmp_path):
    inner, _ = registry_host

    class Gate(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] == "Bearer ticket" and "/tiny/" in self.path
            body = b'{"token": "ticket"}' if self.path.startswith("/token") else b""
            self.send_response(200 if body else 307 if known else 401)
            self.send_header("Location", f"http://{inner}{self.path}")
            self.send_header("Www-Authenticate", f'Bearer realm="http://{gate}/token",service="s"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        gate = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            image = await LocalBackend(tmp_path).pull(f"{gate}/library/tiny:1", print)
            with pytest.raises(NoSuchImage):
                await LocalBackend(tmp_path).pull(f"{gate}/library/other:1", print)
        finally:
            server.shutdown()
    assert Path(image.layers[0], "root/bin/bash").exists()


@contextlib.contextmanager
def busy_gate(inner, refusals):
    """A registry with a token server. `refusals` holds the first answers to each kind of path."""

    class Gate(BaseHTTPRequestHandler):
        def do_GET(self):
            body = b'{"token": "ticket"}' if self.path.startswith("/token") else b""
            status, wait = 200 if body else 307 if self.headers["Authorization"] else 401, None
            for kind, answers in refusals.items():
                if kind in self.path and answers and status != 401:
                    status, wait = answers.pop(0)
            self.send_response(status)
            if wait:
                self.send_header("Retry-After", wait)
            self.send_header("Location", f"http://{inner}{self.path}")
            self.send_header("Www-Authenticate", f'Bearer realm="http://{gate}/token",service="s"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        gate = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield gate
        finally:
            server.shutdown()


@pytest.fixture
def waits(monkeypatch):
    """The seconds for which a pull waited. None of them really pass."""
    noted = []
    event = type("Event", (threading.Event,), {"wait": lambda _, seconds: noted.append(seconds)})
    monkeypatch.setattr("cooperbench.sandbox.registry.threading", SimpleNamespace(Event=event))
    return noted


async def test_a_busy_registry_or_token_server_is_waited_for(registry_host, tmp_path, waits):
    push(registry_host[0], "busy:1", [layer({"file": b"whole"})])
    in_an_hour = email.utils.formatdate(time.time() + 3600, usegmt=True)
    refusals = {
        "/token": [(503, None), (503, "soon")],
        "/manifests/": [(429, "90"), (429, in_an_hour)],
        "/blobs/": [(502, None)],
    }
    said = []
    with busy_gate(registry_host[0], refusals) as gate:
        image = await LocalBackend(tmp_path).pull(f"{gate}/busy:1", said.append)
    assert Path(image.layers[0], "root/file").read_text() == "whole"
    assert waits == [1, 2, 90, pytest.approx(3600, abs=600), 1]
    assert "answers 429 Too Many Requests, so waiting 90 s" in said[2]


@pytest.mark.parametrize(("kind", "status"), [("/token", 503), ("/manifests/", 429)])
async def test_a_registry_that_stays_busy_is_a_fault(registry_host, tmp_path, waits, kind, status):
    with (
        busy_gate(registry_host[0], {kind: [(status, None)] * 99}) as gate,
        pytest.raises(Fault, match=f"answers {status}"),
    ):
        await LocalBackend(tmp_path).pull(f"{gate}/library/tiny:1", print)
    assert sum(waits) == 120


async def test_a_cancelled_pull_stops_waiting(registry_host, tmp_path):
    """Otherwise its thread would keep the process alive after Ctrl-C."""
    with busy_gate(registry_host[0], {"/manifests/": [(429, "90")]}) as gate:
        loop = asyncio.get_running_loop()
        pull = LocalBackend(tmp_path).pull(
            f"{gate}/library/tiny:1", lambda _: loop.call_soon_threadsafe(pulling.cancel)
        )
        await asyncio.wait([pulling := asyncio.create_task(pull)])
        await asyncio.wait_for(loop.shutdown_default_executor(), 60)
    assert pulling.cancelled()


async def test_an_engine_tries_a_busy_registry_again(engine, tmp_path, monkeypatch):
    monkeypatch.setattr("cooperbench.sandbox.docker.BUSY_PAUSES", (0, 0))
    busy = """if True:
        import http.server as http
        class Busy(http.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if self.path == "/v2/" else 429)
                self.end_headers()
            do_HEAD = do_GET
        server = http.HTTPServer(("127.0.0.1", 0), Busy)
        print(server.server_port, flush=True)
        server.serve_forever()
    """
    await (backend := DockerBackend(tmp_path)).check()
    said, command = [], [*engine.inside, sys.executable, "-c", busy]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            with pytest.raises(Fault, match="Cannot pull") as refused:
                await backend.pull(f"127.0.0.1:{int(server.stdout.readline())}/a:1", said.append)
        finally:
            server.kill()
    assert sum("so waiting" in line for line in said) == 2, refused.value


async def test_zstd_layers_are_read(registry_host, tmp_path):
    files = {"a": os.urandom(20_000), "b/c": b"last"}
    push(registry_host[0], "zstd:1", [layer(files)], zstd=True)
    image = await LocalBackend(tmp_path).pull(f"{registry_host[0]}/zstd:1", print)
    assert {name: Path(image.layers[0], "root", name).read_bytes() for name in files} == files


async def test_a_build_without_root_may_name_other_users(
    registry_host, busybox, tmp_path, monkeypatch
):
    """As package managers do. Root builds as an ordinary user would if it is taken for one."""
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    users = {"etc/passwd": b"root:x:0:0::/:/bin/sh\n_apt:x:42:42::/:/bin/sh\n"}
    users |= {"etc/group": b"root:x:0:\n_apt:x:42:\n", "etc/apt/apt.conf.d/": None}
    push(registry_host[0], "users:1", [busybox, layer(users)])
    backend = LocalBackend(tmp_path)
    image = await backend.pull(f"{registry_host[0]}/users:1", print)
    step = "chown 42:42 /tmp && chown -h 7 /bin/sh && start-stop-daemon -S -c _apt -x /bin/bash"
    async with backend.workshop(image, {}, tmp_path) as workshop:
        done = await workshop.run(["sh", "-c", f"{step} && cat /etc/apt/apt.conf.d/*"], image.env)
    assert not done.stderr and done.stdout.endswith(b'APT::Sandbox::User "root";\n')


async def test_a_damaged_layer_is_refused(registry_host, tmp_path):
    host, storage = registry_host
    before = set(storage.rglob("data"))
    push(host, "damaged:1", [layer({"unique": os.urandom(5000)})])
    blob = max(set(storage.rglob("data")) - before, key=lambda path: path.stat().st_size)
    blob.write_bytes(bytes(blob.stat().st_size))
    with pytest.raises(Fault, match="arrived damaged"):
        await LocalBackend(tmp_path).pull(f"{host}/damaged:1", print)


def test_a_published_image_is_used_by_its_official_name(
    cli, registry_host, busybox, tiny_task, tmp_path
):
    host, _ = registry_host
    for name in ("pub_task", "unpublished_task"):
        shutil.copytree(tiny_task.path, f"dataset/{name}/task1")
    repo = shutil.copytree(tiny_task.path / "repo", tmp_path / "repo")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "base"]):
        git(repo, *command)
    files = {f"workspace/repo/{name}": (repo / name).read_bytes() for name in listing(repo)}
    digest = push(
        host,
        "akhatua/cooperbench-pub:task1",
        [busybox, layer(files | {"workspace/repo/.git/refs/": None})],
    )

    ran = cli("run", "-n", "r", "-a", "oracle", "--registry-mirror", host)
    assert "100.0% (2 of 2)" in ran.out and "Using the local backend" in ran.err
    published, built = (
        episode.evaluation().provenance for episode in RunDir(Path("logs/r")).episodes()
    )
    assert (published.env, published.image) == ("published", f"akhatua/cooperbench-pub@{digest}")
    assert built.env == "dockerfile" and "so its Dockerfile is used" in ran.err


def test_a_mirror_stands_in_for_docker_hub_alone():
    recipe = Recipe(registry_mirror="https://mirror.example/hub/")
    assert recipe.locate("python:3.11-slim") == "mirror.example/hub/library/python:3.11-slim"
    assert recipe.locate("someone/image") == "mirror.example/hub/someone/image:latest"
    assert recipe.locate("other.example/image:1") == "other.example/image:1"
