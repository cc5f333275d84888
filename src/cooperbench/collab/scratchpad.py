"""The `team` setting's shared folder. The host copies it between sandboxes, which share no disk."""

import asyncio
import contextlib
import io
import posixpath
import shlex
import tarfile
from collections.abc import Mapping
from typing import Any

from cooperbench.collab.protocols import Channel, Team
from cooperbench.core.errors import Fault
from cooperbench.sandbox.protocol import OUTPUT_LIMIT

SHARED = "/workspace/shared"
TASKS = f"{SHARED}/tasks"
_COLLECT = f"mkdir -p {SHARED} && cd {SHARED} && tar -cf - . 2>/dev/null"


class Scratchpad(Channel):
    """Of two changes to one file, the one that is published first stands."""

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        super().__init__(team, options)
        self._files: dict[str, str] = {}  # bytes as Latin-1, which the journal saves as they are
        self._seats = list(team.seats)  # a seat stays until its last changes are published
        self._unshared: set[str] = set()
        self._turn = asyncio.Lock()

    def state(self) -> dict[str, Any]:
        return {
            "files": dict(self._files),
            "seats": list(self._seats),
            "unshared": sorted(self._unshared),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._files, self._seats = dict(state["files"]), list(state["seats"])
        self._unshared = set(state["unshared"])

    def offered(self) -> list[str]:
        return ["scratchpad:write"]

    async def connect(self, seat: str) -> None:
        await self.team.look(seat, f"mkdir -p {SHARED}")

    async def after_command(self, seat: str) -> None:
        await self.publish(seat)

    async def refill(self, seat: str) -> None:
        """Make a restored sandbox's folder what the team's is."""
        if seat not in self._unshared:
            await self.team.look(seat, f"find {SHARED} -type f -delete")
        await self._write(seat, self._files)

    async def publish(self, seat: str) -> None:
        """Give the others what a seat has changed. Only regular files are shared."""
        async with self._turn:
            if seat not in self._seats:
                return
            found = _files_in(await self.team.look(seat, _COLLECT))
            if found is None:
                if seat not in self._unshared:
                    problem = f"it is past {OUTPUT_LIMIT >> 20} MB, or cannot be read"
                    self.team.tell(seat, f"[Scratchpad] {SHARED} is not shared: {problem}.")
                self._unshared.add(seat)
                return
            self._unshared.discard(seat)
            changed = {path: data for path, data in found.items() if self._files.get(path) != data}
            gone = [path for path in self._files if path not in found]
            self.team.uses["scratchpad:write"] += len(changed)
            await self._spread(changed, gone, [other for other in self._seats if other != seat])

    async def on_leave(self, seat: str) -> None:
        await self.publish(seat)
        async with self._turn:
            self._seats = [other for other in self._seats if other != seat]

    async def put(self, files: Mapping[str, bytes]) -> None:
        """Write the harness's own files for everyone."""
        async with self._turn:
            texts = {path: data.decode("latin-1") for path, data in files.items()}
            changed = {path: data for path, data in texts.items() if self._files.get(path) != data}
            await self._spread(changed, [], list(self._seats))

    async def _spread(self, changed: dict[str, str], gone: list[str], seats: list[str]) -> None:
        self._files = {p: data for p, data in self._files.items() if p not in gone} | changed
        for seat in seats if changed or gone else []:
            await self.team.look(seat, shlex.join(["rm", "-rf", *gone, *changed]))
            await self._write(seat, changed)

    async def _write(self, seat: str, files: Mapping[str, str]) -> None:
        # The seat may have put a file where a folder is needed. That is no fault of ours, and
        # a sandbox that is really broken fails at its own next command.
        with contextlib.suppress(Fault):
            await self.team.sandboxes[seat].write(
                {p: data.encode("latin-1") for p, data in files.items()}
            )


def _files_in(archive: bytes) -> dict[str, str] | None:
    if len(archive) >= OUTPUT_LIMIT:
        return None
    files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            for entry in tar:
                path = posixpath.normpath(f"{SHARED}/{entry.name}")
                plain = entry.isreg() and not entry.issparse() and path.startswith(f"{SHARED}/")
                if plain and (file := tar.extractfile(entry)):
                    files[path] = file.read().decode("latin-1")
    except tarfile.TarError:
        return None
    return files
