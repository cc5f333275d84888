"""`supervisor`: a model watches the seats' steps, and sends notes. It serves `supervised`."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from cooperbench.collab.protocols import Team, TeamProtocol

_MEMORY = 120_000  # characters of its conversation. Past this, the older half is forgotten
_BRIEF = """\
You supervise {seats}. Each is building a feature in its own copy of one repository. At the end \
git merges their work, and it must pass the tests of every feature. Changes to the same lines, or \
to lines next to each other, conflict.

You are shown their steps as they happen, and can do nothing but send notes. Send one only where \
it would help, as when two are about to change the same code, or one relies on something that \
another is changing. Write each on a line of its own, as `{example}: your note`. To send none, \
reply `Nothing.`"""


class Supervisor(TeamProtocol):
    """Only the seat whose step has made a look due waits for it."""

    class Options(BaseModel):
        model: str | None = None  # by default the first seat's
        every: int = Field(default=4, gt=0)  # steps of the team, between two looks

    instructions = (
        "## Supervisor\n\nA supervisor watches the whole team's steps, and may send you notes, as "
        "`[Supervisor]: ...`.\nYou cannot write to it."
    )

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._seen = dict.fromkeys(team.seats, 0)
        self._unseen: list[str] = []
        self._conversation: list[dict[str, str]] = []  # if it ends with steps, a reply is due
        self._looking = asyncio.Lock()

    async def on_step(self, seat: str) -> None:
        self._watch(seat)
        if self._looking.locked():
            return
        async with self._looking:
            if not self._is_due and len(self._unseen) >= self.options.every:
                self._conversation.append({"role": "user", "content": "\n\n".join(self._unseen)})
                self._unseen = []
            if self._is_due:
                await self._look()

    async def on_leave(self, seat: str) -> None:
        self._watch(seat)
        if self._unseen:
            self._unseen[-1] += f"\n\n[{seat} has left, and can get no more notes]"

    @property
    def _is_due(self) -> bool:
        return len(self._conversation) % 2 == 1

    def _watch(self, seat: str) -> None:
        for step in self.team.steps(seat)[self._seen[seat] :]:
            self._unseen.append(f"## {seat}, step {step.number}\n{step}")
            self._seen[seat] = step.number

    async def _look(self) -> None:
        seats = self.team.seats
        brief = _BRIEF.format(seats=" and ".join(seats), example=seats[-1])
        messages = [{"role": "system", "content": brief}, *self._conversation]
        reply = (await self.team.complete(messages, model=self.options.model))["content"]
        self._conversation.append({"role": "assistant", "content": reply.strip() or "Nothing."})
        if sum(len(each["content"]) for each in self._conversation) > _MEMORY:
            del self._conversation[: (len(self._conversation) + 2) // 4 * 2]
        for seat, note in re.findall(r"^\W*([\w-]+)[*`]*:[*` ]*(\S.*)", reply, re.MULTILINE):
            self.team.tell(seat, f"[Supervisor]: {note}")
