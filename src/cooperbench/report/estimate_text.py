"""Paired differences in words and in table cells, for reports, comparisons and the end of a run."""

from collections.abc import Iterable

from cooperbench.analysis.estimates import Difference, Estimate, Rate
from cooperbench.report.tables import between, counted, percent, points, sentences

_BASES = {
    "observed": "",
    "pilot": ", if differences vary as in the pilot",
    "assumed": ", if differences vary as in the published runs",
}


def deficit_line(team: str, solo: str, paired: Difference) -> str:
    return sentences(
        f"Coordination deficit: {points(paired.difference)} points on "
        f"{counted(paired.pairs, 'matched pair')}: {solo} {percent(paired.first_mean)}, "
        f"{team} {percent(paired.second_mean)}.",
        interval_line(paired),
        errors_line(paired),
    )


def interval_line(paired: Estimate) -> str:
    if paired.clustered:
        over = "the repeats" if paired.over_repeats else counted(paired.tasks, "task")
        return f"95% interval: {between(paired.clustered, paired.unit)}, over {over}."
    if paired.over_repeats:
        return "There is no interval: it takes two repeats or more of each fork."
    why = "it takes two tasks or more" if paired.tasks < 2 else "every pair differs alike"
    return f"There is no interval: {why}."


def errors_line(paired: Difference) -> str:
    if paired.without_errors is None:
        return ""
    errors = counted(paired.first.counts.errors + paired.second.counts.errors, "error")
    return f"Without the {errors}: {with_interval(paired.without_errors)}."


def with_interval(estimate: Estimate) -> str:
    interval = f" ({between(estimate.clustered)})" if estimate.clustered else ""
    return f"{points(estimate.difference)}{interval}"


def detectable_line(size: float | None, basis: str, least: float | None = None) -> str:
    """`basis` is observed, pilot or assumed. With `least`, the size differs by comparison."""
    if size is None:
        return "One task cannot show a difference between arms, however large."
    condition = _BASES[basis]
    if min(size, least or size) > 1:
        return f"There are too few tasks to show any difference in passes reliably{condition}."
    low, high = detectable_points(least or size), detectable_points(size)
    sizes = f"about {high} points" if low == high else f"{low} to {high} points, by comparison"
    return (
        f"Smallest detectable difference in passes: {sizes}{condition}. A true difference of that "
        "size is found 80% of the time, and a smaller one less often."
    )


def detectable_points(difference: float | None) -> str:
    if difference is None:
        return "-"
    return "over 100" if difference > 1 else f"{100 * difference:.0f}"


def paired_cells(paired: Difference) -> tuple[str, str, str, str]:
    """Both sides, their difference and its interval."""
    return (
        mean_with_counts(paired.first, paired.first_mean),
        mean_with_counts(paired.second, paired.second_mean),
        points(paired.difference),
        between(paired.clustered),
    )


def mean_with_counts(rate: Rate, mean: float) -> str:
    """A mean over pairs beside its episodes' counts, marked where the two do not agree."""
    if _agrees(rate, mean):
        return str(rate.counts)
    return f"{percent(mean)}* ({str(rate.counts).partition(' (')[2]}"


def weighting_note(differences: Iterable[Difference]) -> str:
    if all(
        _agrees(d.first, d.first_mean) and _agrees(d.second, d.second_mean) for d in differences
    ):
        return ""
    return "* A mean over pairs, which the episodes do not cover evenly."


def _agrees(rate: Rate, mean: float) -> bool:
    return rate.rate is None or abs(rate.rate - mean) < 1e-9
