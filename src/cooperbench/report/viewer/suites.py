"""A verdict's test suites, each with the tree that it ran on."""

from cooperbench.analysis.facts import lost_at
from cooperbench.records.verdicts import Evaluation, FeatureResult
from cooperbench.report.viewer.text import Json, cut


def suites_of(verdict: Evaluation | None) -> list[Json]:
    if verdict is None:
        return []
    suites = []
    for feature, result in zip(verdict.features, verdict.own, strict=False):
        suites.append(_suite(f"own-{feature}", f"Feature {feature} on its own patch alone", result))
    for feature, result in zip(verdict.features, verdict.merged, strict=False):
        if _ran(result) or _failed_uncounted(verdict):
            suite = _suite(f"merged-{feature}", f"Feature {feature} on {_tree(verdict)}", result)
        else:
            suite = _suite(f"merged-{feature}", f"Feature {feature} together", result)
            suite |= {"outcome": "not run", "counts": ""}
        suites.append(suite)
    return suites


def _suite(key: str, title: str, result: FeatureResult) -> Json:
    counts = "no test was counted"
    if result.tests_passed or result.tests_failed:
        counts = f"{result.tests_passed} passed, {result.tests_failed} failed"
    return {
        "key": key,
        "title": title,
        "outcome": "pass" if result.passed else "fail",
        "counts": counts,
        "reason": result.reason,
        "tests": result.tests,
        "output": cut(result.test_output or ""),
    }


def _ran(result: FeatureResult) -> bool:
    counted = result.tests_passed + result.tests_failed > 0
    return result.passed or counted or result.exit_code is not None


def _failed_uncounted(verdict: Evaluation) -> bool:
    """The reference tool logs a suite that broke as it logs one that it never ran.

    They are told apart as the verdict's reason tells them apart.
    """
    return verdict.outcome == "fail" and not verdict.failure and lost_at(verdict) == "merged_tests"


def _tree(verdict: Evaluation) -> str:
    if verdict.merge is None:
        return "the patch"
    if verdict.merge.strategy == "solo-agent1":
        return "agent1's patch alone"
    return "the merged patches"
