import shlex
import shutil
from pathlib import Path

import pytest

from cooperbench.authoring import layout
from cooperbench.authoring.layout import source_of
from cooperbench.dataset.catalog import SAMPLE, Dataset
from tests.support.histories import TEXT, step, suite
from tests.support.modelserver import SUBMIT, bash, step_of

DESCRIPTION = "**Title**: Dashes\n\n`text.clean` turns each dash into a space.\n"
DASHES = step("text.replace('-', ' ')")
TESTS = suite(dashes="text.clean('a-b') == 'a b'")
LOWER = step("text.lower()")


def write(files):
    return " && ".join(
        f"mkdir -p $(dirname {name}) && printf %s {shlex.quote(text)} >{name}"
        for name, text in files.items()
    )


def feature(source=DASHES, tests=TESTS, description=DESCRIPTION, file="text.py"):
    files = {file: TEXT.replace(*source), "tests/test_new.py": tests}
    return write({**files, "/tmp/feature.md": description})


@pytest.fixture
def task(make, repo):
    tests = suite(lower="text.clean('A') == 'a'")
    repo.commit("Fold case (#7)", {"text.py": LOWER, "tests/test_lower.py": tests})
    make("new", "--pr", "7")
    return Dataset(Path("dataset")).task("text_mined_task", 7)


@pytest.fixture
def grow(cli, server):
    """Each sitting of the agent runs the next command, and submits."""

    def run(*sittings, flags=()):
        queue = list(sittings)
        server.respond = lambda r: bash(SUBMIT, 1) if step_of(r) else bash(queue.pop(0))
        ran = cli("task", "grow", "--env", "host", *server.flags, *flags)
        assert not queue, ran.err
        return ran

    return run


def test_a_sound_feature_joins_the_pool(task, grow, cli, server):
    old = task.combined_patch
    ran = grow(feature())
    assert "Added feature 2 to text_mined_task/7. It conflicts with 1 of the other 1." in ran.out
    assert "Fold case" in server.requests[0]["messages"][1]["content"]
    new = Dataset(Path("dataset")).task(task.repo, 7).features[2]
    source = source_of(new)
    assert (source.written_by, source.model, source.conflicts_with) == ("model", "gpt-4o", [1])
    assert new.description == DESCRIPTION
    assert (task.path / "combined.before2.patch").read_bytes() == old
    assert cli("validate", "--env", "host").status == 0


def test_bad_features_are_refused_and_kept_in_the_logs(task, grow):
    before = layout.contents(task.path)
    bad = {
        "It brings no tests.": "true",
        "The description is missing": feature(description=""),
        "holds a line of the solution": feature(description=DESCRIPTION + DASHES[1]),
        "touches none of the source files": feature(file="other.py"),
        "The gold patch does not pass": feature(tests=suite(never="False")),
        "pass on the untouched base": feature(tests=suite(always="True")),
        "It is not new": feature(step("text.casefold()"), suite(same="text.clean('B') == 'b'")),
    }
    ran = grow(*bad.values(), flags=["--attempts", len(bad)])
    refusals = [line for line in ran.err.splitlines() if "is not kept" in line]
    assert ran.status == 1
    for line, reason in zip(refusals, bad, strict=True):
        assert reason in line
    assert layout.contents(task.path) == before
    (kept,) = Path("logs").glob("authoring/*/attempt5/feature2/feature.patch")
    assert b"text.replace('-', ' ')" in kept.read_bytes()


def test_the_agent_joins_what_cannot_be_replayed_and_the_pool_must_still_pass(task, grow, cli):
    # Replayed beside the other feature's line, this one returns before that is reached.
    ours = "text.strip()\n", "text.strip()\n    return text.replace('X', '*')\n"
    new = feature(ours, suite(stars="text.clean('X') == '*'"))
    loses_the_other = write({"text.py": TEXT.replace(*ours)})
    keeps_both = write({"text.py": TEXT.replace(*step("text.replace('X', '*').lower()"))})
    ran = grow(new, loses_the_other, new, keeps_both, flags=["--attempts", 2])
    assert "Attempt 1 is not kept: combined.patch fails feature 1" in ran.err
    assert ran.status == 0
    assert cli("validate", "--env", "host").status == 0


def test_a_broken_pool_costs_no_model_call(task, grow, server):
    patch = task.combined_patch.replace(b"lower()", b"upper()")
    (task.path / "combined.patch").write_bytes(patch)
    assert "must pass `validate` before it can grow" in grow().err
    assert not server.requests


def test_one_task_must_be_named_and_not_the_bundled_one(grow):
    assert "Copy it" in grow(flags=["--dataset-dir", SAMPLE, "-r", "shop_task"]).err
    shutil.copytree(SAMPLE, "dataset")
    assert "Name one with -r and -t" in grow().err


def test_an_official_task_grows_in_its_own_environment(task, grow):
    (task.path / "source.json").unlink()
    Path("dataset/gold_conflict_report.json").touch()
    ran = grow(feature())
    assert ran.status == 0 and ran.err.count("with packages as of") == 1
    assert ran.err.count(": sealing") == 1
