"""Which charts a report has, and what each one says. Every chart names the episodes it counts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.breakdowns import Slice
from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.diagnosis.findings import CauseKind
from cooperbench.analysis.gaps import Gaps
from cooperbench.analysis.study import Study
from cooperbench.records.results import SOLO
from cooperbench.report import difference_charts
from cooperbench.report.difference_charts import Styles
from cooperbench.report.gap_tables import CAUSES
from cooperbench.report.plots import (
    Axis,
    Bar,
    Chart,
    Point,
    Row,
    RowPlot,
    Series,
    arm_series,
    part_series,
)
from cooperbench.report.tables import counted, percent

_OUTCOMES = (
    "Passed",
    "Passed by one patch alone",
    "Failed to build a feature",
    "Failed at the merge",
    "Failed once merged",
    "Error",
)
# In this order, a cause has the shade of the outcome that it explains.
_FIRST_CAUSES = ("limit", "unapplied", "fails_alone", "conflict", "fails_together", "error")


def charts_of(study: Study) -> Iterator[Chart]:
    arms = [arm for arm in study.arms if arm.success.counts.judged]
    # A mixed team's baseline is several solo arms, under a name of its own.
    styles = arm_series([*(arm.name for arm in study.arms), *(d.solo for d in study.deficits)])
    if study.deficits:
        yield difference_charts.deficit_parts(study.deficits, styles)
    against = study.against or "its solo baseline"
    yield from difference_charts.contrasts(study.contrasts, styles, "each arm", against)
    yield from difference_charts.contrasts(study.swaps, styles, "own partners", "swapped ones")
    yield from (difference_charts.leaderboard(board, styles) for board in study.leaderboards)
    if arms:
        population = "all its episodes"
        if study.complete:
            population = f"its episodes of the {counted(study.pairs, 'complete pair')}"
        yield _success(arms, styles, population)
        yield _outcomes(arms, population)
    if diagnosed := {arm.name: arm.gaps for arm in arms if arm.gaps}:
        if causes := {arm: gaps.causes for arm, gaps in diagnosed.items() if gaps.causes}:
            yield _causes(causes)
        yield _gaps(diagnosed)
    for deficit in study.deficits:
        if len(deficit.curve.buckets) > 1:
            yield difference_charts.difficulty(deficit, styles)
    baselines = {deficit.team: styles[deficit.solo] for deficit in study.deficits}
    for by in ("repository", "pairing"):
        # Among several arms, one without a baseline would only have a column of dots.
        for arm in (each for each in arms if each.name in baselines or len(arms) == 1):
            slices = [each for each in study.breakdowns if (each.by, each.arm) == (by, arm.name)]
            if len(slices) > 1:
                yield _breakdown(slices, styles[arm.name], baselines.get(arm.name))


def comparison_charts(comparison: Comparison) -> Iterator[Chart]:
    styles = arm_series(each.arm for each in comparison.endpoints)
    sides = f"A is {comparison.a}. B is {comparison.b}, whose arms name the rows."
    for chart in difference_charts.contrasts(comparison.endpoints, styles, "B", "A"):
        yield replace(chart, caption=f"{sides} {chart.caption}")


def _success(arms: Sequence[Arm], styles: Styles, population: str) -> Chart:
    rows = []
    for arm in arms:
        success, counts = arm.success, arm.success.counts
        if counts.errors == counts.judged:
            rows.append(Row(arm.name, note=f"only errors ({counts.errors})"))
            continue
        point = Point(styles[arm.name], success.rate or 0, success.clustered)
        suspect = f", {arm.suspect_passes} suspect" if arm.suspect_passes else ""
        note = f"{percent(success.rate)} ({counts.passed}/{counts.judged}{suspect})"
        rows.append(Row(arm.name, [point], note))
    return Chart(
        "Episodes passed",
        f"Each arm is shown on {population}, matched or not, so "
        "a rate can differ from the one on matched pairs. Errors count against it. Lines are 95% "
        "intervals by task.",
        RowPlot(rows, Axis(f"Each arm's passes, % of {population}", (0, 1))),
    )


def _outcomes(arms: Sequence[Arm], population: str) -> Chart:
    counts, label = {}, f"Each arm's outcomes, % of {population}"
    for arm in arms:
        name = f"{arm.name}*" if _lacks_own_tests(arm) else arm.name
        counts[name] = dict(zip(_OUTCOMES, _outcome_counts(arm), strict=True))
    if any(map(_lacks_own_tests, arms)):
        label += ". * Own tests are lacking, so an unbuilt feature may count at a later stage"
    return Chart(
        "How episodes end",
        f"Each arm is shown on {population}, matched or not. A failure counts at the first "
        "criterion that it missed. An agent alone also fails to build features, so these counts "
        "do not say where a deficit comes from.",
        _stacked(counts, _OUTCOMES, label, "episode"),
    )


def _lacks_own_tests(arm: Arm) -> bool:
    """Whether some of a team's failures may have been graded without own tests."""
    counts, measured = arm.success.counts, arm.own_tests.measured if arm.own_tests else 0
    return arm.setting != SOLO and counts.failed > 0 and measured < counts.passed + counts.failed


def _outcome_counts(arm: Arm) -> tuple[int, ...]:
    """In the order of `_OUTCOMES`. Solo merges nothing, so each failure is one to build."""
    counts, lost = arm.success.counts, arm.lost_at
    failures = lost["own_tests"], lost["merge"], lost["merged_tests"]
    if arm.setting == SOLO:
        failures = counts.failed, 0, 0
    return counts.passed - arm.one_patch_passes, arm.one_patch_passes, *failures, counts.errors


def _causes(by_arm: Mapping[str, Mapping[CauseKind, int]]) -> Chart:
    counts = {
        arm: {CAUSES[kind]: count for kind, count in causes.items()}
        for arm, causes in by_arm.items()
    }
    kinds = dict.fromkeys([*_FIRST_CAUSES, *CAUSES])
    return Chart(
        "Why teams fail",
        "Each team's failed episodes that have a diagnosis, by the first cause that holds. A cause "
        "is a fact that the log, git or a test has shown.",
        _stacked(counts, [CAUSES[kind] for kind in kinds], "% of diagnosed failures", "failure"),
    )


def _gaps(by_arm: Mapping[str, Gaps]) -> Chart:
    counts = {
        arm: {each.gap.capitalize(): each.by_detectors + each.by_model for each in gaps.counts}
        for arm, gaps in by_arm.items()
    }
    names = list(dict.fromkeys(name for each in counts.values() for name in each))
    caption = (
        "Each team's failed episodes that have a diagnosis, by the gap that was read from their "
        "messages. None means that no gap was found, not that there was none."
    )
    if by_model := sum(each.by_model for gaps in by_arm.values() for each in gaps.counts):
        models = sorted({model for gaps in by_arm.values() for model in gaps.models})
        caption += f" {by_model} of the labels are model-labelled, by {', '.join(models)}."
    if undiagnosed := sum(gaps.undiagnosed for gaps in by_arm.values()):
        caption += f" Left out: {counted(undiagnosed, 'failure')} without a diagnosis."
    plot = _stacked(counts, names, "% of diagnosed failures", "failure")
    return Chart("Gaps in teamwork", caption, plot)


def _stacked(
    counts: Mapping[str, Mapping[str, int]], names: Sequence[str], label: str, noun: str
) -> RowPlot:
    """A bar for each arm. A part's place among `names` gives it its shade in every report."""
    parts, rows = {series.name: series for series in part_series(names)}, []
    for arm, by_part in counts.items():
        total, start, bars = sum(by_part.values()), 0.0, []
        for part in names:
            if count := by_part.get(part):
                bars.append(Bar(parts[part], start, start + count / total, text=str(count)))
                start += count / total
        rows.append(Row(arm, bars, counted(total, noun)))
    used = [parts[name] for name in parts if any(each.get(name) for each in counts.values())]
    return RowPlot(rows, Axis(label, (0, 1)), used)


def _breakdown(slices: Sequence[Slice], arm: Series, solo: Series | None) -> Chart:
    rows = []
    for each in slices:
        points, pairs = [], each.success.pairs
        if solo and each.paired:
            points = [Point(solo, each.paired.first_mean), Point(arm, each.paired.second_mean)]
            pairs = each.paired.pairs
        elif each.success.rate is not None:
            points = [Point(arm, each.success.rate)]
        rows.append(Row(each.group, points, counted(pairs, "pair")))
    by = slices[0].by
    return Chart(
        f"Success by {by}: {arm.name}",
        f"On {'matched pairs' if solo else 'all its episodes'}. A row of a few pairs says little: "
        f"the table by {by} has the counts and the intervals.",
        RowPlot(
            rows,
            Axis(f"Passed, % {'on matched pairs' if solo else 'of all episodes'}", (0, 1)),
            [solo, arm] if solo else [arm],
        ),
    )
