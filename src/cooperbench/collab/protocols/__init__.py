"""Ways to make a team cooperate, chosen with --protocol: what one is, and how it is found."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from cooperbench.collab.command import Command
from cooperbench.collab.messages import Refused
from cooperbench.collab.protocols.team import OutOfBudget, Team
from cooperbench.core import plugins
from cooperbench.core.errors import InputError, unknown
from cooperbench.core.files import digest
from cooperbench.records.events import Event
from cooperbench.records.spec.conditions import FREE, JOINED, short_name

__all__ = ["OutOfBudget", "Refused", "Team", "TeamProtocol", "protocol_class"]

_OURS = {
    FREE: f"{__name__}:TeamProtocol",
    "plan-first": f"{__name__}.plan_first:PlanFirst",
    "instructed": f"{__name__}.instructed:Instructed",
    "claims": f"{__name__}.claims:Claims",
    "early-warning": f"{__name__}.early_warning:EarlyWarning",
}
_OF_DESIGNS = {  # not for --protocol
    "shared-tree": f"{__name__}.shared_tree:SharedTree",
    "supervisor": f"{__name__}.supervisor:Supervisor",
}

Chosen = dict[str, dict[str, Any]]  # each protocol's options, by its name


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

    def team_instructions(self, seat: str) -> str | None:
        """Text to replace what it says about the team's trees and their merge. None keeps that."""
        return None

    def commands(self) -> Mapping[str, Command]:
        """Programs to put in every sandbox, by name."""
        return {}

    async def on_start(self) -> None:
        """Every sandbox is ready, and no seat has begun. A resumed episode does not start again."""

    async def on_message(self, sender: str, to: str, text: str) -> str | None:
        """The text to deliver. None holds the message, and raising `Refused` turns it back."""
        return text

    async def on_step(self, seat: str) -> None:
        """A seat is about to call its model."""

    async def on_leave(self, seat: str) -> None:
        """A seat's agent has ended, and its working tree is about to be saved."""

    async def on_end(self) -> None:
        """Every seat's work is saved, or the episode has been stopped."""

    def on_event(self, event: Event) -> None:
        """An event was logged, other than those that `Team.tell` and `Team.note` make."""


class Channel(TeamProtocol):
    """A protocol of the harness's own, which saves its own state and may follow each command."""

    def state(self) -> Any:
        """All that it holds, as JSON."""

    def restore(self, state: Any) -> None:
        """Raise NotPlainData if the episode cannot go on from there."""

    def offered(self) -> list[str]:
        """The names under which its uses are counted."""
        return []

    async def connect(self, seat: str) -> None:
        """A seat has a new sandbox."""

    async def before_command(self, seat: str) -> None:
        """A seat is about to act in its sandbox."""

    async def after_command(self, seat: str) -> None:
        """Its command has ended, and is about to be journalled."""


def instructions_beside(module_file: str) -> str:
    return Path(module_file).with_suffix(".md").read_text().strip()


def protocol_class(name: str) -> type[TeamProtocol]:
    found = plugins.load("protocol", _OF_DESIGNS.get(name, name), _OURS)
    if not (isinstance(found, type) and issubclass(found, TeamProtocol)):
        raise InputError(f"The protocol {name} is not a subclass of TeamProtocol.")
    return found


def split(protocol: str, options: Mapping[str, Any]) -> Chosen:
    """An arm's protocols, with each option given to the one that it is for.

    That is the one that is named, as in `early-warning.lines`, or else the only one that has it.
    """
    chosen: Chosen = {name: {} for name in protocol.split(JOINED)}
    known = {short_name(name): name for name in chosen}
    fields = {name: protocol_class(name).Options.model_fields for name in chosen}
    for key, value in options.items():
        owner, _, option = key.rpartition(".")
        owners = [name for name in chosen if key in fields[name]]
        if key in known and isinstance(value, Mapping) and not owners:
            chosen[known[key]] |= value
        elif owner:
            if owner not in known and owner not in chosen:
                raise unknown("protocol", owner, known)
            chosen[known.get(owner, owner)][option] = value
        elif len(owners) > 1:
            named = " or ".join(f"{short_name(name)}.{key}" for name in owners)
            raise InputError(f"Several protocols have the option {key}. Write {named}.")
        elif owners:
            chosen[owners[0]][key] = value
        else:
            raise unknown("protocol option", key, {each for own in fields.values() for each in own})
    return chosen


def joined(chosen: Chosen) -> tuple[str, dict[str, Any]]:
    """An experiment's `protocol` and `protocol_options`. A lone protocol's need no prefix."""
    names = [name for name in chosen if name != FREE] or [FREE]
    prefixes = {name: f"{short_name(name)}." if names[1:] else "" for name in chosen}
    options = {prefixes[name] + key: each for name in chosen for key, each in chosen[name].items()}
    return JOINED.join(names), options


def check(chosen: Chosen, seats: Sequence[str] | None) -> None:
    """Raise an InputError unless the options are right, and suit a team of these seats."""
    for name, given in chosen.items():
        if name in _OF_DESIGNS:
            design = name.replace("supervisor", "supervised")
            raise InputError(f"{name} is part of a design. Use --design {design}.")
        protocol = protocol_class(name)
        options = plugins.checked("protocol", protocol.Options, given)
        try:
            if seats:
                protocol.check_options(options, seats)
        except ValueError as error:
            raise InputError(str(error)) from None


def models_of(chosen: Chosen) -> list[str | None]:
    """The models in options named `model` or `*_model`. None stands for the first seat's."""
    return [
        value
        for name, given in chosen.items()
        for key, value in plugins.checked("protocol", protocol_class(name).Options, given)
        if key.rpartition("_")[2] == "model" and isinstance(value, str | None)
    ]


def digest_of(chosen: Chosen) -> str | None:
    """A digest of the plug-ins' code. The harness's own protocols have none."""
    found = [each for name in chosen if (each := plugins.source_digest(protocol_class(name)))]
    return digest(*found) if found[1:] else next(iter(found), None)
