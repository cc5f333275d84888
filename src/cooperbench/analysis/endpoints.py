"""What can be compared between arms, and each one's value in an episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cooperbench.analysis.facts import Facts
from cooperbench.spec.reports import EndpointName

Unit = Literal["share", "dollars", "steps", "seconds"]
Measure = Callable[[Facts], float | None]  # None: not measured in this episode


@dataclass(frozen=True)
class Endpoint:
    label: str
    unit: Unit
    measure: Measure


def passed(episode: Facts) -> float | None:
    """As in every rate, an error counts against it and an ungraded episode does not count."""
    return None if episode.standing == "ungraded" else float(episode.standing == "pass")


def _if_fair(measure: Measure) -> Measure:
    """An error says nothing of how patches merge or what an attempt takes, so it is left out."""
    return lambda episode: None if episode.standing == "error" else measure(episode)


ENDPOINTS: dict[EndpointName, Endpoint] = {
    "pass": Endpoint("Passes", "share", passed),
    "merge": Endpoint("Clean merges", "share", _if_fair(lambda e: e.clean_merge)),
    "own-tests": Endpoint("Own tests", "share", _if_fair(lambda e: e.own_tests)),
    "cost": Endpoint("Cost", "dollars", _if_fair(lambda e: e.cost)),
    "steps": Endpoint("Steps", "steps", _if_fair(lambda e: e.steps)),
    "time": Endpoint("Time", "seconds", _if_fair(lambda e: e.seconds)),
}
