import asyncio
import time

import pytest

from cooperbench.collab.protocols import Refused, TeamProtocol
from cooperbench.collab.protocols.claims import Claim
from cooperbench.core.errors import Fault
from tests.support.programs import apply


async def test_free_adds_nothing(seat):
    table = await seat()
    await table.say(1, "echo 1 >>shop/cart.py")
    await table.say(2, "echo 2 >>shop/cart.py; coop-send agent1 hello")
    assert [await table.step(1), await table.step(2)] == [["[Message from agent2]: hello"], []]
    assert table.channels.briefing("agent1") == "" and table.notes() == []


async def test_plan_first_undoes_edits_until_all_accept_one_plan(seat):
    table = await seat("plan-first")
    await table.channels.start()
    await table.say(1, "echo x >>shop/cart.py; git commit -qam early; echo y >new.py")
    assert "undone" in (await table.step(1))[0]
    assert await table.say(1, "git status --short; git diff origin/main") == ""
    assert (await table.run(2, "coop-plan agree")).exit_code == 1

    await table.say(1, "coop-plan propose 'I take the top.'")
    assert await table.step(2) == ["[Plan proposed by agent1]: I take the top."]
    assert "Waiting for agent1" in await table.say(2, "coop-plan propose - <<<'No, I do.'")
    waiting = asyncio.create_task(table.say(2, "coop-plan wait"))
    assert "you may edit" in await table.say(1, "echo sneaky >new.py; coop-plan agree")
    assert "you may edit" in await waiting
    await table.say(1, "echo x >>shop/cart.py")
    await table.step(1)
    assert await table.say(1, "git status --short") == " M shop/cart.py\n"


async def test_plan_first_does_not_wait_for_a_seat_that_left(seat):
    table = await seat("plan-first")
    await table.channels.start()
    await table.say(1, "coop-plan propose mine")
    await table.say(2, "echo x >>shop/cart.py")
    await table.leave(2)
    assert await table.step(1) == ["[Plan agreed] You may edit now."]
    assert await table.say(2, "git status --short") == ""


async def test_claims_tell_both_of_an_overlap(seat):
    table = await seat("claims", messaging=False)
    await table.say(1, "coop-claim ./shop/cart.py:Cart.total")
    assert "overlap" not in await table.say(2, "coop-claim shop/cart.py:Cart.add")
    assert "agent1 has claimed shop/cart.py:Cart.total" in await table.say(2, "coop-claim shop/")
    assert await table.step(1) == [
        "[Claim overlap] agent2 has claimed shop; you, shop/cart.py:Cart.total."
    ]
    assert (await table.run(1, "coop-release shop")).exit_code == 1
    listed = await table.say(2, "coop-release shop >/dev/null; coop-claims")
    assert listed == "agent1\tshop/cart.py:Cart.total\nagent2\tshop/cart.py:Cart.add\n"


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        ("a.py", "/workspace/repo/a.py:f", True),
        ("a.py:C", "a.py::C::m", True),
        (".", "x/y.py:f", True),
        ("a.py:C", "a.py:Cart", False),
        ("src", "src2/a.py", False),
        ("a.py:f", "b.py:f", False),
    ],
)
def test_what_overlaps(first, second, overlap):
    first, second = Claim.parse(first), Claim.parse(second)
    assert first.overlaps(second) == second.overlaps(first) == overlap


async def test_early_warning_reports_a_real_conflict_at_the_next_step(seat, shop):
    table = await seat("early-warning", count=3)
    for number in (1, 3):
        await table.say(
            number, f"{apply(shop.features[number].gold_patch)}; echo {number} >>tests/test_cart.py"
        )
        assert await table.step(number) == []  # these merge, and tests are never merged
    before = await table.say(2, f"{apply(shop.features[2].gold_patch)}; git status --short")
    (warning,) = await table.step(2)
    assert warning.startswith("[Merge warning] Your work conflicts with agent1's in shop/cart.py.")
    assert "<<<<<<< agent1" in warning and ">>>>>>> agent2" in warning
    assert "conflicts with agent2's" in (await table.step(1))[0]
    assert await table.say(2, "git status --short; touch elsewhere.py") == before
    assert await table.step(2) == await table.step(3) == []  # said once
    await table.say(2, "git checkout shop")
    assert "cleared" in (await table.step(2))[0]
    await table.say(2, "rm -rf .git")
    assert await table.step(2) == [] and table.notes() == ["conflict", "conflict_cleared"]


async def test_a_protocol_shapes_holds_and_refuses_messages(seat):
    class Censor(TeamProtocol):
        held = ()

        async def on_message(self, sender, to, text):
            if text == "bad":
                raise Refused("not that")
            self.held = (sender, to, text) if text == "later" else self.held
            return None if text == "later" else text.upper()

        async def on_step(self, seat):
            if seat == "agent1":
                await self.team.deliver(*self.held)

    table = await seat(Censor)
    said = await table.run(1, "for t in hi later bad; do send_message agent2 $t; done")
    assert (said.exit_code, said.text.splitlines()[1:]) == (
        1,
        ["Message held for agent2", "Not sent: not that"],
    )
    assert await table.step(2) == ["[Message from agent1]: HI"]
    await table.step(1)
    assert await table.step(2) == ["[Message from agent1]: later"]


async def test_a_protocols_bug_is_a_fault(seat):
    class Broken(TeamProtocol):
        def on_event(self, event):
            raise KeyError(event.kind)

    table = await seat(Broken)
    await table.say(1, "coop-send agent2 hi")
    with pytest.raises(Fault, match=r"The protocol failed\. KeyError: 'message_sent'"):
        await table.step(1)


async def test_a_budget_counts_a_broadcast_once_and_a_refusal_never(seat):
    table = await seat(count=3, budget=2)
    await table.say(1, "! coop-send nobody hi && coop-broadcast <<<all")
    raced = await table.run(1, "coop-send agent2 a & coop-send agent2 a & wait")
    assert "used all 2" in raced.text
    assert await table.say(2, "coop-peek; coop-agents") == "2\nagent1\nagent2\nagent3\n"
    assert await table.say(3, "coop-recv; coop-recv") == "[Message from agent1]: all\n\n"


async def test_a_delayed_message_arrives_no_sooner(seat):
    table = await seat(delay=1.0)
    began = time.monotonic()
    await table.channels.messages.deliver("agent1", "agent2", "slow")
    assert await table.channels.messages.wait("agent2", 60) == ["[Message from agent1]: slow"]
    assert time.monotonic() - began >= 1.0
