"""Seeded properties, with git's own working-tree commands as the judge."""

import itertools
import os
import random
import shlex

import pytest

from cooperbench.core.git import Repository
from cooperbench.grading import merging
from cooperbench.records.config import Resources
from cooperbench.sandbox.capture import capture
from tests.support.calc import FILES
from tests.support.tasks import Executable, Link, git, write_files

NAMES = [
    "a",
    "b c",
    "-d",
    "é",
    'q"',
    "t\tab",
    "new\nline",
    "*",
    "back\\",
    os.fsdecode(b"\xff"),
    "x.py",
]
PIECES = [
    b"line\n",
    b"dos\r\n",
    b"\r",
    b"\xe9",
    b"\0",
    b"\n",
    b" \n",
    b"--- a/x\n",
    b"diff --git a/x b/x\n",
]
PIECES += [
    b"'\\''",
    b"@@ -1 +1 @@\n",
    b"\\ No newline at end of file\n",
    b"-- \n",
    b"literal 999999999999\n",
]


def random_tree(rng):
    """Files that are kept, and files that the guards must drop."""
    kept = {
        path: content
        for path, content in FILES.items()
        if not path.startswith("calc/") or rng.random() < 0.6
    }
    for _ in range(rng.randint(1, 9)):
        path = "/".join(
            ["calc", *rng.choices([*NAMES, "old.txt", "windows.txt"], k=rng.randint(1, 3))]
        )
        content = b"".join(rng.choices(PIECES, k=rng.randint(0, 8)))
        kept = {
            p: c
            for p, c in kept.items()
            if not (p.startswith(f"{path}/") or path.startswith(f"{p}/"))
        }
        kept[path] = rng.choice([content, content, Executable(content), Link(rng.choice(NAMES))])
    dropped = rng.sample(
        ["conftest.py", "tests/new.py", "tests/test_calc.py", "z/x_test.go"], rng.randint(0, 3)
    )
    return kept, dict.fromkeys(dropped, b"forged\n")


def building(files):
    """Shell code that makes exactly these files."""

    def quoted(value):
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(value)) + "'"

    lines = ["set -e", "rm -rf ./*"]
    for name, content in files.items():
        path = quoted(f"./{name}")
        lines.append(f"mkdir -p {quoted(os.path.dirname(f'./{name}'))}")
        if isinstance(content, Link):
            lines.append(f"ln -s -- {quoted(content.target)} {path}")
            continue
        data = os.fsencode(content.content if isinstance(content, Executable) else content)
        escaped = "".join(f"\\x{byte:02x}" for byte in data)
        lines.append(f"printf {shlex.quote(escaped)} >{path}")
        if isinstance(content, Executable):
            lines.append(f"chmod +x {path}")
    return "\n".join(lines)


def commit(folder, files):
    git(folder, "rm", "-rqf", "--ignore-unmatch", ".")
    write_files(folder, files)
    git(folder, "add", "-Af")
    git(folder, "commit", "-q", "--allow-empty", "-m", "x")
    return git(folder, "rev-parse", "HEAD", "HEAD^{tree}").decode().split()


async def test_any_tree_survives_capture_filter_and_apply(calc, graders, tmp_path):
    (judge := tmp_path / "judge").mkdir()
    git(judge, "init", "-q")
    async with graders() as grader:
        collector = await grader.collector(calc)
        repository = collector.environment.repository(tmp_path / "git")
        async with collector.environment.sandbox(Resources()) as sandbox:
            for seed in range(20):
                kept, dropped = random_tree(random.Random(seed))
                assert (await sandbox.run(building(kept | dropped))).exit_code == 0
                patch = await repository.diff((await capture(sandbox, repository)).tree)
                applied = await collector.apply(patch)
                assert applied.tree == commit(judge, kept)[1], (seed, applied.problem)
                assert {each.path for each in applied.dropped} == set(dropped), seed


def mutated(rng, files):
    files = dict(files)
    for _ in range(rng.randint(1, 3)):
        name = rng.choice(sorted(files))
        lines = files[name].splitlines(keepends=True)
        match rng.choice(["edit"] * 6 + ["add", "remove", "rename", "binary"]):
            case "edit":
                at = rng.randrange(len(lines) + 1)
                lines[at : at + rng.randint(0, 2)] = [b"new %d\n" % rng.randrange(3)]
                files[name] = b"".join(lines)
            case "add":
                files["added"] = b"added %d\n" % rng.randrange(2)
            case "remove" if len(files) > 1:
                del files[name]
            case "rename":
                files[f"moved{rng.randrange(2)}"] = files.pop(name)
            case "binary":
                files[name] += b"\0"
    return files


async def test_our_merges_agree_with_git_merge(tmp_path):
    git(tmp_path, "init", "-q")
    files = {name: b"".join(b"%s %d\n" % (name.encode(), n) for n in range(8)) for name in "ab"}
    base, _ = commit(tmp_path, files)
    ours = Repository.create(tmp_path / ".git/ours", base, tmp_path / ".git")
    attributes = {"naive": "", "union": "* merge=union\n"}
    conflicted = dict.fromkeys(attributes, 0)
    for seed in range(40):
        rng, tips = random.Random(seed), []
        for _ in range(2):
            git(tmp_path, "reset", "-q", "--hard", base)
            tips.append(commit(tmp_path, mutated(rng, files))[0])
        for strategy, text in attributes.items():
            write_files(tmp_path, {".git/info/attributes": text})
            git(tmp_path, "reset", "-q", "--hard", tips[1])
            git(tmp_path, "merge", "--no-edit", tips[0], check=False)
            unmerged = git(tmp_path, "diff", "--name-only", "--diff-filter=U").decode().split()
            merged = await merging.merge(ours, tips, strategy, None)
            assert set(merged.conflicts) == set(unmerged), (seed, strategy)
            if not unmerged:
                tree = git(tmp_path, "rev-parse", "HEAD^{tree}").decode().strip()
                assert merged.tree == tree, (seed, strategy)
            swapped = await merging.merge(ours, tips[::-1], strategy, None)
            assert bool(swapped.conflicts) == bool(unmerged), (seed, strategy)
            conflicted[strategy] += bool(unmerged)
    assert all(2 < count < 38 for count in conflicted.values())


@pytest.mark.parametrize("strategy", ["naive", "union"])
async def test_a_conflict_that_a_seat_resolved_stays_resolved_in_any_order(tmp_path, strategy):
    git(tmp_path, "init", "-q")
    base, _ = commit(tmp_path, {"a": "0\n", "b": "0\n"})
    ours = Repository.create(tmp_path / ".git/ours", base, tmp_path / ".git")

    async def work(parents, **files):
        """A seat's commit, and its submission."""
        made = await ours.commit(commit(tmp_path, {"a": "0\n", "b": "0\n"} | files)[1], parents)
        return made, await ours.commit(f"{made}^{{tree}}", [made])

    one, two = await work([], a="1\n", c="1\n"), await work([], a="2\n", b="2\n")
    resolver = await work([one[0], two[0]], a="12\n", b="2\n", c="1\n")
    # Under a union, a fourth seat has a conflict that nobody resolved.
    fourth = await work([], **{"b" if strategy == "union" else "d": "4\n"})
    for seats in itertools.permutations([one[1], two[1], resolver[1], fourth[1]]):
        merged = await merging.merge(ours, seats, strategy, None)
        assert not merged.conflicts and await ours.read(f"{merged.tree}:a") == b"12\n"
