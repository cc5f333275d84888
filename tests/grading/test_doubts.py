"""A fail needs evidence against the patch, and a test that cannot pass here decides nothing."""

import json
import shutil

import pytest

from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.dataset.tasks import Task
from cooperbench.grading import judging, suites
from cooperbench.grading.evidence import SuiteRun, Ungradable
from cooperbench.grading.submissions import Submission
from tests.conftest import ON_SAMPLE
from tests.grading.test_reruns import FEATURE, HANG, decided, ran, steady
from tests.support import need
from tests.support.calc import ONE, TWO, patch
from tests.support.tasks import diff, make_task

BAD_ENDING = steady(False).model_copy(update={"exit_code": 2})
LATE = ran(a=False, b=False, c=False).model_copy(
    update={"details": dict.fromkeys("abc", "TimeoutError: no server")}
)
DOUBTS = {
    "every test passed, and the runner did not": BAD_ENDING,
    "the runner died": SuiteRun(exit_code=137),
    "nothing can be read": SuiteRun(exit_code=0),
    "a test is missing": ran(a=True, b=True),
    "the machine was short of something": ran(a=False, b=False, c=False).model_copy(
        update={"starved": True}
    ),
    "its tests were late": LATE,
    "a time-out": HANG,
}


def in_turn(*runs):
    """The last run repeats."""
    left = list(runs)
    return lambda alone: left.pop(0) if left[1:] else left[0]


@pytest.mark.parametrize("doubt", DOUBTS)
async def test_a_doubt_is_run_again_and_fails_only_while_the_gold_patch_works(doubt):
    run = DOUBTS[doubt]
    assert (await decided(in_turn(run, steady(False)), steady))[0].passed
    with pytest.raises(Ungradable, match="the gold patch fails now"):
        await decided(in_turn(run), in_turn(steady(False), run))
    if run is BAD_ENDING:
        with pytest.raises(Ungradable, match="every test passed"):
            await decided(in_turn(run), steady)
    else:
        result, calls = await decided(in_turn(run), steady)
        assert not result.passed and calls == {"patch": 2, "gold": 2}


def test_an_undecided_test_hides_no_sign_of_load():
    run = LATE.model_copy(update={"tests": LATE.tests | {"downloads": "failed"}})
    gold = ran(a=True, b=True, c=True, downloads=False)
    assert not judging.is_doubtful(run, gold)
    assert judging.is_doubtful(run, gold.model_copy(update={"undecided": ["downloads"]}))


def test_a_test_that_has_passed_once_is_not_undecided():
    marked = ran(a=True, b=False).model_copy(update={"undecided": ["b"]})
    assert judging.required(FEATURE, [marked]).undecided == ["b"]
    assert not judging.passes(marked, judging.required(FEATURE, [marked, ran(a=True, b=True)]))


async def test_output_that_is_too_long_to_read_is_no_fail():
    with pytest.raises(Ungradable, match="more output than is read"):
        await decided(in_turn(SuiteRun(exit_code=0, cut=True)), steady)


async def test_a_doubt_is_never_stored(grade_one, monkeypatch):
    submitted, real = patch(ONE, TWO, {"calc/doubted.py": ""}), suites.run_suite

    async def ending_badly(suite, *rest):
        run = await real(suite, *rest)
        return run.model_copy(update={"exit_code": 2}) if b"doubted" in suite.patch else run

    monkeypatch.setattr(suites, "run_suite", ending_badly)
    assert "every test passed" in (await grade_one(submitted)).error
    monkeypatch.setattr(suites, "run_suite", real)
    assert (await grade_one(submitted)).both_passed


async def test_a_doubt_that_was_settled_is_not_run_again(grade_one, monkeypatch):
    dying = patch({"calc/one.py": "import os\nos._exit(3)\n"})
    assert "exited with code 3" in (await grade_one(dying)).failure.why
    monkeypatch.setattr(suites, "run_suite", None)
    assert "exited with code 3" in (await grade_one(dying)).failure.why


def test_eval_redoes_the_verdicts_of_an_older_grader(cli, tmp_path):
    cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "-a", "oracle")
    (file,) = tmp_path.glob("logs/r/**/eval.json")
    old = json.loads(file.read_text()) | {"both_passed": False}
    del old["grader"]
    file.write_text(json.dumps(old))
    assert cli("eval", "-n", "r", *ON_SAMPLE).status == 0
    assert json.loads(file.read_text())["both_passed"]


FILES = {
    "lib.py": "A = 0\nOLD = 1\n",
    "tests/__init__.py": "",
    "tests/test_old.py": (
        "import socket, unittest, lib\nclass T(unittest.TestCase):\n"
        "    def test_downloads(self):\n        socket.create_connection(('127.0.0.1', 9))\n"
        "    def test_old(self):\n        assert lib.OLD\n"
    ),
}
GOLD = {"lib.py": "A = 1\nOLD = 1\n"}


@pytest.fixture(scope="session")
def downloading(tmp_path_factory):
    """An older test needs a server in every suite. Features 3 to 5 cannot be graded without it."""
    old = FILES["tests/test_old.py"]

    def adding(line):
        return {"tests/test_old.py": f"{old}    def test_new(self):\n        {line}\n"}

    features = [
        *[(GOLD, adding("assert lib.A"))] * 2,
        (GOLD, adding("assert lib.A; self.test_downloads()")),
        (GOLD, {"tests/test_old.py": old.replace("9))", "9)); assert lib.A")}),
        ({"lib.py": "A = 1\nOLD = 0\n"}, adding("assert lib.A")),
    ]
    root = tmp_path_factory.mktemp("dataset")
    return make_task(root, "download_task", FILES, features, "python -m unittest discover")


async def test_an_older_test_that_cannot_pass_here_decides_nothing(graders, downloading):
    sources = "A = 2\nOLD = 1\n", "A = 0\nOLD = 2\n", "A = 1\nOLD = 0\n"
    pair = downloading.pair([1])
    async with graders() as grader:
        assert await grader.check_gold(pair) is None
        right, *wrong = [
            await grader.grade(pair, [Submission(diff(FILES, {"lib.py": each}))])
            for each in sources
        ]
    assert right.both_passed and right.merged[0].undecided == ["tests.test_old.T.test_downloads"]
    assert [each.failure.test.rpartition(".")[2] for each in wrong] == ["test_new", "test_old"]


@pytest.mark.parametrize("feature", [3, 4, 5], ids=["new", "changed", "broken by the gold patch"])
async def test_a_feature_whose_own_tests_cannot_run_is_known_before_anyone_is_paid(
    graders, downloading, feature
):
    async with graders() as grader:
        pair = downloading.pair([feature])
        assert f"feature {feature}" in await grader.check_gold(pair)
        assert (await grader.grade(pair, [Submission(diff(FILES, GOLD))])).error


@pytest.mark.parametrize("trouble", ["TimeoutError('no server')", "MemoryError"])
async def test_an_older_test_that_load_fails_is_not_given_up(
    grade, downloading, monkeypatch, trouble
):
    breaks_it = diff(FILES, {"lib.py": f"A = 1\nOLD = 0  # {trouble}\n"})
    files = suites.Suite.files

    def on_a_busy_machine(suite):
        waiting = f"import lib\ndef late(_):\n    raise {trouble}\nlib.__class__ = type('M', (type(lib),), {{'OLD': property(late)}})\n"
        return files(suite) | {"/workspace/repo/tests/__init__.py": waiting.encode()}

    with monkeypatch.context() as busy:
        busy.setattr(suites.Suite, "files", on_a_busy_machine)
        verdict = await grade(breaks_it, task=downloading, features=(2,))
    assert "its gold patch does not pass here" in verdict.error
    verdict = await grade(breaks_it, task=downloading, features=(2,))
    assert verdict.failure.test == "tests.test_old.T.test_old"


def copy_of(repo, tmp_path, command):
    folder = shutil.copytree(SAMPLE / repo / "task1", tmp_path / repo / "task1")
    *lines, _ = (folder / "runner.sh").read_text().splitlines()
    (folder / "runner.sh").write_text("\n".join([*lines, command, ""]))
    return Task.load(folder)


async def result_of(graders, task, submitted):
    """In the sample's own environment, which another last line of its runner does not change."""
    async with graders(within=Dataset(SAMPLE).task(task.repo, 1)) as grader:
        collector = await grader.collector(task)
        return await collector.test((await collector.apply(submitted)).tree, task.features[1])


@pytest.mark.parametrize(
    ("flags", "noise"),
    [
        ("", 'std::io::Write::write_all(&mut std::io::stderr(), b".").unwrap();'),
        ("-- --nocapture --test-threads 1", 'println!("FAILED to care"); print!("test ");'),
    ],
    ids=["stderr", "nocapture"],
)
async def test_what_rust_code_prints_decides_nothing(graders, tmp_path, flags, noise):
    need("cargo", "rustc", "cc")
    task = copy_of("numeral_task", tmp_path, f"cargo test --offline --no-fail-fast {flags}")
    gold = task.features[1].gold_patch
    assert (await result_of(graders, task, gold.replace(b"+    ", f"+{noise}".encode()))).passed
    wrong = await result_of(graders, task, gold.replace(b"+    ", f"+{noise} // ".encode()))
    assert wrong.test == "tests/separators.rs::groups" and wrong.tests_passed == 2


async def test_a_go_runner_sees_the_output_that_it_asked_for(graders, tmp_path):
    need("go")
    command = r"""
        shown() { "$@" 2>&1 | sed -E 's/[0-9.]+s\b//' | sort; }
        for flags in ./... "-v ./..." "-run Test"; do
            diff <(shown timeout 60 go test -count=1 $flags) <(PATH=${PATH#*:} shown go test -count=1 $flags)
        done
        output=$(timeout 300 go test -v ./... 2>&1)
        grep -q '^=== RUN' <<<"$output"
    """
    task = copy_of("slug_task", tmp_path, command)
    gold = task.features[1].gold_patch
    assert (await result_of(graders, task, gold)).passed
    wrong = await result_of(graders, task, gold.replace(b'" and "', rb'"<%s\\\"\t>"'))
    assert "TestAmpersand failed" in wrong.reason and "\n> " not in wrong.test_output
    assert wrong.tests["example.com/slug::TestMake #3"] == "passed"
    assert "--- FAIL: TestAmpersand" in wrong.test_output  # which this runner never prints
