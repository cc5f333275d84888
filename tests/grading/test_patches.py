"""Any patch is graded, as bytes."""

import os
import random
import subprocess

import pytest

from cooperbench.core.errors import InputError
from cooperbench.dataset import patchfile
from cooperbench.grading import patches
from tests.support.calc import FILES, ONE, TWO, patch
from tests.support.tasks import GIT_ENV, git, write_files


def checking(condition):
    """Feature 1, which passes only if the tree is as the patch meant it."""
    return {
        "calc/one.py": f"import os\nread = lambda p: open(p, 'rb').read()\ndef value():\n    return int({condition})\n"
    }


async def test_large_binary_and_oddly_encoded_changes_reach_the_tests_whole(grade):
    noise = random.Random(3).randbytes(200_000)
    changes = {
        "calc/big.txt": "".join(f"row {n:040}\n" for n in range(120_000)),
        "calc/noise.bin": noise,
        "calc/windows.txt": b"a\r\nB\r\n",
        "calc/latin.txt": "thé\n".encode("latin-1"),
        "calc/old.txt": None,
        "calc/new name.txt": FILES["calc/old.txt"],
        "calc/quote.sh": "echo 'it'\\''s'",
    }
    condition = " and ".join(
        [
            "len(read('calc/big.txt')) == 5400000",
            f"sum(read('calc/noise.bin')) == {sum(noise)}",
            r"read('calc/windows.txt') == b'a\r\nB\r\n' and read('calc/latin.txt') == b'th\xe9\n'",
            "os.path.exists('calc/new name.txt') and not os.path.exists('calc/old.txt')",
            "len(read('calc/quote.sh')) == 14",
        ]
    )
    first = patch(changes, checking(condition))
    assert len(first) > 5_000_000 and b"rename from" in first
    for rule in ("standard", "reference"):
        verdict = await grade(first, patch(TWO), rule=rule)
        assert verdict.both_passed, verdict.failure


async def test_a_patch_means_the_same_however_it_was_saved(graders, calc):
    clean = patch(ONE, {"calc/old.txt": None})
    ends_blank = patch({"calc/old.txt": FILES["calc/old.txt"].replace("line 18", "changed")})
    assert ends_blank.endswith(b"\n \n")
    mail = b"From 1234 Mon Sep 17 00:00:00 2001\nFrom: A <a@b>\nSubject: [PATCH] x\n\n---\n a | 1 +\n\n"
    async with graders() as grader:
        collector = await grader.collector(calc)
        for original in (clean, ends_blank):
            tree = (await collector.apply(original)).tree
            for variant in (
                original.rstrip(),
                original[:-1],
                original + b"\n\n",
                original.replace(b"\n \n", b"\n\n"),
                original.replace(b"\n", b"\r\n"),
                b"\xef\xbb\xbf" + original,
                mail + original + b"-- \n2.39.5\n\n",
            ):
                applied = await collector.apply(variant)
                assert (applied.status, applied.tree) == ("applied", tree), variant


async def test_a_patch_that_does_not_apply_names_the_seat_and_the_hunk(grade):
    stale = patch(TWO).replace(b"-    return 0", b"-    return 7")
    for rule in ("standard", "strict", "paper", "reference"):
        verdict = await grade(patch(ONE), stale, rule=rule)
        assert (verdict.outcome, verdict.merge.status) == ("fail", "missing_input")
        assert verdict.apply_status == {"agent1": "applied", "agent2": "failed"}
        assert verdict.failure.seat == "agent2"
        assert "the hunk at line 1 of calc/two.py" in verdict.failure.why
    assert "does not apply" in (await grade(b"I could not do it, sorry.\n")).failure.why


@pytest.mark.parametrize("path", ["../outside", ".git/hooks/pre-commit", "calc/../../outside"])
async def test_a_path_that_leaves_the_repository_is_refused(grade, path):
    verdict = await grade(patch(ONE, TWO, {"new": "x\n"}).replace(b"/new", f"/{path}".encode()))
    assert verdict.outcome == "fail" and "invalid path" in verdict.failure.why


async def test_a_patch_past_the_limit_is_refused_unread(grade, tmp_path):
    with (tmp_path / "huge.patch").open("wb") as file:
        file.truncate(50 << 30)
    content = patches.read_patch(tmp_path / "huge.patch")
    assert "larger than the limit of 100 MB" in (await grade(content)).failure.why
    swelling = patch({"a.bin": b"\0" * 10}).replace(b"literal 10", b"literal 9999999999")
    assert "larger than the limit" in (await grade(swelling)).failure.why


async def test_the_users_git_settings_and_hooks_have_no_effect(grade, tmp_path):
    (tmp_path / "hooks").mkdir()
    for hook in ("pre-commit", "post-index-change"):
        (tmp_path / "hooks" / hook).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran; exit 1\n")
        (tmp_path / "hooks" / hook).chmod(0o755)
    (tmp_path / ".gitconfig").write_text(
        f"[core]\nautocrlf = true\nhooksPath = {tmp_path}/hooks\n[commit]\ngpgSign = true\n"
        "[apply]\nwhitespace = error\n[diff]\nnoprefix = true\n[merge]\ndefault = union\n"
    )
    os.environ |= {"HOME": str(tmp_path), "GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/nowhere"}
    first = patch(
        checking(r"read('calc/windows.txt') == b'x \r\n'"), {"calc/windows.txt": b"x \r\n"}
    )
    assert (await grade(first, patch(TWO))).both_passed
    assert not (tmp_path / "ran").exists()


def test_paths_are_read_from_any_header():
    names = ["a b/c d.py", 'q"uote', "tab\there", "žluť.py", "x b/y"]
    assert sorted(patchfile.paths(patch(dict.fromkeys(names, "x")))) == sorted(names)


@pytest.fixture
def two_trees(tmp_path):
    """The base in `old/repo`, and a changed copy in `new/repo` that git knows the base of."""
    for name in ("old", "new"):
        write_files(tmp_path / name / "repo", FILES)
    git(new := tmp_path / "new/repo", "init", "-q", "--separate-git-dir", tmp_path / "git")
    git(new, "add", ".")
    git(new, "commit", "-qm", "base")
    write_files(new, CHANGES)
    git(new, "add", ".")

    def output(command):
        return subprocess.run(command, shell=True, capture_output=True, env=GIT_ENV).stdout

    return output


CHANGES = {**ONE, "calc/new.py": "x\n", "top.py": "x\n", "calc/old.txt": None, "spec/a.rb": "x\n"}


@pytest.mark.parametrize("rule", ["standard", "reference"])
async def test_other_forms_of_a_diff_mean_what_gits_form_does(graders, calc, two_trees, rule):
    commands = [
        "diff -ruN -x .git old/repo new/repo",
        "diff -ruN -x .git $PWD/old/repo $PWD/new/repo",
        "cd new/repo; diff -ruN -x .git ../../old/repo .",
        "cd old/repo; diff -ruN -x .git . ../../new/repo",
        "ln -s old/repo a; ln -s new/repo b; diff -ruN -x .git a/ b/",
        "git -C new/repo diff --cached --no-prefix",
        "git -C new/repo -c diff.mnemonicPrefix diff --cached",
    ]
    async with graders(rule=rule) as grader:
        collector = await grader.collector(calc)
        expected = await collector.apply(patch(CHANGES))
        for command in commands:
            applied = await collector.apply(two_trees(command))
            assert (applied.tree, applied.dropped) == (expected.tree, expected.dropped), command


async def test_a_diff_that_cannot_be_read_is_an_input_error(grade, two_trees):
    for command, cause in {
        "git -C new/repo diff --cached --color": "colour codes",
        "git -C new/repo diff --cached | iconv -t UTF-16": "not UTF-8 text",
        "git -C new/repo diff --cached | iconv -t UTF-16BE": "not UTF-8 text",
        "diff -ru -x .git old/repo new/repo": "lacks a file's content: 'Only in",
        "diff -uN old/repo/calc/new.py new/repo/calc/new.py": "not in git's usual form",
        "diff old/repo/calc/one.py new/repo/calc/one.py": "not a unified diff",
        "diff -c old/repo/calc/one.py new/repo/calc/one.py": "not a unified diff",
    }.items():
        with pytest.raises(InputError, match=cause):
            await grade(two_trees(command))


@pytest.mark.parametrize(
    ("right", "low"),
    [(b"@@ -0,0 +1,3 @@", b"@@ -0,0 +1,2 @@"), (b"@@ -1,2 +1,2 @@", b"@@ -1,2 +1,1 @@")],
)
async def test_a_hunk_that_counts_too_few_lines_is_malformed(grade, right, low):
    whole = patch(ONE, {"calc/new.py": "a = 1\nb = 2\n-c\n"})
    assert right in whole
    verdict = await grade(whole.replace(right, low))
    assert "it is malformed: line" in verdict.failure.why and not verdict.failure.test
