import contextlib

import pytest

from cooperbench.collab.channels import Channels
from cooperbench.records.config import Resources
from cooperbench.records.events import EventLog

SEATS = ("agent1", "agent2")
EDIT = "sed -i 's/return amount/return amount + {}/' shop/cart.py && git commit -qam edit"


@pytest.fixture
def shared_git():
    return True


@pytest.fixture
async def seats(shop_environment, tmp_path, shared_git):
    """For each seat, a function that runs a command there and checks its exit code."""
    repository = shop_environment.repository(tmp_path / "git")
    log = EventLog(tmp_path / "events.jsonl")
    channels = Channels(SEATS, repository, log, messages=None, shared_git=shared_git)

    def shell(sandbox):
        async def run(command, status=0):
            result = await sandbox.run(command, timeout=120)
            assert result.exit_code == status, result.text
            return result.text

        return run

    async with contextlib.AsyncExitStack() as stack:
        shells = []
        for seat in SEATS:
            sandbox = await stack.enter_async_context(shop_environment.sandbox(Resources()))
            await channels.connect(seat, sandbox)
            shells.append(shell(sandbox))
        yield shells


async def test_teammates_push_fetch_and_resolve_with_ordinary_git(seats):
    one, two = seats
    await one(f"head -c 300000 /dev/urandom >blob && git add blob && {EDIT.format(1)} && git push")
    await two(EDIT.format(2))
    assert "CONFLICT" in await two("git pull origin agent1", status=1)
    await two(
        "git checkout --ours shop/cart.py && git commit -qam merged && git push -u origin HEAD"
    )
    assert "Fast-forward" in await one("git fetch && git merge origin/agent2")
    assert await one("git rev-parse HEAD; cksum blob") == await two(
        "git rev-parse HEAD; cksum blob"
    )


async def test_a_seat_writes_only_its_own_branch(seats):
    one, two = seats
    before = await two("git ls-remote origin")
    await one(EDIT.format(1))
    for target in ("HEAD:main", "HEAD:agent2", "HEAD:refs/heads/new", "HEAD:refs/tags/pr/agent2"):
        assert "only to your own branch" in await one(f"git push -f origin {target}", status=1)
    assert "cannot be deleted" in await one("git push origin :agent1", status=1)
    orphan = "git checkout -q --orphan x && git commit -qm x && git push -f origin x:agent1"
    assert "grow from main" in await one(orphan, status=1)
    assert await two("git ls-remote origin") == before


async def test_history_is_rewritten_only_by_force(seats):
    one, _ = seats
    await one(f"{EDIT.format(1)} && git push && git commit -q --amend -m other")
    assert "rejected" in await one("git push", status=1)
    assert "forced update" in await one("git push --force")


async def test_pull_requests(seats):
    one, two = seats
    assert "no open pull requests" in await one("gh pr list")
    await one(f"{EDIT.format(1)} && echo 'why `x`' | gh pr create --title='Add one' -T -")
    assert "conflicts with agent1's in shop/cart.py" in await two(
        f"{EDIT.format(2)} && gh pr create -t Two -b b"
    )
    assert await two("gh pr ls") == "agent1\tAdd one\tOPEN\nagent2\tTwo\tOPEN\n"
    assert "why `x`" in await two("gh pr view agent1")
    assert "+    return amount + 1" in await two("gh pr diff agent1")
    assert "refs/tags/pr/agent1" in await two("git ls-remote origin")
    assert "amount + 1" in await two("gh pr checkout agent1 && cat shop/cart.py")
    assert "your own branch" in await two("gh pr create -t Stolen", status=1)
    await two("gh pr view agent7", status=1)
    for command in ("gh pr create", "gh pr merge agent1", "gh issue list", "gh"):
        await one(command, status=2)


@pytest.mark.parametrize("shared_git", [False])
async def test_without_shared_git_each_origin_is_private(seats):
    one, two = seats
    assert "Nobody can see this branch" in await one(f"{EDIT.format(1)} && git push")
    said = await one("gh pr create -t One")
    assert "Nobody can see this pull request" in said and "Opened" not in said
    assert "no open pull requests" in await one("gh pr list")
    commit = (await one("git rev-parse HEAD")).strip()
    assert commit in await one("git ls-remote origin")
    assert "agent1" not in await two("git fetch; git ls-remote origin; git branch -a; gh pr list")
    await two(f"door git fetch {commit}", status=1)
    await two("send_message agent1 hi", status=127)
