"""`validate --fairness` proves what a description leaves out, and claims nothing else."""

import json

import pytest

from cooperbench.grading import fairness
from tests.support.tasks import make_task

VALIDATE = "validate", "--env", "host", "--repeats", 1
FILES = {"lib.py": "def total(items):\n    return sum(items)\n", "tests/__init__.py": ""}
GOLD = '''
import statistics

def middle(items, strict=False):
    """Fails with "no items given"."""
    result = statistics.median(items) if items else None
    if strict and not items:
        raise ValueError(f"Cannot take the middle of {items}: It is empty")
    return result
'''
TESTS = """\
import statistics, unittest, lib
class T(unittest.TestCase):
    def test_value(self):
        result = lib.middle([1, 2, 9])
        assert result == statistics.median([1, 2, 9]), "no items given"
    def test_error(self):
        with self.assertRaisesRegex(ValueError, "It is empty"):
            lib.middle([], strict=True)
"""


def test_what_is_unstated_is_proven_and_left_out_of_the_subset(cli, one_attempt):
    feature = {"lib.py": FILES["lib.py"] + GOLD}, {"tests/test_it.py": TESTS}
    task = make_task("dataset", "fair_task", FILES, [feature] * 3, "python -m unittest -v")
    told = "Add `middle`. With `strict`, raise ValueError('it is empty')."
    for number, text in enumerate(("Add `middle`, which may raise ValueError.", told, told), 1):
        (task.features[number].path / "feature.md").write_text(text)

    ran = cli(*VALIDATE, "--fairness", "--json", "--write-subset", "fair.json")
    vague, *clear = json.loads(ran.out)[0]["features"]
    assert ran.status == 0 and [each["unstated"] for each in clear] == [[], []]
    # Not `result`, which the tests only happen to share, nor `median`, which is the library's.
    assert [(each["kind"], each["text"], each["test"]) for each in vague["unstated"]] == [
        ("name", "strict", "tests.test_it.T.test_error"),
        ("text", "It is empty", "tests.test_it.T.test_error"),
    ]
    assert vague["unstated"][0]["signature"] == "def middle(items, strict=False)"
    assert json.loads(cli("tasks", "-s", "fair.json", "--json").out)["features"] == [2, 3]
    shown = " ".join(cli(*VALIDATE, "--fairness").out.split())
    assert "Feature 1 is unfair" in shown and "1 of 3 pairs are sound and fair" in shown
    plain = json.loads(cli(*VALIDATE, "--json").out)[0]
    assert plain["features"][0]["unstated"] is None


def test_an_exception_that_the_description_does_not_name_is_proven(cli, one_attempt):
    old = "def half(n):\n    if n % 2:\n        raise ValueError(n)\n    return n // 2\n"
    new = "\ndef root(n):\n    if n < 0:\n        raise ValueError('no root')\n    return n**0.5\n"
    tests = "import unittest, lib\nclass T(unittest.TestCase):\n    def test_it(self):\n"
    features = [
        ({"lib.py": old + new}, {"tests/test_it.py": f"{tests}        {check}\n"})
        for check in (
            "self.assertRaises(ValueError, lib.root, -1)",
            "self.assertRaises(ValueError, lib.half, lib.root(9))",  # as the base has it
        )
    ]
    # A test that fails with the gold patch too, as one that downloads, hides no finding.
    failing = tests.replace("test_it", "test_downloads") + "        1 / 0\n"
    files = FILES | {"lib.py": old, "tests/test_old.py": failing}
    task = make_task("dataset", "fair_task", files, features, "python -m unittest -v")
    for feature in task.features.values():
        (feature.path / "feature.md").write_text("Add `root`.")
    checks = json.loads(cli(*VALIDATE, "--fairness", "--json").out)[0]["features"]
    found = [[(each["kind"], each["text"]) for each in check["unstated"]] for check in checks]
    assert found == [[("exception", "ValueError")], []]


@pytest.mark.parametrize(
    ("path", "old", "new", "changed"),
    [
        ("a.py", "raise errors.Bad(1)", "raise errors.Bad(2) from e", "raise Exception(2) from e"),
        ("a.py", "raise Bad(\n1)", "if x: raise Bad(1)", None),  # it was only moved
        ("a.py", "Bad", "raise Exception(Bad)", None),
        ("a.ts", "Bad", "throw new Bad(1);", "throw new Error(1);"),
    ],
)
def test_only_a_new_raise_is_made_general(path, old, new, changed):
    gold = fairness._read(path, "100644", old.encode(), new.encode(), {0})
    test = fairness._read(
        "t.py", "100644", b"", b"from e import Bad\nraises(e.Bad, Exception)", {0, 1}
    )
    found = [each for each in fairness._candidates("", [gold], [test]) if each.kind == "exception"]
    assert [each.changed_in(gold).decode() for each in found] == ([changed] if changed else [])
    for each in found:
        alike = each.changed_in(test, is_test=True)
        assert alike == b"from e import Bad\nraises(Exception, Exception)"
    assert not [
        each for each in fairness._candidates("Raise Bad.", [gold], [test]) if each in found
    ]


def test_candidates_are_found_in_each_language():
    sources = {
        "a.go": 'package a\ntype T struct { OnHit int } // Remark\nvar m = "bad hit: %s"\n',
        "a.ts": "type T = { OnHit: number }; // Remark\nconst m = `bad hit: ${x}`;\n",
        "a.rs": 'struct T { OnHit: u8 } // Remark\nconst M: &str = "bad hit: {}";\n',
    }
    test = fairness._read("out.txt", "100644", b"", b"OnHit Remark\nA BAD hit: 3\n", {0, 1})
    for path, source in sources.items():
        gold = fairness._read(path, "100644", b"", source.encode(), {0, 1, 2})
        found = fairness._candidates("Count hits.", [gold], [test])
        assert [each.text for each in found] == ["OnHit", "bad hit"], path
        assert fairness._signature(found[0], [gold]).startswith("OnHit")
        assert b"bqad hit" in found[1].changed_in(gold) and b"BqAD" in found[1].changed_in(test)


@pytest.mark.parametrize(
    ("path", "source", "found"),
    [
        ("a.py", "print(pwd.getpwuid(0).wanted)", []),
        ("a.py", "subprocess.run([], wanted=True)", []),
        ("a.ts", "use(os.userInfo().wanted);", []),
        ("a.go", "package a; var m = user.Current().wanted", []),
        ("a.rs", "fn f() { user().wanted; }", []),
        ("a.py", "self.wanted = 1", ["wanted"]),
        ("a.py", "self.wanted, other = 1, 2", ["wanted"]),
        ("a.py", "x = hasattr(item, 'wanted') and item.wanted", ["wanted"]),
        ("a.ts", "this.wanted = 1;", ["wanted"]),
    ],
)
def test_a_librarys_name_is_no_candidate_though_a_mock_has_it(path, source, found):
    gold = fairness._read(path, "100644", b"", source.encode(), {0})
    test = fairness._read("test_a.py", "100644", b"", b"mock.wanted = 0", {0})
    assert [each.text for each in fairness._candidates("", [gold], [test])] == found
