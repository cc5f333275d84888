"""Facts about patches (what applied, what merged, which tests passed), and their store on disk."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.records.base import Record
from cooperbench.records.verdicts import Dropped, FeatureResult, Suspicion, TestOutcome

Strategy = Literal["naive", "union", "resolver"]
_TIMEOUT_EXIT_CODE = 124
_R = TypeVar("_R", bound=Record)


class Ungradable(CooperBenchError):
    """No verdict would be true. The outcome is "error", and trying again would not change it."""


class Applied(Record):
    """A patch on the base, less what the guards dropped."""

    status: Literal["applied", "skipped", "failed"]  # skipped: nothing was left of it
    tree: str  # the base's own tree, unless it applied
    text: str = ""  # a digest of the patch's bytes
    dropped: list[Dropped] = []
    problem: str | None = None
    suspect: list[Suspicion] = []


class Merge(Record):
    tree: str | None  # None: conflicts remain
    conflicts: list[str] = []
    dropped: list[Dropped] = []
    diff: str = ""


class SuiteRun(Record):
    """One run of a task's runner, on one tree with one feature's tests."""

    exit_code: int | None  # None: it was stopped
    stopped: str | None = None  # why
    killed: bool = False  # at its time limit
    seconds: float = 0
    warm: bool = False  # pytest started from a fork server
    reported: bool = False  # `tests` come from a report, and not from lines of output
    tests: dict[str, TestOutcome] = {}
    details: dict[str, str] = {}  # why a test failed, where its report says
    passed: int = 0  # counted from `tests` or, if the runner names none, from its summary
    failed: int = 0
    skipped: int = 0
    canaries: dict[str, TestOutcome] = {}  # the planted tests that must fail, by their way to fail
    undecided: list[str] = []  # of a gold patch's run: the tests that cannot pass here
    broken: bool = False  # a compiler, or pytest as it started, refused the code
    starved: bool = False  # it failed as on a machine that is short of memory, disk or processes
    cut: bool = False  # it wrote more than the harness reads
    needs_network: bool = False
    output: str = ""

    @property
    def timed_out(self) -> bool:
        """By our limit, or by the runner's own `timeout` command."""
        return self.killed or self.exit_code == _TIMEOUT_EXIT_CODE

    @property
    def failures(self) -> set[str]:
        return {name for name, outcome in self.tests.items() if outcome == "failed"}


class Missing(Exception):
    """A rule asked for evidence that has not been gathered yet."""

    def __init__(
        self, merge: Strategy | None = None, suites: Iterable[tuple[str, int]] = ()
    ) -> None:
        self.merge = merge
        self.suites = list(suites)


@dataclass
class Evidence:
    """What is known so far. Asking for more raises Missing, and the grader then gathers it."""

    features: tuple[int, ...]
    applied: dict[str, Applied]  # by seat, in the order of the features
    has_resolver: bool = False
    merges: dict[Strategy, Merge] = field(default_factory=dict)
    suites: dict[tuple[str, int], FeatureResult] = field(default_factory=dict)

    def merge(self, strategy: Strategy) -> Merge:
        if strategy not in self.merges:
            raise Missing(merge=strategy)
        return self.merges[strategy]

    def results(self, wanted: Iterable[tuple[str, int]]) -> list[FeatureResult]:
        """The result of each (tree, feature)."""
        keys = list(wanted)
        if unknown := [key for key in keys if key not in self.suites]:
            raise Missing(suites=unknown)
        return [self.suites[key] for key in keys]

    def all_tests_on(self, tree: str) -> list[FeatureResult]:
        return self.results((tree, feature) for feature in self.features)


class Store:
    """Evidence on disk, named by the content that produced it. An error is never stored.

    Gold patches' runs are kept apart, in `baselines/`: they describe the environment itself.
    """

    def __init__(self, folder: Path, *, reuse: bool) -> None:
        self._folder = folder
        self._reuse = reuse
        self._written: set[str] = set()
        self._tasks: dict[str, asyncio.Task[Any]] = {}

    async def find(
        self, kind: type[_R], key: str, current: Callable[[_R], bool] = lambda _: True
    ) -> _R | None:
        """The stored record, if there is one that may be used."""

        def stored() -> _R | None:
            for shelf in ("baselines", "evidence"):
                with contextlib.suppress(InputError):  # absent or damaged
                    if current(record := kind.read(self._folder / shelf / f"{key}.json")):
                        return record
            return None

        return await asyncio.to_thread(stored) if self._reuse or key in self._written else None

    async def put(self, key: str, record: Record, *, baseline: bool = False) -> None:
        file = self._folder / ("baselines" if baseline else "evidence") / f"{key}.json"
        await asyncio.to_thread(record.write, file, durable=False)
        self._written.add(key)

    async def get(
        self,
        kind: type[_R],
        key: str,
        gather: Callable[[], Awaitable[_R]],
        *,
        baseline: bool = False,
        lasting: Callable[[_R], bool] = lambda _: True,
        current: Callable[[_R], bool] = lambda _: True,
    ) -> _R:
        """The stored record, or else the one that `gather` makes, once however many ask.

        A record that is not `lasting` is known only until this store is closed. A stored one
        that is not `current` is gathered again.
        """

        async def read_or_gather() -> _R:
            try:
                if (record := await self.find(kind, key, current)) is None:
                    if not lasting(record := await gather()):
                        return record
                    await self.put(key, record, baseline=baseline)
            except BaseException:
                del self._tasks[key]
                raise
            del self._tasks[key]
            return record

        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(read_or_gather())
        record: _R = await asyncio.shield(self._tasks[key])
        return record

    async def close(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
