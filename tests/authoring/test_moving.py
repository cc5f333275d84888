import random

import pytest

from cooperbench.authoring import paths
from cooperbench.authoring.drafts import BaseCommit
from cooperbench.authoring.history import GitHistory, contributions
from cooperbench.authoring.moving import Conflict, Unfit, transplant
from cooperbench.authoring.splitting import Pieces
from tests.support.histories import Repo


@pytest.mark.parametrize("seed", range(50))
def test_an_edit_is_moved_without_its_neighbours(seed):
    chance = random.Random(seed)
    base = [b"line %d" % number for number in range(12)]
    old = list(base)
    for number in range(3):
        old.insert(chance.randrange(0, len(old) + 1), b"theirs %d" % number)
    changed, followed = chance.sample(base, 2)
    edit = {changed: [b"changed"], followed: [followed, b"added"]}
    new, wanted = (
        [each for line in side for each in edit.get(line, [line])] for side in (old, base)
    )
    assert transplant(base, old, new) == wanted
    assert transplant(base, old, [line for line in old if line != b"theirs 0"]) is None


async def last_onto_first(tmp_path, first, *later):
    """The base, and the last commit as a draft on it."""
    repo = Repo(tmp_path / "with space", first)
    for number, files in enumerate(later):
        repo.commit("Change", {**files, f"tests/test_{number}.py": "pass\n"})
    history = await GitHistory.open(str(repo.path), tmp_path / "cache")
    base = await BaseCommit.at(history, repo.root)
    return base, await base.draft(contributions(await history.log("HEAD"))[-1])


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
async def test_two_edits_of_one_line_are_told_apart_by_word(tmp_path, end):
    versions = [b"def f(a, z):", b"def f(a, b, z):", b"def f(a, b, z, \xe9=1):"]
    files = [{"é x.py": line + end + b"    pass" + end} for line in versions]
    base, draft = await last_onto_first(tmp_path, *files)
    moved = await base.repository.read(draft.gold["é x.py"][1])
    assert moved == b"def f(a, z, \xe9=1):" + end + b"    pass" + end


@pytest.mark.parametrize(
    "versions", [(b"a\n", b"a\nb\n", b"a\nc\n"), (b"\0a", b"\0b", b"\0c")], ids=["text", "binary"]
)
async def test_an_edit_of_what_the_base_lacks_is_refused(tmp_path, versions):
    with pytest.raises(Unfit, match=r"builds on changes to x\.py"):
        await last_onto_first(tmp_path, *({"x.py": each} for each in versions))


async def test_a_move_that_breaks_the_syntax_is_refused(tmp_path):
    versions = ("x = 1\n", "x = [1]\n", "x = [1 for _ in y]\n")
    with pytest.raises(Unfit, match=r"builds on changes to x\.py"):
        await last_onto_first(tmp_path, *({"x.py": each} for each in versions))


@pytest.mark.parametrize(
    ("old", "one", "other", "kind"),
    [
        ("a = 1\n\nb = 1\n", "a = 2\n\nb = 1\n", "a = 1\n\nb = 2\n", Conflict.NONE),
        ("f(\n)\n", "f(\n  a,\n)\n", "f(\n  b,\n)\n", Conflict.SOFT),
        ("f(\n)\n", "f(\n  a\n)\n", "f(\n  b\n)\n", Conflict.HARD),
        ("import a\n", "import a, b\n", "import a, c\n", Conflict.SOFT),
        ("f()\n", "f(a)\n", "f(b)\n", Conflict.HARD),
    ],
)
async def test_a_conflict_is_ranked_by_whether_both_sides_can_stay(tmp_path, old, one, other, kind):
    base, draft = await last_onto_first(tmp_path, {"x.py": old}, {"x.py": one})
    theirs = {"x.py": ("100644", await base.repository.write(other.encode()))}
    assert await base.history.mover.conflict(base.files, draft.gold, theirs) is kind


async def test_pieces_are_taken_one_by_one(tmp_path):
    old, new = "a\nb\nc\n", "A\nb\nc\n\ndef f():\n    x\n\n    y\n\ndef g():\n    z"
    base, draft = await last_onto_first(tmp_path, {"x.py": old}, {"x.py": new, "y.bin": b"\0"})
    pieces = await Pieces.of(base, draft.gold)
    first, _, g, binary = pieces.all
    files = await pieces.files([first, g, binary])
    assert await base.repository.read(files["x.py"][1]) == b"A\nb\nc\n\ndef g():\n    z"
    assert files["y.bin"] == draft.gold["y.bin"]
    assert await pieces.files(pieces.all) == draft.gold


async def test_a_release_branch_is_taken_apart_into_its_pull_requests(repo, tmp_path):
    repo.git("checkout", "-b", "stable")
    repo.commit("Fix one (#1)", {"one.py": "1\n"})
    repo.commit("Fix two (#2)", {"two.py": "2\n"})
    repo.git("checkout", "main")
    repo.pull_request(3, "Three", ("Half", {"three.py": "3\n"}), ("Rest", {"three.py": "33\n"}))
    repo.git("merge", "-m", "Merge branch 'stable'", "stable")
    history = await GitHistory.open(str(repo.path), tmp_path / "cache")
    found = contributions(await history.log("HEAD"))
    assert [(each.number, len(each.commits)) for each in found] == [(1, 1), (2, 1), (3, 3)]


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("test", "tests/data.md a/b_test.go src/a.test.tsx conftest.py app/tests.py"),
        ("docs", "CHANGES.rst CHANGELOG docs/conf.py .github/ci.yml _examples/a.go README.txt"),
        ("source", "src/jinja2/tests.py history.go changes.py src/latest.ts"),
        ("other", "pyproject.toml go.sum data/words.txt"),
    ],
)
def test_the_kind_of_a_path(kind, names):
    assert {name: paths.kind(name) for name in names.split()} == dict.fromkeys(names.split(), kind)
