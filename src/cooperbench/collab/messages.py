"""One episode's messages: sending, reading, waiting and departures.

The harness runs every seat, so it knows who is still there. There is no heartbeat to miss.
"""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cooperbench.collab.command import TEXT, Command, failed, printed, text_of
from cooperbench.collab.inboxes import Inboxes, Message
from cooperbench.core.errors import Fault
from cooperbench.records.base import now
from cooperbench.records.events import (
    EventLog,
    MessageRead,
    MessageRefused,
    MessageSent,
    Waited,
)
from cooperbench.sandbox.protocol import Reply


@dataclass(eq=False)
class Post:
    """A command that is sending `text`, or that has sent it and waits for a reply."""

    text: str
    reached: list[str] = field(default_factory=list)  # the recipients so far
    counted: bool = False  # against the sender's budget


@dataclass
class Mailbox:
    departure: str | None = None
    waiting_on: list[str] = field(default_factory=list)
    sent: int = 0
    posts: list[Post] = field(default_factory=list)  # under way
    # Posts that were under way when the episode stopped. Their command runs again, and must not
    # send its text twice.
    interrupted: list[Post] = field(default_factory=list)
    reads: int = 0
    arrivals: dict[int | None, float] = field(default_factory=dict)  # epoch seconds, by id
    on_the_bus: dict[int, Message] = field(default_factory=dict)  # by id
    delayed: list[Message] = field(default_factory=list)
    unread: list[Message] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    heard: list[str] = field(default_factory=list)
    asleep: bool = False
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    collecting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def pending(self) -> list[Message]:
        return [*self.unread, *self.delayed, *self.on_the_bus.values()]

    def begin_post(self, text: str) -> Post:
        post = next((each for each in self.interrupted if each.text == text), Post(text))
        if post in self.interrupted:
            self.interrupted.remove(post)
        self.posts.append(post)
        return post

    def take_unread(self) -> list[Message]:
        unread, self.unread = self.unread, []
        return unread

    def take_notices(self) -> list[str]:
        notices, self.notices = self.notices, []
        self.heard += notices
        return notices

    def state(self) -> dict[str, Any]:
        posts = [*self.interrupted, *self.posts]
        return {
            "departure": self.departure,
            "sent": self.sent - sum(post.counted and not post.reached for post in posts),
            "posts": [dataclasses.asdict(post) for post in posts if post.reached],
            "pending": [
                {**dataclasses.asdict(message), "arrives_at": self.arrivals.get(message.id, 0)}
                for message in self.pending
            ],
            "notices": list(self.notices),
            "heard": list(self.heard),
        }

    def restore(self, state: dict[str, Any], saved_at: float) -> None:
        """A delayed message has as long to go as it had at `saved_at`."""
        self.departure, self.sent = state["departure"], state["sent"]
        self.interrupted = [
            Post(post["text"], list(post["reached"]), post["counted"]) for post in state["posts"]
        ]
        self.notices, self.heard = list(state["notices"]), list(state["heard"])
        for fields in map(dict, state["pending"]):
            self.arrivals[fields["id"]] = time.time() + fields.pop("arrives_at") - saved_at
            self.delayed.append(Message(**fields))


WAIT_SECONDS = 60.0
MESSAGE_LIMIT = 1 << 20
_LONGEST_INLINE = 8000  # a longer reply could be cut with the command's output, so it comes apart
_POLL_SECONDS = 0.5  # other programs may write to a Redis inbox too
_USAGE = f"Usage: send_message [--wait] AGENT {TEXT}\n"


class Refused(Exception):
    """A message is not sent, and its sender is told why."""


async def _unchanged(sender: str, to: str, text: str) -> str | None:
    return text


class Messages:
    def __init__(
        self,
        inboxes: Inboxes,
        run_id: str,
        seats: Sequence[str],
        log: EventLog,
        *,
        budget: int = 0,
        delay: float = 0.0,
    ) -> None:
        self.inboxes = inboxes
        self.screen: Callable[[str, str, str], Awaitable[str | None]] = _unchanged
        self.on_posted: Callable[[], None] = lambda: None
        # While a provider holds up a teammate, a wait goes on, but for no longer than this in all.
        self.held_up: Callable[[], bool] = lambda: False
        self.longest_wait = math.inf
        self._run_id = run_id
        self._log = log
        self._budget = budget
        self._delay = delay
        self._members = {seat: Mailbox() for seat in seats}
        self._announced: set[str] = set()
        self._listening: set[str] = set()  # the seats that wait for any message
        self._last_id = 0

    def commands(self) -> dict[str, Command]:
        return {
            "send_message": self.send_message,
            "coop-send": self.send,
            "coop-broadcast": self.broadcast,
            "coop-recv": self.receive,
            "coop-peek": self.peek,
            "coop-agents": self.list_agents,
        }

    def state(self) -> dict[str, Any]:
        return {
            "last_id": self._last_id,
            "announced": sorted(self._announced),
            "seats": {seat: member.state() for seat, member in self._members.items()},
        }

    async def restore(self, state: dict[str, Any], saved_at: float) -> None:
        self._last_id, self._announced = state["last_id"], set(state["announced"])
        for seat, member in self._members.items():
            await self.inboxes.take(self._run_id, seat)  # what a killed process left in Redis
            member.restore(state["seats"][seat], saved_at)

    async def send_message(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        """The `send_message` command. `seat` is stamped by the door, whatever the text claims."""
        words = [word for word in args if word != "--wait"]
        if not words or words[0].startswith("-"):
            return Reply(1, stderr=_USAGE)
        to, text = words[0], " ".join(words[1:]) if words[1:] else stdin.decode(errors="replace")
        if not text.strip():
            return Reply(1, stderr=f"The message is empty.\n{_USAGE}")
        if "--wait" not in args:
            return await self._post(seat, [to], text)
        self._members[seat].waiting_on.append(to)
        try:
            with self._posting(seat, text) as post:
                if (sent := await self._send(seat, [to], post)).exit_code:
                    return sent
                return Reply(0, sent.stdout + printed(*await self._wait(seat, to)).stdout)
        finally:
            self._members[seat].waiting_on.remove(to)

    async def send(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        """The `coop-send` command."""
        if not args or not (text := text_of(args[1:], stdin)).strip():
            return failed(f"Usage: coop-send AGENT {TEXT}")
        return await self._post(seat, args[:1], text)

    async def broadcast(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        """The `coop-broadcast` command."""
        if not (text := text_of(args, stdin)).strip():
            return failed(f"Usage: coop-broadcast {TEXT}")
        others = [name for name in self._members if name != seat]
        present = [name for name in others if not self._members[name].departure]
        return await self._post(seat, present or others, text, broadcast=True)

    async def receive(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        """The `coop-recv` command."""
        if "--wait" in args:
            await self.wait_for_message(seat, WAIT_SECONDS)
        return printed(*await self.read(seat))

    async def peek(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        """The `coop-peek` command: how many messages are waiting."""
        await self._collect(seat)
        return printed(str(len(self._members[seat].unread)))

    async def list_agents(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        """The `coop-agents` command."""
        return printed(*self._members)

    async def deliver(self, sender: str, to: str, text: str, *, broadcast: bool = False) -> None:
        """Put a message in an inbox, past the budget and the protocol."""
        self._last_id += 1
        number, recipient = self._last_id, self._members[to]
        message = Message(sender, to, text, now(), number)
        async with recipient.collecting:
            await self.inboxes.put(self._run_id, message)
            recipient.on_the_bus[number] = message
            recipient.arrivals[number] = time.time() + self._delay
            self._log.add(
                MessageSent(seat=sender, id=number, to=to, text=text, broadcast=broadcast)
            )
        recipient.woken.set()
        if to in self._announced and sender in self._members:  # a protocol had held it
            self._members[sender].notices.append(f"[{to} left before your message reached them]")

    async def wait(self, seat: str, seconds: float) -> list[str]:
        """As `read`, once there is something to read or the time is up."""
        await self._await_news(seat, seconds, lambda: bool(self._members[seat].notices))
        return await self.read(seat)

    async def wait_for_message(self, seat: str, seconds: float) -> bool:
        """Whether `seat` has a message to read before the time is up or nobody could write one."""

        def is_silent(name: str) -> bool:
            other = self._members[name]
            has_mail = bool(other.on_the_bus or other.delayed or other.unread)
            return name in self._announced or (name in self._listening and not has_mail)

        self._listening.add(seat)
        try:
            others = self._members.keys() - {seat}
            await self._await_news(seat, seconds, lambda: all(map(is_silent, others)))
        finally:
            self._listening.discard(seat)
        return bool(self._members[seat].unread)

    async def read(self, seat: str) -> list[str]:
        """Everything that `seat` has not been shown yet, as it is to be shown."""
        member = self._members[seat]
        member.reads += 1
        member.interrupted.clear()
        await self._collect(seat)
        shown = []
        for message in member.take_unread():
            sender = self._members.get(message.sender)
            blocked = (
                " (BLOCKED: waiting for your reply)" if sender and seat in sender.waiting_on else ""
            )
            shown.append(self._show(seat, message, f"Message from {message.sender}{blocked}"))
        return shown + member.take_notices()

    def is_waiting(self, seat: str) -> bool:
        """Whether `seat` waits for a message that nobody has sent yet."""
        member = self._members[seat]
        return member.asleep and not (member.woken.is_set() or member.on_the_bus or member.delayed)

    def heard(self, seat: str) -> list[str]:
        """Everything that `seat` has been shown, replies to its waits included."""
        return list(self._members[seat].heard)

    def leave(self, seat: str, *, finished: bool) -> None:
        """From now on, messages to `seat` are refused."""
        departure = "has completed their work and exited" if finished else "is no longer running"
        self._members[seat].departure = departure

    def announce(self, seat: str, note: str = "") -> None:
        """Tell the others, once, that `seat` has left, and whether it missed their messages."""
        if seat in self._announced:
            return
        self._announced.add(seat)
        gone = self._members[seat]
        for name, member in self._members.items():
            if name != seat:
                missed = sum(message.sender == name for message in gone.pending)
                last = "message" if missed == 1 else f"{missed} messages"
                unread = f"They never read your last {last}." if missed else ""
                parts = f"[{seat} {gone.departure}]", unread, note
                member.notices.append(" ".join(filter(None, parts)))
                member.woken.set()

    async def close(self) -> None:
        for seat in self._members:
            with contextlib.suppress(Fault):  # the episode is over, and Redis expires the keys
                await self.inboxes.take(self._run_id, seat)

    def _refusal(self, seat: str, to: str, text: str) -> str | None:
        if to == seat or to not in self._members:
            others = ", ".join(name for name in self._members if name != seat)
            problem = "you cannot write to yourself" if to == seat else f"there is no agent {to!r}"
            return f"{problem}. Your teammates: {others}."
        if departure := self._members[to].departure:
            return f"{to} {departure}."
        if len(text.encode()) > MESSAGE_LIMIT:
            return f"a message holds at most {MESSAGE_LIMIT >> 20} MB."
        return None

    @contextlib.contextmanager
    def _posting(self, seat: str, text: str) -> Iterator[Post]:
        post = self._members[seat].begin_post(text)
        try:
            yield post
        finally:
            self._members[seat].posts.remove(post)

    async def _post(
        self, seat: str, recipients: Sequence[str], text: str, *, broadcast: bool = False
    ) -> Reply:
        with self._posting(seat, text) as post:
            return await self._send(seat, recipients, post, broadcast=broadcast)

    async def _send(
        self, seat: str, recipients: Sequence[str], post: Post, *, broadcast: bool = False
    ) -> Reply:
        """A broadcast takes one message from the budget, as does a message that is held."""
        member, text, said, complaints = self._members[seat], post.text, [], []
        if not post.counted:  # before any await, or two commands could both take the last one
            member.sent += 1
            post.counted = True
        overspent = self._budget and member.sent > self._budget
        for to in recipients:
            if to in post.reached:
                said.append(f"Message sent to {to}")
                continue
            try:
                if overspent:
                    raise Refused(f"you have used all {self._budget} of your messages.")
                if refusal := self._refusal(seat, to, text):
                    raise Refused(refusal)
                shaped = await self.screen(seat, to, text)
            except Refused as why:
                self._log.add(MessageRefused(seat=seat, to=to, text=text[:1000], reason=str(why)))
                complaints.append(f"Not sent: {why}\n")
                continue
            if shaped is not None:
                await self.deliver(seat, to, shaped, broadcast=broadcast)
            post.reached.append(to)
            self.on_posted()
            said.append(f"Message {'held for' if shaped is None else 'sent to'} {to}")
        if not said:
            member.sent -= 1
        return Reply(0 if said else 1, printed(*said).stdout, "".join(dict.fromkeys(complaints)))

    async def _collect(self, seat: str) -> None:
        member = self._members[seat]
        async with member.collecting:
            taken = await self.inboxes.take(self._run_id, seat)
            if member.on_the_bus.keys() - {message.id for message in taken}:
                raise Fault(f"The message bus lost a message to {seat}. Was Redis restarted?")
            member.on_the_bus.clear()
            member.delayed += taken
            while member.delayed:
                if member.arrivals.get(member.delayed[0].id, 0) > time.time():
                    break
                member.unread.append(member.delayed.pop(0))

    async def _await_news(self, seat: str, seconds: float, enough: Callable[[], bool]) -> None:
        member, began = self._members[seat], time.monotonic()
        deadline, latest = began + seconds, began + max(seconds, self.longest_wait)
        while True:
            member.woken.clear()
            await self._collect(seat)
            if self.held_up():
                deadline = min(time.monotonic() + seconds, latest)
            left = deadline - time.monotonic()
            if member.unread or (enough() and not member.delayed) or left <= 0:
                return
            member.asleep = True
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(member.woken.wait(), min(left, _POLL_SECONDS))
            finally:
                member.asleep = False

    async def _wait(self, seat: str, on: str) -> list[str]:
        member, began = self._members[seat], time.monotonic()
        reads = member.reads
        await self._await_news(
            seat, WAIT_SECONDS, lambda: on in self._announced or member.reads != reads
        )
        if member.reads != reads:
            # The agent has gone on, so this command was killed or is in the background. A reply
            # that it printed would be lost.
            return ["A reply will come as a message of its own."]
        outcome: Literal["reply", "departure", "timeout"]
        outcome = "reply" if member.unread else "departure" if on in self._announced else "timeout"
        self._log.add(Waited(seat=seat, on=on, seconds=time.monotonic() - began, outcome=outcome))
        if outcome == "timeout":
            return [f"No reply within {WAIT_SECONDS:g} seconds."]
        if sum(len(message.text) for message in member.unread) > _LONGEST_INLINE:
            return ["A long reply has come. It follows as a message of its own."]
        replies = member.take_unread()
        shown = [self._show(seat, reply, f"Reply from {reply.sender}") for reply in replies]
        return shown + member.take_notices()

    def _show(self, seat: str, message: Message, heading: str) -> str:
        self._log.add(MessageRead(seat=seat, id=message.id))
        self._members[seat].heard.append(shown := f"[{heading}]: {message.text}")
        return shown
