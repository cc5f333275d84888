"""`instructed`: a protocol that is written in its options, with no Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from cooperbench.collab.protocols import Team, TeamProtocol
from cooperbench.records.spec.options import Several


class Instructed(TeamProtocol):
    class Options(BaseModel):
        messaging: str | None = None  # replaces the instructions for messages
        prompt: str = ""  # for the end of every seat's task
        wait: Several[str] = ()  # the seats whose first step waits for a message
        wait_seconds: float = Field(default=300, gt=0, allow_inf_nan=False)

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._waiting = list(self.options.wait)

    @classmethod
    def check_options(cls, options: Any, seats: Sequence[str]) -> None:
        for seat in options.wait:
            if seat not in seats:
                raise ValueError(f"{seat} cannot wait: the seats are {', '.join(seats)}.")

    def messaging_instructions(self, seat: str) -> str | None:
        text: str | None = self.options.messaging
        return text

    def prompt(self, seat: str) -> str:
        return str(self.options.prompt)

    async def on_step(self, seat: str) -> None:
        if seat in self._waiting:
            await self.team.wait_for_message(seat, self.options.wait_seconds)
            self._waiting.remove(seat)
