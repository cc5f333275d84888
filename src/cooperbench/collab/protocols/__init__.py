"""Ways to make a team cooperate, chosen with --protocol."""

from cooperbench.collab.messages import Refused
from cooperbench.collab.protocols.base import Team, TeamProtocol
from cooperbench.core import plugins
from cooperbench.core.errors import InputError

__all__ = ["Refused", "Team", "TeamProtocol", "protocol_class"]

_OURS = {
    "free": f"{__name__}.base:TeamProtocol",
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
