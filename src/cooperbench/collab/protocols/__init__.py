"""Ways to make a team cooperate, chosen with --protocol."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from cooperbench.collab.command import Command
from cooperbench.collab.messages import Messages, Refused
from cooperbench.core import plugins
from cooperbench.core.errors import InputError
from cooperbench.core.git import Repository
from cooperbench.records.events import Event, EventLog, Notified, ProtocolNote
from cooperbench.sandbox.protocol import Reply, ResourceLimit, Sandbox


class Recorder:
    """This one records nothing. `journal.episode.EpisodeJournal` is the one that does."""

    def recall_call(self, seat: str, args: Sequence[str]) -> Reply | None:
        """The answer that a call through the door had, if its command is being run again."""
        return None

    def record_call(self, seat: str, args: Sequence[str], reply: Reply) -> None:
        """A call has had its effect. Nothing else has run since."""

    def record_state(self) -> None:
        """The channels have changed in the middle of a call."""

    async def wait_for_snapshot(self, seat: str) -> None:
        """A protocol is about to act in a seat's sandbox."""

    async def record_tree(self, seat: str) -> None:
        """A protocol has acted in a seat's sandbox."""

    def recorded_briefing(self, seat: str) -> str | None:
        """What the protocol added to the seat's task when the episode began."""
        return None


class Team:
    """The seats of one episode."""

    def __init__(
        self,
        seats: Sequence[str],
        repository: Repository,
        log: EventLog,
        messages: Messages | None,
        is_test: Callable[[str], bool],
        recorder: Recorder | None = None,
    ) -> None:
        self.seats = list(seats)
        self.present = list(seats)  # those whose agents are still at work
        self.sandboxes: dict[str, Sandbox] = {}
        self.repository = repository  # on the host; it has the base commit
        self.is_test = is_test  # by the look of a path alone
        self._log = log
        self._recorder = recorder or Recorder()
        self._messages = messages
        self._notices: dict[str, list[str]] = {seat: [] for seat in seats}

    def state(self) -> dict[str, Any]:
        notices = {seat: list(texts) for seat, texts in self._notices.items()}
        return {"present": list(self.present), "notices": notices}

    def restore(self, state: dict[str, Any]) -> None:
        self.present[:] = state["present"]
        self._notices = {seat: list(texts) for seat, texts in state["notices"].items()}

    def others(self, seat: str) -> list[str]:
        return [other for other in self.present if other != seat]

    async def run(self, seat: str, command: str, **env: str) -> bytes:
        """What bash code prints in a seat's sandbox, unknown to its agent."""
        await self._recorder.wait_for_snapshot(seat)
        try:
            result = await self.sandboxes[seat].run(command, env=env, timeout=60)
        except ResourceLimit:
            return b""  # that ends the seat itself, and must not end a teammate
        await self._recorder.record_tree(seat)
        return result.output

    def tell(self, seat: str, text: str) -> None:
        """Show `text` to a seat before its next model call. It works without messaging too."""
        if seat in self.present:
            self._log.add(Notified(seat=seat, text=text))
            self._notices[seat].append(text)

    def take_notices(self, seat: str) -> list[str]:
        notices, self._notices[seat] = self._notices[seat], []
        return notices

    async def deliver(self, sender: str, to: str, text: str) -> None:
        """Pass on a message that was held."""
        if self._messages:
            await self._messages.deliver(sender, to, text)

    async def wait_for_message(self, seat: str, seconds: float) -> bool:
        """Whether a message for `seat` came in time, while anyone could write. It stays unread."""
        return bool(self._messages and await self._messages.wait_for_message(seat, seconds))

    async def read_messages(self, seat: str) -> list[str]:
        """Take a seat's unread messages, as its agent would be shown them."""
        return await self._messages.read(seat) if self._messages else []

    def note(self, name: str, seat: str | None = None, **details: Any) -> None:
        """Add an event of the protocol's own to the episode's log. `details` must be JSON."""
        self._log.add(ProtocolNote(seat=seat, name=name, details=details))


class TeamProtocol:
    """`free`: agents do as they like. Each episode has its own instance of a subclass."""

    class Options(BaseModel):
        """What --protocol-option may set."""

    instructions: ClassVar[str] = ""

    def __init__(self, team: Team, options: Mapping[str, Any]) -> None:
        self.team = team
        self.options: Any = plugins.checked("protocol", self.Options, options)

    @classmethod
    def check_options(cls, options: Any, seats: Sequence[str]) -> None:
        """Before a run, raise ValueError if the `Options` do not suit a team of these seats."""

    def prompt(self, seat: str) -> str:
        """Text for the end of a seat's task."""
        return self.instructions

    def messaging_instructions(self, seat: str) -> str | None:
        """Text to replace what a seat's task says about messages. None keeps that."""
        return None

    def commands(self) -> Mapping[str, Command]:
        """Programs to put in every sandbox, by name."""
        return {}

    async def on_message(self, sender: str, to: str, text: str) -> str | None:
        """The text to deliver. None holds the message, and raising `Refused` turns it back."""
        return text

    async def on_step(self, seat: str) -> None:
        """A seat is about to call its model."""

    async def on_leave(self, seat: str) -> None:
        """A seat's agent has ended, and its working tree is about to be saved."""

    def on_event(self, event: Event) -> None:
        """An event was logged, other than those that `Team.tell` and `Team.note` make."""


def instructions_beside(module_file: str) -> str:
    return Path(module_file).with_suffix(".md").read_text().strip()


__all__ = ["Refused", "Team", "TeamProtocol", "protocol_class"]

_OURS = {
    "free": f"{__name__}:TeamProtocol",
    "plan-first": f"{__name__}.plan_first:PlanFirst",
    "instructed": f"{__name__}.instructed:Instructed",
    "claims": f"{__name__}.claims:Claims",
    "early-warning": f"{__name__}.early_warning:EarlyWarning",
}


def protocol_class(name: str) -> type[TeamProtocol]:
    found = plugins.load("protocol", name, _OURS)
    if not (isinstance(found, type) and issubclass(found, TeamProtocol)):
        raise InputError(f"The protocol {name} is not a subclass of TeamProtocol.")
    return found
