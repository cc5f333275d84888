"""Each test runner, really run: the sample has a task for each."""

import pytest

from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.grading.collector import Grading
from cooperbench.grading.validation import validate
from cooperbench.runner.runtime import Runtime
from tests.support import need

GO = "example.com/slug::"


@pytest.mark.parametrize(
    ("repo", "programs", "on_base", "why"),
    [
        (
            "slug_task",
            ["go"],
            {
                f"{GO}TestMake": "passed",
                f"{GO}TestMake/words": "passed",
                f"{GO}TestAmpersand": "failed",
                f"{GO}TestAmpersand/spaced": "failed",
                f"{GO}TestAmpersand/tight": "failed",
            },
            'want "r-and-d"',
        ),
        (
            "duration_task",
            ["node", "npm"],
            {
                "src/duration.test.ts::seconds adds up its parts": "passed",
                "src/hours.test.ts::hours stand alone": "failed",
                "src/hours.test.ts::hours add to minutes": "failed",
            },
            "not a duration: 2h",
        ),
        (
            "numeral_task",
            ["cargo", "rustc", "cc"],
            {
                "tests/decimal.rs::ignores_spaces": "passed",
                "tests/separators.rs::groups": "failed",
                "tests/separators.rs::needs_digits": "passed",
            },
            "left",
        ),
    ],
    ids=["go", "jest", "cargo"],
)
async def test_a_sample_task_is_sound_and_its_tests_are_named(repo, programs, on_base, why):
    need(*programs)
    task = Dataset(SAMPLE).task(repo, 1)
    async with Runtime(SAMPLE, backend="local").grader(Grading(), print) as grader:
        collector = await grader.collector(task)
        check = await validate(collector, list(task.features.values()), repeats=1)
        gold = await collector.baseline(task.features[1])
        base = await collector.run((await collector.apply(b"")).tree, task.features[1])
    assert check.sound, check
    assert check.conflicts == [(1, 2)]
    assert gold.tests == dict.fromkeys(on_base, "passed")
    assert base.tests == on_base
    assert why in " ".join(base.details.values())
