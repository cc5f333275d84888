"""`task mine`: from a history to tasks. What git alone can tell comes first, and builds last."""

import math
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from cooperbench.authoring import paths
from cooperbench.authoring.build_config import build_config_for
from cooperbench.authoring.cases import NewTests
from cooperbench.authoring.context import AuthoringContext
from cooperbench.authoring.describing import check_draft_hides_a_test
from cooperbench.authoring.drafts import BaseCommit, Draft, missing_part
from cooperbench.authoring.history import Commit, Contribution, GitHistory, contributions
from cooperbench.authoring.layout import source_of
from cooperbench.authoring.moving import Unfit
from cooperbench.authoring.pools import CandidatePool, PoolFinder
from cooperbench.authoring.spec import MineSpec
from cooperbench.authoring.staging import SoundTask, Staging, WrittenTask
from cooperbench.core.errors import FatalFault, Fault, InputError
from cooperbench.dataset.tasks import Feature, numbered
from cooperbench.records.base import Record

REPORT = "mining.json"
_UNTRIED = "The search ended before its pool was tried."
_MOST_FAILED_BUILDS = 3  # in a row
_MOST_SOURCE_FILES = 10  # more is a sweep over the code, not a feature
_MOST_CHANGELOG_ENTRIES = 2
_BRANCH_MERGE = re.compile(
    r'(revert ")*'
    r"(merge|sync)( remote-tracking)?( branch| tag)? ['\"`]?(\w+/)?"
    r"(main|master|stable|develop|dev|trunk|next|release[\w./-]*|maint[\w./-]*|v?\d+\.[\w.-]+)"
    r"['\"`]?(\.?$| (in)?to | of | with | \(#)",
    re.IGNORECASE,
)
_RELEASE = re.compile(
    r"(\w+(\(\w+\))?: )?((pre-?|prepare |start |bump |release |version |for |to )*v?\d+\.\d+"
    r"[\w.-]*( release)?|(prepare |new )?release|bump version)( \(#\d+\))?$",
    re.IGNORECASE,
)


class CandidateOutcome(Record):
    commit: str
    subject: str
    task_id: int | None = None  # the task that it is a feature of
    dropped: str | None = None  # or else why it is in none


class MiningReport(Record):
    repository: str
    candidates: list[CandidateOutcome]


class Miner:
    def __init__(self, context: AuthoringContext, spec: MineSpec) -> None:
        self._context = context
        self._spec = spec
        self._say = context.say
        self._drafts_must_hide = not (spec.model or spec.allow_shown_tests)
        self._reasons: dict[Contribution, str] = {}
        self._failed: set[Contribution] = set()
        self._used: dict[str, int] = {}  # the task that holds each commit
        self._bases: set[str] = set()  # that were built
        self.pools: list[CandidatePool] = []  # those still to be tried, best first
        self.written: list[WrittenTask] = []
        if context.folder.is_dir():
            for folder in numbered(context.folder, "task").values():
                self._mark_used(folder)

    @property
    def report_file(self) -> Path:
        return self._context.folder / REPORT

    @property
    def tasks(self) -> int:
        """The number of tasks. Those of earlier searches count, which is how a search resumes."""
        return len(set(self._used.values()))

    def report(self) -> MiningReport:
        outcomes = [
            CandidateOutcome(
                commit=each.after,
                subject=each.commits[-1].subject,
                task_id=self._used.get(each.after),
                dropped=None if each.after in self._used else reason,
            )
            for each, reason in self._reasons.items()
        ]
        return MiningReport(repository=self._context.history.url, candidates=outcomes)

    async def find_pools(self) -> None:
        """Find every pool that git alone can."""
        context, candidates = self._context, await self._candidates()
        await build_config_for(
            await BaseCommit.at(context.history, candidates[-1].after), self._spec
        )
        window = timedelta(days=min(self._spec.window, 36500))
        finder = PoolFinder(context.history.git, window)
        pools = []
        for place, first in enumerate(reversed(candidates)):
            if place % 25 == 0:
                self._say(f"Moving candidates onto base {place + 1} of {len(candidates)}.")
            base = await BaseCommit.at(context.history, first.before)
            try:
                await build_config_for(base, self._spec)
                # This spares builds. With GitHub, it would take a request for every candidate.
                if self._drafts_must_hide and not context.github:
                    draft = await base.draft(first)
                    tests = await NewTests.at_best(base, draft)
                    await check_draft_hides_a_test(context, draft, tests)
            except Unfit as reason:
                self._reasons[first] = str(reason)
            except InputError as error:  # the history may be older than its manifest
                self._reasons[first] = f"Its base cannot be built: {error}"
            else:
                pools.append(await finder.pool(first, base))
        self._reasons |= finder.unfit
        fitted = {draft.origin for pool in pools for draft in pool.drafts}
        earlier = (
            MiningReport.read(self.report_file).candidates if self.report_file.exists() else []
        )
        tried = {outcome.commit: outcome.dropped for outcome in earlier}
        self._reasons |= {each: tried.get(each.after) or _UNTRIED for each in fitted}
        self.pools = self._ranked(pools)

    async def mine(self) -> str | None:
        """Write tasks. Returns why the search was given up, if it was. What it wrote stays."""
        failures = 0
        try:
            while self.pools and self.tasks < self._spec.max_tasks:
                pool = self.pools.pop(0)
                if len(self._bases | {pool.first.before}) > (self._spec.max_bases or math.inf):
                    continue  # a base that is built already may still be waiting
                problem = await self._attempt(pool)
                self.pools = self._ranked(self.pools)
                failures = failures + 1 if problem else 0
                if failures == _MOST_FAILED_BUILDS:
                    return (
                        f"{failures} bases in a row could not be built. Give --install "
                        f"or --image, or a later --since. The last: {problem}"
                    )
            if not self.pools and len(self._bases) != self._spec.max_bases:
                left = [each for each, reason in self._reasons.items() if reason == _UNTRIED]
                reason = "The rest of its pool was taken or dropped."
                if self._spec.min_hard_conflicts:
                    reason = "No pool with enough hard conflicts had a place for it."
                self._reasons |= dict.fromkeys(left, reason)
        finally:
            self.report().write(self.report_file)
        return None

    async def _candidates(self) -> list[Contribution]:
        history, spec = self._context.history, self._spec
        merged = contributions(await history.log((await history.commit(spec.branch)).id))
        merged = [
            each
            for each in merged
            if (not spec.since or each.written >= spec.since)
            and (not spec.until or each.written < spec.until)
        ]
        self._say(f"Reading {len(merged)} changes.")
        candidates = []
        for each in merged:
            reason = await why_no_candidate(history, each)
            self._reasons[each] = reason or "No nearby candidate touches the same source."
            if not reason:
                candidates.append(each)
        if not candidates:
            dates = " between those dates" if spec.since or spec.until else ""
            raise InputError(
                f"None of the {len(merged)} changes in {history.url}{dates} brings both source "
                "and tests, so there is nothing to make a feature of. Tests must be in files of "
                "their own, such as tests/…, test_*.py, *_test.go or *.test.ts."
            )
        return candidates

    def _ranked(self, pools: Sequence[CandidatePool]) -> list[CandidatePool]:
        def free(origin: Contribution, first: Contribution) -> bool:
            """Whether a change may still be tried. One that failed may be, on its own base."""
            return origin.after not in self._used and (
                origin not in self._failed or origin is first
            )

        left = [p.restricted_to([d for d in p.drafts if free(d.origin, p.first)]) for p in pools]
        ranks = [(pool.rank(self._spec.max_features), pool) for pool in left if pool.drafts]
        ranks.sort(key=lambda each: each[0], reverse=True)
        return [p for rank, p in ranks if rank.hard_conflicts >= self._spec.min_hard_conflicts]

    def _is_still_best(self, pool: CandidatePool) -> bool:
        """Whether to go on with a pool, after what its tests have dropped."""
        size = self._spec.max_features
        rank = pool.rank(size)
        if not pool.drafts or rank.hard_conflicts < self._spec.min_hard_conflicts:
            return False
        return not any(rank.is_far_below(other.rank(size)) for other in self.pools[:1])

    async def _attempt(self, pool: CandidatePool) -> str | None:
        """Write the pool's task if it has one. Returns why its base cannot be built, if so."""
        context = self._context
        folder = context.folder_for(pool.first)
        if folder.exists():
            if _task_id(folder) not in self._used.values():
                self._say(f"{folder} exists, and is left as it is.")
                for draft in pool.drafts:
                    self._reasons[draft.origin] = f"Its pool's folder, {folder.name}, is taken."
            return None
        self._say(
            f"[{self.tasks}/{self._spec.max_tasks} tasks] Trying {len(pool.drafts)} candidates "
            f"on {pool.first.before[:8]}, with {len(pool.conflicts)} conflicting pairs."
        )
        staging = await Staging.on(context, pool.first.before, folder)
        self._bases.add(pool.first.before)
        try:
            result = await self._validate_pool(staging, pool)
        except FatalFault:
            raise
        except Fault as fault:
            self._say(f"Dropped the base {pool.first.before[:8]}: {fault}")
            for draft in pool.drafts:
                self._reasons[draft.origin] = f"Its base cannot be built: {fault}"
                self._failed.add(draft.origin)  # near bases fare no better
            return str(fault)
        if isinstance(result, CandidatePool):
            self.pools.append(result)
        else:
            self.written.append(await staging.publish(result))
            self._mark_used(folder)
        return None

    async def _validate_pool(
        self, staging: Staging, pool: CandidatePool
    ) -> SoundTask | CandidatePool:
        """The validated pool or, if drops cost it its place in the ranking, what is left of it."""
        context, size = self._context, self._spec.max_features
        sound: list[Draft] = []

        def drop(draft: Draft, reason: str) -> None:
            nonlocal pool
            pool = pool.restricted_to([each for each in pool.drafts if each is not draft])
            self._reasons[draft.origin] = reason

        while self._is_still_best(pool):
            if draft := pool.next_to_try(sound, size):
                try:
                    alone = await staging.check_alone(draft, one_try=True)
                    if self._drafts_must_hide:
                        tests = await NewTests.of(alone.collector, alone.task.features[1])
                        await check_draft_hides_a_test(context, draft, tests)
                    sound.append(draft)
                    self._reasons[draft.origin] = "It is sound, but no pool had a place for it."
                except Unfit as reason:
                    self._say(f"Dropped {draft.label}: {reason}")
                    drop(draft, str(reason))
                    self._failed.add(draft.origin)
                    self.pools = self._ranked(self.pools)
                continue
            proven = pool.restricted_to(sound)
            if not self._ranked([proven]):
                return pool.restricted_to([])
            chosen = proven.best(size).drafts
            # One that clashes with these stays free for another pool.
            validated = await staging.check_together(chosen, drop)
            if validated and len(validated.drafts) == len(chosen):
                return validated
        return pool

    def _mark_used(self, folder: Path) -> None:
        for feature in numbered(folder, "feature").items():
            if source := source_of(Feature(*feature)):
                self._used |= {commit.id: _task_id(folder) for commit in source.commits}


def _task_id(folder: Path) -> int:
    return int(folder.name.removeprefix("task"))


async def why_no_candidate(history: GitHistory, change: Contribution) -> str | None:
    """Why a change can be a feature of no mined task, as far as git can tell."""
    edits = await history.edits(change)
    if reason := missing_part(edits):
        return reason
    if sum(paths.kind(edit.path) == "source" for edit in edits) > _MOST_SOURCE_FILES:
        return f"It changes more than {_MOST_SOURCE_FILES} source files."
    if reason := why_not_one_feature(
        change, await history.added_lines(change, paths.CHANGELOG.search)
    ):
        return reason
    # A reformatting collides with everything and adds no behaviour. A change to what old tests
    # expect fails the other features, whose suites still hold those tests.
    added, removed = await history.lines_of_tests(change)
    return "It mostly rewrites or removes tests." if added < 2 * removed else None


def why_not_one_feature(change: Contribution, changelog: Sequence[str]) -> str | None:
    """`changelog` holds the lines that the change adds to it."""
    only_merges = all(len(commit.parents) > 1 for commit in change.commits)
    if only_merges or _BRANCH_MERGE.match(_title(change.commits[-1])):
        return "It is a merge between branches."
    if any(_RELEASE.match(_title(commit)) for commit in change.commits):
        return "It is a release, or holds one."
    if len(numbers := {commit.number for commit in change.commits if commit.number}) > 2:
        return f"It bundles several changes: {len(numbers)} pull requests."
    entries = [line for line in changelog if re.match(r"[-*+] ", line)]
    if len(entries) > _MOST_CHANGELOG_ENTRIES:
        return f"It bundles several changes: {len(entries)} entries of the changelog."
    return None


def _title(commit: Commit) -> str:
    """GitHub puts a merged pull request's title in the body."""
    if commit.subject.startswith("Merge pull request"):
        return commit.body.partition("\n")[0].strip()
    return commit.subject
