"""Run one feature's hidden tests on one tree, in a sandbox of its own."""

import asyncio
import contextlib
import heapq
import itertools
import re
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from cooperbench.core.text import shortened
from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.grading import judging, testreports
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.config import Resources
from cooperbench.records.verdicts import TestOutcome
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.environments.sealing import RUNNER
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
    f"{SCRATCH}/canaries.py": script("canaries.py").encode(),
    "/workspace/conftest.py": script("pytest_canaries.py").encode(),
}
FIRST_SEED = 1  # of Python's hashes. With one seed, a patch's first run ends the same way each time
OUTPUT_LIMIT = 64 << 20
_OUTPUT_KEPT = 200_000
_LOAD = Path("/proc/loadavg")
_GLANCE_SECONDS = 0.015
_MOST_FOR_A_CORE = 3  # open sandboxes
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
_NO_NETWORK = re.compile(
    r"name resolution|not resolve|not known|unreachable|refused|connect(ion)?error|to connect"
    r"|n't connect|ENOTFOUND|EAI_AGAIN|dial tcp|dns error|download|offline",
    re.IGNORECASE,
)
_BROKEN = re.compile(
    r"^(FAIL\t\S+ \[(build|setup) failed\]|error: could not compile|ImportError while loading)",
    re.M,
)
_OUT_OF_ROOM = re.compile(
    r"(?i:No space left on device|Cannot allocate memory|Resource temporarily unavailable"
    r"|Too many open files|out of memory)|MemoryError|can't start new thread|signal: (killed|9)"
)


def needs_rebuild(paths: Iterable[str], runner: str) -> bool:
    """Whether changing these files makes stale what was installed when the image was sealed."""
    if "cargo test" in runner and not _BUILDS_EXTENSIONS.search(runner):
        # Cargo recompiles what has changed, and the whole runner would delete all that it built.
        paths = [path for path in paths if not path.endswith(".rs")]
    return any(map(_BUILD_INPUTS.search, paths))


class SuiteQueue:
    """Keeps each core busy with a suite, while the sandbox for its next is being made.

    If it `fills_idle_cores`, more suites start while a core is idle, as when tests sleep.
    """

    def __init__(self, workers: int, fills_idle_cores: bool = False) -> None:
        self._workers = workers
        self._fills_idle_cores = fills_idle_cores and _LOAD.exists()
        self._free_places = _MOST_FOR_A_CORE * workers
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._running = 0
        self._ended = asyncio.Event()
        self._next = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def place(self, seconds: float) -> AsyncIterator[None]:
        """Wait for room for a sandbox. A suite passes those that came up to `seconds` before it.

        So the long suites start first, and the short ones are not put off for ever.
        """
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (time.monotonic() - seconds, next(self._arrivals), turn))
        self._admit()
        try:
            yield await turn
        finally:
            self._free_places += not turn.cancelled()
            self._admit()

    @contextlib.asynccontextmanager
    async def running(self, alone: bool) -> AsyncIterator[None]:
        """Wait for a core or, to run `alone`, for all of them."""
        async with contextlib.AsyncExitStack() as held:
            await held.enter_async_context(self._next)
            idle_glances = 0
            while self._running >= (1 if alone else self._workers) and idle_glances < 2:
                self._ended.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_GLANCE_SECONDS):
                        await self._ended.wait()
                idle_glances = idle_glances + 1 if not alone and self._has_idle_core() else 0
            if not alone:
                await held.aclose()
            self._running += 1
            try:
                yield
            finally:
                self._running -= 1
                self._ended.set()

    def _admit(self) -> None:
        while self._free_places and self._waiting:
            if not (turn := heapq.heappop(self._waiting)[-1]).cancelled():
                self._free_places -= 1
                turn.set_result(None)

    def _has_idle_core(self) -> bool:
        if not self._fills_idle_cores:
            return False
        runnable = int(_LOAD.read_bytes().split()[3].partition(b"/")[0])
        return runnable - 1 < self._workers  # one of them is this process


@dataclass(frozen=True)
class Suite:
    """A feature's hidden tests on the base with a patch, and how the runner is to be called."""

    environment: Environment
    feature: Feature
    patch: bytes
    mode: Mode
    timeout: float
    expected: float = 0  # the seconds that it took with the gold patch
    seed: int = FIRST_SEED
    alone: bool = False  # no other suite runs beside it
    more_files: Mapping[str, bytes] = field(default_factory=dict)
    # The part of the canaries' names that no patch can predict.
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def files(self) -> dict[str, bytes]:
        files = {
            **self.more_files,
            RUNNER: self.environment.task.runner.encode(),
            "/patches/tests.patch": patchfile.normalize(self.feature.tests_patch),
        }
        if self.patch:
            files["/patches/submission.patch"] = self.patch
        if self.mode != "bare":
            token = self.token.encode()
            files |= {path: text.replace(b"TOKEN", token) for path, text in HOOKS.items()}
        return files

    def command(self) -> str:
        runner = f"bash {RUNNER} tests.patch"
        if self.mode != "bare":
            runner = f"PYTHONHASHSEED=${{PYTHONHASHSEED-{self.seed}}} "
            runner += f'bash -c "$(<{SCRATCH}/hooks.sh)" {RUNNER} {self.mode} tests.patch'
        return f"{runner} submission.patch" if self.patch else runner


async def run_suite(
    suite: Suite,
    queue: SuiteQueue,
    opening: contextlib.AbstractAsyncContextManager[Sandbox] | None = None,
) -> SuiteRun:
    """Run it in a plain sandbox, or in the one that `opening` makes."""
    # One file holds every report, each ended by a NUL, so that one read brings them all.
    gather = f"for f in {SCRATCH}/reports/*; do cat $f; printf '\\0'; done >{SCRATCH}/all 2>&-"
    command, timeout = f"{suite.command()}; status=$?; {gather}; exit $status", suite.timeout
    opening = opening or suite.environment.sandbox(Resources())
    async with queue.place(suite.expected), opening as sandbox:
        await sandbox.write(suite.files())
        async with queue.running(suite.alone):
            began, stopped = time.monotonic(), None
            try:
                result = await sandbox.run(command, timeout=timeout, output_limit=OUTPUT_LIMIT)
            except ResourceLimit as limit:
                result, stopped = Result(None, b""), str(limit)
            seconds = min(time.monotonic() - began, timeout)
        if result.timed_out:
            seconds, stopped = timeout, f"The tests were killed after {timeout:g} s."
        reports = await sandbox.read(f"{SCRATCH}/all", OUTPUT_LIMIT) or b""
    return await asyncio.to_thread(_read_run, suite, result, stopped, seconds, reports)


def lacks_a_download(feature: Feature, gold: SuiteRun) -> bool:
    """Whether a feature's own tests fail with its gold patch, and speak of the network."""
    said = "\n".join([gold.output, *gold.details.values()])
    fails = not (judging.passes(gold, None) or judging.own_tests_pass(feature, gold))
    return fails and bool(_NO_NETWORK.search(said))


async def fetch_downloads(gold: Suite, queue: SuiteQueue) -> None:
    """Let a feature's tests download what they need, in one run of its gold patch."""

    async def helps(fetched: Environment) -> bool:
        # The base must still fail, or what the run left behind holds the gold patch's results.
        for patch in (gold.patch, b""):
            suite = replace(gold, environment=fetched, patch=patch)
            if judging.own_tests_pass(gold.feature, await run_suite(suite, queue)) != bool(patch):
                return False
        return True

    await gold.environment.fetch_downloads(
        gold.feature, gold.files(), gold.command(), gold.timeout, helps
    )


def _read_run(
    suite: Suite, result: Result, stopped: str | None, seconds: float, reports: bytes
) -> SuiteRun:
    files, mode, token = reports.split(b"\0"), suite.mode, suite.token
    cases, output = testreports.read(filter(None, files), result.text)
    canaries: dict[str, TestOutcome] = {}
    for case in cases:  # a runner may start its framework several times
        if (way := case.name.partition(f"{token}_")[2]) and canaries.get(way) != "passed":
            canaries[way] = case.outcome
    cases = [case for case in cases if token not in case.name]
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
        canaries=canaries,
        broken=bool(result.exit_code and _BROKEN.search(output)),
        starved=bool(result.exit_code and _OUT_OF_ROOM.search(output)),
        cut=len(reports) >= OUTPUT_LIMIT or (result.truncated and not reported),
        needs_network=needs_network and not passed,
        output=shortened(output, _OUTPUT_KEPT),
    )
