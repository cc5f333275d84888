"""Warm suites: pytest starts from a process that has imported what lies outside the repository.

An environment has them only once it is qualified: every feature's tests, on the base and with the
gold patch, ended the same way warm and cold.
"""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from cooperbench.dataset.tasks import Feature
from cooperbench.environments.environment import Environment
from cooperbench.errors import Fault, is_fatal
from cooperbench.grading import suites
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.base import Record
from cooperbench.sandbox.forkserver import ForkServer, Preload
from cooperbench.sandbox.local import LocalBackend

_IDLE_SECONDS = 60  # then a server gives its memory back
_IMPORT_ROUNDS = 6
_LEAST_SECONDS = 60  # that a suite is given while qualifying


class Qualification(Record):
    problem: str | None = None  # why this environment's suites run cold
    preload: Preload | None = None
    bytecode: dict[int, str] = {}  # of each feature's test files, as pytest rewrote them


class _Observation(Preload):
    """What `warm_observer.py` saw of a cold run."""

    own: list[str]  # the repository's modules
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
        if self.problem:
            return None
        bytecode = base64.b64decode(self._qualification.bytecode.get(feature.id, ""))
        try:
            async with self._using_server() as server:
                start = suites.WarmStart(server, bytecode)
                return await suites.run_suite(
                    self._environment, feature, patch, "warm", timeout, self._queue, False, start
                )
        except Fault as fault:
            if is_fatal(fault):
                raise
            self.problem = str(fault)
            return None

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
                    assert self._qualification.preload
                    starting = _start(self._environment, self._qualification.preload)
                    self._server = await self._stack.enter_async_context(starting)
            if refused := self._server.refused:
                raise Fault(_describe(refused))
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
    """Find what to import ahead, and compare warm runs with cold ones."""
    features = [environment.task.features[number] for number in golds]
    timeout = max([_LEAST_SECONDS, *(10 * gold.cold.seconds for gold in golds.values())])
    observed = await asyncio.gather(
        *(suites.observe(environment, feature, timeout, queue) for feature in features)
    )
    seen = {
        feature.id: _Observation.model_validate_json(text)
        for feature, (_, text) in zip(features, observed, strict=True)
        if text
    }
    if not seen:
        return Qualification(problem="The runner did not start `python -m pytest` on the base.")
    try:
        preload = await _sift(environment, _common(list(seen.values())))
    except Fault as fault:
        if is_fatal(fault):
            raise
        return Qualification(problem=str(fault))

    bytecode = {number: each.bytecode for number, each in seen.items()}
    trial = Qualification(preload=preload, bytecode=bytecode)
    async with contextlib.aclosing(WarmSuites(environment, trial, queue)) as warm:

        async def compare(feature: Feature, tree: str, patch: bytes, cold: SuiteRun) -> str | None:
            run = await warm.run(feature, patch, timeout)
            difference = _difference(run, cold) if run else warm.problem
            return difference and f"Feature {feature.id}, {tree}: {difference}"

        trials = []
        for feature, (on_base, _) in zip(features, observed, strict=True):
            gold = golds[feature.id]
            trials.append(compare(feature, "on the base", b"", on_base))
            trials.append(compare(feature, "with its gold patch", gold.patch, gold.cold))
        problems = await asyncio.gather(*trials)
    problem = next(filter(None, problems), None)
    return Qualification(problem=problem) if problem else trial


def _common(observations: list[_Observation]) -> Preload:
    """The modules that every feature's tests load on the base, so any patch would meet them."""
    first = observations[0]
    everywhere = set.intersection(*(set(each.modules) for each in observations))
    return Preload(
        python=first.python,
        folder=first.folder,
        env=first.env,
        modules=[name for name in first.modules if name in everywhere],
        banned=sorted({name for each in observations for name in each.own}),
    )


async def _sift(environment: Environment, preload: Preload) -> Preload:
    """Ban the modules that a server refuses, until a new one refuses none."""
    for _ in range(_IMPORT_ROUNDS):
        async with _start(environment, preload, audit=True) as server:
            refused = server.refused
        if not refused:
            return preload
        if "pytest" in refused:
            refused = {"pytest": refused["pytest"]}
            break
        preload = preload.model_copy(update={"banned": [*preload.banned, *refused]})
    raise Fault(_describe(refused))


def _start(
    environment: Environment, preload: Preload, *, audit: bool = False
) -> contextlib.AbstractAsyncContextManager[ForkServer]:
    assert isinstance(environment.backend, LocalBackend)
    return ForkServer.start(environment.backend, environment.built.image, preload, audit=audit)


def _describe(refused: Mapping[str, str]) -> str:
    name, why = next(iter(refused.items()))
    return f"{name} cannot be imported ahead: {why}."


def _difference(warm: SuiteRun, cold: SuiteRun) -> str | None:
    if stopped := warm.stopped or cold.stopped:
        return stopped
    for name in cold.tests | warm.tests:
        outcomes = [run.tests.get(name, "did not run") for run in (warm, cold)]
        if outcomes[0] != outcomes[1]:
            return f"{name} {outcomes[0]} warm, and {outcomes[1]} cold."
    if warm.exit_code != cold.exit_code:
        return f"The runner exited with code {warm.exit_code} warm, and {cold.exit_code} cold."
    if cold.reported and not warm.warm:
        return "The runner changes what pytest would load, or sends its output to a file."
    return None
