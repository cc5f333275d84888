"""`task new`: pull requests that hold several features."""

import json
from pathlib import Path

import pytest

from cooperbench.authoring.layout import source_of
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.patchfile import added_lines
from tests.support.histories import function, step, suite
from tests.support.modelserver import Refuse, Say

SHOUT = ["def shout(text):", "    return text.upper()"]
FLIP = ["def flip(text):", "    return text[::-1]"]
CHECKS = {"shout": "text.shout('a') == 'A'", "flip": "text.flip('ab') == 'ba'"}


def features():
    (task,) = Dataset(Path("dataset")).tasks(Selection())
    return list(task.features.values())


def solutions():
    return [list(filter(None, added_lines(feature.gold_patch))) for feature in features()]


def test_a_pull_request_is_split_by_its_commits(make, repo):
    repo.pull_request(
        7,
        "Several things",
        ("Reword", {"text.py": ('"""Text."""', '"""All about text."""')}),
        (
            "Add shout",
            {
                "text.py": function("shout", "text.upper()"),
                "tests/test_text.py": suite(shout=CHECKS["shout"]),
            },
        ),
        ("Add flip", {"text.py": function("flip", "text[::-1]")}),
        ("Test flip", {"tests/test_flip.py": suite(flip=CHECKS["flip"])}),
        (
            "Add both",
            {
                "text.py": function("both", "flip(shout(text))"),
                "tests/test_both.py": suite(both="text.both('ab') == 'BA'"),
            },
        ),
    )
    ran = make("new", "--pr", "7")
    assert solutions() == [SHOUT, FLIP]
    assert "Add both does not stand alone" in ran.err
    sources = [source_of(feature) for feature in features()]
    assert [[commit.subject for commit in each.commits] for each in sources] == [
        ["Add shout"],
        ["Add flip", "Test flip"],
    ]
    assert {(each.split, each.pull_request) for each in sources} == {("commits", 7)}

    make("new", "--range", f"{repo.root}..pr7", "--no-split", "--id", "3", "--name", "whole")
    whole = Dataset(Path("dataset")).task("whole_task", 3)
    assert len(whole.features) == 1
    assert whole.features[1].gold_patch == whole.combined_patch


@pytest.fixture
def squashed(repo):
    """Two features in one hunk, and their tests in one file."""
    both = "", function("shout", "text.upper()")[1] + function("flip", "text[::-1]")[1]
    repo.commit("Add things (#7)", {"text.py": both, "tests/test_text.py": suite(**CHECKS)})


def test_one_commit_is_split_by_its_independent_tests(make, squashed):
    assert "Pairs: 1, of which 1 conflict." in make("new", "--pr", "7").out
    assert solutions() == [SHOUT, FLIP]
    shout, flip = features()
    assert b"flip" not in shout.tests_patch
    assert b"shout" not in flip.tests_patch
    assert flip.description.startswith("**Title**: Flip\n")
    assert source_of(flip).split == "tests"


def test_tests_that_need_the_same_source_are_one_feature(make, repo):
    code = "", function("shout", "text.upper()")[1] + function("yell", "shout(text) + '!'")[1]
    tests = suite(shout=CHECKS["shout"], yell="text.yell('a') == 'A!'")
    repo.commit("Be loud (#7)", {"text.py": code, "tests/test_text.py": tests})
    assert "One feature makes no pair" in make("new", "--commits", "HEAD").out
    assert len(features()) == 1


def test_features_that_contradict_each_other_do_not_share_a_task(make, repo):
    commits = [
        repo.commit(name, {"text.py": step(f"text.{name}()"), f"tests/test_{name}.py": tests})
        for name, tests in (
            ("lower", suite(lower="text.clean('A') == 'a'")),
            ("upper", suite(upper="text.clean('a') == 'A'")),
        )
    ]
    ran = make("new", "--commits", *commits, "--id", 7)
    assert "upper: combined.patch fails feature 1" in ran.err
    assert solutions() == [["    text = text.lower()"]]


def split(*parts):
    keys = ("title", "source", "tests")
    return json.dumps({"features": [dict(zip(keys, part, strict=True)) for part in parts]})


def answer_with(server, *answers):
    queue = list(answers)
    server.respond = lambda _: Say({"role": "assistant", "content": queue.pop(0)})
    return queue


def complaints(server):
    return [r["messages"][-1]["content"] for r in server.requests if len(r["messages"]) > 1]


def test_a_model_splits_and_describes_and_is_told_its_mistakes(make, squashed, server):
    good = "**Title**: Shout\n\n`text.shout` gives its argument in capital letters."
    left = answer_with(
        server,
        split(("Shout", [1], [1, 2, 4]), ("Flip", [2], [1, 2, 3])),
        split(("Shout", [1, 2], [1, 2, 3]), ("Flip", [2], [1, 2, 4])),
        f"```json\n{split(('Shout', [1], [1, 2, 3]), ('Flip', [2], [1, 2, 4]))}\n```",
        f"{good} Just write `return\n  text.upper()`.",
        "**Title**: Capitals\n\nA new function gives its argument in capital letters.",
        good,
        *(None, "", "No."),
    )
    ran = make("new", "--pr", "7", *server.flags)
    assert not left
    assert solutions() == [SHOUT, FLIP]
    expected = ["fails by itself", "passes the tests of", "holds a line of the solution"]
    expected += ["leaves out names that the tests use: shout", "too short", "too short"]
    for said, wanted in zip(complaints(server), expected, strict=True):
        assert wanted in said
    shout, flip = features()
    assert shout.description.startswith(f"{good}\n\n**What the tests rely on**")
    assert "> Draft" in flip.description
    assert [(s.split, s.description, s.model) for s in map(source_of, features())] == [
        ("model", "model", "gpt-4o"),
        ("model", "draft", "gpt-4o"),
    ]
    assert "Cost: $0.03" in ran.out
    assert "sk-dummy-key" not in next(Path("logs").rglob("events.jsonl")).read_text()


def test_without_a_usable_proposal_the_tests_split(make, squashed, server):
    answer_with(server, "Two, I think.", split(("A", [9], [1])), split(("A", [], [1])), *[""] * 6)
    make("new", "--pr", "7", *server.flags)
    assert "not JSON of that form" in complaints(server)[0]
    assert "There is no source edit 9" in complaints(server)[1]
    assert [source_of(feature).split for feature in features()] == ["tests", "tests"]


def test_a_refused_key_writes_no_task(make, squashed, server):
    server.respond = lambda _: Refuse(401, "bad key")
    assert "bad key" in make("new", "--pr", "7", *server.flags, status=1).err
    assert not Path("dataset").exists()
