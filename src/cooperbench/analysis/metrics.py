"""What is measured in an episode. Each entry of `METRICS` is all that a metric needs.

It is then a mean in each arm of a report, an `--endpoint`, and a column of the export and of the
viewer. A measure may use the episode's fields, or read its files, as with `episode.events()`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cooperbench.records.episodes import Episode

Measure = Callable[[Episode], float | None]  # None: not measured in this episode


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str  # "share", "dollars", "seconds", or what it counts, such as "steps"
    column: str
    measure: Measure
    counts_errors: bool = False  # as a rule an error says nothing of it, and is left out of means
    of_patches: bool = False  # it is about the seats' own patches

    def value(self, episode: Episode) -> float | None:
        """What an episode adds to a mean."""
        return self.measure(episode) if self.counts_errors or episode.outcome != "error" else None

    def applies_to(self, arm: Iterable[Episode]) -> bool:
        """A design may submit one tree just when patches conflict. The rest would flatter it."""
        return not (self.of_patches and any(e.graded and e.delegated and not e.merge for e in arm))


def without_errors(measure: Measure) -> Measure:
    return lambda episode: None if episode.outcome == "error" else measure(episode)


def passed(episode: Episode) -> float | None:
    """As in every rate, an error counts against it and an ungraded episode does not count."""
    return None if episode.outcome == "ungraded" else int(episode.outcome == "pass")


passed_if_graded = without_errors(passed)  # for a rate without errors


def _features(episode: Episode) -> float | None:
    return 0.0 if episode.outcome == "error" else episode.features_passed


def _same_patch(episode: Episode) -> bool | None:
    return None if episode.clean_merge is None else episode.merge == "identical"


METRICS = {
    "pass": Metric("Passes", "share", "passed", passed, counts_errors=True),
    "merge": Metric(
        "Clean merges", "share", "clean_merge", lambda e: e.clean_merge, of_patches=True
    ),
    "own-tests": Metric("Own tests", "share", "own_tests", lambda e: e.own_tests, of_patches=True),
    "same-patch": Metric("Same patch", "share", "same_patch", _same_patch, of_patches=True),
    "features": Metric(
        "Features passed", "share", "features_passed", _features, counts_errors=True
    ),
    "overlap": Metric("Seats at once", "share", "overlap", lambda e: e.overlap),
    "cost": Metric("Cost", "dollars", "cost", lambda e: e.attempt_cost),
    "steps": Metric("Steps", "steps", "steps", lambda e: e.steps),
    "time": Metric("Time", "seconds", "seconds", lambda e: e.seconds),
}
