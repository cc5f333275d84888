"""`validate --fairness` proves what a description leaves out, and claims nothing else."""

import json

import pytest

from cooperbench.grading import fairness
from tests.support.tasks import make_task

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


def test_what_is_unstated_is_proven_and_left_out_of_the_subset(cli):
    feature = {"lib.py": FILES["lib.py"] + GOLD}, {"tests/test_it.py": TESTS}
    task = make_task("dataset", "fair_task", FILES, [feature] * 3, "python -m unittest -v")
    told = "Add `middle`. With `strict`, raise ValueError('it is empty')."
    for number, text in enumerate(("Add `middle`, which may raise ValueError.", told, told), 1):
        (task.features[number].path / "feature.md").write_text(text)

    ran = cli("validate", "--env", "host", "--fairness", "--json", "--write-subset", "fair.json")
    vague, *clear = json.loads(ran.out)[0]["features"]
    assert ran.status == 0 and [each["unstated"] for each in clear] == [[], []]
    # Not `result`, which the tests only happen to share, nor `median`, which is the library's.
    assert [(each["kind"], each["text"], each["test"]) for each in vague["unstated"]] == [
        ("name", "strict", "tests.test_it.T.test_error"),
        ("text", "It is empty", "tests.test_it.T.test_error"),
    ]
    assert vague["unstated"][0]["signature"] == "def middle(items, strict=False)"
    assert json.loads(cli("tasks", "-s", "fair.json", "--json").out)["features"] == [2, 3]
    shown = " ".join(cli("validate", "--env", "host", "--fairness").out.split())
    assert "Feature 1 is unfair" in shown and "1 of 3 pairs are sound and fair" in shown
    plain = json.loads(cli("validate", "--env", "host", "--json").out)[0]
    assert plain["features"][0]["unstated"] is None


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
