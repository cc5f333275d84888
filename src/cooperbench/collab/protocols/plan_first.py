"""`plan-first`: the agents agree on a plan before any of them can edit."""

import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cooperbench.collab.command import Command, failed, printed, text_of
from cooperbench.collab.messages import WAIT_SECONDS
from cooperbench.collab.protocols import Team, TeamProtocol, instructions_beside
from cooperbench.sandbox.protocol import Reply

# An agent is root in its sandbox, so no file mode could stop it. Its edits are undone instead.
_UNDO = """\
[[ $(git status --porcelain) || $(git rev-parse HEAD) != "$BASE" ]] || exit 0
git reset --quiet --hard "$BASE" && git clean --quiet -ffd && echo undone
"""
_KEEP = """\
git add --all && git commit --quiet -nm "Work before the plan" >/dev/null && echo kept
git rev-parse HEAD
"""


class PlanFirst(TeamProtocol):
    instructions = instructions_beside(__file__)

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._starts = dict.fromkeys(team.seats, team.repository.base)  # commits
        self._plan = ""
        self._accepted: set[str] = set()
        self._agreed = False
        self._turn = asyncio.Condition()

    def commands(self) -> Mapping[str, Command]:
        return {"coop-plan": self._command}

    async def on_start(self) -> None:
        """What a fork or an earlier stage has put in a tree is no edit to be undone."""
        for seat in self.team.present:
            result = await self.team.run(seat, _KEEP)
            if found := re.search(rb"^[0-9a-f]{40}$", result, re.MULTILINE):
                self._starts[seat] = found[0].decode()
            if b"kept" in result.splitlines():
                self.team.tell(seat, "[Plan first] Your work so far is committed, and stays.")

    async def on_step(self, seat: str) -> None:
        async with self._turn:
            await self._undo(seat)

    async def on_leave(self, seat: str) -> None:
        async with self._turn:
            await self._undo(seat)
            await self._settle()  # those who are left need not wait for this seat

    async def _command(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        async with self._turn:
            match args:
                case ["propose", *_] if self._agreed:
                    return failed("The plan is agreed already.")
                case ["propose", *words] if plan := text_of(words, stdin).strip():
                    self._plan, self._accepted = plan, {seat}
                    self.team.note("plan_proposed", seat, plan=plan)
                    for other in self.team.others(seat):
                        self.team.tell(other, f"[Plan proposed by {seat}]: {plan}")
                    await self._settle()
                case ["agree"] if not self._plan:
                    return failed("No plan has been proposed.")
                case ["agree"]:
                    self._accepted.add(seat)
                    self.team.note("plan_accepted", seat)
                    await self._settle()
                case ["wait"]:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(WAIT_SECONDS):
                            await self._turn.wait_for(lambda: self._has_news(seat))
                case ["show"]:
                    pass
                case _:
                    return failed("Usage: coop-plan propose - <<'END' | agree | wait | show")
            return printed(self._state())

    def _has_news(self, seat: str) -> bool:
        return self._agreed or (bool(self._plan) and seat not in self._accepted)

    def _state(self) -> str:
        if not self._plan:
            return "No plan has been proposed."
        waiting = ", ".join(seat for seat in self.team.present if seat not in self._accepted)
        status = "It is agreed, and you may edit." if self._agreed else f"Waiting for {waiting}."
        return f"The plan:\n{self._plan}\n{status}"

    async def _settle(self) -> None:
        present = list(self.team.present)
        if present and not self._agreed and self._accepted.issuperset(present):
            for seat in present:
                await self._undo(seat)
            for seat in present:
                self.team.tell(seat, "[Plan agreed] You may edit now.")
            self._agreed = True
            self.team.note("plan_agreed", plan=self._plan)
        self._turn.notify_all()

    async def _undo(self, seat: str) -> None:
        if self._agreed:
            return
        result = await self.team.run(seat, _UNDO, BASE=self._starts[seat])
        if result.endswith(b"undone\n"):
            self.team.note("edit_undone", seat)
            self.team.tell(seat, "[Plan first] Your changes were undone: no plan was agreed yet.")
