"""What the code prints, chance, load and the clock decide no verdict."""

import asyncio
import random
import shutil
from collections import Counter
from pathlib import Path

import grimp
import pytest

from cooperbench.dataset.catalog import SAMPLE
from cooperbench.dataset.tasks import Feature, Task
from cooperbench.grading import collector, judging, reruns, suites
from cooperbench.grading.evidence import SuiteRun, Ungradable
from tests.support import need
from tests.support.calc import FILES, ONE, TWO, patch
from tests.support.tasks import diff, make_task, write_files

FEATURE = Feature(1, SAMPLE / "shop_task/task1/feature1")
HANG = SuiteRun(exit_code=None, stopped="killed", killed=True, seconds=600)


def ran(seconds=1, **passed):
    tests = {name: "passed" if each else "failed" for name, each in passed.items()}
    count = sum(passed.values())
    return SuiteRun(exit_code=int(count < len(tests)), tests=tests, passed=count, seconds=seconds)


async def decided(patch_run, gold_run):
    """Each argument gives a run, from whether it is made alone. Also returns how many were made."""
    calls = Counter()

    class Counted:
        def __init__(self, who, make):
            self.who, self.make = who, make

        async def stored(self, repeat=0, *, alone=False, **_):
            calls[self.who] += 1
            return self.make(alone)

        fresh = stored

    patch, gold = Counted("patch", patch_run), Counted("gold", gold_run)
    golds = [await gold.stored()]
    if golds[0].exit_code:
        golds.append(await gold.stored(alone=True))
    return await reruns.decide(FEATURE, await patch.stored(), golds, patch, gold), calls


def steady(alone):
    return ran(a=True, b=True, c=True)


@pytest.mark.parametrize("chance", [1 / 8, 1 / 4])
async def test_a_flaky_test_makes_no_coin_toss(chance):
    rng = random.Random(0)

    def flaky(alone):
        return ran(a=True, b=rng.random() > chance)

    right = [(await decided(flaky, flaky))[0] for _ in range(200)]
    assert sum(each.passed for each in right) >= 198
    assert {name for each in right for name in each.flaky} == {"b"}
    for wrong in (ran(a=True, b=False), ran(a=False, b=True), SuiteRun(exit_code=2)):
        for _ in range(30):
            assert not (await decided(lambda _, wrong=wrong: wrong, flaky))[0].passed


async def test_a_pass_and_a_broad_failure_take_one_run():
    for run in (steady(False), ran(a=False, b=False, c=False), ran(uncollected=False)):
        result, calls = await decided(lambda _, run=run: run, steady)
        assert result.passed == (not run.exit_code) and calls == {"patch": 1, "gold": 1}


async def test_a_patch_that_is_flaky_by_itself_is_not_excused():
    outcomes = iter([False, True, False])
    result, _ = await decided(lambda _: ran(a=True, b=next(outcomes), c=True), steady)
    assert not result.passed and result.test == "b" and not result.flaky


async def test_what_fails_under_load_is_tried_alone():
    assert (await decided(lambda alone: steady(alone) if alone else HANG, steady))[0].passed
    result, calls = await decided(lambda _: HANG, steady)
    assert result.reason == "killed" and calls["patch"] == 2
    result, _ = await decided(lambda _: SuiteRun(exit_code=2), lambda alone: ran(a=alone))
    assert not result.passed and result.flaky == ["a"]
    with pytest.raises(Ungradable):
        await decided(lambda _: ran(a=False), lambda _: ran(a=False))


async def test_a_suite_that_runs_alone_has_no_other_beside_it():
    queue, running, beside = suites.SuiteQueue(3), set(), {}

    async def suite(number):
        async with queue.running(alone=number % 4 == 0):
            running.add(number)
            for _ in range(3):
                await asyncio.sleep(0)
                beside[number] = max(beside.get(number, 0), len(running))
            running.remove(number)

    await asyncio.gather(*map(suite, range(12)))
    assert [beside[number] for number in (0, 4, 8)] == [1, 1, 1] and max(beside.values()) == 3


async def test_long_suites_start_first_and_a_cancelled_one_keeps_no_place():
    queue, order, done = suites.SuiteQueue(1), [], asyncio.Event()

    async def suite(seconds):
        async with queue.place(seconds):
            order.append(seconds)
            await done.wait()

    tasks = [asyncio.create_task(suite(each)) for each in (0, 0, 0, 100, 900, 0, 500, 700)]
    await asyncio.sleep(0)
    tasks[0].cancel(), tasks[-1].cancel()
    done.set()
    await asyncio.wait(tasks)
    assert order == [0, 0, 0, 900, 500, 100, 0] and queue._free_places == 3


async def test_a_test_with_the_time_in_its_title_is_counted():
    ticks = iter(range(100))

    def timed(alone):
        return ran(**{"a": True, f"x.test.js::at tick {next(ticks)}": True})

    assert (await decided(timed, timed))[0].passed
    assert not (await decided(lambda _: ran(a=True), timed))[0].passed
    assert not (await decided(lambda _: ran(a=True, other=True), lambda _: ran(a=True, b=True)))[
        0
    ].passed


async def test_under_jest_the_time_in_a_title_fails_no_correct_patch(graders, tmp_path):
    need("node", "npm")
    folder = shutil.copytree(SAMPLE / "duration_task/task1", tmp_path / "duration_task/task1")
    hidden = folder / "feature1/tests.patch"
    hidden.write_text(hidden.read_text().replace('"stand alone"', "`at ${Date.now()}`"))
    task = Task.load(folder)
    async with graders() as grader:
        evidence = await grader.collector(task)
        tree = (await evidence.apply(task.combined_patch)).tree
        result = await evidence.test(tree, task.features[1])
    assert result.passed and any("hours at 1" in name for name in result.tests)


def test_tests_that_the_gold_patch_adds_are_not_required(tmp_path):
    base = {"src/lib.rs": "#[test]\nfn old() {}\n"}
    gold = {"src/lib.rs": base["src/lib.rs"] + "/// add(1)\nfn add() {}\n#[test]\nfn adds() {}\n"}
    hidden = {"tests/it.rs": "#[test]\nfn hidden() { add() }\n"}
    write_files(tmp_path, {"feature.patch": diff(base, gold), "tests.patch": diff(base, hidden)})
    kept = ["src/lib.rs::tests::old", "tests/it.rs::hidden"]
    run = ran(**dict.fromkeys([*kept, "src/lib.rs::tests::adds", "x::src/lib.rs - add"], True))
    required = judging.required(Feature(1, tmp_path), [run])
    assert list(required.tests) == kept
    assert judging.passes(ran(**dict.fromkeys(kept, True)), required)


async def test_under_unittest_what_the_code_prints_decides_nothing(grade_one, calc, tmp_path):
    test = (
        "import unittest, calc.one\nclass T(unittest.TestCase):\n"
        "    def test_it(self):\n        with self.subTest(n=1):\n            self.assertEqual(calc.one.value(), 1)\n"
        "    @unittest.skip('no')\n    def test_not(self): pass\n"
    )

    def code(line, value=1):
        return {"calc/one.py": f"import os, sys\ndef value():\n    {line}\n    return {value}\n"}

    features = [(code("pass"), {"tests/__init__.py": "", "tests/test_calc.py": test})]
    command = "PYTHONPATH=. timeout 300 python3 -u -m unittest discover -v"
    task = make_task(tmp_path, "noisy_task", FILES, features, command)

    async def graded(*args):
        return (await grade_one(patch(code(*args)), task=task, within=calc)).merged[0]

    noisy = await graded("print('skipped it', flush=True); sys.stderr.write('.')")
    name = "tests.test_calc.T.test_it"
    assert noisy.passed and noisy.tests == {name: "passed", "tests.test_calc.T.test_not": "skipped"}
    assert "wrote no report" in (await graded("os.write(2, b'ok\\n'); os._exit(0)")).reason
    assert (await graded("pass", 2)).reason == f"{name} failed. AssertionError: 2 != 1"


async def test_a_narrow_failure_is_confirmed_by_real_runs(grade_one, monkeypatch):
    monkeypatch.setattr(reruns, "_GOLD_RUNS", 3)
    monkeypatch.setattr(reruns, "_ATTEMPTS", 3)
    runs, real = [], suites.run_suite

    async def noted(suite, *rest):
        runs.append((b"return 7" in suite.patch, suite.seed))
        return await real(suite, *rest)

    await grade_one(patch(ONE))
    monkeypatch.setattr(suites, "run_suite", noted)
    assert (await grade_one(patch({"calc/one.py": "def value():\n    return 7\n"}))).failure.test
    assert sorted(runs) == [(False, 2), (False, 3), *[(True, 1)] * 3]


async def test_a_new_time_limit_reruns_only_what_it_could_change(grade_one, monkeypatch):
    both = patch(ONE, TWO)
    assert (await grade_one(both)).both_passed
    monkeypatch.setattr(suites, "run_suite", None)
    assert (await grade_one(both, timeout=900)).both_passed
    with pytest.raises(TypeError):  # the stored runs took longer than this
        await grade_one(both, timeout=0.001, cold=True)


def test_evidence_is_named_by_all_the_code_that_makes_it():
    graph = grimp.build_graph("cooperbench", cache_dir=None, exclude_type_checking_imports=True)
    package = Path(collector.__file__).parents[1]
    named = {
        ".".join(("cooperbench", *file.relative_to(package).with_suffix("").parts))
        for file in collector.method_files()
    }
    used = graph.find_upstream_modules(collector.__name__)
    assert not {module for module in used if not graph.find_children(module)} - named
