"""`validate` finds each kind of defect of the official dataset, by running the tests."""

import json

from cooperbench.dataset.catalog import SAMPLE
from tests.support.tasks import git, make_task

FILES = {"a": "0\n", "b": "0\n", "tests/check.sh": "true\n"}


def check(code):
    return {"tests/check.sh": f"{code}\n"}


def test_each_defect_is_found_and_the_sound_pairs_are_written(cli, tmp_path, one_attempt):
    features = [
        ({"a": "1\n"}, check("grep -q 1 a && echo 1 passed")),
        ({"a": "2\n"}, check("grep -q 2 a && echo 1 passed")),
        ({"b": "3\n"}, check("echo 1 passed")),
        ({"c": "4\n"}, check("echo 'ok pkg [no tests to run]'")),
        ({"d": "5\n"}, check("test -e d && echo 1 passed")),
        ({"e": "6\n"}, check("test -e e && echo 1 passed")),
        ({"f": "7\n"}, check("test -e f && echo 1 passed")),
    ]
    # Like jinja 1465's, this combined patch holds changes to tests. It lacks feature 7.
    combined = {"a": "1 2\n", "b": "3\n", "c": "", "d": "", "e": "", **check("exit 1")}
    task = make_task(
        "dataset",
        "bad_task",
        FILES,
        features,
        "bash tests/check.sh",
        base="scratch",
        combined=combined,
    )
    overlapping = task.features[5].path / "tests.patch"
    overlapping.write_bytes((text := overlapping.read_bytes()) + text[text.index(b"@@") :])
    # A runner's exit trap resets and cleans the current repository. Ours must be left alone.
    git(tmp_path, "init", "-q")
    (tmp_path / "precious").touch()

    ran = cli("validate", "--env", "host", "--repeats", 1, "--json", "--write-subset", "sound.json")
    (found,) = json.loads(ran.out)
    defects = {each["feature_id"]: " ".join(each["defects"]) for each in found["features"]}
    assert ran.status == 1 and not found["sound"]
    assert [number for number, text in defects.items() if text] == [3, 4, 5]
    assert "pass on the untouched base" in defects[3]
    assert "No test ran" in defects[4] and "tests.patch does not apply" in defects[5]
    assert found["combined_fails"] == [7] and found["conflicts"] == [[1, 2]]
    assert (tmp_path / "precious").exists()

    listed = cli("tasks", "-s", "sound.json", "--json").out.splitlines()
    assert [json.loads(line)["features"] for line in listed] == [[1, 2], [1, 6], [2, 6]]
    shown = cli("validate", "--env", "host", "--repeats", 1, "-f", "3").out
    assert "pass on the untouched base" in " ".join(shown.split())


def test_runs_that_disagree_are_a_defect(cli):
    flaky = check("test -e c && ((PYTHONHASHSEED % 2)) && echo 1 passed")
    features = [({"c": "1\n"}, flaky), ({"d": "1\n"}, flaky)]
    make_task("dataset", "bad_task", FILES, features, "bash tests/check.sh", base="scratch")
    ran = cli("validate", "--env", "host", "-f", "1", "--repeats", 2)
    assert ran.status == 1 and "do not agree" in " ".join(ran.out.split())


def test_the_sample_is_sound(cli):
    ran = cli("validate", "--dataset-dir", SAMPLE, "-r", "shop_task")
    assert ran.status == 0 and "conflict in 1 of 3 pairs" in ran.out
