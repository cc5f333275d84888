"""How far some work has come. The runner writes it, and a display reads it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from cooperbench.agents.models.meter import Account
from cooperbench.records.episodes import Episode, Standing

_REMINDER_SECONDS = 300.0  # between two lines about the same wait


@dataclass
class Progress:
    say: Callable[[str], None] = lambda _: None
    on_row: Callable[[Episode], None] = lambda _: None
    account: Account = field(default_factory=Account)
    total: int = 0
    running: int = 0
    grading: int = 0
    standings: list[Standing] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)  # what the run is waiting for
    _began: float = field(default_factory=time.monotonic)

    def begin(self, total: int) -> None:
        self.total, self.standings, self._began = total, [], time.monotonic()

    def add(self, row: Episode) -> None:
        self.standings.append(row.outcome)
        self.on_row(row)

    async def watch_providers(self) -> None:
        """Keep `waits` current, and say each wait now and then. It never returns."""
        said_at: dict[tuple[str, str], float] = {}
        while True:
            await asyncio.sleep(0.5)
            waits, now = self.account.waits(), time.monotonic()
            self.waits = [wait.text for wait in waits]
            for wait in waits:
                last = said_at.get((wait.model, wait.cause))
                if last is None or now - last > _REMINDER_SECONDS:
                    said_at[wait.model, wait.cause] = now
                    self.say(wait.text)

    @property
    def seconds_left(self) -> float | None:
        if not (done := len(self.standings)):
            return None
        return (time.monotonic() - self._began) / done * (self.total - done)
