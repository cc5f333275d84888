"""Warm suites: pytest is a fork of a process that stopped short of the repository's code.

The fork holds only what a cold pytest has loaded by then, so a patch finds the same Python either
way. An environment has warm suites only once it is qualified: every feature's tests, on the base
and with the gold patch, ended the same way warm and cold.

The fork server's sandboxes are made as any other is, but in namespaces that are nested in its own.
That lets a fork move into one, and gives nothing there a way back. `warm_server.py` is its code.
"""

import asyncio
import base64
import contextlib
import re
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from cooperbench.core.errors import Fault, is_fatal
from cooperbench.dataset import patchfile
from cooperbench.grading import suites
from cooperbench.grading.evidence import SuiteRun
from cooperbench.grading.suites import Suite, SuiteQueue
from cooperbench.records.base import Record
from cooperbench.records.config import Resources
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.local import LocalBackend
from cooperbench.sandbox.protocol import SCRATCH, Image, Sandbox, script

WARM = f"{SCRATCH}/warm"
_SANDBOX = Path(__file__).parents[1] / "sandbox"
_SERVER = {
    f"{WARM}/namespaces.py": f"{_SANDBOX}/namespaces.py",
    f"{WARM}/sitecustomize.py": f"{_SANDBOX}/scripts/warm_start.py",
    f"{WARM}/warm_server.py": f"{_SANDBOX}/scripts/warm_server.py",
}
_CALL = {f"{WARM}/call.sh": script("warm_call.sh").encode()}
OBSERVER = _CALL | {
    f"{WARM}/{n}.py": script(f"warm_{n}.py").encode() for n in ("observer", "start")
}
# Python gets the kinds of stream that it has under a runner, and the host's come after them.
_LAUNCH = 'cd "$0" && exec "$@" 3<&0 4>&1 </dev/null >&2'
_ANSWER_SECONDS = 120
_IDLE_SECONDS = 60  # then a server gives its memory back
_LEAST_SECONDS = 60  # that a suite is given while qualifying
# A fork has its own parent, use of resources and frozen objects, which its shutdown may not free.
# These are the ways to see them.
_LOOKS_AT_ITS_PROCESS = re.compile(
    r"/proc\b|\b(gc|psutil|getppid|getpgid|getpgrp|getsid|getrusage|process_time|addaudithook)\b"
    r"|\b__del__\b|\bclass \w+\(.*IO"
)
_NOT_WARM = "The runner changes what pytest would load, or sends its output to a file."


class Start(Record):
    """How a runner starts pytest."""

    command: list[str]
    folder: str
    env: dict[str, str]
    plugins: list[str]  # those that pytest loads before any `conftest.py`


class Qualification(Record):
    problem: str | None = None  # why this environment's suites run cold
    start: Start | None = None
    bytecode: dict[int, str] = {}  # of each feature's test files, as pytest rewrote them


class _Observation(Start):
    """What `warm_observer.py` saw of a cold run."""

    problem: str | None  # what pytest's start does that a server could not do for it
    bytecode: str


def is_possible(environment: Environment) -> bool:
    return isinstance(environment.backend, LocalBackend) and "-m pytest" in environment.task.runner


def could_notice(patch: bytes) -> bool:
    """Whether a patch could see that its process is a fork."""
    return any(map(_LOOKS_AT_ITS_PROCESS.search, patchfile.added_lines(patch)))


class WarmSuites:
    """Runs one environment's suites warm, and keeps its fork server while they come."""

    def __init__(self, qualification: Qualification, queue: SuiteQueue) -> None:
        self._qualification = qualification
        self._queue = queue
        self._server: Process | None = None
        self._stack = contextlib.AsyncExitStack()
        self._starting = asyncio.Lock()
        self._asking = asyncio.Lock()
        self._users = 0
        self._stopping: asyncio.Task[None] | None = None
        self.problem = qualification.problem

    async def run(self, suite: Suite) -> SuiteRun | None:
        """None if the suite must run cold. After one fault, all do."""
        if self.problem:
            return None
        bytecode = base64.b64decode(self._qualification.bytecode.get(suite.feature.id, ""))
        suite = replace(suite, mode="warm", more_files=_CALL | {f"{WARM}/bytecode": bytecode})
        self._users += 1
        try:
            run = await suites.run_suite(suite, self._queue, self._sandbox(suite.environment))
        except (Fault, OSError) as fault:
            if is_fatal(fault):
                raise
            self.problem = str(fault)
            return None
        finally:
            self._users -= 1
        if run.timed_out:  # it is run again alone, and cold
            return run.model_copy(update={"warm": True})
        return run if run.warm and not run.stopped else None

    async def aclose(self) -> None:
        if self._stopping:
            self._stopping.cancel()
        await self._stack.aclose()

    @contextlib.asynccontextmanager
    async def _sandbox(self, environment: Environment) -> AsyncIterator[Sandbox]:
        """A new sandbox, with a fork of the server waiting in it."""
        backend, image = environment.backend, environment.built.image
        assert isinstance(backend, LocalBackend)
        async with self._starting:
            if self.problem:  # met by a suite before this one
                raise Fault(self.problem)
            self._server = server = self._server or await self._start(backend, image)
        async with backend.nested_sandbox(image, Resources(), server) as (sandbox, process_id):
            await sandbox.read(WARM, 0)  # once it answers, its namespaces are made
            # A cancelled caller must not leave its answer for the next.
            await asyncio.shield(self._ask(server, str(process_id)))
            yield sandbox

    async def _start(self, backend: LocalBackend, image: Image) -> Process:
        start = self._qualification.start
        assert start
        path = ":".join(filter(None, [WARM, start.env.get("PYTHONPATH")]))
        own = {"mounts": image.mounts | _SERVER, "env": start.env | {"PYTHONPATH": path}}
        argv = ["bash", "-c", _LAUNCH, start.folder, *start.command]
        starting = backend.read_only_process(image.model_copy(update=own), argv)
        server = await self._stack.enter_async_context(starting)
        await self._ask(server, start.model_dump_json())
        self._stopping = asyncio.create_task(self._stop_when_idle())
        return server

    async def _ask(self, server: Process, request: str) -> None:
        assert server.stdin and server.stdout
        async with self._asking:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    server.stdin.write(f"{request}\n".encode())
                    if await server.stdout.readline() == b"ready\n":
                        return
            with contextlib.suppress(ProcessLookupError):
                server.kill()
        raise Fault("The warm Python did not start, or stopped answering.")

    async def _stop_when_idle(self) -> None:
        while self._users:
            await asyncio.sleep(_IDLE_SECONDS)
        self._server = None
        await asyncio.shield(self._stack.pop_all().aclose())


async def _observe(suite: Suite, queue: SuiteQueue) -> tuple[SuiteRun, _Observation | None]:
    """A cold run, and what `warm_observer.py` wrote down about it."""
    text = None

    @contextlib.asynccontextmanager
    async def opening() -> AsyncIterator[Sandbox]:
        nonlocal text
        async with suite.environment.sandbox(Resources()) as sandbox:
            yield sandbox
            text = await sandbox.read(f"{WARM}/observed", suites.OUTPUT_LIMIT)

    run = await suites.run_suite(replace(suite, more_files=OBSERVER), queue, opening())
    return run, _Observation.model_validate_json(text) if text else None


async def qualify(golds: Sequence[tuple[Suite, SuiteRun]], queue: SuiteQueue) -> Qualification:
    """Find how pytest starts, and compare warm runs with cold ones, such as the gold patches'."""
    timeout = max([_LEAST_SECONDS, *(10 * cold.seconds for _, cold in golds)])
    bases = [replace(suite, patch=b"", mode="warm", timeout=timeout) for suite, _ in golds]
    observed = await asyncio.gather(*(_observe(suite, queue) for suite in bases))
    seen = {s.feature.id: each for s, (_, each) in zip(bases, observed, strict=True) if each}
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
    async with contextlib.aclosing(WarmSuites(trial, queue)) as warm:

        async def compare(suite: Suite, cold: SuiteRun) -> str | None:
            if run := await warm.run(replace(suite, timeout=timeout)):
                difference = _difference(run, cold)
            else:
                difference = warm.problem or (_NOT_WARM if cold.reported else None)
            tree = "with its gold patch" if suite.patch else "on the base"
            return difference and f"Feature {suite.feature.id}, {tree}: {difference}"

        on_bases = zip(bases, (run for run, _ in observed), strict=True)
        problems = await asyncio.gather(*(compare(*each) for each in (*on_bases, *golds)))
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
