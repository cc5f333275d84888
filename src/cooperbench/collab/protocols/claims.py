"""`claims`: agents declare files and symbols, and learn of an overlap at once."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cooperbench.collab.command import Command, failed, printed
from cooperbench.collab.protocols import Team, TeamProtocol, instructions_beside
from cooperbench.sandbox.protocol import REPO, Reply

_MOST = 1000  # claims of one seat


@dataclass(frozen=True)
class Claim:
    path: str
    symbol: str

    @classmethod
    def parse(cls, text: str) -> "Claim":
        path, _, symbol = text.partition(":")
        path = posixpath.relpath(posixpath.join(REPO, path), REPO)
        return cls(path, symbol.lstrip(":").replace("::", "."))

    def overlaps(self, other: "Claim") -> bool:
        return self._covers(other) or other._covers(self)

    def _covers(self, other: "Claim") -> bool:
        if self.symbol:
            return self.path == other.path and f"{other.symbol}.".startswith(f"{self.symbol}.")
        return self.path == "." or f"{other.path}/".startswith(f"{self.path}/")

    def __str__(self) -> str:
        return f"{self.path}:{self.symbol}" if self.symbol else self.path


class Claims(TeamProtocol):
    """A claim outlasts its seat, whose edits will still be merged."""

    instructions = instructions_beside(__file__)

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._held: dict[str, list[Claim]] = {seat: [] for seat in team.seats}

    def commands(self) -> Mapping[str, Command]:
        return {"coop-claim": self._claim, "coop-release": self._release, "coop-claims": self._list}

    async def _claim(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        if not args or any(not arg or arg.startswith("-") for arg in args):
            return failed("Usage: coop-claim PATH[:SYMBOL]...")
        if len(self._held[seat]) + len(args) > _MOST:
            return failed(f"You can hold {_MOST} claims at most. Claim folders instead.")
        lines = []
        for claim in map(Claim.parse, args):
            lines.append(f"Claimed {claim}")
            if new := claim not in self._held[seat]:
                self._held[seat].append(claim)
                self.team.note("claimed", seat, claim=str(claim))
            for other in [other for other in self._held if other != seat]:
                for theirs in filter(claim.overlaps, self._held[other]):
                    lines.append(f"[Claim overlap] {other} has claimed {theirs}.")
                    if new:
                        found = {"claim": str(claim), "other": other, "theirs": str(theirs)}
                        self.team.note("overlap", seat, **found)
                        self.team.tell(
                            other, f"[Claim overlap] {seat} has claimed {claim}; you, {theirs}."
                        )
        return printed(*lines)

    async def _release(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        claims = list(dict.fromkeys(map(Claim.parse, args)))
        if not claims or not set(claims) <= set(self._held[seat]):
            return failed("Usage: coop-release CLAIM...   (your own, as coop-claims lists them)")
        for claim in claims:
            self._held[seat].remove(claim)
            self.team.note("released", seat, claim=str(claim))
        return printed(*(f"Released {claim}" for claim in claims))

    async def _list(self, seat: str, args: Sequence[str], stdin: bytes) -> Reply:
        lines = [f"{owner}\t{claim}" for owner, held in self._held.items() for claim in held]
        return printed(*lines or ["Nothing is claimed."])
