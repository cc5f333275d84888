"""`eval.json`: a verdict, the rule that gave it, and the facts that it rests on."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from cooperbench.records.base import Record, unwritten
from cooperbench.records.results import Provenance

Outcome = Literal["pass", "fail", "error"]
TestOutcome = Literal["passed", "failed", "skipped"]
Criterion = Literal["own_tests", "merge", "merged_tests"]


class FeatureResult(Record):
    """One feature's hidden tests on one tree."""

    feature_id: int | None = None
    passed: bool = False
    exit_code: int | None = None
    tests_passed: int = 0
    tests_failed: int = 0
    tests_skipped: int = 0
    test: str | None = None  # the first test that kept the suite from passing
    reason: str | None = None
    tests: dict[str, TestOutcome] = {}
    flaky: list[str] = []  # the tests that were seen to both pass and fail with the gold patch
    undecided: list[str] = []  # the tests that cannot pass here even with the gold patch
    warm: bool = False  # pytest started from a process that had imported its packages
    test_output: str | None = ""


class Dropped(Record):
    """A change that was left out of a submission before grading."""

    path: str
    reason: str


class Suspicion(Record):
    """Submitted code that could pass tests without doing the work. It changes no verdict."""

    seat: str = ""
    path: str
    line: int
    why: str


class MergeResult(Record):
    status: str  # clean, conflicts, missing_input or identical
    strategy: str | None = None  # naive, union, resolver, solo-agent1 or skip-merge-identical
    conflicts: list[str] = []  # of the plain merge
    history: bool = False  # whether the agents' own commits were merged
    diff: str | None = ""  # the first 5,000 characters of what was tested


class Criteria(Record):
    """The three criteria of success. None: the rule did not ask, or there was nothing to test."""

    own_tests: bool | None = None  # each patch passes its own feature's tests alone
    merge: bool | None = None  # the patches merge, or their conflicts are resolved correctly
    merged_tests: bool | None = None  # one tree passes every feature's tests


class Failure(Record):
    """The first criterion that an episode did not meet."""

    criterion: Criterion
    why: str
    seat: str | None = None
    feature_id: int | None = None
    test: str | None = None


class Evaluation(Record):
    format: int = 0
    repo: str
    task_id: int
    features: list[int]
    setting: str = "coop"
    rule: str = "reference"
    grader: int = 0  # raised by each release that mends verdicts, so that `eval` redoes older ones
    exact: bool = False
    test_timeout: int | None = None  # None: it was not recorded
    both_passed: bool = False
    error: str | None = None
    evaluated_at: str | None = None
    criteria: Criteria = Criteria()
    delegated: bool = False  # some feature was no seat's own, so `own_tests` does not apply
    failure: Failure | None = None
    apply_status: dict[str, str] | None = unwritten(None)
    merge: MergeResult | None = None
    dropped: dict[str, list[Dropped]] = {}  # by seat, and under "merge"
    suspect: list[Suspicion] = []
    order_dependent: bool = False  # swapping the seats could change this verdict
    resolver: str | None = None
    resolver_cost: float | None = 0.0
    provenance: Provenance | None = None
    submission: str | None = None  # a digest of the patches, so that a verdict is never stale
    # On disk these are `feature1`, `feature2`, … and `feature1_independent`, …, by position.
    merged: list[FeatureResult] = []
    own: list[FeatureResult] = []

    @property
    def outcome(self) -> Outcome:
        return "error" if self.error else "pass" if self.both_passed else "fail"

    @property
    def rule_label(self) -> str:
        """The rule with every option that can change a verdict."""
        resolver = f" --resolver {self.resolver}" if self.resolver else ""
        return f"{self.rule}{' --exact' if self.exact else ''}{resolver}"

    def passed_alone(self, features: Sequence[int]) -> bool | None:
        """Whether these features pass on their own seat's patch. None: that was not tested."""
        passed = dict(zip(self.features, (each.passed for each in self.own), strict=False))
        return all(map(passed.get, features)) if features and passed.keys() >= {*features} else None

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        found = {}
        for field, suffix in (("merged", ""), ("own", "_independent")):
            results = (data.get(f"feature{n}{suffix}") for n in itertools.count(1))
            found[field] = list(itertools.takewhile(bool, results))
        return found | data

    @model_serializer(mode="wrap")
    def _spread(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        data: dict[str, Any] = serialize(self)
        data |= {f"feature{n}": None for n in range(1, len(self.features) + 1)}
        for field, suffix in (("merged", ""), ("own", "_independent")):
            data |= {f"feature{n}{suffix}": each for n, each in enumerate(data.pop(field, []), 1)}
        return data
