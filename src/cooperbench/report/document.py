"""What `report` and `compare` say: the opening lines, and the tables and charts in order."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.caveats import listed
from cooperbench.analysis.estimates import Difference, Estimate
from cooperbench.analysis.study import Comparison, Counterparts, Study
from cooperbench.records.summary import Tally
from cooperbench.report.arm_tables import arm_tables
from cooperbench.report.charts import charts_of
from cooperbench.report.difference_tables import (
    breakdown_table,
    contrast_tables,
    deficit_table,
    leaderboard_table,
    parts_table,
    retention_table,
    with_interval,
)
from cooperbench.report.tables import (
    Document,
    ReportTable,
    between,
    counted,
    detectable_line,
    percent,
    points,
    sentences,
)

_MOST_RUNS_NAMED = 8  # in the first line. JSON has them all


def document_of(found: Study | Comparison) -> Document:
    if isinstance(found, Study):
        title, lead, tables = "report", _study_lines(found), _study_tables(found)
    else:
        title, lead = "comparison", _comparison_lines(found)
        differences = [*contrast_tables(found.endpoints, "A"), _flip_table(found.contrasts)]
        tables = arm_tables(found.arms, differences)
    with_rows = [table for table in tables if table.rows]
    return Document(
        f"CooperBench {title}", list(lead), found.warnings, with_rows, [*charts_of(found)]
    )


def _study_lines(study: Study) -> Iterator[str]:
    scope = f"{counted(study.pairs, 'pair')} from {counted(study.tasks, 'task')}"
    if study.selection:
        scope += f" ({study.selection})"
    if study.complete:
        scope += f", each graded in every run ({study.pairs_left_out} left out)"
    players = sorted({player for arm in study.arms for player in arm.players})
    runs = ", ".join(study.runs) if len(study.runs) <= _MOST_RUNS_NAMED else len(study.runs)
    yield sentences(
        f"{scope}. Agents: {', '.join(players)}. Runs: {runs}.",
        "Verdicts are counted as logged." if study.as_logged else "",
    )
    yield from (deficit_line(each.team, each.solo, each.paired) for each in study.deficits)
    for arm in study.arms:
        if arm.one_patch_passes:
            yield (
                f"{arm.name}: {arm.one_patch_passes} of its {arm.success.counts.passed} passes "
                "came from one patch alone, after the merge had failed."
            )
    graded = [arm for arm in study.arms if arm.success.counts.passed or arm.success.counts.failed]
    if any(arm.source != "fork" for arm in graded):
        if found := study.detectable:
            yield detectable_line(found.difference, found.basis, found.least)
        else:
            yield detectable_line(None, "observed")


def _study_tables(study: Study) -> Iterator[ReportTable]:
    yield from map(leaderboard_table, study.leaderboards)
    differences = [
        *contrast_tables(study.contrasts, study.against or "its solo baseline"),
        *contrast_tables(study.swaps, "swapped partners"),
        deficit_table(study.deficits),
        parts_table(study.deficits),
    ]
    yield from arm_tables(study.arms, differences)
    yield retention_table(study.deficits)
    for by in dict.fromkeys(each.by for each in study.breakdowns):
        slices = [each for each in study.breakdowns if each.by == by]
        # With one pairing in each arm, that table would only repeat the arms' own figures.
        if by != "pairing" or len(slices) > len({each.arm for each in slices}):
            yield breakdown_table(by, slices)


def _comparison_lines(found: Comparison) -> Iterator[str]:
    players_a = sorted({player for each in found.contrasts for player in each.players_a})
    players_b = sorted({player for each in found.contrasts for player in each.players_b})
    complete = f"Only the {counted(found.pairs, 'pair')} graded in every run"
    yield sentences(
        f"A is {listed(found.runs_a)} ({', '.join(players_a)}).",
        f"B is {listed(found.runs_b)} ({', '.join(players_b)}).",
        f"Selected: {found.selection}." if found.selection else "",
        f"{complete} ({found.pairs_left_out} left out)." if found.complete else "",
        "Verdicts are counted as logged." if found.as_logged else "",
    )
    for each in found.contrasts:
        paired, better = each.paired, sum(flip.change > 0 for flip in each.flips)
        yield sentences(
            f"{_both_names(each)}: B minus A is {points(paired.difference)} points on",
            f"{counted(paired.pairs, 'matched pair')}, {better} better and",
            f"{len(each.flips) - better} worse: A {percent(paired.second_mean)},",
            f"B {percent(paired.first_mean)}.",
            f"Unmatched: {paired.unmatched_pairs}." if paired.unmatched_pairs else "",
            _interval_line(paired),
            _errors_line(paired),
            f"They differ in {'; '.join(each.differences)}." if each.differences else "",
        )


def _both_names(arms: Counterparts) -> str:
    return " to ".join(dict.fromkeys((arms.arm_a, arms.arm_b)))


def _flip_table(compared: Sequence[Counterparts]) -> ReportTable:
    rows = [
        (
            _both_names(each),
            flip.pair,
            _outcomes(flip.a),
            _outcomes(flip.b),
            "B" if flip.change > 0 else "A",
        )
        for each in compared
        for flip in each.flips
    ]
    return ReportTable("Pairs that flipped", ("Arm", "Pair", "A", "B", "Better"), rows)


def _outcomes(tally: Tally) -> str:
    if tally.judged != 1 or tally.ungraded:
        return str(tally)
    if tally.errors:
        return "error"
    return "pass" if tally.passed else "fail"


def deficit_line(team: str, solo: str, paired: Difference) -> str:
    return sentences(
        f"Coordination deficit: {points(paired.difference)} points on "
        f"{counted(paired.pairs, 'matched pair')}: {solo} {percent(paired.first_mean)}, "
        f"{team} {percent(paired.second_mean)}.",
        _interval_line(paired),
        _errors_line(paired),
    )


def _interval_line(paired: Estimate) -> str:
    if paired.clustered:
        over = "the repeats" if paired.over_repeats else counted(paired.tasks, "task")
        return f"95% interval: {between(paired.clustered, paired.unit)}, over {over}."
    if paired.over_repeats:
        return "There is no interval: it takes two repeats or more of each fork."
    why = "it takes two tasks or more" if paired.tasks < 2 else "every pair differs alike"
    return f"There is no interval: {why}."


def _errors_line(paired: Difference) -> str:
    if paired.without_errors is None:
        return ""
    errors = counted(paired.first.counts.errors + paired.second.counts.errors, "error")
    return f"Without the {errors}: {with_interval(paired.without_errors)}."
