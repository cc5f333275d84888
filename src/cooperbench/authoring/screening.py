"""Tell a change that a reviewer would call one feature from a merge, a bundle or a sweep."""

import re
from collections.abc import Sequence

from cooperbench.authoring import paths
from cooperbench.authoring.drafts import missing_part
from cooperbench.authoring.history import Commit, Contribution, GitHistory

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


async def why_no_candidate(history: GitHistory, change: Contribution) -> str | None:
    """Why a change can be a feature of no mined task, as far as git can tell."""
    edits = await history.edits(change)
    if reason := missing_part(edits):
        return reason
    if sum(paths.kind(edit.path) == "source" for edit in edits) > _MOST_SOURCE_FILES:
        return f"It changes more than {_MOST_SOURCE_FILES} source files."
    if reason := why_not_one_feature(change, await history.changelog(change)):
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
