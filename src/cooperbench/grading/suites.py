"""Run one feature's hidden tests on one tree, in a sandbox of its own."""

import asyncio
import contextlib
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Literal

from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.environments.environment import Environment
from cooperbench.environments.sealing import RUNNER
from cooperbench.grading import testreports
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.config import Resources
from cooperbench.records.verdicts import TestOutcome
from cooperbench.sandbox.forkserver import WARM, ForkServer
from cooperbench.sandbox.protocol import SCRATCH, ResourceLimit, Result, Sandbox, script

# sealed: installs are skipped. warm: as sealed, and pytest starts from a fork server.
# full: installs run, offline. bare: as full, and no report is asked for.
Mode = Literal["sealed", "warm", "full", "bare"]

HOOKS = {
    f"{SCRATCH}/hooks.sh": script("runner_hooks.sh").encode(),
    f"{SCRATCH}/go/go": script("go_report.sh").encode(),
    f"{SCRATCH}/jest_report.cjs": script("jest_report.cjs").encode(),
    f"{SCRATCH}/unittest_report.py": script("unittest_report.py").encode(),
    f"{SCRATCH}/python/python": script("python_report.sh").encode(),
    f"{SCRATCH}/python/python3": script("python_report.sh").encode(),
}
_WARM_CALL = {f"{WARM}/call.sh": script("warm_call.sh").encode()}
_OUTPUT_LIMIT = 64 << 20
_OUTPUT_KEPT = 200_000
_BUILD_INPUTS = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|requirements[^/]*\.txt|(uv|poetry|Cargo|yarn)\.lock"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|go\.(mod|sum)|Cargo\.toml|CMakeLists\.txt|meson\.build)$"
    r"|\.(c|cc|cpp|cxx|h|hpp|pyx|pxd|pxi|rs|f90|cu)$"
)
_BUILDS_EXTENSIONS = re.compile(r"\b(pip3?|uv|poetry|maturin|npm|pnpm|yarn)\b")
_OFFLINE = re.compile(
    r"No matching distribution found|[Nn]etwork (connectivity )?(was|is) disabled|ENOTCACHED"
    r"|ERR_PNPM_NO_OFFLINE|GOPROXY=off|offline mode \(--offline\)|--offline was specified"
    r"|no required module provides package|Cannot find module '[^./]"
)


def needs_rebuild(paths: Iterable[str], runner: str) -> bool:
    """Whether changing these files makes stale what was installed when the image was sealed."""
    if "cargo test" in runner and not _BUILDS_EXTENSIONS.search(runner):
        # Cargo recompiles what has changed, and the whole runner would delete all that it built.
        paths = [path for path in paths if not path.endswith(".rs")]
    return any(map(_BUILD_INPUTS.search, paths))


@dataclass(frozen=True)
class WarmStart:
    server: ForkServer
    bytecode: bytes  # of the feature's test files, as `observe` saw it


class SuiteQueue:
    """Keeps each core busy with one suite, while the sandbox for its next is being made."""

    def __init__(self, workers: int) -> None:
        self.open = asyncio.Semaphore(2 * workers)
        self._workers = workers
        self._running = asyncio.Semaphore(workers)
        self._queue = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def running(self, alone: bool) -> AsyncIterator[None]:
        """Take one core or, to run `alone`, all of them."""
        async with contextlib.AsyncExitStack() as taken:
            async with self._queue:
                for _ in range(self._workers if alone else 1):
                    await taken.enter_async_context(self._running)
            yield


async def run_suite(
    environment: Environment,
    feature: Feature,
    patch: bytes,
    mode: Mode,
    timeout: float,
    queue: SuiteQueue,
    alone: bool = False,
    warm: WarmStart | None = None,
) -> SuiteRun:
    files = _files(environment, feature, patch, mode)
    if warm:
        opening = warm.server.sandbox(Resources(), files | {f"{WARM}/bytecode": warm.bytecode})
    else:
        opening = _cold_sandbox(environment, files)
    async with queue.open, opening as sandbox:
        return await _run(sandbox, bool(patch), mode, timeout, queue, alone)


async def observe(
    environment: Environment, feature: Feature, timeout: float, queue: SuiteQueue
) -> tuple[SuiteRun, bytes | None]:
    """A cold run on the base, and what `warm_observer.py` wrote down about it."""
    files = _files(environment, feature, b"", "warm")
    files[f"{WARM}/observer.py"] = script("warm_observer.py").encode()
    async with queue.open, _cold_sandbox(environment, files) as sandbox:
        run = await _run(sandbox, False, "warm", timeout, queue, False)
        return run, await sandbox.read(f"{WARM}/observed", _OUTPUT_LIMIT)


def _files(
    environment: Environment, feature: Feature, patch: bytes, mode: Mode
) -> dict[str, bytes]:
    files = {
        RUNNER: environment.task.runner.encode(),
        "/patches/tests.patch": patchfile.normalize(feature.tests_patch),
    }
    if patch:
        files["/patches/submission.patch"] = patch
    if mode != "bare":
        files |= HOOKS
    if mode == "warm":
        files |= _WARM_CALL
    return files


@contextlib.asynccontextmanager
async def _cold_sandbox(
    environment: Environment, files: dict[str, bytes]
) -> AsyncIterator[Sandbox]:
    async with environment.sandbox(Resources()) as sandbox:
        await sandbox.write(files)
        yield sandbox


async def _run(
    sandbox: Sandbox, patched: bool, mode: Mode, timeout: float, queue: SuiteQueue, alone: bool
) -> SuiteRun:
    runner = f"bash {RUNNER} tests.patch"
    if mode != "bare":
        runner = f'bash -c "$(<{SCRATCH}/hooks.sh)" {RUNNER} {mode} tests.patch'
    if patched:
        runner += " submission.patch"
    # One file holds every report, each ended by a NUL, so that one read brings them all.
    gather = f"for f in {SCRATCH}/reports/*; do cat $f; printf '\\0'; done >{SCRATCH}/all 2>&-"
    command = f"{runner}; status=$?; {gather}; exit $status"
    async with queue.running(alone):
        began, stopped = time.monotonic(), None
        try:
            result = await sandbox.run(command, timeout=timeout, output_limit=_OUTPUT_LIMIT)
        except ResourceLimit as limit:
            result, stopped = Result(None, b""), str(limit)
        seconds = min(time.monotonic() - began, timeout)
    if result.timed_out:
        seconds, stopped = timeout, f"The tests were killed after {timeout:g} s."
    reports = await sandbox.read(f"{SCRATCH}/all", _OUTPUT_LIMIT) or b""
    return await asyncio.to_thread(_read_run, result, stopped, seconds, reports, mode)


def _read_run(
    result: Result, stopped: str | None, seconds: float, reports: bytes, mode: Mode
) -> SuiteRun:
    files = reports.split(b"\0")
    cases, output = testreports.read(filter(None, files), result.text)
    reported = bool(cases)
    cases = cases or testreports.read_lines(output)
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
    needs_network = mode in ("full", "bare") and bool(result.exit_code and _OFFLINE.search(output))
    if len(output) > _OUTPUT_KEPT:
        output = f"{output[: _OUTPUT_KEPT // 2]}\n[…]\n{output[-_OUTPUT_KEPT // 2 :]}"
    return SuiteRun(
        exit_code=result.exit_code,
        stopped=stopped,
        killed=result.timed_out,
        seconds=seconds,
        # A run that was stopped leaves no report, not even the fork server's.
        warm=mode == "warm" and (b"warm" in files or bool(stopped)),
        reported=reported,
        tests=tests,
        details=details,
        passed=passed,
        failed=failed,
        skipped=skipped,
        needs_network=needs_network and not passed,
        output=output,
    )
