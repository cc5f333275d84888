"""`--retest`: the facts about a failed team that take a run of its tests."""

import asyncio
import re
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cooperbench.analysis.diagnosis import causes
from cooperbench.analysis.diagnosis.diffs import Patch
from cooperbench.analysis.diagnosis.explain import Retested
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.core.git import FILE, GitError, Repository
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.merging import Resolver
from cooperbench.grading.submissions import Submission
from cooperbench.records.diagnosis import Quote, Remedy, Retest, SuiteOutcome
from cooperbench.records.verdicts import Evaluation

_LONGEST_HUNK = 4000  # characters
_T = TypeVar("_T")
_MOST_TRIALS = 40  # of a suite, for one episode
_WORD = re.compile(rb"\w+|[ \t]+|.", re.DOTALL)
_MARKER = 31  # characters, so that no file's own text is taken for a marker
_CONFLICT = re.compile(
    rb"^<{31} [^\n]*\n(.*?)^\|{31} [^\n]*\n(.*?)^={31}\r?\n(.*?)^>{31} [^\n]*\n",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Hunk:
    header: bytes  # of its file
    body: bytes  # empty for a change of a binary file, a mode or a name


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
        files = {path: await self._repository.file(base, path) or b"" for path in paths}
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
        hunks = await _hunks_between(self._repository, own, merged)

        async def passes_without(removed: list[Hunk]) -> bool:
            kept = [hunk for hunk in hunks if hunk not in removed]
            tree = await _tree_with(self._repository, own, kept)
            return bool(tree and (await self._test(tree, feature)).passed)

        at_fault, is_minimal = await fewest_to_remove(hunks, passes_without)
        owner = causes.owner_of(self._record, feature)
        update: dict[str, object] = {"hunks": [self._quote(hunk, owner) for hunk in at_fault]}
        if not is_minimal:
            update["problem"] = f"After {_MOST_TRIALS} trials, fewer hunks may still do."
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


async def _hunks_between(repository: Repository, old: str, new: str) -> list[Hunk]:
    diff = await repository.run("diff-tree", "-p", "--binary", old, new)
    hunks = []
    for section in re.split(rb"(?m)^(?=diff --git )", diff)[1:]:
        header, *bodies = re.split(rb"(?m)^(?=@@ -)", section)
        hunks += [Hunk(header, body) for body in bodies or [b""]]
    return hunks


async def _tree_with(repository: Repository, tree: str, hunks: Sequence[Hunk]) -> str | None:
    """`tree` with some hunks of a diff from it. None if those do not apply without the rest."""
    files: dict[bytes, bytes] = {}
    for hunk in hunks:
        files[hunk.header] = files.get(hunk.header, hunk.header) + hunk.body
    try:
        return await repository.applied(tree, [b"".join(files.values())]) if files else tree
    except GitError:
        return None


async def fewest_to_remove(
    items: Sequence[_T], passes_without: Callable[[list[_T]], Awaitable[bool]]
) -> tuple[list[_T], bool]:
    """A few items whose removal is enough, and whether each of them was shown to be needed.

    Removing all of them must pass. This is delta debugging on what is taken out, not on what is
    left in: half of a patch can fail for want of its other half, but a pass is always a true sign.
    """
    removed, size, trials = list(items), len(items), 0
    while size > 1:
        size = (size + 1) // 2
        start = 0
        while start < len(removed):
            fewer = removed[:start] + removed[start + size :]
            if trials == _MOST_TRIALS:
                return removed, False
            trials += 1
            if fewer and await passes_without(fewer):
                removed = fewer
                if size == 1:  # a hunk that stayed out may have needed only this one
                    start = 0
            else:
                start += size
    return removed, True


async def merge_words(repository: Repository, trees: Sequence[str]) -> str | None:
    """Merge words where lines conflict. None if two seats rewrote one word, or a binary file."""
    so_far, *rest = trees
    for tree in rest:
        # The later seat is "ours", as in the union merge.
        merged = await repository.merge(*[await repository.commit(each) for each in (tree, so_far)])
        modes = {change.path: change.new_mode for change in await repository.changes(merged.tree)}
        edits = []
        for path in merged.conflicts:
            versions = tree, repository.base, so_far
            ours, base, theirs = [await repository.file(each, path) for each in versions]
            if ours is None or theirs is None:
                return None
            text = await _merge(repository, ours, base or b"", theirs, by_words=False)
            if text is None:
                return None
            edits.append((modes.get(path, FILE), await repository.write(text), path))
        so_far = await repository.edit(merged.tree, edits)
    return so_far


async def _merge(
    repository: Repository, ours: bytes, base: bytes, theirs: bytes, *, by_words: bool
) -> bytes | None:
    """What both sides insert at one point is kept. Other conflicts of lines are merged by words."""
    with tempfile.TemporaryDirectory(prefix="cooperbench-") as folder:
        files = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(_word_per_line(text) if by_words else text)
        options = "-p", "--diff3", f"--marker-size={_MARKER}"
        done = await repository.attempt("merge-file", *options, *map(str, files))
    if not 0 <= done.returncode < 128:  # the number of conflicts, or else an error
        return None

    text, *parts = _CONFLICT.split(done.stdout)
    for start in range(0, len(parts), 4):
        our_part, base_part, their_part, after = parts[start : start + 4]
        if not base_part:
            text += our_part + their_part + after
            continue
        if by_words:
            return None
        words = await _merge(repository, our_part, base_part, their_part, by_words=True)
        if words is None:
            return None
        text += words + after
    return bytes.fromhex(text.decode()) if by_words else text


def _word_per_line(text: bytes) -> bytes:
    """In hexadecimal, since a line's end is a word too."""
    return "".join(f"{word.hex()}\n" for word in _WORD.findall(text)).encode()
