"""What is recorded of a design, so that its episodes can be read without its code."""

from cooperbench.records.base import Record

SOLO = "solo"  # the id of the baseline's one seat


class Shape(Record):
    is_team: bool = True  # False: it is a baseline, against which teams are measured
    lone_seat: str | None = None  # the id of its only seat, which has every feature
    has_lead: bool = False  # with a task board, requests and a scratchpad
    builds_once: bool = False  # each feature is built alone, and serves every pair that has it
    staged: bool = False  # each of its stages has a folder. Otherwise its one stage is the episode
    is_plain: bool = (
        True  # False: it acts on its seats or trees, so a patch may hold another's work
    )
    rule: str = "standard"  # unless another is chosen

    def seats(self, count: int) -> list[str]:
        """Its usual seats, where a team has `count` of them."""
        return [self.lone_seat] if self.lone_seat else [f"agent{n + 1}" for n in range(count)]


# The designs that --setting names. Logs that record no shape are of these.
SETTINGS = {
    "solo": Shape(is_team=False, lone_seat=SOLO),
    "coop": Shape(),
    "independent": Shape(builds_once=True),
    # The lead merges the work itself, so its patch alone may be tested.
    "team": Shape(has_lead=True, rule="reference"),
}
