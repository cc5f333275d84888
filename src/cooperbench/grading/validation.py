"""Check a task by running it: is each feature something that tests can tell done from not done?"""

import asyncio
import itertools
from collections.abc import Iterable, Sequence

from cooperbench.dataset.tasks import Feature
from cooperbench.grading import judging
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import Ungradable
from cooperbench.grading.fairness import Unstated, find_unstated
from cooperbench.records.base import Record
from cooperbench.records.results import Provenance


class FeatureCheck(Record):
    feature_id: int
    defects: list[str]
    tests_passed: int = 0  # with the gold patch
    tests_gained: int = 0  # of those, the ones that do not pass on the base
    flaky: list[str] = []  # the tests that pass in one run of the gold patch, and fail in another
    undecided: list[str] = []  # the older tests that cannot pass here, even with the gold patch
    unstated: list[Unstated] | None = None  # None: its fairness was not checked


class TaskCheck(Record):
    repo: str
    task_id: int
    features: list[FeatureCheck] = []
    defects: list[str] = []  # of the task as a whole
    conflicts: list[tuple[int, int]] = []  # the pairs whose gold patches conflict
    clean: list[tuple[int, int]] = []
    combined_fails: list[int] = []  # the features whose tests combined.patch does not pass
    error: str | None = None  # the task could not be checked
    provenance: Provenance | None = None

    @property
    def sound(self) -> bool:
        return not (self.error or self.defects or any(each.defects for each in self.features))

    def admits(self, ids: Sequence[int]) -> bool:
        """Whether these features are sound, not shown to be unfair, and possible together."""
        sound = {each.feature_id for each in self.features if not (each.defects or each.unstated)}
        return set(ids) <= sound - set(self.combined_fails)


async def validate(
    collector: EvidenceCollector,
    features: Sequence[Feature],
    repeats: int,
    *,
    fairness: bool = False,
) -> TaskCheck:
    task = collector.environment.task
    checks = await asyncio.gather(*(_check(collector, each, repeats) for each in features))
    if fairness:
        checks = await asyncio.gather(*(_with_fairness(collector, each) for each in checks))

    combined = await collector.apply(task.combined_patch)
    if combined.status == "failed":
        fails = dict.fromkeys((each.id for each in features), "")
        defects = [f"combined.patch does not apply: {combined.problem}"]
    else:
        reasons = await asyncio.gather(*(_fails(collector, combined.tree, f) for f in features))
        fails = {each.id: why for each, why in zip(features, reasons, strict=True) if why}
        defects = [f"combined.patch fails feature {n}: {why}" for n, why in fails.items()]

    pairs = await _gold_pairs(collector, features)
    merged = {pair: (await collector.merge(trees, "naive")).tree for pair, trees in pairs.items()}
    return TaskCheck(
        repo=task.repo,
        task_id=task.id,
        features=checks,
        defects=defects,
        conflicts=[pair for pair in pairs if not merged[pair]],
        clean=[pair for pair in pairs if merged[pair]],
        combined_fails=list(fails),
        provenance=collector.environment.provenance,
    )


async def _gold_pairs(
    collector: EvidenceCollector, features: Iterable[Feature]
) -> dict[tuple[int, int], list[str]]:
    """The two trees of each pair of features whose gold patches apply."""
    golds = {each.id: await collector.apply(each.gold_patch) for each in features}
    pairs = itertools.combinations([n for n in golds if golds[n].status != "failed"], 2)
    return {pair: [golds[number].tree for number in pair] for pair in pairs}


async def _with_fairness(collector: EvidenceCollector, check: FeatureCheck) -> FeatureCheck:
    if check.defects:
        return check
    feature = collector.environment.task.features[check.feature_id]
    unstated = await find_unstated(collector, feature, feature.description)
    return check.model_copy(update={"unstated": unstated})


async def _fails(collector: EvidenceCollector, tree: str, feature: Feature) -> str | None:
    try:
        return (await collector.test(tree, feature)).reason
    except Ungradable:
        return None  # the feature's own defect, which is reported there


async def _check(collector: EvidenceCollector, feature: Feature, repeats: int) -> FeatureCheck:
    gold = await collector.apply(feature.gold_patch, baseline=True)
    tests = await collector.apply_unfiltered(feature.tests_patch)
    named = {"feature.patch": gold, "tests.patch": tests}
    defects = [f"{name} does not apply: {p.problem}" for name, p in named.items() if p.problem]
    if defects:
        return FeatureCheck(feature_id=feature.id, defects=defects)

    base = (await collector.apply(b"")).tree
    settled, on_base, *runs = await asyncio.gather(
        collector.baseline(feature),
        collector.run(base, feature),
        *(collector.run(gold.tree, feature, n, baseline=True) for n in range(repeats)),
    )
    golds = [settled, *runs]
    required, flaky = judging.required(feature, golds), judging.flaky(golds)
    if reason := judging.judge(feature.id, required, None).reason:
        defects.append(f"The gold patch does not pass: {reason}")
        if gold.dropped:
            defects[-1] += f" (Dropped from it: {', '.join(each.path for each in gold.dropped)}.)"
    elif judging.passes(on_base, required):
        defects.append("Its tests pass on the untouched base.")
    elif not all(judging.passes(run, required) for run in golds):
        names = f" Flaky: {', '.join(flaky)}." if flaky else ""
        defects.append(f"The runs of the gold patch do not agree.{names}")
    passed = max(run.passed for run in golds)
    return FeatureCheck(
        feature_id=feature.id,
        defects=defects,
        tests_passed=passed,
        tests_gained=max(0, passed - on_base.passed),
        flaky=flaky,
        undecided=required.undecided,
    )


async def pairs_needing_coordination(collector: EvidenceCollector) -> list[tuple[int, int]]:
    """The pairs whose gold patches fail when merged, even by a union. Lower id first."""
    features = collector.environment.task.features
    pairs = await _gold_pairs(collector, features.values())

    async def fails(pair: tuple[int, int]) -> bool:
        tree = (await collector.merge(pairs[pair], "naive")).tree
        tree = tree or (await collector.merge(pairs[pair], "union")).tree
        if not tree:
            return True
        first, second = (features[number] for number in pair)
        return bool(await _fails(collector, tree, first) or await _fails(collector, tree, second))

    return list(itertools.compress(pairs, await asyncio.gather(*map(fails, pairs))))
