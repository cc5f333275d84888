from datetime import UTC, datetime

import pytest

from cooperbench.authoring.history import Commit, Contribution
from cooperbench.authoring.mining import why_not_one_feature


def reason(*messages, changelog=()):
    day = datetime(2025, 1, 1, tzinfo=UTC)
    commits = [Commit("1", (), day, day, *text.partition("\n")[::2]) for text in messages]
    return why_not_one_feature(Contribution("0", tuple(commits)), changelog) or ""


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        (["Fix a", "Merge stable into main (#3521)"], "between branches"),
        (["Fix a", "Merge `stable` into `main` after a conversion (#3563)"], "between branches"),
        (["Fix a", "Merge remote-tracking branch 'upstream/stable'"], "between branches"),
        (["Fix a", "Merge pull request #9 from a/b\nMerge 3.1.x into main"], "between branches"),
        (['Revert "Merge Stable into master"'], "between branches"),
        (["Version 8.5.0", "Fix a", "Tidy (#7)"], "release"),
        (["chore(release): v2.1.0"], "release"),
        (["Release version 8.4.2 (#3631)"], "release"),
        (["Fix a (#1)", "Fix b (#2)", "Fixes (#3)"], "3 pull requests"),
    ],
)
def test_merges_releases_and_bundles_are_no_features(messages, why):
    assert why in reason(*messages)


@pytest.mark.parametrize(
    "messages",
    [
        ["Add a", "Merge branch 'main' into add-a", "Add a (#5)"],
        ["Add a", "Merge branch 'add-a'"],
        ["Add a", "Merge pull request #9 from someone/master\nAdd a"],
        ["Merge main and side streams in the pager"],
        ["Release the lock on exit"],
        ["Support Python 3.13"],
    ],
)
def test_a_feature_is_kept(messages):
    assert not reason(*messages, changelog=["Version 9", "- Add a,", "  - which nests.", "- Fix b"])


def test_a_long_changelog_shows_a_bundle():
    assert "3 entries" in reason("Assorted", changelog=["- a", "* b", "- c"])
