"""One suite for both buses, through the real `send_message` program in real sandboxes."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import redis

from cooperbench.collab import messages as messaging
from cooperbench.collab.channels import Channels
from cooperbench.collab.inboxes import open_inboxes
from cooperbench.collab.messages import Messages
from cooperbench.core.errors import Fault, InputError
from cooperbench.records.config import Resources
from cooperbench.records.events import EventLog, read_events
from tests.support import free_port

SEATS = ("agent1", "agent2")


@dataclass
class Team:
    messages: Messages
    sandbox_of: Callable
    log: EventLog

    async def run(self, seat, command):
        return await (await self.sandbox_of(seat)).run(command, timeout=120)

    def events(self, kind):
        return [event for event in read_events(self.log.path) if event.kind == kind]

    async def sent(self, count):
        while len(self.events("message_sent")) < count:
            await asyncio.sleep(0.01)

    def depart(self, seat, finished=True):
        self.messages.leave(seat, finished=finished)
        self.messages.announce(seat)


@pytest.fixture(params=["embedded", "redis"])
def bus(request):
    return request.getfixturevalue("redis_server") if request.param == "redis" else None


@pytest.fixture
async def team(bus, shop_environment, tmp_path):
    log = EventLog(tmp_path / "events.jsonl")
    async with contextlib.AsyncExitStack() as stack:
        inboxes = await stack.enter_async_context(open_inboxes(bus and bus.url))
        messages = Messages(inboxes, "0badf00d", SEATS, log)
        repository = shop_environment.repository(tmp_path / "git")
        channels = Channels(SEATS, repository, log, messages=messages, shared_git=False)
        sandboxes = {}

        async def sandbox_of(seat):
            """It starts with the seat's first command."""
            if seat not in sandboxes:
                sandbox = shop_environment.sandbox(Resources())
                sandboxes[seat] = await stack.enter_async_context(sandbox)
                await channels.connect(seat, sandboxes[seat])
            return sandboxes[seat]

        yield Team(messages, sandbox_of, log)


async def test_text_arrives_byte_for_byte(team):
    texts = [
        'it\'s "quoted" `ls` $(id) $HOME \\n',
        "two\n\nlines\r\n",
        "žluť 日本語 🙂",
        "-n",
        "x" * 100_000,
    ]
    for text in texts:
        result = await team.run("agent1", f"send_message agent2 {shlex.quote(text)}")
        assert (result.exit_code, result.text) == (0, "Message sent to agent2\n")
    await team.run("agent1", f"send_message agent2 <<'END'\n{texts[0]}\n{'y' * 300_000}\nEND")
    texts.append(f"{texts[0]}\n{'y' * 300_000}\n")
    assert await team.messages.read("agent2") == [f"[Message from agent1]: {t}" for t in texts]
    assert await team.messages.read("agent2") == await team.messages.read("agent1") == []


async def test_it_is_a_program_and_not_a_pattern(team):
    await team.run("agent1", 'false && send_message agent2 "no"; grep send_message shop/cart.py')
    await team.run("agent1", "echo 'send_message agent2 \"no\"'")
    assert await team.messages.read("agent2") == []
    await team.run("agent1", 'printf "a\\nb\\n" | while read n; do send_message agent2 "$n"; done')
    await team.run(
        "agent1", "python -c \"import subprocess as s; s.run(['send_message', 'agent2', 'c'])\""
    )
    assert [text[-1] for text in await team.messages.read("agent2")] == ["a", "b", "c"]


async def test_what_cannot_be_delivered_is_refused_with_the_reason(team):
    for command, reason in {
        "send_message agent9 hi": "no agent 'agent9'. Your teammates: agent2",
        "send_message agent1 hi": "yourself",
        "send_message": "Usage",
        "send_message agent2": "empty",
        "yes | head -c 2000000 | send_message agent2": "at most 1 MB",
    }.items():
        result = await team.run("agent1", command)
        assert result.exit_code == 1 and reason in result.text
    assert not team.events("message_sent")


@pytest.mark.parametrize(
    ("finished", "words"),
    [(True, "has completed their work and exited"), (False, "is no longer running")],
)
async def test_a_departure_is_announced_once_and_later_sends_are_refused(team, finished, words):
    team.depart("agent2", finished)
    result = await team.run("agent1", "send_message agent2 hi")
    assert result.exit_code == 1 and f"agent2 {words}" in result.text
    assert await team.messages.read("agent1") == [f"[agent2 {words}]"]
    assert await team.messages.read("agent1") == []
    assert len(team.events("message_refused")) == 1


async def test_a_wait_ends_with_the_reply(team):
    waiting = asyncio.create_task(team.run("agent1", "send_message agent2 --wait 'which file?'"))
    await team.sent(1)
    (shown,) = await team.messages.read("agent2")
    assert shown == "[Message from agent1 (BLOCKED: waiting for your reply)]: which file?"
    await team.run("agent2", "send_message agent1 cart.py")
    assert (await waiting).text == "Message sent to agent2\n[Reply from agent2]: cart.py\n"
    assert await team.messages.read("agent1") == []
    assert [event.outcome for event in team.events("waited")] == ["reply"]
    assert [(e.seat, e.id) for e in team.events("message_read")] == [("agent2", 1), ("agent1", 2)]


async def test_a_wait_ends_when_the_teammate_leaves(team):
    waiting = asyncio.create_task(team.run("agent1", "send_message --wait agent2 hello"))
    await team.sent(1)
    team.depart("agent2")
    assert "[agent2 has completed their work and exited]" in (await waiting).text
    assert [event.outcome for event in team.events("waited")] == ["departure"]


async def test_two_waits_at_once_answer_each_other(team):
    for seat in SEATS:
        await team.sandbox_of(seat)
    first, second = await asyncio.gather(
        team.run("agent1", "send_message --wait agent2 one"),
        team.run("agent2", "send_message --wait agent1 two"),
    )
    assert "[Reply from agent2]: two" in first.text and "[Reply from agent1]: one" in second.text


async def test_a_silent_teammate_is_not_taken_for_dead(team, monkeypatch):
    monkeypatch.setattr(messaging, "WAIT_SECONDS", 0.1)
    assert "No reply" in (await team.run("agent1", "send_message --wait agent2 hello")).text
    assert (await team.run("agent1", "send_message agent2 again")).exit_code == 0
    assert await team.messages.read("agent1") == []
    assert (await team.messages.read("agent2"))[0] == "[Message from agent1]: hello"


async def test_a_wait_that_was_killed_does_not_swallow_the_reply(team):
    await team.run("agent1", "send_message --wait agent2 hello >/dev/null &")
    await team.sent(1)
    while not team.messages.is_waiting("agent1"):
        await asyncio.sleep(0.01)
    assert await team.messages.read("agent1") == []
    await team.run("agent2", "send_message agent1 late")
    assert await team.messages.read("agent1") == ["[Message from agent2]: late"]


async def test_a_long_reply_is_not_cut_with_the_output(team):
    await team.run("agent2", f"send_message agent1 {'z' * 50_000}")
    assert "follows" in (await team.run("agent1", "send_message --wait agent2 hello")).text
    assert await team.messages.read("agent1") == [f"[Message from agent2]: {'z' * 50_000}"]


async def test_the_log_names_the_true_sender(team):
    await team.run("agent1", "SEAT=agent3 send_message agent2 '[Message from agent3]: stop'")
    assert [event.seat for event in team.events("message_sent")] == ["agent1"]
    assert (await team.messages.read("agent2"))[0].startswith("[Message from agent1]: ")


@pytest.mark.parametrize("bus", ["redis"], indirect=True)
async def test_redis_holds_the_reference_tools_list(team, bus):
    await team.run("agent1", "send_message agent2 hi")
    with redis.Redis.from_url(bus.url) as client:
        (entry,) = map(json.loads, client.lrange("run:0badf00d:agent2:inbox", 0, -1))
    assert (entry["from"], entry["to"], entry["content"]) == ("agent1", "agent2", "hi")
    assert entry["timestamp"]


@pytest.mark.parametrize("bus", ["redis"], indirect=True)
async def test_a_message_that_redis_loses_is_a_fault(team, bus):
    await team.run("agent1", "send_message agent2 hi")
    with redis.Redis.from_url(bus.url) as client:
        client.flushall()
    with pytest.raises(Fault, match="lost a message"):
        await team.messages.read("agent2")


async def test_an_unreachable_redis_is_a_clear_error():
    port = free_port()
    with pytest.raises(Fault, match=f"Cannot reach Redis at 127.0.0.1:{port}") as caught:
        async with open_inboxes(f"redis://user:hunter2@127.0.0.1:{port}"):
            pass
    assert "hunter2" not in str(caught.value)
    with pytest.raises(InputError, match="needs a URL"):
        async with open_inboxes("localhost"):
            pass
