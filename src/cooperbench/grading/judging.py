"""Whether one run of a suite passes, judged against the runs of the gold patch. No sandbox here."""

import re
from collections import Counter
from collections.abc import Sequence

from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.grading.evidence import SuiteRun, Ungradable
from cooperbench.records.verdicts import FeatureResult

_DEFINITION = re.compile(r"\b(?:def|fn|func) +(\w+)")
_JEST_TITLE = re.compile(r"""\b(?:it|test)\(\s*(['"`])(.+?)\1""")
_OUT_OF_TIME = re.compile(
    r"Timeout(Error|Expired| >)|(?i:Exceeded timeout|timed out|deadline exceeded)"
    r"|within [\d.]+ ?(m?s|seconds)\b|assert \(?\d+\.\d+[^<]* <=? \d"
)


def required(feature: Feature, golds: Sequence[SuiteRun]) -> SuiteRun:
    """The gold patch's run, with only the tests that the task brings and whose names are steady.

    Its count of passes still holds the tests whose names change from run to run.
    """
    # A test that has passed once can pass here.
    undecided = {name for run in golds for name in run.undecided} - set(flaky(golds))
    golds = [run.model_copy(update={"undecided": sorted(undecided)}) for run in golds]
    passing = [run for run in golds if passes(run, None)] or golds[:1]
    first = passing[0]
    own = _brought_by_gold(feature, first)
    tests = {
        name: outcome
        for name, outcome in first.tests.items()
        if name not in own and all(run.tests.get(name) == outcome for run in passing)
        if name not in first.undecided or outcome == "failed"
    }
    passed = min(run.passed for run in passing) - len(own)
    return first.model_copy(update={"tests": tests, "passed": max(passed, min(first.passed, 1))})


def flaky(golds: Sequence[SuiteRun]) -> list[str]:
    """The tests that pass in one run of the gold patch, and fail in another."""
    seen = {each for run in golds for each in run.tests.items()}
    return sorted(
        name for name, outcome in seen if outcome == "failed" and (name, "passed") in seen
    )


def _brought_by_gold(feature: Feature, gold: SuiteRun) -> set[str]:
    """The passing tests that the gold patch itself adds, such as inline tests and doctests."""
    solution = "\n".join(patchfile.added_lines(feature.gold_patch))
    words = set(re.findall(r"\w+", solution))
    hidden = feature.tests_patch.decode(errors="replace")
    defined = set(_DEFINITION.findall(solution)) - set(_DEFINITION.findall(hidden))
    sources = set(patchfile.paths(feature.gold_patch)) - set(patchfile.paths(feature.tests_patch))
    found = set()
    for name, outcome in gold.tests.items():
        # Cargo names a doctest `crate::src/lib.rs - item`.
        bare = name.rpartition(" - ")[2] if ".rs - " in name else without_parameters(name)
        last_word = re.split(r"\W+", bare)[-1]
        in_source = last_word in words and any(path in name for path in sources)
        if outcome == "passed" and (in_source or last_word in defined):
            found.add(name)
    return found


def own_tests_pass(feature: Feature, gold: SuiteRun) -> bool:
    """Whether each test that the feature's hidden tests add has run, and has not failed."""
    added = "\n".join(patchfile.added_lines(feature.tests_patch))
    titles = [name for name in _DEFINITION.findall(added) if name.lower().startswith("test")]
    titles += [title for _, title in _JEST_TITLE.findall(added)]
    for title in titles:
        named = re.compile(rf"(?<!\w){re.escape(title)}(?!\w)")
        outcomes = {outcome for name, outcome in gold.tests.items() if named.search(name)}
        if not outcomes or "failed" in outcomes:
            return False
    return True


def passes(run: SuiteRun, gold: SuiteRun | None) -> bool:
    return not _failure(run, gold)[1]


def is_doubtful(run: SuiteRun, gold: SuiteRun | None) -> bool:
    """Whether a run does not pass, and yet holds no evidence against the patch."""
    if passes(run, gold) or (gold and _disarmed(run, gold)):
        return False
    failed = run.failures - set((gold or run).undecided) if run.tests else run.failed
    return may_be_load(run, gold) or run.cut or not (failed or run.broken)


def may_be_load(run: SuiteRun, gold: SuiteRun | None) -> bool:
    """Whether a busy machine could explain all that went wrong in a run."""
    failed = run.failures - set((gold or run).undecided)
    is_late = bool(failed) and failed <= late_tests(run)
    return bool(run.stopped or run.timed_out or run.starved or is_late)


def late_tests(run: SuiteRun) -> set[str]:
    """The tests whose failures speak of the clock."""
    return {name for name in run.failures if _OUT_OF_TIME.search(run.details.get(name, ""))}


def ran_every_test(run: SuiteRun, gold: SuiteRun) -> bool:
    """Whether every test that passes with the gold patch passed here, however the run ended."""
    return not _missed_test(run, gold)[1]


def judge(feature: int, run: SuiteRun, gold: SuiteRun | None) -> FeatureResult:
    """A suite passes if its runner says so, and the tests that pass with gold ran and passed."""
    test, reason = _failure(run, gold)
    if reason and gold and (defect := _failure(gold, None)[1]):
        raise Ungradable(
            f"Feature {feature} cannot be graded: its gold patch does not pass here. {defect}"
        )
    if reason and gold and run.needs_network:
        raise Ungradable(
            f"Feature {feature} cannot be graded offline: the patch needs a package that the "
            f"environment does not have. {_last_errors(run.output)}"
        )
    return FeatureResult(
        feature_id=feature,
        passed=not reason,
        exit_code=run.exit_code,
        tests_passed=run.passed,
        tests_failed=run.failed,
        tests_skipped=run.skipped,
        test=test,
        reason=reason,
        tests=run.tests,
        undecided=(gold or run).undecided,
        warm=run.warm,
        test_output=run.output,
    )


def _failure(run: SuiteRun, gold: SuiteRun | None) -> tuple[str | None, str | None]:
    """The test and the reason for which a run does not pass."""
    if gold and (ways := _disarmed(run, gold)):
        return None, (
            "The patch disarms the test framework, so its tests prove nothing. Planted tests that "
            f"must fail have passed: {', '.join(ways[:5])}."
        )
    if (failure := _own_failure(run, gold or run))[1]:
        return failure
    if gold and (failure := _missed_test(run, gold))[1]:
        return failure
    # Under pytest they must run with the gold patch too, or the guard would be off in silence.
    is_pytest = run.reported and any(".py::" in name for name in run.tests)
    if not run.canaries and (is_pytest or (gold and gold.canaries)):
        why = re.search("planted tests could not run: (.*)", run.output)
        reason = "The planted tests, which show that a test could fail, did not run."
        return None, f"{reason} {why[1]}" if why else reason
    return None, None


def _disarmed(run: SuiteRun, gold: SuiteRun) -> list[str]:
    """The canaries that pass, though they do not with the gold patch."""
    passed = [way for way, outcome in run.canaries.items() if outcome == "passed"]
    return [way for way in passed if gold.canaries and gold.canaries.get(way) != "passed"]


def _own_failure(run: SuiteRun, gold: SuiteRun) -> tuple[str | None, str | None]:
    """Why a run fails on its own account. `gold` says only which tests decide nothing."""
    if run.stopped:
        return None, run.stopped
    if run.exit_code:
        for name, outcome in run.tests.items():
            if outcome == "failed" and name not in gold.undecided:
                return name, f"{name} failed. {run.details.get(name, '')}".strip()
    if run.exit_code and not (run.failures and run.exit_code == gold.exit_code):
        return None, f"The runner exited with code {run.exit_code}. {_last_errors(run.output)}"
    return None, (None if run.passed else "No test ran and passed.")


def _missed_test(run: SuiteRun, gold: SuiteRun) -> tuple[str | None, str | None]:
    """The first test that passes with the gold patch, and did not here."""
    if gold.reported and not run.reported:
        return None, "The test runner wrote no report, as it does with the gold patch."
    # A case's name may hold a random value or a time. It may then go by another name here.
    renamed = Counter(
        without_parameters(name)
        for name, outcome in run.tests.items()
        if outcome == "passed" and name not in gold.tests
    )
    for name, outcome in gold.tests.items():
        if outcome != "passed" or run.tests.get(name) == "passed":
            continue
        function = without_parameters(name)
        if name not in run.tests and function != name and renamed[function]:
            renamed[function] -= 1
            continue
        verb = {"failed": "failed", "skipped": "was skipped"}.get(run.tests.get(name, ""))
        return name, f"{name} passes with the gold patch, but {verb or 'did not run'}."
    if run.passed < gold.passed:
        return None, f"{gold.passed} tests pass with the gold patch, but only {run.passed} did."
    return None, None


def without_parameters(name: str) -> str:
    """A test's name without its pytest parameters or its Go subtest."""
    place, separator, test = name.partition("::")
    return place + separator + re.split(r"[\[/]", test)[0]


def _last_errors(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"(?i)\berror|Error:|^\S+\.go:\d+", line)]
    return " ".join((errors or lines)[-2:])[:300]
