"""Snapshots in real sandboxes, with the final capture as their judge."""

import contextlib
import random
import shutil
import time

import pytest

from cooperbench.agents.journal import CannotResume, deltas, files
from cooperbench.agents.journal.snapshots import Snapshots
from cooperbench.records.config import Resources
from cooperbench.records.journal import Checkpoint, line_of, read_journal, unpack
from cooperbench.records.steps import EpisodeSteps
from cooperbench.sandbox.capture import capture
from tests.support import absent

GIT = "git -c user.name=a -c user.email=a@localhost"
PATHS = ["shop/cart.py", "new", "new/deep", "'a b\"ž'", "$'tab\\t\\xff'", "tests", "./-n"]
ELSEWHERE = [
    "/tmp/a",
    "/tmp/a/b",
    "~/$'new\\nline \\xff'",
    "/etc/protocols",
    "/var/lib",
    "/dev/shm/c",
]
ELSEWHERE += ["/new", "shop/ignored", ".git/hooks"]
ACTS = [
    "echo $RANDOM >>{}",
    "printf 'no end\\r\\n\\0%s' $RANDOM >{}",
    "rm -rf {}",
    "chmod +x {}",
    "rm -rf {0}; ln -s nowhere {0}",
    "rm -rf {0}; mkdir -p {0}; echo in >{0}/file",
    "rm -rf {0}; : >{0}",
    "echo '* text eol=crlf' >.gitattributes",
    f"git add -A; {GIT} commit -qm $RANDOM",
    "git checkout -qb b$RANDOM",
]
MORE_ACTS = [
    "mv {} /tmp/moved$RANDOM",
    "rm -rf {0}; mkfifo {0}",
    "rm -rf {0}; mkdir -m 700 {0}",
    "rm -rf {0}; cp -a shop {0}",
    "ln {} /tmp/link$RANDOM",
    "touch -c -d @1000000000 {}",
    "echo $RANDOM >$(mktemp)",
    "git add -A",
    f"{GIT} stash -qu",
]
# All that an agent could look at there, but Python's caches and the times of folders and links.
LOOK = """git status --porcelain; git log --all --format=%H%d; git reflog; git stash list; ls / ~
walk() { find /tmp ~/new* /etc/protocols /var /dev/shm /new /workspace -name __pycache__ -prune -o "$@"; }
walk -name .git -prune -o -printf '%p %y %m %l\\n' -type f -printf '%p %Ts\\n' | sort
walk -path '*/.git/index' -o -type f -print0 | sort -z | xargs -0 md5sum"""
TOOLS = {
    "gnu": "true",
    "busybox": "for n in stat tar xargs touch rm; do ln -s $(which busybox) /opt/host/bin/$n; done;"
    # The judge needs GNU's.
    """printf '#!/bin/bash\\n[[ $STORE ]] && exec busybox find "$@"; exec /usr/bin/find "$@"'"""
    " >/opt/host/bin/find; chmod +x /opt/host/bin/find",
    "no overlay": "chmod u+r /opt/cooperbench/exclude",  # the probe then sees no folder renewed
}


@pytest.fixture
async def follow(shop_environment, tmp_path):
    async def make(setup="true", **variables):
        born = time.time()
        sandbox = await stack.enter_async_context(shop_environment.sandbox(Resources()))
        assert (await sandbox.run(setup)).exit_code == 0
        snapshots = Snapshots(sandbox, repository, born, variables)
        assert await snapshots.open()
        return sandbox, snapshots

    make.repository = repository = shop_environment.repository(tmp_path / "git")
    async with contextlib.AsyncExitStack() as stack:
        yield make


def as_steps(snapshots):
    return EpisodeSteps([Checkpoint(seat="a", snapshot=each) for each in snapshots if each])


@pytest.mark.parametrize("seed", range(1))
async def test_any_changes_can_be_read_back_and_restored(follow, seed):
    rng, repository, taken = random.Random(seed), follow.repository, []
    sandbox, snapshots = await follow()
    for _ in range(12):
        await sandbox.run("; ".join(rng.choice(ACTS).format(rng.choice(PATHS)) for _ in range(3)))
        taken.append(await snapshots.take())
    assert await snapshots.take() is None
    tree = (await capture(sandbox, repository)).tree
    assert as_steps(taken).patch("a") == await repository.diff(tree)

    other, restored = await follow()  # none of the commands is run here
    await restored.restore([each for each in taken if each])
    assert (await capture(other, repository)).tree == tree
    history = "git log --all --format=%H%d"
    assert (await other.run(history)).text == (await sandbox.run(history)).text


def through_the_file(snapshots, path):
    path.write_bytes(b"".join(line_of(Checkpoint(snapshot=each)) for each in snapshots if each))
    return [entry.snapshot for entry in read_journal(path)]


@pytest.mark.parametrize(
    ("tools", "seed"), [("gnu", 0), ("gnu", 1), ("busybox", 2), ("no overlay", 3)]
)
async def test_a_new_sandbox_cannot_be_told_from_the_old(follow, tmp_path, tools, seed):
    if tools == "busybox" and not shutil.which("busybox"):
        absent("busybox is not installed")
    rng, taken = random.Random(seed), []
    sandbox, snapshots = await follow(f"echo ignored >>.git/info/exclude; {TOOLS[tools]}")
    for _ in range(1 if tools == "no overlay" else 8):
        acts = (
            rng.choice(ACTS + MORE_ACTS).format(rng.choice(PATHS + ELSEWHERE * 2)) for _ in range(5)
        )
        await sandbox.run("\n".join(f"[[ -p {p} ]] && rm {p}" for p in PATHS + ELSEWHERE))
        await sandbox.run("\n".join(acts), timeout=3)
        taken.append(await snapshots.take())

    other, restored = await follow(f"echo ignored >>.git/info/exclude; {TOOLS[tools]}")
    await restored.restore(through_the_file(taken, tmp_path / "journal"))
    assert restored.take_lost() == []
    assert (await other.run(LOOK)).text.split("\n") == (await sandbox.run(LOOK)).text.split("\n")


async def test_a_merge_in_progress_comes_back(follow):
    sandbox, snapshots = await follow()
    change = f"echo $RANDOM >>shop/cart.py; {GIT} commit -qam a"
    await sandbox.run(f"git branch b; {change}; git checkout -q b; {change}; {GIT} merge @{{-1}}")
    other, restored = await follow()
    await restored.restore([await snapshots.take()])
    assert (await other.run("git status --short")).text == "UU shop/cart.py\n"
    assert (await other.run("git merge --abort && git diff --quiet")).exit_code == 0


async def test_the_journal_grows_by_what_changes_and_only_so_far(follow, monkeypatch):
    monkeypatch.setattr(files, "SEAT_BYTES", 1 << 20)
    sandbox, snapshots = await follow()
    noise, taken = "head -c 400000 /dev/urandom", []
    for command in [
        f"{noise} >/tmp/log",
        "echo more >>/tmp/log",
        *[f"{noise} >$(mktemp /tmp/dumpXXXXXX)"] * 4,
        f"mkdir /tmp/work; echo mine >/tmp/work/notes; {noise} >/tmp/work/large",
        f"mkdir built; echo '*' >built/.gitignore; {noise} >built/large",
    ]:
        await sandbox.run(command)
        taken.append(await snapshots.take())
    sizes = [len(line_of(Checkpoint(snapshot=each))) for each in taken]
    assert sizes[1] < 1500 and sum(sizes) < 1.3 * files.SEAT_BYTES

    other, restored = await follow()
    await restored.restore(taken)
    *dumps, large, built = restored.take_lost()
    assert (len(dumps), large, built) == (3, "/tmp/work/large", "/workspace/repo/built")
    assert (await other.run("cat /tmp/work/notes; tail -c 5 /tmp/log")).text == "mine\nmore\n"


async def test_a_secret_in_a_file_comes_back_and_is_not_in_the_journal(follow):
    variables = {"API_KEY": "sk-0123456789abcdef"}
    sandbox, snapshots = await follow(**variables)
    await sandbox.run("echo $API_KEY >/tmp/saved", env=variables)
    snapshot = await snapshots.take()
    assert b"sk-0123" not in unpack(snapshot.files["/tmp/saved"].content)
    other, restored = await follow(**variables)
    await restored.restore([snapshot])
    assert (await other.run("cat /tmp/saved")).text == "sk-0123456789abcdef\n"


def test_a_patch_of_any_bytes_gives_them_back():
    rng = random.Random(0)
    lines = [b"", b"\n", b"\r", b"\r\n", *(rng.randbytes(30) + b"\n" for _ in range(6))]
    for _ in range(300):
        old, new = (b"".join(rng.choices(lines, k=rng.randrange(9))) for _ in range(2))
        assert deltas.patched(old, deltas.patch(old, new)) == new


async def test_an_agent_may_delete_its_git_folder_and_the_journals(follow):
    sandbox, snapshots = await follow()
    taken = []
    for harm in ("rm -rf .git", "rm -rf /run/cooperbench/journal"):
        await sandbox.run(f"{harm}; echo '# more' >>shop/cart.py")
        taken.append(await snapshots.take())
    assert as_steps(taken).patch("a").endswith(b"+# more\n+# more\n")


async def test_bulk_is_named_and_the_edit_beside_it_is_kept(follow):
    sandbox, snapshots = await follow()
    bulk = "mkdir 'node modules'; head -c 9000000 /dev/urandom | split -b 100000 - 'node modules/x'"
    await sandbox.run(f"{bulk}; echo 1 >shop/new.py; echo 2 >>shop/cart.py")
    snapshot = await snapshots.take()
    assert (snapshot.left_out, snapshot.paths) == (
        ["node modules/"],
        ["shop/cart.py", "shop/new.py"],
    )
    assert await snapshots.take() is None
    other, restored = await follow()  # the working tree lacks it, and the other files have it
    await restored.restore([snapshot])
    assert (await other.run("cat node*/* | wc -c")).text == "9000000\n"


async def test_a_tree_that_is_not_the_journals_is_refused(follow):
    sandbox, snapshots = await follow()
    await sandbox.run("echo 1 >new")
    damaged = (await snapshots.take()).model_copy(update={"tree": "1" * 40})
    with pytest.raises(CannotResume, match="does not match"):
        await (await follow())[1].restore([damaged])
