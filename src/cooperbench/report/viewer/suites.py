"""A verdict's test suites, each with the tree that it ran on."""

from cooperbench.records.verdicts import Evaluation, FeatureResult
from cooperbench.report.viewer.text import Json, cut


def suites_of(verdict: Evaluation | None) -> list[Json]:
    if verdict is None:
        return []
    suites = []
    for feature, result in zip(verdict.features, verdict.own, strict=False):
        suites.append(_suite(f"own-{feature}", f"Feature {feature} on its own patch alone", result))
    for feature, result in zip(verdict.features, verdict.merged, strict=False):
        if _ran(verdict, feature, result):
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
    if result.undecided:
        counts += f", {len(result.undecided)} undecided"
    return {
        "key": key,
        "title": title,
        "outcome": "pass" if result.passed else "fail",
        "counts": counts,
        "reason": result.reason,
        "tests": result.tests,
        "flaky": result.flaky,
        "undecided": result.undecided,
        "output": cut(result.test_output or ""),
    }


def _ran(verdict: Evaluation, feature: int, result: FeatureResult) -> bool:
    """A suite that broke or timed out counts no test, just as one that was never started."""
    counted = result.tests_passed + result.tests_failed > 0
    if result.passed or counted or result.exit_code is not None:
        return True
    if failure := verdict.failure:
        named = (failure.criterion, failure.feature_id) == ("merged_tests", feature)
        return named or bool(result.test_output)
    # The reference tool names no failure. It tests whatever merged.
    unmerged = verdict.merge and verdict.merge.status in ("conflicts", "missing_input")
    return verdict.outcome == "fail" and not unmerged


def _tree(verdict: Evaluation) -> str:
    if verdict.merge is None:
        return "the patch"
    if verdict.merge.strategy == "solo-agent1":
        return "agent1's patch alone"
    return "the merged patches"
