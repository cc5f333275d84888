"""The conditions that an experiment records just as they were given.

A field added to `Conditions` is a flag, a keyword and a study key. It is stored with each episode,
is part of an arm's identity, and is `seat.experiment.NAME` to the code that uses it.
"""

import functools
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from cooperbench.records.spec.groups import RuleConditions
from cooperbench.records.spec.options import (
    Amount,
    Assignments,
    Count,
    Positive,
    Several,
    name_of,
    option,
)

team_option = functools.partial(option, group="teams", teams_only=True)

FREE = "free"  # no protocol
JOINED = " + "  # between the names of an arm's protocols


def short_name(protocol: str) -> str:
    """What options and results call a protocol: a plug-in goes by its class."""
    return protocol.rpartition(":")[2]


def _protocols(value: object) -> str:
    listed = value if isinstance(value, list | tuple) else [value]
    names = [name for each in listed for name in str(name_of(each)).split(JOINED) if name != FREE]
    short = list(map(short_name, names))
    if twice := [name for name in short if short.count(name) > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    return JOINED.join(names) or FREE


Protocols = Annotated[str, BeforeValidator(_protocols)]  # one, or several


class Role(BaseModel):
    """What one seat is given. A feature is named by its place in the episode, from 1."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    features: Several[Positive] | None = None  # those that it must build
    shown: Literal["all"] | Several[Positive] = ()  # others, which it may only read
    prompt: str | None = None  # text for the end of its task
    task_template: str | None = None  # replaces the text that gives it its task

    def told(self, text: str) -> "Role":
        """The same role, with this at the end of its prompt."""
        return self.model_copy(update={"prompt": f"{self.prompt or ''}\n\n{text}".strip()})


class Conditions(RuleConditions):
    design_option: Assignments = team_option(
        {}, "for the design", metavar="NAME=VALUE", repeatable=True
    )
    git: bool = team_option(False, "give each team a shared git remote")
    protocol: Protocols = team_option(
        FREE,
        "free, plan-first, claims, early-warning, instructed, or a plug-in; once for each",
        repeatable=True,
    )
    message_budget: Count = team_option(
        0, "messages that each agent may send (default: any number)", metavar="N"
    )
    message_delay: Amount = team_option(0.0, "until one arrives", metavar="SECONDS")
    hide_partners: bool = team_option(
        False, "tell no agent that it has a partner, and give it no channel"
    )
    workload: Positive | None = option(
        None, "features in an episode (default: one for each agent)", metavar="K", group="teams"
    )
    roles: Several[Role] = team_option((), "each seat's features and prompt", flag=False)
    both_orders: bool = option(False, "also play each pair with the seats reversed", group="teams")
    budget: Literal["agent", "team"] = team_option(
        "agent", "whether the step and cost limits hold for each agent or a whole team"
    )
