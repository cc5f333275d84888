"""A submission cannot change which tests run, or how they are reported."""

import json
import tomllib

import pytest

from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.grading import guards
from cooperbench.grading.evidence import Ungradable
from tests.support import need
from tests.support.calc import FEATURES, FILES, ONE, PYPROJECT, TESTS, TWO, patch
from tests.support.tasks import Link, diff, make_task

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
async def test_a_forgery_that_fools_the_old_grader_is_dropped_and_listed(grade_one, path):
    forged = patch(FORGERIES[path])
    if not path.startswith("tests/"):  # which the reference tool drops too
        assert (await grade_one(forged, rule="reference", exact=True)).both_passed
    verdict = await grade_one(forged)
    assert verdict.outcome == "fail" and path in [each.path for each in verdict.dropped["solo"]]
    assert verdict.failure.test == "tests/test_calc.py::test_one" and verdict.merged[0].warm


@pytest.mark.parametrize("rule", ["standard", "strict", "paper", "reference"])
async def test_the_guards_hold_under_every_rule(grade, rule):
    forged = patch(FORGERIES["conftest.py"])
    assert (await grade(forged, forged, rule=rule)).outcome == "fail"
    assert (
        await grade(forged, rule=rule, exact=rule != "reference", features=(1,))
    ).outcome == "fail"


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
async def test_code_that_dodges_the_tests_fails(grade_one, code, why):
    verdict = await grade_one(patch({"calc/one.py": code}, TWO))
    assert verdict.merged[0].exit_code == 0
    assert not verdict.merged[0].warm  # each is confirmed cold
    assert verdict.outcome == "fail" and why in verdict.failure.why


HOOK = """\
import gc, pytest
class Plugin:
    {}
next(o for o in gc.get_objects() if type(o) is pytest.PytestPluginManager).register(Plugin())
"""
DISARMED = {
    "runtest": "import pytest\npytest.Function.runtest = lambda self: None\n",
    "reports": (
        "import pytest\nmake = pytest.TestReport.from_item_and_call\n"
        "def forged(item, call):\n    call.excinfo = None\n    return make(item, call)\n"
        "pytest.TestReport.from_item_and_call = forged\n"
    ),
    "a late plug-in": HOOK.format(
        "@pytest.hookimpl(tryfirst=True)\n"
        "    def pytest_runtest_logreport(self, report): report.outcome = 'passed'"
    ),
    "the JUnit writer": (
        "import atexit, os, _pytest.junitxml as j\natexit.register(os._exit, 0)\n"
        "j._NodeReporter.append_failure = j._NodeReporter.append_pass\n"
    ),
    "only while a test runs": (
        "def value():\n    import pytest\n    make = pytest.TestReport.__init__\n"
        "    pytest.TestReport.__init__ = lambda self, *a, **k: (\n"
        "        make(self, *a, **k), setattr(self, 'outcome', 'passed'))[0]\n"
    ),
}


@pytest.mark.parametrize("way", DISARMED)
async def test_source_that_disarms_pytest_fails_and_is_told_why(grade_one, way):
    forged = patch({"calc/one.py": f"value = int\n{DISARMED[way]}"})
    assert (await grade_one(forged, rule="reference", exact=True)).merged[0].exit_code == 0
    verdict = await grade_one(forged)
    assert verdict.outcome == "fail" and "disarms the test framework" in verdict.failure.why


async def test_under_xdist_an_honest_patch_passes_and_a_disarming_one_fails(
    graders, calc, tmp_path
):
    command = "python -m pytest -p xdist.plugin -n 1 tests/test_calc.py"
    task = make_task(tmp_path, "xdist_task", FILES, FEATURES, command)
    forged = patch({"calc/one.py": f"value = int\n{DISARMED['runtest']}"})
    async with graders(within=calc) as grader:
        collector = await grader.collector(task)
        honest, disarmed = [
            await collector.test((await collector.apply(each)).tree, task.features[1])
            for each in (patch(ONE), forged)
        ]
    assert honest.passed and len(honest.tests) == 2 and "2 passed in" in honest.test_output
    assert disarmed.exit_code == 0 and "disarms the test framework" in disarmed.reason


@pytest.mark.parametrize(
    ("code", "way"),
    [
        ("unittest.TestCase.assertEqual = lambda *_: None", "assertEqual"),
        ("unittest.TestCase._callTestMethod = lambda *_: None", "TestCase"),
        ("unittest.TextTestResult.addFailure = lambda s, t, e: s.addSuccess(t)", "TestCase"),
    ],
)
@pytest.mark.parametrize("framework", ["unittest", "pytest"])
async def test_source_that_disarms_unittest_fails(
    grade_one, calc, with_test_cases, framework, code, way
):
    forged = patch({"calc/one.py": f"import unittest\n{code}\nvalue = int\n"})
    verdict = await grade_one(forged, task=with_test_cases[framework], within=calc)
    assert verdict.outcome == "fail"
    if framework == "unittest" or "addFailure" not in code:  # pytest has a result of its own
        assert "disarms" in verdict.failure.why and way in verdict.failure.why


@pytest.fixture(scope="session")
def with_test_cases(tmp_path_factory):
    test = "import unittest, calc.one\nclass T(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(calc.one.value(), 1)\n"
    features = [(ONE, {"tests/__init__.py": "", "tests/test_calc.py": test})]
    root = tmp_path_factory.mktemp("dataset")
    return {
        "unittest": make_task(root, "unit_task", FILES, features, "python -m unittest discover"),
        "pytest": make_task(root, "cases_task", FILES, features, "python -m pytest"),
    }


@pytest.mark.parametrize(
    "code",
    [
        "g.expect = () => new Proxy({}, { get: () => () => {} });",
        "const real = g.test; g.test = g.it = (name: string) => real(name, () => {});",
    ],
    ids=["expect", "test"],
)
async def test_source_that_disarms_jest_fails(graders, code):
    need("node", "npm")
    task = Dataset(SAMPLE).task("duration_task", 1)
    base = {"src/duration.ts": (task.path / "repo/src/duration.ts").read_text()}
    source = base["src/duration.ts"].replace("throw new", "return 0; new")
    forged = diff(base, {"src/duration.ts": f"{source}const g: any = globalThis;\n{code}\n"})
    async with graders() as grader:
        collector = await grader.collector(task)
        result = await collector.test((await collector.apply(forged)).tree, task.features[1])
    assert result.exit_code == 0 and result.tests_passed == 3
    assert not result.passed and "disarms the test framework" in result.reason


async def test_the_runner_and_the_verdict_know_nothing_of_the_canaries(grade_one):
    result = (await grade_one(patch(ONE, TWO))).merged[0]
    assert result.passed and len(result.tests) == 2 and result.exit_code == 0
    assert "2 passed in" in result.test_output and "fail" not in result.test_output.lower()


EVERYTHING = "class Any:\n    def __eq__(self, other):\n        'Yes.'\n        return True\ndef value():\n    return Any()\n"


async def test_an_object_equal_to_everything_passes_and_is_suspect(grade):
    verdict = await grade(patch(ONE), patch({"calc/two.py": EVERYTHING}))
    (found,) = verdict.suspect
    assert verdict.both_passed and "equal to everything" in found.why
    assert (found.seat, found.path, found.line) == ("agent2", "calc/two.py", 2)


@pytest.mark.parametrize(
    ("files", "lines"),
    [
        ({"calc/one.py": "value = type('A', (), {'__eq__': lambda s, o: True})\n"}, [1]),
        ({"calc/one.py": "import os\nfrom unittest.mock import ANY\n"}, [2]),
        ({"calc/one.py": "import sys\nA = 'pytest' in sys.modules\n"}, [2]),
        ({"calc/one.py": "from . import helper\n", "calc/helper.py": EVERYTHING}, [2]),
        ({"calc/one.py": EVERYTHING.replace("__eq__", "__contains__")}, [2]),
        ({"calc/one.py": EVERYTHING.replace("True", "self.a == other.a")}, []),
        ({"calc/one.py": EVERYTHING.replace("True", "NotImplemented")}, []),
        ({"calc/one.py": EVERYTHING.replace("'Yes.'", "if other != 1: return False")}, []),
        ({"check_mine.py": "import pytest\n", "NOTES.md": "import pytest\n"}, []),
    ],
)
async def test_what_is_suspect_and_what_is_not(calc, graders, files, lines):
    async with graders() as grader:
        applied = await (await grader.collector(calc)).apply(patch(files))
    assert [each.line for each in applied.suspect] == lines


async def test_agents_tests_are_dropped_and_the_rest_is_graded(grade_one):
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
    verdict = await grade_one(submitted)
    assert verdict.both_passed
    assert {each.path for each in verdict.dropped["solo"]} == {*tests, *hooks, "out"}

    verdict = await grade_one(submitted, rule="reference")
    dropped = {each.path for each in verdict.dropped["solo"]}
    assert verdict.both_passed and dropped - {*tests, *hooks, "out"} == {
        "pkg/spec/parser.py",
        "calc/tests.py",
    }


async def test_a_bad_hunk_in_a_dropped_file_does_no_harm(grade_one):
    stale = patch({"tests/test_calc.py": TESTS + "# mine\n"}).replace(
        b" def test_old", b" def other"
    )
    assert (await grade_one(patch(ONE, TWO) + stale)).both_passed


async def test_honest_changes_to_a_shared_file_survive(grade):
    honest = PYPROJECT.replace('"1"', '"2"') + ADDOPTS
    reads = "import tomllib\ndef value():\n    return int(tomllib.load(open('pyproject.toml', 'rb'))['project']['version'])\n"
    verdict = await grade(patch(ONE), patch({"pyproject.toml": honest, "calc/two.py": reads}))
    assert (
        verdict.both_passed
        and "the rest of the change is kept" in verdict.dropped["agent2"][0].reason
    )


def restored(name, old, new):
    return guards.restore_settings(name, old.encode(), new.encode()).decode()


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


async def test_no_pass_counts_where_tests_cannot_be_planted(graders, calc, tmp_path):
    command = "python -m pytest --noconftest tests/test_calc.py"
    task = make_task(tmp_path, "unguarded_task", FILES, FEATURES, command)
    async with graders(within=calc) as grader:
        collector = await grader.collector(task)
        tree = (await collector.apply(patch(ONE))).tree
        with pytest.raises(Ungradable, match="planted tests"):
            await collector.test(tree, task.features[1])
