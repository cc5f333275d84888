"""Any patch is graded, as bytes."""

import os
import random

import pytest

from cooperbench.dataset import patchfile
from cooperbench.grading import patches
from tests.support.calc import FILES, ONE, TWO, patch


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
