"""The settings, as data: who sits where, with which channels, under which rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    is_team: bool  # else one seat has every feature
    has_lead: bool = False  # with a task board, requests and a scratchpad
    builds_once: bool = False  # each feature is built alone, and serves every pair that has it
    rule: str = "standard"  # unless another is chosen


SETTINGS = {
    "solo": Setting(is_team=False),
    "coop": Setting(is_team=True),
    "independent": Setting(is_team=True, builds_once=True),
    # The lead merges the work itself, so its patch alone may be tested.
    "team": Setting(is_team=True, has_lead=True, rule="reference"),
}
