"""Warm suites: pytest is a fork of a process that stopped short of the repository's code.

The fork holds only what a cold pytest has loaded by then, so a patch finds the same Python either
way. An environment has warm suites only once it is qualified: every feature's tests, on the base
and with the gold patch, ended the same way warm and cold.
"""

import asyncio
import base64
import contextlib
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from cooperbench.core.errors import Fault, is_fatal
from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import Feature
from cooperbench.grading import suites
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.base import Record
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.forkserver import ForkServer, Start
from cooperbench.sandbox.local import LocalBackend

_IDLE_SECONDS = 60  # then a server gives its memory back
_LEAST_SECONDS = 60  # that a suite is given while qualifying
# A fork has its own parent, use of resources and frozen objects. These are the ways to see them.
_LOOKS_AT_ITS_PROCESS = re.compile(
    r"/proc\b|\b(gc|psutil|getppid|getpgid|getpgrp|getsid|getrusage|process_time|addaudithook)\b"
)
_NOT_WARM = "The runner changes what pytest would load, or sends its output to a file."


class Qualification(Record):
    problem: str | None = None  # why this environment's suites run cold
    start: Start | None = None
    bytecode: dict[int, str] = {}  # of each feature's test files, as pytest rewrote them


class _Observation(Start):
    """What `warm_observer.py` saw of a cold run."""

    problem: str | None  # what pytest's start does that a server could not do for it
    bytecode: str


@dataclass(frozen=True)
class Gold:
    patch: bytes
    cold: SuiteRun  # with the environment's installs as they were sealed


def is_possible(environment: Environment) -> bool:
    return isinstance(environment.backend, LocalBackend) and "-m pytest" in environment.task.runner


class WarmSuites:
    """Runs one environment's suites warm, and keeps its fork server while they come."""

    def __init__(
        self, environment: Environment, qualification: Qualification, queue: suites.SuiteQueue
    ) -> None:
        self._environment = environment
        self._qualification = qualification
        self._queue = queue
        self._server: ForkServer | None = None
        self._stack = contextlib.AsyncExitStack()
        self._changing = asyncio.Lock()
        self._users = 0
        self._stopping: asyncio.Task[None] | None = None
        self.problem = qualification.problem

    async def run(self, feature: Feature, patch: bytes, timeout: float) -> SuiteRun | None:
        """None if the suite must run cold. After one fault, all do."""
        if self.problem or any(map(_LOOKS_AT_ITS_PROCESS.search, patchfile.added_lines(patch))):
            return None
        return await self._run(feature, patch, timeout)

    async def _run(self, feature: Feature, patch: bytes, timeout: float) -> SuiteRun | None:
        bytecode = base64.b64decode(self._qualification.bytecode.get(feature.id, ""))
        try:
            async with self._using_server() as server:
                suite = suites.Suite(self._environment, feature, patch, "warm", timeout)
                run = await suites.run_suite(suite, self._queue, server, bytecode)
        except (Fault, OSError) as fault:
            if is_fatal(fault):
                raise
            self.problem = str(fault)
            return None
        if run.timed_out:  # it is run again alone, and cold
            return run.model_copy(update={"warm": True})
        return run if run.warm and not run.stopped else None

    async def aclose(self) -> None:
        if self._stopping:
            self._stopping.cancel()
        await self._stop()

    @contextlib.asynccontextmanager
    async def _using_server(self) -> AsyncIterator[ForkServer]:
        self._users += 1
        if self._stopping:
            self._stopping.cancel()
        try:
            async with self._changing:
                if self.problem:  # met by the suite before this one
                    raise Fault(self.problem)
                if not self._server:
                    backend, start = self._environment.backend, self._qualification.start
                    assert start and isinstance(backend, LocalBackend)
                    starting = ForkServer.start(backend, self._environment.built.image, start)
                    self._server = await self._stack.enter_async_context(starting)
            yield self._server
        finally:
            self._users -= 1
            if not self._users:
                self._stopping = asyncio.create_task(self._stop_when_idle())

    async def _stop_when_idle(self) -> None:
        await asyncio.sleep(_IDLE_SECONDS)
        await asyncio.shield(self._stop())

    async def _stop(self) -> None:
        async with self._changing:
            self._server = None
            await self._stack.aclose()


async def qualify(
    environment: Environment, golds: Mapping[int, Gold], queue: suites.SuiteQueue
) -> Qualification:
    """Find how pytest starts, and compare warm runs with cold ones."""
    features = [environment.task.features[number] for number in golds]
    timeout = max([_LEAST_SECONDS, *(10 * gold.cold.seconds for gold in golds.values())])
    on_the_base = [suites.Suite(environment, each, b"", "warm", timeout) for each in features]
    observed = await asyncio.gather(*(suites.observe(suite, queue) for suite in on_the_base))
    seen = {
        feature.id: _Observation.model_validate_json(text)
        for feature, (_, text) in zip(features, observed, strict=True)
        if text
    }
    if not seen:
        return Qualification(problem="The runner did not start `python -m pytest` on the base.")
    first = next(iter(seen.values()))
    for each in seen.values():
        if each.problem:
            return Qualification(problem=f"As it starts, pytest or a plug-in {each.problem}.")
        if each.plugins != first.plugins:
            return Qualification(problem="Its features run pytest with different plug-ins.")

    start = Start(**first.model_dump(exclude={"problem", "bytecode"}))
    bytecode = {number: each.bytecode for number, each in seen.items()}
    trial = Qualification(start=start, bytecode=bytecode)
    async with contextlib.aclosing(WarmSuites(environment, trial, queue)) as warm:

        async def compare(feature: Feature, tree: str, patch: bytes, cold: SuiteRun) -> str | None:
            if run := await warm._run(feature, patch, timeout):
                difference = _difference(run, cold)
            else:
                difference = warm.problem or (_NOT_WARM if cold.reported else None)
            return difference and f"Feature {feature.id}, {tree}: {difference}"

        trials = []
        for feature, (on_base, _) in zip(features, observed, strict=True):
            gold = golds[feature.id]
            trials.append(compare(feature, "on the base", b"", on_base))
            trials.append(compare(feature, "with its gold patch", gold.patch, gold.cold))
        problems = await asyncio.gather(*trials)
    problem = next(filter(None, problems), None)
    return Qualification(problem=problem) if problem else trial


def _difference(warm: SuiteRun, cold: SuiteRun) -> str | None:
    if stopped := warm.stopped or cold.stopped:
        return stopped
    for name in cold.tests | warm.tests:
        outcomes = [run.tests.get(name, "did not run") for run in (warm, cold)]
        if outcomes[0] != outcomes[1]:
            return f"{name} {outcomes[0]} warm, and {outcomes[1]} cold."
    if warm.exit_code != cold.exit_code:
        return f"The runner exited with code {warm.exit_code} warm, and {cold.exit_code} cold."
    return None
