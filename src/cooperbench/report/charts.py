"""Which charts a report has, and what each one says. Every chart names the episodes it counts."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.contrasts import Contrast, Leaderboard
from cooperbench.analysis.deficit import Deficit
from cooperbench.analysis.metrics import METRICS
from cooperbench.analysis.stats import Interval
from cooperbench.analysis.study import Comparison, Slice, Study
from cooperbench.core.text import counted, listed
from cooperbench.records.diagnosis import CauseKind, Gaps
from cooperbench.report.arm_tables import CAUSES, gap_name
from cooperbench.report.difference_tables import beaten_ranks, other_side
from cooperbench.report.plots import (
    Axis,
    Bar,
    Chart,
    ChartRow,
    Dot,
    Point,
    RowPlot,
    ScatterPlot,
    Series,
    arm_series,
    part_series,
)
from cooperbench.report.tables import STAGES, between, change, dollars, percent, sentences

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
Styles = Mapping[str, Series]  # by arm
_Shown = tuple[Chart, Container[str]]  # with its arms, unless its rows show their errors

_FINDINGS = (
    Series("Differs, after Holm's correction", "#737e8e", "o"),
    Series("Not shown to differ", "#737e8e", "o", hollow=True),
)


_WITHOUT_ERRORS = (
    Series("Errors count as failures", "#737e8e", "o"),
    Series("Without errors", "#737e8e", "o", hollow=True),
)


def charts_of(found: Study | Comparison) -> Iterator[Chart]:
    """A figure travels alone, so each names its arms' errors inside the image."""
    for chart, shown in _study_charts(found) if isinstance(found, Study) else _compared(found):
        arms = [arm for arm in found.arms if arm.name in shown and arm.success.counts.errors]
        hidden = "; ".join(
            f"{arm.name} {arm.success.counts.errors} of {arm.success.counts.judged} "
            f"({percent(arm.without_errors.rate) if arm.without_errors else 'none graded'})"
            for arm in arms
        )
        footnote = f"Errors (and the pass rate without them): {hidden}"
        yield replace(chart, plot=replace(chart.plot, footnote=footnote)) if arms else chart


def _compared(found: Comparison) -> Iterator[_Shown]:
    styles = arm_series(arm.name for arm in found.arms)
    yield from _contrasts(found.endpoints, styles)
    yield from _arm_charts(found, styles)
    if len(found.contrasts) == 1:
        yield from _trade_offs(found.contrasts[0].ranking, styles)


def _study_charts(study: Study) -> Iterator[_Shown]:
    arms = [arm for arm in study.arms if arm.success.counts.judged]
    # A mixed team's baseline is several solo arms, under a name of its own.
    styles = arm_series([*(arm.name for arm in study.arms), *(d.solo for d in study.deficits)])
    beside = {each.team: [each.team, *_arms_in(each.solo)] for each in study.deficits}
    # With several designs, the question is which is worth its cost. With one, it is the deficit.
    trade_offs = list(_trade_offs(study.ranking, styles)) if not study.swaps else []
    yield from trade_offs if len(arms) > 2 else ()
    if study.deficits:
        yield _deficit_parts(study.deficits, styles), set().union(*beside.values())
    yield from _contrasts(study.contrasts, styles)
    yield from _contrasts(study.swaps, styles, ("own partners", "swapped ones"))
    yield from ((_leaderboard(board, styles), ()) for board in study.leaderboards)
    yield from _arm_charts(study, styles)
    yield from trade_offs if len(arms) <= 2 else ()
    for deficit in study.deficits:
        if len(deficit.curve.buckets) > 1:
            yield _difficulty(deficit, styles), beside[deficit.team]
    baselines = {deficit.team: styles[deficit.solo] for deficit in study.deficits}
    for by in ("repository", "pairing"):
        # Among several arms, one without a baseline would only have a column of dots.
        for arm in (each for each in arms if each.name in baselines or len(arms) == 1):
            slices = [each for each in study.breakdowns if (each.by, each.arm) == (by, arm.name)]
            if len(slices) > 1:
                chart = _breakdown(slices, styles[arm.name], baselines.get(arm.name))
                yield chart, beside.get(arm.name, [arm.name])


def _arm_charts(found: Study | Comparison, styles: Styles) -> Iterator[_Shown]:
    if arms := [arm for arm in found.arms if arm.success.counts.judged]:
        population = "all its episodes"
        if found.complete:
            population = f"its episodes of the {counted(found.pairs, 'complete pair')}"
        yield _success(arms, styles, population), ()
        yield _outcomes(arms, population), [arm.name for arm in arms]
    if staged := [arm for arm in arms if len(arm.spend) > 1]:
        yield _spend(staged, styles), [arm.name for arm in staged]
    if diagnosed := {arm.name: arm.gaps for arm in arms if arm.gaps}:
        if causes := {arm: gaps.causes for arm, gaps in diagnosed.items() if gaps.causes}:
            yield _causes(causes), causes
        yield _gaps(diagnosed), diagnosed


def _trade_offs(board: Leaderboard | None, styles: Styles) -> Iterator[_Shown]:
    """Passes against cost, and against time."""
    if board is None:
        return
    pairs = f"the {counted(board.pairs, 'pair')} that all have"
    for name, unbeaten in board.unbeaten.items():
        dots = [
            Dot(styles[e.arm], mean.value, e.rate, mean.clustered, e.clustered, e.arm in unbeaten)
            for e in board.entries
            if (mean := e.spent.get(name))
        ]
        if len(dots) < 2 or not any(dot.x for dot in dots):
            continue
        unknown = [each.arm for each in board.entries if name not in each.spent]
        caption = sentences(
            f"On {pairs}. A ring marks an arm for which no other passes as often for less {name},",
            "or more often for the same. That goes by the means: where the 95% intervals by task",
            f"overlap, the order may be chance. Errors count as failures, and not in the {name}.",
            f"The {name} of {listed(unknown)} is unknown." if unknown else "",
        )
        x = Axis(f"Mean {name} of an episode, in {METRICS[name].unit}", scale=1)
        y = Axis(f"Passed, % on {counted(board.pairs, 'shared pair')}", (-0.05, 1.05))
        plot = ScatterPlot(dots, x, y, "Nothing beats it")
        yield Chart(f"Passes against {name}", caption, plot), [dot.series.name for dot in dots]


def _rate_row(label: str, rate: Point, note: str, errors: int, graded: float | None) -> ChartRow:
    """A rate, and beside it the one that its errors hide."""
    if not errors or graded is None:
        return ChartRow(label, [rate], note)
    note += f"; {percent(graded)} without {counted(errors, 'error')}"
    return ChartRow(label, [Point(replace(rate.series, hollow=True), graded), rate], note)


def _rate_plot(rows: Sequence[ChartRow], label: str) -> RowPlot:
    has_errors = any(len(row.marks) > 1 for row in rows)
    return RowPlot(rows, Axis(label, (0, 1)), _WITHOUT_ERRORS if has_errors else ())


def _success(arms: Sequence[Arm], styles: Styles, population: str) -> Chart:
    rows = []
    for arm in arms:
        success, counts = arm.success, arm.success.counts
        if arm.without_errors is None and counts.errors:
            rows.append(ChartRow(arm.name, note=f"only errors ({counts.errors})"))
            continue
        point = Point(styles[arm.name], success.rate or 0, success.clustered)
        suspect = f", {arm.suspect_passes} suspect" if arm.suspect_passes else ""
        note = f"{percent(success.rate)} ({counts.passed}/{counts.judged}{suspect})"
        graded = arm.without_errors.rate if arm.without_errors else None
        rows.append(_rate_row(arm.name, point, note, counts.errors, graded))
    return Chart(
        "Episodes passed",
        f"Each arm is shown on {population}, matched or not, so "
        "a rate can differ from the one on matched pairs. Errors count against it. Lines are 95% "
        "intervals by task.",
        _rate_plot(rows, f"Each arm's passes, % of {population}"),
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
    return arm.is_team and counts.failed > 0 and measured < counts.graded


def _outcome_counts(arm: Arm) -> tuple[int, ...]:
    """In the order of `_OUTCOMES`. Solo merges nothing, so each failure is one to build."""
    counts, lost = arm.success.counts, arm.lost_at
    failures = lost["own_tests"], lost["merge"], lost["merged_tests"]
    if not arm.is_team:
        failures = counts.failed, 0, 0
    return counts.passed - arm.one_patch_passes, arm.one_patch_passes, *failures, counts.errors


def _spend(arms: Sequence[Arm], styles: Styles) -> Chart:
    """Each part's bar begins where the one before it ends, so the last ends at the mean cost."""
    rows = []
    for arm in arms:
        start, heading = 0.0, arm.name
        for each in arm.spend:
            bar = Bar(styles[arm.name], start, start := start + each.cost)
            note = f"{dollars(each.cost)} ({each.share:.0%})"
            rows.append(ChartRow(each.part, [bar], note, heading))
            heading = ""
    return Chart(
        "Where the spend went",
        "The mean cost of an episode, by stage, in the arms that paid for several things. Errors "
        "are left out. A stage that is seldom played counts for little.",
        RowPlot(rows, Axis("Mean cost of an episode, in dollars", scale=1)),
    )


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
        arm: {gap_name(each.gap): each.by_detectors + each.by_model for each in gaps.counts}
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
        rows.append(ChartRow(arm, bars, counted(total, noun)))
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
        rows.append(ChartRow(each.group, points, counted(pairs, "pair")))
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


def _deficit_parts(deficits: Sequence[Deficit], styles: Styles) -> Chart:
    rows = []
    for deficit in deficits:
        paired, style = deficit.paired, styles[deficit.team]
        heading = f"{deficit.team}, against {deficit.solo}"
        if len({each.paired.pairs for each in deficits}) > 1:
            heading += f", on {counted(paired.pairs, 'pair')}"
        whole = Bar(style, 0, paired.difference, paired.clustered)
        note = _estimate(paired.difference, paired.clustered)
        rows.append(ChartRow("Whole deficit", [whole], note, heading))
        if graded := paired.without_errors:
            bar = Bar(style, 0, graded.difference, graded.clustered)
            note = _estimate(graded.difference, graded.clustered)
            rows.append(ChartRow("Without errors", [bar], note))
        for part in deficit.parts:
            bar = Bar(replace(style, hollow=True), 0, part.difference, part.clustered)
            rows.append(
                ChartRow(STAGES[part.stage], [bar], _estimate(part.difference, part.clustered))
            )
    pairs = _pairs([each.paired.pairs for each in deficits])
    caption = (
        f"Solo minus team, on {pairs}. The open bars sum to the whole deficit. Each is the share "
        "of the team's episodes that is lost at that stage, less solo's share. Lines are 95% "
        "intervals by task."
    )
    if unsplit := [each.team for each in deficits if not each.parts]:
        caption += f" Own tests were not measured for {', '.join(unsplit)}, so there are no parts."
    axis = Axis(f"Points lost against solo, on {pairs}")
    return Chart("Where the deficit comes from", caption, RowPlot(rows, axis))


def _contrasts(
    family: Sequence[Contrast], styles: Styles, sides: tuple[str, str] | None = None
) -> Iterator[_Shown]:
    """One chart for each endpoint, since each has a scale of its own."""
    arms = list(dict.fromkeys(each.arm for each in family))
    subject, against = sides or (arms[0] if len(arms) == 1 else "each arm", other_side(family))
    shown = [*arms, *(name for each in family for name in _arms_in(each.against))]
    for name, endpoint in METRICS.items():
        chosen = [each for each in family if each.endpoint == name]
        if not (measured := [each.paired for each in chosen if each.paired]):
            continue
        rows = [
            _contrast_row(each, styles, not sides and against != each.against) for each in chosen
        ]
        pairs = _pairs([each.pairs for each in measured])
        over = "over repeats" if any(each.over_repeats for each in measured) else "by task"
        share = endpoint.unit == "share"
        unit = "points" if share else f"{endpoint.unit} an episode"
        chart = Chart(
            f"{endpoint.label}: {subject} against {against}",
            f"The difference is {subject} minus {against}, on {pairs}. "
            f"Lines are 95% intervals {over}, and are not widened for the number of comparisons. "
            "So a line can miss zero where the difference does not hold after Holm's correction.",
            RowPlot(
                rows,
                Axis(
                    f"{endpoint.label}, {subject} minus {against}: {unit}, on {pairs}",
                    scale=100 if share else 1,
                ),
                _FINDINGS,
            ),
        )
        yield chart, shown


def _contrast_row(contrast: Contrast, styles: Styles, with_other: bool) -> ChartRow:
    label = f"{contrast.arm}, against {contrast.against}" if with_other else contrast.arm
    if not (paired := contrast.paired):
        return ChartRow(label, note="not measured")
    style = replace(styles[contrast.arm], hollow=not contrast.significant)
    note = _estimate(paired.difference, paired.clustered, paired.unit)
    return ChartRow(label, [Point(style, paired.difference, paired.clustered)], note)


def _leaderboard(board: Leaderboard, styles: Styles) -> Chart:
    rows = [
        _rate_row(
            f"{entry.rank}. {entry.arm}",
            Point(styles[entry.arm], entry.rate, entry.clustered),
            f"{percent(entry.rate)}, beats {beaten_ranks(entry, board.entries)}",
            entry.counts.errors,
            entry.without_errors,
        )
        for entry in board.entries
    ]
    pairs = f"the {counted(board.pairs, 'pair')} that all have"
    return Chart(
        f"Leaderboard: {board.name}",
        f"Ranked on {pairs}. An entry beats those ranks that it is above in a paired test, after "
        "Holm's correction. Any other order may be chance. Lines are 95% intervals by task: two "
        "can overlap although their paired difference is real.",
        _rate_plot(rows, f"Passed, % on {pairs}"),
    )


def _difficulty(deficit: Deficit, styles: Styles) -> Chart:
    buckets = deficit.curve.buckets
    dots = [Dot(styles[deficit.solo], each.midpoint, each.solo_mean) for each in buckets]
    dots += [Dot(styles[deficit.team], each.midpoint, each.team_mean) for each in buckets]
    passes = Axis("Passed, % on matched pairs", (0, 1))
    sizes = ", ".join(str(each.team.pairs) for each in buckets)
    return Chart(
        f"Success against difficulty: {deficit.team}",
        "On the matched pairs that have two solo episodes or more. An episode's difficulty comes "
        "from the other solo episodes of its pair, so a pair can count in two buckets. From left "
        f"to right, the buckets hold {sizes} pairs.",
        ScatterPlot(dots, Axis("Difficulty", (0, 1), 1), passes),
    )


def _arms_in(side: str) -> list[str]:
    """A side is one arm, or the several of a mixed team's baseline."""
    return [side, *side.split(" and ")]


def _pairs(counts: Sequence[int]) -> str:
    most = counted(max(counts), "matched pair")
    return most if min(counts) == max(counts) else f"{min(counts)} to {most}"


def _estimate(value: float, interval: Interval | None, unit: str = "share") -> str:
    text = f"{change(value, unit)} ({between(interval, unit) if interval else 'no interval'})"
    return text.replace("-", "\N{MINUS SIGN}")
