"""`task mine`: from a history to tasks. What git alone can tell comes first, and builds last."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from cooperbench.authoring import paths
from cooperbench.authoring.bench import DraftValidator, Pool
from cooperbench.authoring.drafts import Draft, lack
from cooperbench.authoring.history import Contribution, contributions
from cooperbench.authoring.moving import Unfit
from cooperbench.authoring.origins import source_of
from cooperbench.authoring.pools import CandidatePool, prospect
from cooperbench.authoring.setups import setup_for
from cooperbench.authoring.studio import AuthoringContext, Written
from cooperbench.dataset.tasks import Feature, numbered
from cooperbench.errors import FatalFault, Fault, InputError
from cooperbench.records.base import Record

REPORT = "mining.json"
_UNTRIED = "The search ended before its pool was tried."
_MOST_SOURCE_FILES = 10  # more is a sweep over the code, not a feature
_MOST_FAILED_BUILDS = 3  # in a row


@dataclass(frozen=True)
class Search:
    branch: str = "HEAD"
    since: datetime | None = None
    until: datetime | None = None
    window: timedelta = timedelta(days=180)
    max_tasks: int = 10
    max_features: int = 6


class Fate(Record):
    commit: str
    subject: str
    task_id: int | None = None  # the task that it is a feature of
    dropped: str | None = None  # or else why it is in none


class Report(Record):
    repository: str
    candidates: list[Fate]


class Miner:
    def __init__(self, studio: AuthoringContext, search: Search) -> None:
        self._studio = studio
        self._search = search
        self._say = studio.say
        self._reasons: dict[Contribution, str] = {}
        self._failed: set[Contribution] = set()
        self._used: dict[str, int] = {}  # the task that holds each commit
        self._waiting: list[CandidatePool] = []  # best first
        self.written: list[Written] = []
        if studio.folder.is_dir():
            for folder in numbered(studio.folder, "task").values():
                self._note(folder)

    @property
    def report_file(self) -> Path:
        return self._studio.folder / REPORT

    @property
    def tasks(self) -> int:
        """Earlier searches' tasks count too, which is how a search resumes."""
        return len(set(self._used.values()))

    def report(self) -> Report:
        fates = [
            Fate(
                commit=each.after,
                subject=each.commits[-1].subject,
                task_id=self._used.get(each.after),
                dropped=None if each.after in self._used else reason,
            )
            for each, reason in self._reasons.items()
        ]
        return Report(repository=self._studio.history.url, candidates=fates)

    async def survey(self) -> list[CandidatePool]:
        """Every pool that git alone can find, best first."""
        candidates = await self._candidates()
        await setup_for(await self._studio.base(candidates[-1].after), self._studio.overrides)
        prospects, fitted = [], set[Contribution]()
        for place, first in enumerate(candidates):
            if place % 25 == 0:
                self._say(f"Moving candidates onto base {place + 1} of {len(candidates)}.")
            base = await self._studio.base(first.before)
            found, misfits = await prospect(base, candidates[place:], self._search.window)
            prospects.append(found)
            fitted.update(draft.origin for draft in found.drafts)
            self._reasons |= misfits  # the nearest base comes last
        earlier = Report.read(self.report_file).candidates if self.report_file.exists() else []
        tried = {fate.commit: fate.dropped for fate in earlier}
        self._reasons |= {each: tried.get(each.after) or _UNTRIED for each in fitted}
        return self._ranked(prospects)

    async def mine(self, prospects: Sequence[CandidatePool]) -> None:
        failures: list[str] = []
        try:
            self._waiting = list(prospects)
            while self._waiting and self.tasks < self._search.max_tasks:
                problem = await self._attempt(self._waiting.pop(0))
                self._waiting = self._ranked(self._waiting)
                if problem:
                    failures.append(problem)
                    if len(failures) == _MOST_FAILED_BUILDS:
                        raise InputError(
                            f"{len(failures)} bases in a row could not be built. Give --install "
                            f"or --image, or a later --since. The last: {problem}"
                        )
                else:
                    failures.clear()
            if not self._waiting:
                left = [each for each, reason in self._reasons.items() if reason == _UNTRIED]
                self._reasons |= dict.fromkeys(left, "The rest of its pool was taken or dropped.")
        finally:
            self.report().write(self.report_file)

    async def _candidates(self) -> list[Contribution]:
        history, search = self._studio.history, self._search
        merged = contributions(await history.log((await history.commit(search.branch)).id))
        merged = [
            each
            for each in merged
            if (not search.since or each.written >= search.since)
            and (not search.until or each.written < search.until)
        ]
        self._say(f"Reading {len(merged)} changes.")
        candidates = []
        for each in merged:
            edits = await history.edits(each)
            reason = lack(edits)
            if sum(paths.kind(edit.path) == "source" for edit in edits) > _MOST_SOURCE_FILES:
                reason = reason or f"It changes more than {_MOST_SOURCE_FILES} source files."
            self._reasons[each] = reason or "No nearby candidate touches the same source."
            if not reason:
                candidates.append(each)
        if not candidates:
            dates = " between those dates" if search.since or search.until else ""
            raise InputError(
                f"None of the {len(merged)} changes in {history.url}{dates} brings both source "
                "and tests, so there is nothing to make a feature of. Tests must be in files of "
                "their own, such as tests/…, test_*.py, *_test.go or *.test.ts."
            )
        return candidates

    def _ranked(self, prospects: Sequence[CandidatePool]) -> list[CandidatePool]:
        def free(origin: Contribution, first: Contribution) -> bool:
            """One that failed gets its second chance only on the base that it was written for."""
            return origin.after not in self._used and (
                origin not in self._failed or origin is first
            )

        left = [p.among([d for d in p.drafts if free(d.origin, p.first)]) for p in prospects]
        size = self._search.max_features
        return sorted((p for p in left if p.drafts), key=lambda p: p.rank(size), reverse=True)

    async def _attempt(self, found: CandidatePool) -> str | None:
        """Write the pool's task if it has one. Returns why its base cannot be built, if so."""
        studio = self._studio
        folder = studio.folder_for(found.first)
        if folder.exists():
            if _id(folder) not in self._used.values():
                self._say(f"{folder} exists, and is left as it is.")
                for draft in found.drafts:
                    self._reasons[draft.origin] = f"Its pool's folder, {folder.name}, is taken."
            return None
        self._say(
            f"[{self.tasks}/{self._search.max_tasks} tasks] Trying {len(found.drafts)} candidates "
            f"on {found.first.before[:8]}, with {len(found.conflicts)} conflicting pairs."
        )
        try:
            bench = await studio.bench(found.first.before, folder)
        except InputError as error:  # the history may be older than its manifest
            self._abandon(found, str(error))
            return None
        try:
            result = await self._sift(bench, found)
        except FatalFault:
            raise
        except Fault as fault:
            self._abandon(found, str(fault))
            self._failed.update(draft.origin for draft in found.drafts)  # near bases fare no better
            return str(fault)
        if isinstance(result, CandidatePool):
            self._waiting.append(result)
        else:
            self.written.append(await studio.write(bench, result))
            self._note(folder)
        return None

    async def _sift(self, bench: DraftValidator, found: CandidatePool) -> Pool | CandidatePool:
        """The pool or, if drops cost it its place in the ranking, what is left of the prospect."""
        size, sound = self._search.max_features, list[Draft]()

        def drop(draft: Draft, reason: str) -> None:
            nonlocal found
            found = found.among([each for each in found.drafts if each is not draft])
            self._failed.add(draft.origin)
            self._waiting = self._ranked(self._waiting)
            self._reasons[draft.origin] = reason
            self._studio.drop(draft, reason)

        while found.drafts and all(
            found.rank(size)[0] >= p.rank(size)[0] for p in self._waiting[:1]
        ):
            chosen = found.among(sound).drafts
            untried = [draft for draft in found.drafts if draft not in sound]
            if untried and len(chosen) < size:
                # One that conflicts with a proven draft is worth more than one that only might.
                draft = max(untried, key=lambda new: len(found.among([*sound, new]).conflicts))
                try:
                    sound.append(await bench.prove(draft))
                    self._reasons[draft.origin] = "It is sound, but no pool had a place for it."
                except Unfit as reason:
                    drop(draft, str(reason))
                continue
            chosen = found.among(chosen[:size]).drafts
            if not chosen:
                return found.among([])
            pool = await bench.settle(chosen, drop)
            if pool and len(pool.drafts) == len(chosen):
                return pool
        return found

    def _abandon(self, found: CandidatePool, problem: str) -> None:
        self._say(f"Dropped the base {found.first.before[:8]}: {problem}")
        for draft in found.drafts:
            self._reasons[draft.origin] = f"Its base cannot be built: {problem}"

    def _note(self, folder: Path) -> None:
        for feature in numbered(folder, "feature").items():
            if source := source_of(Feature(*feature)):
                self._used |= {commit.id: _id(folder) for commit in source.commits}


def _id(folder: Path) -> int:
    return int(folder.name.removeprefix("task"))
