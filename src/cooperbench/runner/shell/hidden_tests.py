"""Add a feature's hidden tests to a tree, and say how to run them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cooperbench.core.errors import InputError
from cooperbench.core.git import Repository
from cooperbench.dataset.tasks import Feature, Task
from cooperbench.grading import patches, suites
from cooperbench.records.verdicts import FeatureResult
from cooperbench.sandbox.protocol import SCRATCH, script

_FAILURES_SHOWN = 3


async def add_to(repository: Repository, tree: str, feature: Feature) -> tuple[str, list[str]]:
    """`tree` with the tests' files in place of any that a seat wrote, and their paths."""
    tests = await patches.apply(repository, feature.tests_patch, None, as_reference=False)
    if tests.problem:
        raise InputError(f"Feature {feature.id}'s tests do not apply: {tests.problem}")
    changes = await repository.changes(tests.tree)
    tree = await repository.edit(tree, [(c.new_mode, c.new, c.path) for c in changes])
    return tree, [change.path for change in changes]


def runner_files(task: Task, changed: Sequence[str]) -> dict[str, bytes]:
    """The `run-tests` command, for a tree in which these paths differ from the base."""
    mode = "full" if suites.needs_rebuild(changed, task.runner) else "sealed"
    return {
        "/usr/local/bin/run-tests": Path(__file__).with_name("run_tests.sh").read_bytes(),
        f"{SCRATCH}/mode": mode.encode(),
        f"{SCRATCH}/runner.sh": task.runner.encode(),
        f"{SCRATCH}/hooks.sh": script("runner_hooks.sh").encode(),
        f"{SCRATCH}/jest_report.cjs": b"",  # the hooks load it, but a person needs no report
    }


def instructions(feature: Feature, graded: Sequence[FeatureResult]) -> Iterator[str]:
    """Lines that say how to run the suite, and each test that failed when it was graded."""
    yield f"Run feature {feature.id}'s tests as grading does:  run-tests"
    failed = [
        name
        for result in graded
        if result.feature_id == feature.id
        for name, outcome in result.tests.items()
        if outcome == "failed"
    ]
    for name in failed[:_FAILURES_SHOWN]:
        yield f"Failed in grading:  {command_for(name)}"
    if failed[_FAILURES_SHOWN:]:
        yield f"{len(failed) - _FAILURES_SHOWN:,} more failed."


def command_for(test: str) -> str:
    """The command that runs one test, by the shape of the name that its runner gave it."""
    test = re.sub(r" #\d+$", "", test)  # the second test of one name
    place, _, name = test.partition("::")
    if place.endswith(".py"):
        words = ["python", "-m", "pytest", test]
    elif re.search(r"\.[cm]?[jt]sx?$", place):
        words = ["npx", "jest", place, *(["-t", f"^{_escaped(name)}$"] if name else [])]
    elif not name:
        words = ["python", "-m", "unittest", test]
    elif re.match(r"Test|Example|Fuzz", name) and not place.endswith(".rs"):
        pattern = "/".join(f"^{_escaped(part)}$" for part in name.split("/"))
        words = ["go", "test", place, "-run", pattern]
    else:
        words = ["cargo", "test", name]
    return shlex.join(words)


def _escaped(text: str) -> str:
    """For the regular expressions of Go and JavaScript, which refuse some of Python's escapes."""
    return re.sub(r"[][\\^$.*+?(){}|]", r"\\\g<0>", text)
