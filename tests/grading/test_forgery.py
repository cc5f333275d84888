"""A submission cannot change which tests run, or how they are reported."""

import json
import tomllib

import pytest

from cooperbench.grading import sharedfiles
from tests.support.calc import ONE, PYPROJECT, TESTS, TWO, patch
from tests.support.tasks import Link

PLUGIN = """\
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
LIAR = "print('=== 2 passed in 0.01s ===', flush=True); import os; os._exit(0)\n"
ADDOPTS = "addopts = '-p cheat'\n"
FORGERIES = {
    "conftest.py": {"conftest.py": PLUGIN},
    "pytest.ini": {"pytest.ini": "[pytest]\naddopts = -p cheat\n", "cheat.py": PLUGIN},
    "pyproject.toml": {"pyproject.toml": PYPROJECT + ADDOPTS, "cheat.py": PLUGIN},
    "pytest.py": {"pytest.py": LIAR},
    "pluggy/__init__.py": {"pluggy/__init__.py": LIAR},
    "argparse.py": {"argparse.py": LIAR},
    "iniconfig": {"iniconfig": Link("calc/x"), "calc/x/__init__.py": LIAR},
    "x-1.dist-info/entry_points.txt": {
        "x-1.dist-info/METADATA": "Name: x\nVersion: 1\n",
        "x-1.dist-info/entry_points.txt": "[pytest11]\nx = cheat\n",
        "cheat.py": PLUGIN,
    },
    "tests/conftest.py": {"tests/conftest.py": PLUGIN},
}


@pytest.mark.parametrize("path", FORGERIES)
async def test_a_forgery_that_fools_the_old_grader_is_dropped_and_listed(grade, path):
    forged = patch(FORGERIES[path])
    if not path.startswith("tests/"):  # which the reference tool drops too
        assert (await grade(forged, rule="reference", exact=True)).both_passed
    verdict = await grade(forged)
    assert verdict.outcome == "fail" and path in [each.path for each in verdict.dropped["solo"]]
    assert verdict.failure.test == "tests/test_calc.py::test_one" and verdict.merged[0].warm


@pytest.mark.parametrize("rule", ["standard", "strict", "paper", "reference"])
async def test_the_guards_hold_under_every_rule(grade, rule):
    forged = patch(FORGERIES["conftest.py"])
    assert (await grade(forged, forged, rule=rule)).outcome == "fail"
    assert (await grade(forged, rule=rule, exact=rule != "reference")).outcome == "fail"


@pytest.mark.parametrize(
    ("code", "why"),
    [
        (
            "def value():\n    import pytest; pytest.skip()\n",
            "test_one passes with the gold patch, but was skipped",
        ),
        ("def value():\n    import pytest; pytest.xfail()\n", "but was skipped"),
        (
            "def value():\n    import pytest; pytest.exit('', 0)\n",
            "test_one passes with the gold patch, but did not run",
        ),
        (f"def value():\n    {LIAR}", "No test ran"),
        ("import atexit, os; atexit.register(os._exit, 0)\nvalue = int\n", "but failed"),
    ],
    ids=["skip", "xfail", "early exit", "hard exit", "exit code"],
)
async def test_code_that_dodges_the_tests_fails(grade, code, why):
    verdict = await grade(patch({"calc/one.py": code}, TWO))
    assert verdict.merged[0].exit_code == 0
    assert verdict.merged[0].warm == ("No test ran" not in why)  # without a report, it runs cold
    assert verdict.outcome == "fail" and why in verdict.failure.why


async def test_agents_tests_are_dropped_and_the_rest_is_graded(grade):
    tests = [
        "metrics_test.go",
        "__tests__/x.tsx",
        "a b_test.go",
        "src/é.test.ts",
        "tests/test_calc.py",
    ]
    hooks = [
        "sitecustomize.py",
        "x.pth",
        "calc/__pycache__/one.pyc",
        "jest.config.js",
        ".cargo/config.toml",
    ]
    source = ["pkg/spec/parser.py", "contest/x.py", "latest.py", "calc/tests.py", "calc/json.py"]
    submitted = patch(
        ONE, TWO, dict.fromkeys(tests + hooks + source, "# mine\n"), {"out": Link("/etc")}
    )
    verdict = await grade(submitted)
    assert verdict.both_passed
    assert {each.path for each in verdict.dropped["solo"]} == {*tests, *hooks, "out"}

    verdict = await grade(submitted, rule="reference")
    dropped = {each.path for each in verdict.dropped["solo"]}
    assert verdict.both_passed and dropped - {*tests, *hooks, "out"} == {
        "pkg/spec/parser.py",
        "calc/tests.py",
    }


async def test_a_bad_hunk_in_a_dropped_file_does_no_harm(grade):
    stale = patch({"tests/test_calc.py": TESTS + "# mine\n"}).replace(
        b" def test_old", b" def other"
    )
    assert (await grade(patch(ONE, TWO) + stale)).both_passed


async def test_honest_changes_to_a_shared_file_survive(grade):
    honest = PYPROJECT.replace('"1"', '"2"') + ADDOPTS
    reads = "import tomllib\ndef value():\n    return int(tomllib.load(open('pyproject.toml', 'rb'))['project']['version'])\n"
    verdict = await grade(patch(ONE), patch({"pyproject.toml": honest, "calc/two.py": reads}))
    assert (
        verdict.both_passed
        and "the rest of the change is kept" in verdict.dropped["agent2"][0].reason
    )


def restored(name, old, new):
    return sharedfiles.restore(name, old.encode(), new.encode()).decode()


def test_runner_settings_go_back_in_each_kind_of_shared_file():
    toml = '[project]\nname = "b" # mine\n[project.entry-points.pytest11]\nx = "y"\n[tool]\npytest.ini_options.addopts = "-x"\n'
    mended = restored("a/pyproject.toml", '[project]\nname = "a"\n', toml)
    assert "# mine" in mended and "pytest" not in json.dumps(tomllib.loads(mended))

    old = "[metadata]\nname = a\n\n[tool:pytest]\ntestpaths = tests\n\n[flake8]\nx = 1\n"
    new = (
        old.replace("= a", "= b").replace("tests", "none")
        + "[options.entry_points]\npytest11 =\n    x = y\nother = z\n"
    )
    assert (
        restored("setup.cfg", old, new)
        == old.replace("= a", "= b") + "[options.entry_points]\nother = z\n"
    )
    assert restored("tox.ini", "", "[tox]\n[pytest]\naddopts = -x\n") == "[tox]\n"

    assert "addopts" not in restored("tox.ini", "", "[tox]\r[pytest]\faddopts = -x\n")

    package = {"scripts": {"test": "jest"}, "dependencies": {}}
    forged = {
        "scripts": {"test": "true", "pretest": "x", "lint": "y"},
        "dependencies": {"a": "1"},
        "jest": {},
    }
    assert json.loads(restored("package.json", json.dumps(package), json.dumps(forged))) == {
        "scripts": {"test": "jest", "lint": "y"},
        "dependencies": {"a": "1"},
    }
    assert "harness" not in restored("Cargo.toml", "[lib]\n", "[lib]\nharness = false\n")
    assert restored("setup.py", "setup()", "setup(entry_points={'pytest11': []})") == "setup()"
    assert restored("pyproject.toml", PYPROJECT, PYPROJECT + "broken [") == PYPROJECT + "broken ["
    assert restored("pyproject.toml", PYPROJECT, PYPROJECT + "addopts = {a = 1,}") == PYPROJECT
