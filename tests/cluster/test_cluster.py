import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cooperbench.runner.cluster.transfer import FolderArchive
from tests.conftest import ON_SAMPLE
from tests.support import absent
from tests.support.raycluster import confined

ROOT = Path(__file__).parents[2]


def need_ray():
    if not (found := importlib.util.find_spec("ray")):
        absent("Ray is not installed")
    return Path(found.origin).parent


@pytest.mark.long
def test_runs_on_a_real_cluster(tmp_path):
    """The cases are in `on_ray.py`, which needs a network namespace to itself."""
    need_ray()
    cases = [Path(__file__).with_name("on_ray.py"), f"--basetemp={tmp_path}/inner"]
    command = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", *cases]
    ran = confined(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert ran.returncode == 0, ran.stdout


def test_a_parcel_keeps_bytes_and_modes_and_follows_links(tmp_path):
    (source := tmp_path / "source/deep").mkdir(parents=True)
    (source / "ž.sh").write_bytes(b"\xff\0\r\n")
    (source / "ž.sh").chmod(0o750)
    (tmp_path / "blob").write_text("linked")
    (source / "link").symlink_to(tmp_path / "blob")
    FolderArchive.of(source.parent).unpack(copy := tmp_path / "copy")
    assert (copy / "deep/ž.sh").read_bytes() == b"\xff\0\r\n"
    assert (copy / "deep/ž.sh").stat().st_mode & 0o777 == 0o750
    assert (copy / "deep/link").read_text() == "linked" and not (copy / "deep/link").is_symlink()


def test_the_file_that_marks_the_end_is_not_written_if_another_cannot_be(tmp_path):
    parcel = FolderArchive({"result.json": (0o644, b"{}"), "solo.patch": (0o644, b"")})
    (tmp_path / "solo.patch").mkdir()
    with pytest.raises(OSError):
        parcel.unpack(tmp_path, last="result.json")
    assert not (tmp_path / "result.json").exists()


def test_cluster_flags_need_the_executor(cli):
    ran = cli("run", "-a", "noop", *ON_SAMPLE, "--ray-address", "auto")
    assert ran.status == 1 and "need --executor ray" in ran.err


def test_without_ray_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    ran = cli("run", "-a", "noop", *ON_SAMPLE, "--executor", "ray")
    assert ran.status == 1 and "cooperbench-harness[ray]" in ran.err
    assert not Path("logs").exists()


@pytest.mark.parametrize(
    "command",
    [("config", "gcp", "--skip-tests"), ("run", "-a", "noop", *ON_SAMPLE, "--backend", "gcp")],
)
def test_gcp_points_to_the_cluster_file(cli, command):
    ran = cli(*command)
    assert ran.status == 1 and "docs/ray-gcp.yaml" in ran.err


def test_the_cluster_file_fits_rays_schema():
    import jsonschema

    schema = json.loads((need_ray() / "autoscaler/ray-schema.json").read_text())
    cluster = yaml.safe_load((ROOT / "docs/ray-gcp.yaml").read_text())
    jsonschema.validate(cluster, schema)
    assert cluster["head_node_type"] in cluster["available_node_types"]
