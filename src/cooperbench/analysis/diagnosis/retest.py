"""`--retest`: the facts about a failed team that take a run of its tests."""

import asyncio
from collections.abc import Sequence

from cooperbench.analysis.diagnosis import causes, narrowing
from cooperbench.analysis.diagnosis.diffs import Patch
from cooperbench.analysis.diagnosis.explain import Retested
from cooperbench.analysis.diagnosis.findings import Quote, Remedy, Retest, SuiteOutcome
from cooperbench.analysis.diagnosis.narrowing import Hunk
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.diagnosis.wordmerge import merge_words, read_file
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.grader import Submission
from cooperbench.grading.merging import Resolver
from cooperbench.records.verdicts import Evaluation

_LONGEST_HUNK = 4000  # characters


class Retester:
    """Every suite goes through the collector, so what grading has run is not run again."""

    def __init__(
        self,
        record: EpisodeRecord,
        verdict: Evaluation,
        submissions: Sequence[Submission],
        collector: EvidenceCollector,
        resolver: Resolver | None,
    ) -> None:
        self._record = record
        self._verdict = verdict
        self._submissions = submissions
        self._collector = collector
        self._repository = collector.repository
        self._resolver = resolver
        used_history = verdict.merge and verdict.merge.history
        self._histories = [each.history for each in submissions] if used_history else []
        self._trees: dict[str, str] = {}

    async def run(self) -> Retested:
        paths = dict.fromkeys(each.path for each in self._record.collisions)
        base = self._repository.base
        files = {path: await read_file(self._repository, base, path) or b"" for path in paths}
        return Retested(await self._retest(), files)

    async def _retest(self) -> Retest:
        for seat, submission in zip(self._record.episode.seats, self._submissions, strict=True):
            applied = await self._collector.apply(submission.patch)
            if applied.status == "failed":
                return Retest(problem=f"{seat}'s patch does not apply here: {applied.problem}")
            self._trees[seat] = applied.tree
        alone = causes.outcomes_alone(self._verdict, None) or await self._test_alone()
        found = Retest(alone=alone)
        if not all(each.passed for each in alone):
            return found
        merge = await self._collector.merge(list(self._trees.values()), "naive", self._histories)
        logged_conflict = bool(self._verdict.merge and self._verdict.merge.status == "conflicts")
        if logged_conflict != (merge.tree is None):
            problem = "Merged again here, the patches do not give the result that was logged."
            return found.model_copy(update={"problem": problem})
        if merge.tree is None:
            return await self._find_remedy(found)
        return await self._find_hunks(found, merge.tree) if alone else found

    async def _test_alone(self) -> list[SuiteOutcome]:
        if self._verdict.delegated:
            return []
        return await asyncio.gather(
            *(self._test(self._own_tree(each), each) for each in self._verdict.features)
        )

    def _own_tree(self, feature: int) -> str:
        return self._trees[causes.owner_of(self._record, feature) or ""]

    async def _test(self, tree: str, feature: int) -> SuiteOutcome:
        tests = self._collector.environment.task.features[feature]
        return causes.outcomes([feature], [await self._collector.test(tree, tests)])[0]

    async def _passes_all(self, tree: str) -> bool:
        for feature in self._verdict.features:
            if not (await self._test(tree, feature)).passed:
                return False
        return True

    async def _find_remedy(self, found: Retest) -> Retest:
        remedies: list[Remedy] = ["union", "words"]
        if self._resolver:
            remedies.append("resolver")
        for count, remedy in enumerate(remedies, 1):
            tree = await self._merge(remedy)
            if tree and await self._passes_all(tree):
                return found.model_copy(update={"remedy": remedy, "tried": remedies[:count]})
        problem = None if self._resolver else "No resolver was tried. --resolver names one."
        return found.model_copy(update={"remedy": "none", "tried": remedies, "problem": problem})

    async def _merge(self, remedy: Remedy) -> str | None:
        trees = list(self._trees.values())
        if remedy == "union" or remedy == "resolver":
            merge = await self._collector.merge(trees, remedy, self._histories, self._resolver)
            return merge.tree
        return await merge_words(self._repository, trees)

    async def _find_hunks(self, found: Retest, merged: str) -> Retest:
        logged = causes.outcomes(self._verdict.features, self._verdict.merged)
        if not (failure := next((each for each in logged if not each.passed), None)):
            return found
        feature, own = failure.feature_id, self._own_tree(failure.feature_id)
        if (await self._test(merged, feature)).passed:
            problem = f"Run again here, feature {feature} passes on the merged patches."
            return found.model_copy(update={"problem": problem})
        if not (await self._test(own, feature)).passed:
            problem = f"Run again here, feature {feature} fails alone as well."
            return found.model_copy(update={"problem": problem})
        hunks = await narrowing.hunks_between(self._repository, own, merged)

        async def passes_without(removed: list[Hunk]) -> bool:
            kept = [hunk for hunk in hunks if hunk not in removed]
            tree = await narrowing.tree_with(self._repository, own, kept)
            return bool(tree and (await self._test(tree, feature)).passed)

        at_fault, is_minimal = await narrowing.fewest_to_remove(hunks, passes_without)
        owner = causes.owner_of(self._record, feature)
        update: dict[str, object] = {"hunks": [self._quote(hunk, owner) for hunk in at_fault]}
        if not is_minimal:
            update["problem"] = f"After {narrowing.MOST_TRIALS} trials, fewer hunks may still do."
        return found.model_copy(update=update)

    def _quote(self, hunk: Hunk, owner: str | None) -> Quote:
        """A hunk, under the name of the teammate whose patch has most of its lines."""
        parsed = Patch.parse(hunk.header + hunk.body)
        path = next(iter(parsed.files), "")
        lines = [line for change in parsed.changes for line in change.text.split("\n")]
        sections = {s: p.files.get(path, "") for s, p in self._record.patches.items() if s != owner}
        seat = max(
            sections, key=lambda s: (sum(x in sections[s] for x in lines), bool(sections[s]))
        )
        blames = filter(None, (self._record.blame(seat, change) for change in parsed.changes))
        text = (hunk.body or hunk.header).decode(errors="replace")[:_LONGEST_HUNK]
        step = min((blame.step for blame in blames), default=None)
        return Quote(seat=seat, path=path, text=text, step=step)
