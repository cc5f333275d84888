"""What git alone decides about a search: the candidates, and the pools that they form."""

from datetime import timedelta

import pytest

from cooperbench.authoring.drafts import BaseCommit
from cooperbench.authoring.history import GitHistory, contributions
from cooperbench.authoring.mining import why_no_candidate
from cooperbench.authoring.pools import PoolFinder, Prerequisites
from tests.support.histories import Repo, step, suite


async def history_of(repo):
    history = await GitHistory.open(str(repo.path), repo.path.with_name("cache"))
    return history, contributions(await history.log("HEAD"))


@pytest.mark.parametrize(
    ("path", "between", "change", "missing"),
    [
        ("a.py", "def helper(): pass", "helper()", "helper"),
        ("a.py", "import re", "re.escape('')", "re"),
        ("a.py", "self.size = 1", "print(self.size)", "size"),
        ("a.py", "def f(depth): pass", "print(depth)", "depth"),
        ("a.go", "func helper() {}", "var x = helper()", "helper"),
        ("a.go", "type T struct { Size int }", "var x = t.Size", "Size"),
        ("a.js", "class A { helper() {} }", "a.helper();", "helper"),
        ("a.rs", "fn helper() {}", "fn main() { helper(); }", "helper"),
        # The language's own, a library's, the change's own, and prose.
        ("a.py", "sorted([])", "sorted([1])", None),
        ("a.py", "a.strip(chars='')", "b.strip(chars='x')", None),
        ("a.py", "result = 1", "for result, _ in []: print(result)", None),
        ("a.go", "func f() { n := 1 }", "func g() { _, n := h(); print(n) }", None),
        ("a.py", "def helper(): pass", "print('helper')  # helper", None),
    ],
)
async def test_a_name_from_a_change_in_between_is_missed(tmp_path, path, between, change, missing):
    repo = Repo(tmp_path / "repo", {path: "package a\n" if path.endswith(".go") else "\n"})
    for line in (between, change):
        repo.commit("Change", {path: ("", f"{line}\n")})
    history, (_, last) = await history_of(repo)
    edits, prerequisites = await history.edits(last), Prerequisites(history.git)
    assert await prerequisites.missing(edits, await history.git.files(repo.root)) == missing
    assert await prerequisites.missing(edits, await history.git.files(last.before)) is None


async def test_a_change_that_only_rewrites_tests_is_no_candidate(repo):
    tests = "tests/test_text.py"
    repo.commit("Fold", {"text.py": step("text.lower()"), tests: suite(a="text.clean('A') == 'a'")})
    repo.commit("Quotes", {"text.py": ('"""Text."""', "'''Text.'''"), tests: ("'A'", '"A"')})
    repo.commit("Tabs", {"text.py": step("text.expandtabs()"), tests: ("", "        assert 1\n")})
    history, changes = await history_of(repo)
    reasons = [await why_no_candidate(history, each) for each in changes]
    assert reasons == [None, "It mostly rewrites or removes tests.", None]


async def test_changes_that_do_not_fit_give_their_places_to_later_ones(repo, monkeypatch):
    monkeypatch.setattr("cooperbench.authoring.pools._NEIGHBOURS", 5)
    helper = "", "\n\ndef helper(text):\n    return text\n"
    users = [("", f"\nNAME{number} = helper('')\n") for number in range(2)]
    steps = [step(f"text + '{number}'") for number in range(4)]
    for number, change in enumerate([*steps[:3], helper, *users, steps[3]]):
        repo.commit("Change", {"text.py": change, f"tests/test_{number}.py": "pass\n"})
    history, candidates = await history_of(repo)
    finder = PoolFinder(history.git, timedelta(days=30))
    for first in reversed(candidates):
        pool = await finder.pool(first, await BaseCommit.at(history, first.before))
    assert {draft.origin for draft in pool.drafts} == {*candidates[:4], candidates[-1]}
    assert finder.unfit[candidates[4]] == "It uses a name that the base lacks: helper."
