"""`doctor` weighs what the selection needs against the disk that will hold it."""

import os
import random
import shutil
from pathlib import Path

import pytest

from cooperbench.api import doctor
from cooperbench.report import console
from tests.support import free_port
from tests.support.images import layer, push


@pytest.fixture
def check(cli, registry_host, tiny_task, tmp_path, monkeypatch):
    """Two tasks whose images share a layer, and one with no image. A kB counts as a GB."""
    host, _ = registry_host
    common = layer({"base": random.Random(0).randbytes(10_000)})
    for name in ("big", "bigger", "unlisted"):
        shutil.copytree(tiny_task.path, f"dataset/{name}_task/task1")
    for name, size in (("big", 10_000), ("bigger", 20_000)):
        own = layer({"own": random.Random(size).randbytes(size)})
        push(host, f"akhatua/cooperbench-{name}:task1", [common, own])
    monkeypatch.setattr(doctor, "_UNPACKED_RATIO", doctor._UNPACKED_RATIO * 1e6)
    monkeypatch.setattr(console.out, "_width", 1000)  # so that no path is folded
    os.environ["COOPERBENCH_CACHE"] = str(tmp_path / "cache")

    def run(free_gb, *flags, mirror=host):
        """`free_gb` gives the room in a folder."""
        usage = shutil.disk_usage(".")
        monkeypatch.setattr(
            shutil, "disk_usage", lambda path: usage._replace(free=free_gb(Path(path)) * 10**9)
        )
        ran = cli("doctor", "--registry-mirror", mirror, *flags)
        said = " ".join(ran.out.split())
        return ran.status, int(said.partition("needs about ")[2].split()[0]), said

    return run


def test_the_need_is_the_selections(check, tmp_path):
    status, need, said = check(lambda _: 100, "--backend", "local")
    assert status == 1 and need == pytest.approx(3 * 50 + 2 + 5, abs=5)
    assert f"in {tmp_path}/cache, and 100 GB are free" in said and "Select fewer tasks" in said
    assert "2 sized by the registry, 1 guessed" in said
    status, need, _ = check(lambda _: 100, "--backend", "local", "-r", "big_task")
    assert status == 0 and need == pytest.approx(3 * 20 + 5, abs=3)


def test_what_is_built_needs_no_more_and_a_silent_registry_is_named(check, cli):
    host = ("--env", "host", "-r", "big_task")
    assert check(lambda _: 6, *host)[:2] == (1, 7)
    assert cli("env", "build", *host).status == 0
    status, need, said = check(lambda _: 6, *host)
    assert (status, need) == (0, 5) and "1 built already" in said
    _, _, said = check(lambda _: 99, mirror=f"127.0.0.1:{free_port()}")
    assert "3 guessed" in said and "Cannot pull" in said


def test_under_docker_it_is_the_engines_disk(engine, check):
    def in_engine(path):
        return path.is_relative_to(engine.folder)

    status, need, said = check(lambda path: 100 if in_engine(path) else 999)
    assert status == 1 and need == pytest.approx(3 * 40 + 2 + 5, abs=5)
    assert f"in {engine.folder}/data, and 100 GB are free" in said
    assert check(lambda path: 999 if in_engine(path) else 3)[0] == 0
