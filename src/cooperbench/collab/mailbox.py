"""What one seat has sent, has been shown, and has yet to read."""

import asyncio
import dataclasses
import time
from dataclasses import dataclass, field
from typing import Any

from cooperbench.collab.inboxes import Message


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
