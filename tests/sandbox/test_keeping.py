"""What a build must keep: its files while an engine is down, its proxy, and the tests hidden."""

import os
import shutil

import pytest

from cooperbench.core.errors import Fault, InputError
from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.docker import DockerBackend
from cooperbench.sandbox.environments.dockerfile import Dockerfile
from cooperbench.sandbox.environments.environment import Recipe
from cooperbench.sandbox.protocol import Image
from tests.support.tasks import make_task


async def test_an_engine_that_is_down_has_not_lost_the_image(tmp_path):
    os.environ["COOPERBENCH_ENGINE"] = shutil.which("false")
    with pytest.raises(Fault, match="version failed"):
        await DockerBackend(tmp_path).has(Image(identity="a", layers=["a"]))


async def test_an_argument_without_a_value_takes_the_hosts(tmp_path):
    os.environ["PIP_DEFAULT_TIMEOUT"] = "77"
    extra = "ARG PIP_DEFAULT_TIMEOUT\nRUN echo $PIP_DEFAULT_TIMEOUT >/seen"
    features = [({"a": "x"}, {"tests/a": "x"})]
    task = make_task(
        tmp_path, "own_task", {"f": "1"}, features, "true", base="scratch", extra=extra
    )
    async with (
        Runtime(backend="local", recipe=Recipe("host")).environments(print) as environments,
        (await environments.get(task)).sandbox(Resources()) as sandbox,
    ):
        assert await sandbox.read("/seen", 10) == b"77\n"


def test_a_copy_cannot_reach_the_tests_by_another_path(tmp_path):
    for name in ("repo", "feature1"):
        (tmp_path / name).mkdir()
    (tmp_path / "Dockerfile").write_text("FROM a\nCOPY repo/../feature1 /x\n")
    with pytest.raises(InputError, match="would show agents the tests"):
        Dockerfile.read(tmp_path / "Dockerfile").checksum()
