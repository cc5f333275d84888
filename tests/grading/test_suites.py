"""Sealed environments, hangs, and what a suite's run is judged against."""

import os
import zipfile

import pytest

from cooperbench.grading import judging
from cooperbench.grading.evidence import SuiteRun, Ungradable
from cooperbench.records.config import Resources
from tests.sandbox.test_builds import serving
from tests.support import calc as calc_files
from tests.support.tasks import diff, make_task

# A build backend with no needs of its own, so that real pip can use it offline. It "compiles"
# native.c by copying it to an ignored file, as an extension's build would.
BACKEND = """\
import os, shutil, tomllib, zipfile
def build_editable(folder, *_, **__):
    shutil.copy("native.c", "built.py")
    needs = tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]
    with zipfile.ZipFile(f"{folder}/lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lib.pth", os.getcwd())
        head = "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n"
        wheel.writestr("lib-1.dist-info/METADATA", head + "".join(f"Requires-Dist: {n}\\n" for n in needs))
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    return "lib-1-py3-none-any.whl"
"""
PYPROJECT = """\
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "lib"
version = "1"
dependencies = []
"""
FILES = {"backend.py": BACKEND, "pyproject.toml": PYPROJECT, ".gitignore": "built.py\n"}
FILES |= {"native.c": "FAST = 0\n", "plain.py": "A = B = 0\n", "tests/__init__.py": ""}


def asserting(condition):
    body = f"class T(unittest.TestCase):\n    def test_it(self):\n        assert {condition}\n"
    return {"tests/test_it.py": f"import unittest, built, plain\n{body}"}


@pytest.fixture
def index(tmp_path, apart_from_the_machine):
    """A package index, whose newest release of `my-pkg` pip downloads and then finds unfit."""
    (folder := tmp_path / "index/my-pkg").mkdir(parents=True)
    for version, needs in (("1.0", ""), ("2.0", "Requires-Dist: my-pkg<2\n")):
        with zipfile.ZipFile(folder / f"my_pkg-{version}-py3-none-any.whl", "w") as wheel:
            info = f"my_pkg-{version}.dist-info"
            about = f"Metadata-Version: 2.1\nName: My.Pkg\nVersion: {version}\n{needs}"
            wheel.writestr(f"{info}/METADATA", about)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    with serving(folder.parent) as (url, _):
        os.environ["PIP_INDEX_URL"] = url
        yield


@pytest.fixture
def native(tmp_path, index):
    features = [
        ({"plain.py": "A = B = 1\n"}, asserting("plain.A")),
        ({"native.c": "FAST = 1\n"}, asserting("built.FAST")),
    ]
    command = "pip install -e . my-pkg\ntimeout 300 python -m unittest discover -v"
    extra = "ENV PIP_DISABLE_PIP_VERSION_CHECK=1\nRUN pip install -e ."
    return make_task(tmp_path, "native_task", FILES, features, command, extra=extra)


async def test_only_the_wheels_that_pip_installed_are_kept(graders, native):
    async with graders() as grader:
        environment = (await grader.collector(native)).environment
        async with environment.sandbox(Resources()) as sandbox:
            kept = await sandbox.run("ls /opt/cooperbench/wheels")
    assert "my_pkg-2.0-py3-none-any.whl" in (environment.folder / "build.log").read_text()
    assert kept.text.split() == ["my_pkg-1.0-py3-none-any.whl"]


async def test_installs_happen_once_unless_the_patch_needs_them(grade_one, native):
    plain = {"plain.py": "A = B = 1\n"}
    sealed = await grade_one(diff(FILES, plain), task=native)
    assert sealed.both_passed and "Successfully installed" not in sealed.merged[0].test_output

    exact = await grade_one(diff(FILES, plain), task=native, exact=True)
    assert exact.both_passed and "Successfully installed" in exact.merged[0].test_output

    rebuilt = await grade_one(diff(FILES, {"native.c": "FAST = 1\n"}), task=native, features=(2,))
    assert rebuilt.both_passed

    needy = plain | {
        "pyproject.toml": PYPROJECT.replace("dependencies = []", 'dependencies = ["absent"]')
    }
    verdict = await grade_one(diff(FILES, needy), task=native)
    assert verdict.outcome == "error" and "cannot be graded offline" in verdict.error


async def test_a_hang_is_killed_and_fails_with_its_output(grade_one, calc, tmp_path):
    features = [({"a": "echo 1 passed\n"}, {"tests/check.sh": ". ./a\n"})]
    task = make_task(tmp_path, "hang_task", calc_files.FILES, features, "bash tests/check.sh")
    hang = calc_files.patch({"a": "echo so far; sleep 600\n"})
    verdict = await grade_one(hang, task=task, within=calc, timeout=3)
    assert verdict.outcome == "fail" and "killed after 3 s" in verdict.failure.why
    assert "so far" in verdict.merged[0].test_output


def run(exit_code=0, **tests):
    named = {f"f.py::{name.replace('_', '[', 1)}": outcome for name, outcome in tests.items()}
    return SuiteRun(exit_code=exit_code, tests=named, passed=list(tests.values()).count("passed"))


def test_cases_with_random_names_are_matched_by_their_number():
    gold = run(a="passed", b_17="passed", b_18="passed")
    assert judging.judge(1, run(a="passed", b_91="passed", b_92="passed"), gold).passed
    assert not judging.judge(1, run(a="passed", b_91="passed", c="passed"), gold).passed
    assert not judging.judge(
        1, run(a="passed", b_17="skipped", b_91="passed", b_92="passed"), gold
    ).passed


def test_a_runner_that_names_no_test_is_held_to_the_gold_count():
    gold = SuiteRun(exit_code=0, passed=41)
    assert not judging.judge(1, SuiteRun(exit_code=0, passed=1, skipped=40), gold).passed
    assert judging.judge(1, SuiteRun(exit_code=0, passed=41), gold).passed


def test_where_the_gold_patch_fails_too_a_failure_is_an_error():
    broken = run(1, a="failed")
    with pytest.raises(Ungradable, match="its gold patch does not pass here"):
        judging.judge(1, broken, broken)
    assert judging.judge(1, run(a="passed"), broken).passed
