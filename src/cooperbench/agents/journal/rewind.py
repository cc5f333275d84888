"""Find where an unfinished episode can carry on from, and cut its folder back to that point."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cooperbench.agents.journal import deltas
from cooperbench.agents.models.meter import LOST
from cooperbench.core.files import digest, write_atomically
from cooperbench.dataset.tasks import Pair
from cooperbench.records import journal
from cooperbench.records.base import read_log
from cooperbench.records.config import Experiment, Source
from cooperbench.records.events import EpisodeRestarted, fields_of
from cooperbench.records.identity import GRADING, fingerprint, identity_of, without
from cooperbench.records.journal import JOURNAL_FILE, Action, Entry, line_of, read_journal
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.steps import is_step

FAULTS_IN_ONE_PLACE = 3  # after these, the fault is taken to come with the episode's own history
# The agent or the episode logs these again as it is replayed.
_REPEATED = ("turn", "command", "model_refused", "seat_started", "patch_saved", "seat_ended")


@dataclass(frozen=True)
class Past:
    """What an episode had done. It is empty for one that starts now."""

    entries: Sequence[Entry] = ()
    events: Sequence[dict[str, Any]] = ()  # the log as of the last entry, and any lost calls
    fault: str | None = None  # that ended it. None: it was killed

    @classmethod
    def read(cls, folder: EpisodeDir) -> "Past":
        events = list(read_log(folder.events_file))
        entries = []
        for entry in read_journal(folder.path / JOURNAL_FILE):
            if entry.events > len(events):
                break  # the machine lost power, or the worker was lost, between the two files
            entries.append(entry)
        kept = entries[-1].events if entries else 0
        has_acted = any(isinstance(entry, Action | journal.Forked) for entry in entries)
        if not (has_acted or any(event["kind"] == "helper_call" for event in events[:kept])):
            return cls()
        later = events[kept:]
        lost = [event | {"purpose": LOST} for event in later if event["kind"] == "model_call"]
        faults = [event["fault"] for event in later if event["kind"] == "episode_ended"]
        return cls(without_last_failures(entries), events[:kept] + lost, next(iter(faults), None))

    @classmethod
    def restarting(cls, reason: str) -> "Past":
        return cls(events=[fields_of(EpisodeRestarted(reason=reason))])

    def write(self, folder: EpisodeDir) -> None:
        """A kill in the middle of this leaves a folder that reads as the same past."""
        for file in (folder.result_file, folder.eval_file):
            file.unlink(missing_ok=True)
        lines = "".join(json.dumps(event) + "\n" for event in self.events)
        write_atomically(folder.events_file, lines.encode())
        write_atomically(folder.path / JOURNAL_FILE, b"".join(map(line_of, self.entries)))

    @property
    def started(self) -> journal.Started | None:
        first = self.entries[0] if self.entries else None
        return first if isinstance(first, journal.Started) else None

    @functools.cached_property
    def channel_state(self) -> Any:
        return functools.reduce(deltas.applied, (entry.channels for entry in self.entries), None)

    @property
    def repeated_events(self) -> Counter[tuple[str | None, str]]:
        return Counter((e.get("seat"), e["kind"]) for e in self.events if e["kind"] in _REPEATED)

    def obstacle(self, conditions: str) -> str | None:
        """Why the episode should not carry on, as far as can be told without a sandbox."""
        if not self.started or self.started.conditions != conditions:
            return "its conditions have changed"
        faults = []
        for entry in self.entries:
            if isinstance(entry, journal.Faulted):
                faults += [entry.fault] * entry.attempts
            elif isinstance(entry, journal.ModelReplied | journal.CommandRan):
                faults.clear()
        if len(faults) >= FAULTS_IN_ONE_PLACE and not self.source:
            return f"{len(faults)} attempts in a row met a fault at the same step"
        return None

    @property
    def steps(self) -> int:
        return sum(map(is_step, self.entries))

    @property
    def source(self) -> Source | None:
        """Where it came from, if it is a fork."""
        forks = [entry.source for entry in self.entries if isinstance(entry, journal.Forked)]
        return forks[-1] if forks else None

    @property
    def seconds(self) -> float:
        """How long it had played for, without the time between its attempts."""
        pairs = zip(self.entries, self.entries[1:], strict=False)
        gaps = journal.Resumed, journal.Faulted, journal.Forked
        return sum(late.t - early.t for early, late in pairs if not isinstance(late, gaps))

    @property
    def saved_at(self) -> float:
        """When the channels were as `channel_state` has them."""
        later = journal.Faulted, journal.Forked
        return next(entry.t for entry in reversed(self.entries) if not isinstance(entry, later))

    @property
    def is_new_fork(self) -> bool:
        played = [entry for entry in self.entries if not isinstance(entry, journal.Faulted)]
        return bool(played) and isinstance(played[-1], journal.Forked)

    def clock(self, seat: str) -> float:
        """The seconds that a seat had used."""
        return max((entry.clock for entry in self.of_seat(seat)), default=0.0)

    def transcript(self, seat: str) -> list[dict[str, Any]]:
        return [e["message"] for e in self.events if e["kind"] == "turn" and e["seat"] == seat]

    def of_seat(self, seat: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.seat == seat]


def conditions_digest(experiment: Experiment, pair: Pair) -> str:
    identity = identity_of(experiment, by_value=False)  # as stored journals have it
    return digest(fingerprint(without(identity, GRADING)), pair.task.checksum)


def without_last_failures(entries: Sequence[Entry]) -> list[Entry]:
    """A refusal that a seat did not go on from may have stopped it, so that call is made anew."""
    last = {e.seat: e for e in entries if isinstance(e, Action | journal.SeatLeft)}
    return [e for e in entries if not (isinstance(e, journal.ModelFailed) and last[e.seat] is e)]
