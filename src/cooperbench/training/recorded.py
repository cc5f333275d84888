"""A partner that plays back its seat of a recorded episode: the messages, and then the patch.

Its commands are not run again: beside another teammate they could do something else.
"""

import asyncio
import contextlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from cooperbench.agents.protocol import Seat, checked_options
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.messages import LoggedMessage
from cooperbench.core.errors import Fault, InputError
from cooperbench.dataset.patchfile import normalize
from cooperbench.grading.submissions import read_submission
from cooperbench.records.episodes import seat_error
from cooperbench.records.events import Event, ModelCall, SeatEnded
from cooperbench.records.locate import episodes_under
from cooperbench.records.rundir import EpisodeDir
from cooperbench.sandbox.protocol import SCRATCH

AGENT = f"{__name__}:Recorded"
_POLL_SECONDS = 0.05  # for a teammate that begins to wait for a message


class Options(BaseModel):
    recording: Path  # the folder of a run, or of one episode in it


class Recordings:
    """The episodes under a folder."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._episodes = episodes_under(self._path)

    def find(self, label: str, seat: str, features: Sequence[int]) -> EpisodeDir:
        """The first fair attempt at this pair in which this seat had these features."""
        reason = "no finished episode of it"
        for episode in self._episodes:
            if episode.label != label or seat not in episode.seats:
                continue
            result = episode.result()
            if not result or result.fault or seat_error(result):
                continue
            if episode.features_of(seat) != tuple(features):
                reason = f"only episodes in which {seat} had other features"
            elif result.git or episode.shape.has_lead or not episode.shape.is_plain:
                reason = "only episodes whose seats shared code, so a patch may hold both features"
            else:
                return episode
        raise InputError(f"{seat} cannot be played back on {label}: {self._path} has {reason}.")


class Recorded:
    """It keeps pace with its teammates: its Nth step comes with their Nth."""

    needs_model: ClassVar[bool] = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._recordings = Recordings(checked_options(Options, options).recording)

    async def run(self, seat: Seat) -> None:
        assert seat.episode
        folder = seat.episode.folder
        source = self._recordings.find(folder.label, seat.id, folder.features_of(seat.id))
        steps, patch = await asyncio.to_thread(_read, source, seat.id)
        teammates = _Teammates(seat)
        for number, messages in enumerate(steps, 1):
            # An environment holds each seat in `inbox`, and so sets the pace itself.
            if not (seat.before_step or (seat.journal and seat.journal.is_replaying)):
                await teammates.reach(number)
            await seat.inbox()
            for each in messages if seat.messages else ():
                to, text = shlex.quote(each.to), shlex.quote(each.text)
                await seat.run(f"printf %s {text} | send_message {to}")
        if patch.strip():
            file = f"{SCRATCH}/recorded.patch"
            await seat.sandbox.write({file: normalize(patch)})
            result = await seat.run(f"git apply {file} || git apply --ignore-whitespace {file}")
            if result.exit_code != 0:
                raise Fault(f"{source.patch_file(seat.id)} does not apply: {result.text.strip()}")


def _read(episode: EpisodeDir, seat: str) -> tuple[list[list[LoggedMessage]], bytes]:
    """The messages that a seat sent in each of its steps, and its patch."""
    record = EpisodeRecord(episode)
    count = max((step.number or 0 for step in record.steps(seat)), default=0)
    steps: list[list[LoggedMessage]] = [[] for _ in range(max(count, 1))]
    number = 1
    for message in record.messages:
        if message.sender == seat and not (message.refusal or message.channel):
            # One whose step the log does not tell goes with the message before it.
            number = min(max(message.sent_step or 0, number), len(steps))
            steps[number - 1].append(message)
    return steps, read_submission(episode, episode.result(), seat).patch


class _Teammates:
    """How far the other seats have come."""

    def __init__(self, seat: Seat) -> None:
        assert seat.episode
        folder = seat.episode.folder
        self._messages = seat.messages
        self._steps = {each: 0 for each in folder.seats if each != seat.id}  # until it has ended
        self._changed = asyncio.Event()
        for event in folder.events():
            self._notice(event)
        seat.log.listeners.append(self._notice)

    def _notice(self, event: Event) -> None:
        if event.seat not in self._steps:
            return
        if isinstance(event, SeatEnded):
            del self._steps[event.seat]
        elif isinstance(event, ModelCall) and event.purpose == "step":
            self._steps[event.seat] += 1
        self._changed.set()

    async def reach(self, step: int) -> None:
        """Return when one has taken that many steps or waits for a message, or all have ended."""
        while self._steps and not any(
            taken >= step or (self._messages and self._messages.is_waiting(seat))
            for seat, taken in self._steps.items()
        ):
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _POLL_SECONDS)
