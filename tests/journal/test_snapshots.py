"""Snapshots in real sandboxes, with the final capture as their judge."""

import contextlib
import random

import pytest

from cooperbench.journal.errors import CannotResume
from cooperbench.journal.snapshots import Snapshots
from cooperbench.records.config import Resources
from cooperbench.records.journal import Checkpoint, line_of
from cooperbench.records.steps import EpisodeSteps
from cooperbench.sandbox.capture import capture

GIT = "git -c user.name=a -c user.email=a@localhost"
PATHS = ["shop/cart.py", "new", "new/deep", "'a b\"ž'", "$'tab\\t\\xff'", "tests", "./-n"]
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


@pytest.fixture
async def follow(shop_environment, tmp_path):
    async def make():
        sandbox = await stack.enter_async_context(shop_environment.sandbox(Resources()))
        snapshots = Snapshots(sandbox, repository)
        assert await snapshots.open()
        return sandbox, snapshots

    make.repository = repository = shop_environment.repository(tmp_path / "git")
    async with contextlib.AsyncExitStack() as stack:
        yield make


def as_steps(snapshots):
    return EpisodeSteps([Checkpoint(seat="a", snapshot=each) for each in snapshots if each])


@pytest.mark.parametrize("seed", range(2))
async def test_any_changes_can_be_read_back_and_restored(follow, seed):
    rng, repository, taken = random.Random(seed), follow.repository, []
    sandbox, snapshots = await follow()
    for _ in range(12):
        await sandbox.run("; ".join(rng.choice(ACTS).format(rng.choice(PATHS)) for _ in range(3)))
        taken.append(await snapshots.take())
    assert await snapshots.take() is None
    tree = (await capture(sandbox, repository)).tree
    assert as_steps(taken).patch("a") == await repository.diff(tree)
    assert await as_steps(taken).tree("a", repository) == tree

    other, restored = await follow()  # none of the commands is run here
    await restored.restore([each for each in taken if each])
    assert (await capture(other, repository)).tree == tree
    history = "git log --all --format=%H%d"
    assert (await other.run(history)).text == (await sandbox.run(history)).text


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
    assert len(line_of(Checkpoint(snapshot=snapshot))) < 2000 and await snapshots.take() is None


async def test_a_tree_that_is_not_the_journals_is_refused(follow):
    sandbox, snapshots = await follow()
    await sandbox.run("echo 1 >new")
    damaged = (await snapshots.take()).model_copy(update={"tree": "1" * 40})
    with pytest.raises(CannotResume, match="does not match"):
        await (await follow())[1].restore([damaged])
