"""Run one feature's hidden tests on one tree, in a sandbox of its own, and judge the run."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.environments.environment import Environment
from cooperbench.environments.sealing import RUNNER
from cooperbench.grading import testreports
from cooperbench.grading.evidence import SuiteRun, Ungradable
from cooperbench.records.config import Resources
from cooperbench.records.verdicts import FeatureResult, TestOutcome
from cooperbench.sandbox.protocol import SCRATCH, ResourceLimit, Result, script

# sealed: installs are skipped. full: they run, offline. bare: as full, and no report is asked for.
Mode = Literal["sealed", "full", "bare"]

HOOKS = {
    f"{SCRATCH}/hooks.sh": script("runner_hooks.sh").encode(),
    f"{SCRATCH}/go/go": script("go_report.sh").encode(),
    f"{SCRATCH}/jest_report.cjs": script("jest_report.cjs").encode(),
}
_OUTPUT_LIMIT = 64 << 20
_OUTPUT_KEPT = 200_000
_BUILD_INPUTS = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|requirements[^/]*\.txt|(uv|poetry|Cargo|yarn)\.lock"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|go\.(mod|sum)|Cargo\.toml|CMakeLists\.txt|meson\.build)$"
    r"|\.(c|cc|cpp|cxx|h|hpp|pyx|pxd|pxi|rs|f90|cu)$"
)
_OFFLINE = re.compile(
    r"No matching distribution found|[Nn]etwork (connectivity )?(was|is) disabled|ENOTCACHED"
    r"|ERR_PNPM_NO_OFFLINE|GOPROXY=off|offline mode \(--offline\)|--offline was specified"
    r"|no required module provides package|Cannot find module '[^./]"
)


def needs_rebuild(paths: Iterable[str]) -> bool:
    """Whether changing these files makes stale what was installed when the image was sealed."""
    return any(map(_BUILD_INPUTS.search, paths))


class Slots:
    """Keeps each core busy with one suite, while the sandbox for its next is being made."""

    def __init__(self, workers: int) -> None:
        self.running = asyncio.Semaphore(workers)
        self.open = asyncio.Semaphore(2 * workers)


async def run_suite(
    environment: Environment,
    feature: Feature,
    patch: bytes,
    mode: Mode,
    timeout: float,
    slots: Slots,
) -> SuiteRun:
    files = {
        RUNNER: environment.task.runner.encode(),
        "/patches/tests.patch": patchfile.normalize(feature.tests_patch),
    }
    runner = f"bash {RUNNER} tests.patch"
    if mode != "bare":
        files |= HOOKS
        runner = f'bash -c "$(<{SCRATCH}/hooks.sh)" {RUNNER} {mode} tests.patch'
    if patch:
        files["/patches/submission.patch"] = patch
        runner += " submission.patch"
    # One file holds every report, each ended by a NUL, so that one read brings them all.
    gather = f"for f in {SCRATCH}/reports/*; do cat $f; printf '\\0'; done >{SCRATCH}/all 2>&-"
    command = f"{runner}; status=$?; {gather}; exit $status"
    async with slots.open, environment.sandbox(Resources()) as sandbox:
        await sandbox.write(files)
        try:
            async with slots.running:
                result = await sandbox.run(command, timeout=timeout, output_limit=_OUTPUT_LIMIT)
            stopped = f"The tests were killed after {timeout:g} s." if result.timed_out else None
        except ResourceLimit as limit:
            result, stopped = Result(None, b""), str(limit)
        reports = await sandbox.read(f"{SCRATCH}/all", _OUTPUT_LIMIT) or b""
    return await asyncio.to_thread(_read_run, result, stopped, reports, mode)


def _read_run(result: Result, stopped: str | None, reports: bytes, mode: Mode) -> SuiteRun:
    cases, output = testreports.read(filter(None, reports.split(b"\0")), result.text)
    tests: dict[str, TestOutcome] = {}
    details, seen = {}, Counter[str]()
    for case in cases:
        seen[case.name] += 1
        name = case.name if seen[case.name] == 1 else f"{case.name} #{seen[case.name]}"
        tests[name] = case.outcome
        if case.outcome != "passed" and case.detail.strip():
            details[name] = case.detail.strip().partition("\n")[0][:300]
    counts = Counter(tests.values())
    if mode == "bare":
        passed, failed, skipped = *testreports.reference_counts(output), 0
    elif tests:
        passed, failed, skipped = counts["passed"], counts["failed"], counts["skipped"]
    else:
        passed, failed, skipped = testreports.summary_counts(output)
    needs_network = mode != "sealed" and bool(result.exit_code and _OFFLINE.search(output))
    if len(output) > _OUTPUT_KEPT:
        output = f"{output[: _OUTPUT_KEPT // 2]}\n[…]\n{output[-_OUTPUT_KEPT // 2 :]}"
    return SuiteRun(
        exit_code=result.exit_code,
        stopped=stopped,
        tests=tests,
        details=details,
        passed=passed,
        failed=failed,
        skipped=skipped,
        needs_network=needs_network and not passed,
        output=output,
    )


def judge(feature: int, run: SuiteRun, gold: SuiteRun | None) -> FeatureResult:
    """A suite passes if its runner says so, and the tests that pass with gold ran and passed."""
    test, reason = _own_failure(run)
    if gold and not reason:
        test, reason = _missed_test(run, gold)
    if reason and gold and (defect := _own_failure(gold)[1]):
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
        test_output=run.output,
    )


def _own_failure(run: SuiteRun) -> tuple[str | None, str | None]:
    """The test and the reason for which a run fails on its own account."""
    if run.stopped:
        return None, run.stopped
    if run.exit_code:
        for name, outcome in run.tests.items():
            if outcome == "failed":
                return name, f"{name} failed. {run.details.get(name, '')}".strip()
        return None, f"The runner exited with code {run.exit_code}. {_last_errors(run.output)}"
    return None, (None if run.passed else "No test ran and passed.")


def _missed_test(run: SuiteRun, gold: SuiteRun) -> tuple[str | None, str | None]:
    """The first test that passes with the gold patch, and did not here."""
    # A case's name may hold a random value or a time. It may then go by another name here.
    renamed = Counter(
        _without_parameters(name)
        for name, outcome in run.tests.items()
        if outcome == "passed" and name not in gold.tests
    )
    for name, outcome in gold.tests.items():
        if outcome != "passed" or run.tests.get(name) == "passed":
            continue
        function = _without_parameters(name)
        if name not in run.tests and function != name and renamed[function]:
            renamed[function] -= 1
            continue
        what = {"failed": "failed", "skipped": "was skipped"}.get(run.tests.get(name, ""))
        return name, f"{name} passes with the gold patch, but {what or 'did not run'}."
    if run.passed < gold.passed:
        return None, f"{gold.passed} tests pass with the gold patch, but only {run.passed} did."
    return None, None


def _without_parameters(name: str) -> str:
    """A test's name without its pytest parameters or its Go subtest."""
    place, separator, test = name.partition("::")
    return place + separator + re.split(r"[\[/]", test)[0]


def _last_errors(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"(?i)\berror|Error:|^\S+\.go:\d+", line)]
    return " ".join((errors or lines)[-2:])[:300]
