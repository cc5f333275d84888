import contextlib
from dataclasses import dataclass

import pytest

from cooperbench.collab import protocols
from cooperbench.collab.channels import Channels
from cooperbench.collab.inboxes import EmbeddedInboxes
from cooperbench.collab.messages import Messages
from cooperbench.dataset.testfiles import is_test
from cooperbench.records.config import Resources
from cooperbench.records.events import EventLog, read_events


@dataclass
class Table:
    """Seats with real sandboxes and channels, and the test in place of their agents."""

    channels: Channels
    sandboxes: dict
    log: EventLog

    async def run(self, seat, command):
        return await self.sandboxes[f"agent{seat}"].run(command, timeout=120)

    async def say(self, seat, command):
        result = await self.run(seat, command)
        assert result.exit_code == 0, result.text
        return result.text

    async def step(self, seat):
        return await self.channels.step(f"agent{seat}")

    async def leave(self, seat):
        self.channels.leave(f"agent{seat}", finished=True)
        await self.channels.wind_up(f"agent{seat}")

    def notes(self):
        return [event.name for event in read_events(self.log.path) if event.kind == "protocol"]


@pytest.fixture
async def seat(shop_environment, tmp_path, monkeypatch):
    def named(protocol):
        if isinstance(protocol, str):
            return protocol
        monkeypatch.setattr(protocols, protocol.__name__, protocol, raising=False)
        return f"{protocols.__name__}:{protocol.__name__}"

    async def make(*chosen, count=2, team=None, messaging=True, **limits):
        seats, log = [f"agent{n + 1}" for n in range(count)], EventLog(tmp_path / "events.jsonl")
        channels = Channels(
            seats,
            shop_environment.repository(tmp_path / "git"),
            log,
            messages=Messages(EmbeddedInboxes(), "0", seats, log, **limits) if messaging else None,
            shared_git=False,
            team_features=team,
            protocols={name: {} for name in map(named, chosen)},
            is_test=is_test,
        )
        sandboxes = {}
        for name in seats:
            sandboxes[name] = await stack.enter_async_context(shop_environment.sandbox(Resources()))
            await channels.connect(name, sandboxes[name])
        return Table(channels, sandboxes, log)

    async with contextlib.AsyncExitStack() as stack:
        yield make
