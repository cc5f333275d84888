"""What `report` says: its opening lines, and its tables in order."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.breakdowns import Slice
from cooperbench.analysis.study import Deficit, Study
from cooperbench.report import arm_tables
from cooperbench.report.contrast_tables import contrast_tables, leaderboard_table
from cooperbench.report.estimate_text import (
    deficit_line,
    detectable_line,
    detectable_points,
    paired_cells,
    weighting_note,
)
from cooperbench.report.gap_tables import failure_tables
from cooperbench.report.tables import (
    BY_TASK,
    NOT_MEASURED,
    STAGES,
    Document,
    ReportTable,
    between,
    counted,
    p_value,
    percent,
    points,
    sentences,
)

_MOST_RUNS_NAMED = 8  # in the first line. JSON has them all


def of_study(study: Study) -> Document:
    lead = [_scope_line(study)]
    lead += [deficit_line(each.team, each.solo, each.paired) for each in study.deficits]
    lead += [
        f"{arm.name}: {arm.one_patch_passes} of its {arm.success.counts.passed} passes came from "
        "one patch alone, after the merge had failed."
        for arm in study.arms
        if arm.one_patch_passes
    ]
    graded = [arm for arm in study.arms if arm.success.counts.passed or arm.success.counts.failed]
    if any(arm.source != "fork" for arm in graded):
        lead.append(_detectable_line(study))
    tables = [table for table in _tables(study) if table.rows]
    return Document("CooperBench report", lead, study.warnings, tables)


def _scope_line(study: Study) -> str:
    scope = f"{counted(study.pairs, 'pair')} from {counted(study.tasks, 'task')}"
    if study.selection:
        scope += f" ({study.selection})"
    if study.complete:
        scope += f", each graded in every run ({study.pairs_left_out} left out)"
    players = sorted({player for arm in study.arms for player in arm.players})
    runs = ", ".join(study.runs) if len(study.runs) <= _MOST_RUNS_NAMED else len(study.runs)
    return sentences(
        f"{scope}. Agents: {', '.join(players)}. Runs: {runs}.",
        "Verdicts are counted as logged." if study.as_logged else "",
    )


def _detectable_line(study: Study) -> str:
    if (found := study.detectable) is None:
        return detectable_line(None, "observed")
    return detectable_line(found.difference, found.basis, found.least)


def _tables(study: Study) -> Iterator[ReportTable]:
    arms = study.arms
    yield from map(leaderboard_table, study.leaderboards)
    yield arm_tables.success_table(arms)
    yield arm_tables.error_table(arms)
    yield from contrast_tables(study.contrasts, study.against or "its solo baseline")
    yield from contrast_tables(study.swaps, "swapped partners")
    yield _deficit_table(study.deficits)
    yield _parts_table(study.deficits)
    yield arm_tables.team_table(arms)
    yield arm_tables.loss_table(arms)
    for arm in arms:
        yield from failure_tables(arm.gaps, arm.name) if arm.gaps else ()
    yield _retention_table(study.deficits)
    yield arm_tables.spread_table(arms)
    yield arm_tables.effort_table(arms)
    for by in dict.fromkeys(each.by for each in study.breakdowns):
        slices = [each for each in study.breakdowns if each.by == by]
        # With one pairing in each arm, that table would only repeat the arms' own figures.
        if by != "pairing" or len(slices) > len({each.arm for each in slices}):
            yield _breakdown_table(by, slices)


def _deficit_table(deficits: Sequence[Deficit]) -> ReportTable:
    return ReportTable(
        "Coordination deficit",
        ("Team", "Pairs", "Unmatched", "Solo", "Together", "Deficit", BY_TASK, "p", "Detectable"),
        [
            (
                each.team,
                each.paired.pairs,
                each.paired.unmatched_pairs,
                *paired_cells(each.paired),
                p_value(each.paired.p_value),
                detectable_points(each.detectable),
            )
            for each in deficits
        ],
        sentences(
            "Solo minus team, in points, on the pairs that both have.",
            "Each p is for its row alone: --against corrects for several."
            if len(deficits) > 1
            else "",
            weighting_note(each.paired for each in deficits),
        ),
    )


def _parts_table(deficits: Sequence[Deficit]) -> ReportTable:
    rows: list[Sequence[object]] = []
    for each in deficits:
        if not each.parts:
            rows.append((each.team, "Any", "-", "-", NOT_MEASURED, "-"))
        rows += [
            (
                each.team,
                STAGES[part.stage],
                percent(part.solo_lost) if part.stage in ("own_tests", "errors") else "-",
                percent(part.team_lost),
                points(part.difference),
                between(part.clustered),
            )
            for part in each.parts
        ]
    return ReportTable(
        "Where the deficit comes from",
        ("Team", "Stage", "Solo loses", "Team loses", "Part of the deficit", BY_TASK),
        rows,
        sentences(
            "On the deficit's matched pairs, in points that sum to it. A failure counts at the",
            "first stage that it missed, and every solo failure is one of building.",
            "The split needs each patch's own tests. The standard and strict rules run them, "
            "unless work is delegated."
            if not all(each.parts for each in deficits)
            else "",
        ),
    )


def _retention_table(deficits: Sequence[Deficit]) -> ReportTable:
    rows: list[Sequence[object]] = []
    for each in deficits:
        curve = each.curve
        if curve.retention is None:
            rows.append((each.team, NOT_MEASURED, "-", "-", "-", len(curve.buckets)))
            continue
        interval = "{:.2f} to {:.2f}".format(*curve.clustered) if curve.clustered else "-"
        areas = f"{curve.solo_area:.3f}", f"{curve.team_area:.3f}"
        rows.append((each.team, f"{curve.retention:.2f}", interval, *areas, len(curve.buckets)))
    return ReportTable(
        "Retention",
        ("Team", "Retention", BY_TASK, "Solo area", "Team area", "Buckets"),
        rows,
        "The team's area under success against difficulty, over solo's, on matched pairs. A solo "
        "episode's difficulty comes from the other solo episodes of its pair, so it takes a second "
        "repeat or model, and two buckets.",
    )


def _breakdown_table(by: str, slices: Sequence[Slice]) -> ReportTable:
    paired = [each.paired for each in slices if each.paired]
    several = len({each.arm for each in slices}) > 1
    rows = []
    for each in slices:
        cells: Sequence[object] = each.success.counts, between(each.success.clustered)
        if each.paired:
            cells = paired_cells(each.paired)
        elif paired:
            cells = "-", each.success.counts, "-", "-"
        labels = (each.group, each.arm) if several else (each.group,)
        rows.append((*labels, each.success.pairs, *cells))
    labels = (by.capitalize(), "Arm") if several else (by.capitalize(),)
    columns = ("Solo", "Together", "Deficit", BY_TASK) if paired else ("Passed", BY_TASK)
    note = sentences(
        "Matched pairs, where there is a deficit." if paired else "All episodes.",
        "A pair's solo episodes may fall in several rows." if by == "difficulty" else "",
        "The intervals are not widened for the number of rows.",
        weighting_note(paired),
    )
    return ReportTable(f"By {by}", (*labels, "Pairs", *columns), rows, note)
