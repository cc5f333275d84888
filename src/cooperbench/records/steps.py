"""An episode step by step, read from its folder alone: no dataset and no sandbox is needed.

A seat's step N is its Nth model call, from 1, with all that the seat did until its next one. That
is the Nth assistant message of its trajectory. "After step 0" is before its first call.
"""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cooperbench.core import git
from cooperbench.core.errors import InputError
from cooperbench.records.base import total_cost
from cooperbench.records.journal import (
    JOURNAL_FILE,
    BaseFile,
    Entry,
    InboxRead,
    ModelReplied,
    SeatLeft,
    Snapshot,
    read_journal,
    unpack,
)
from cooperbench.records.results import Usage
from cooperbench.records.rundir import EpisodeDir


@dataclass(frozen=True)
class SeatStep:
    seat: str
    number: int
    replied_at: float  # seconds since the epoch
    ended_at: float
    usage: Usage  # with any summary that was made just before it
    cost: float | None
    snapshots: tuple[Snapshot, ...]  # one for each of its commands that changed something

    @property
    def diff(self) -> bytes:
        """What it changed in the working tree. A file that two commands changed appears twice."""
        return b"".join(unpack(each.diff) for each in self.snapshots if each.diff)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for each in self.snapshots for path in each.paths))


@dataclass(frozen=True)
class EpisodeSteps:
    entries: Sequence[Entry]

    @classmethod
    def read(cls, episode: EpisodeDir) -> Self | None:
        """None if the episode has no journal. One that is still running is read as far as it is."""
        entries = read_journal(episode.path / JOURNAL_FILE)
        return cls(entries) if entries else None

    def steps(self, seat: str) -> list[SeatStep]:
        entries = [entry for entry in self.entries if entry.seat == seat]
        starts = [index for index, entry in enumerate(entries) if is_step(entry)]
        steps = []
        for number, start in enumerate(starts, 1):
            previous = starts[number - 2] + 1 if number > 1 else 0
            end = starts[number] if number < len(starts) else len(entries)
            calls = [e for e in entries[previous : start + 1] if isinstance(e, ModelReplied)]
            acts = entries[start:end]
            steps.append(
                SeatStep(
                    seat=seat,
                    number=number,
                    replied_at=entries[start].t,
                    ended_at=[e.t for e in acts if e is acts[0] or not _prepares_a_step(e)][-1],
                    usage=sum((call.usage for call in calls), Usage()),
                    cost=total_cost(call.cost for call in calls),
                    snapshots=tuple(e.snapshot for e in acts if e.snapshot and e.snapshot.diff),
                )
            )
        return steps

    def after(self, seat: str, step: int) -> Self:
        """The whole episode as it stood when `seat` had taken `step` steps, and not read on."""
        taken = 0
        for index, entry in enumerate(self.entries):
            if entry.seat == seat:
                if taken == step and (_prepares_a_step(entry) or isinstance(entry, SeatLeft)):
                    return type(self)(self.entries[:index])
                taken += is_step(entry)
        if taken != step:
            raise InputError(f"{seat} has no step {step}. Choose from 0 to {taken}.")
        return self

    def snapshots(self, seat: str) -> list[Snapshot]:
        return [entry.snapshot for entry in self.entries if entry.seat == seat and entry.snapshot]

    def base_file(self, path: str) -> bytes | None:
        """A file that some seat has changed, as the base commit has it. None for a new one."""
        for entry in self.entries:
            if entry.snapshot and path in entry.snapshot.base_files:
                return unpack(entry.snapshot.base_files[path].content)
        return None

    def patch(self, seat: str) -> bytes:
        """The patch from the base commit to the seat's working tree. It runs git, and blocks."""
        snapshots = self.snapshots(seat)
        if snapshots and snapshots[-1].tree is None:
            raise InputError(f"The journal could not read {seat}'s working tree at that step.")
        base_files = {path: file for each in snapshots for path, file in each.base_files.items()}
        return _combine(base_files, [unpack(each.diff) for each in snapshots if each.diff])


def is_step(entry: Entry) -> bool:
    return isinstance(entry, ModelReplied) and entry.purpose == "step"


def _prepares_a_step(entry: Entry) -> bool:
    return isinstance(entry, InboxRead | ModelReplied)


def _combine(base_files: dict[str, BaseFile], diffs: Sequence[bytes]) -> bytes:
    """One patch from many, in a repository that holds only the files that they touch."""
    if len(diffs) < 2:
        return b"".join(diffs)
    with tempfile.TemporaryDirectory(prefix="cooperbench-") as folder:

        def run(*args: str, stdin: bytes = b"") -> bytes:
            done = subprocess.run(
                [git.executable(), *args],
                input=stdin,
                capture_output=True,
                cwd=folder,
                env={"GIT_DIR": ".", "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"},
            )
            if done.returncode:
                raise InputError(f"The journal is damaged: {done.stderr.decode(errors='replace')}")
            return done.stdout

        run("init", "--quiet", "--bare", "--template=")
        listing = b""
        for path, file in base_files.items():
            id = unpack(file.content)
            if file.mode != git.SUBMODULE:
                id = run("hash-object", "-w", "--stdin", stdin=id).strip()
            listing += os.fsencode(f"{file.mode} {id.decode()}\t{path}\0")
        run("update-index", "-z", "--index-info", stdin=listing)
        base = run("write-tree").decode().strip()
        for diff in diffs:
            run(*git.APPLY, stdin=diff)
        return run("diff-index", "--cached", "-p", "--binary", base)
