"""What `compare` says."""

from collections.abc import Iterator

from cooperbench.analysis.caveats import listed
from cooperbench.analysis.comparison import Comparison, Contrast
from cooperbench.records.summary import Tally
from cooperbench.report.contrast_tables import contrast_tables
from cooperbench.report.estimate_text import (
    errors_line,
    interval_line,
    paired_cells,
    weighting_note,
)
from cooperbench.report.tables import (
    BY_TASK,
    Document,
    ReportTable,
    counted,
    p_value,
    points,
    sentences,
)


def of_comparison(comparison: Comparison) -> Document:
    lead = [_scope_line(comparison), *map(_contrast_line, comparison.contrasts)]
    tables = [table for table in _tables(comparison) if table.rows]
    return Document("CooperBench comparison", lead, comparison.warnings, tables)


def _scope_line(comparison: Comparison) -> str:
    players_a = sorted({player for each in comparison.contrasts for player in each.players_a})
    players_b = sorted({player for each in comparison.contrasts for player in each.players_b})
    complete = (
        f"Only the {counted(comparison.pairs, 'pair')} graded in every run "
        f"({comparison.pairs_left_out} left out)."
    )
    return sentences(
        f"A is {listed(comparison.runs_a)} ({', '.join(players_a)}).",
        f"B is {listed(comparison.runs_b)} ({', '.join(players_b)}).",
        f"Selected: {comparison.selection}." if comparison.selection else "",
        complete if comparison.complete else "",
        "Verdicts are counted as logged." if comparison.as_logged else "",
    )


def _name(contrast: Contrast) -> str:
    return " to ".join(dict.fromkeys((contrast.arm_a, contrast.arm_b)))


def _contrast_line(contrast: Contrast) -> str:
    paired, better = contrast.paired, sum(flip.change > 0 for flip in contrast.flips)
    return sentences(
        f"{_name(contrast)}: B minus A is {points(paired.difference)} points on",
        f"{counted(paired.pairs, 'matched pair')}, {better} better and",
        f"{len(contrast.flips) - better} worse.",
        interval_line(paired),
        errors_line(paired),
        f"They differ in {'; '.join(contrast.differences)}." if contrast.differences else "",
    )


def _tables(comparison: Comparison) -> Iterator[ReportTable]:
    contrasts = comparison.contrasts
    yield ReportTable(
        "All episodes",
        ("Side", "Arm", "Agents", "Passed"),
        [
            (letter, arm, ", ".join(dict.fromkeys(players)), tally)
            for each in contrasts
            for letter, arm, players, tally in (
                ("A", each.arm_a, each.players_a, each.all_a),
                ("B", each.arm_b, each.players_b, each.all_b),
            )
        ],
    )
    rows = []
    for each in contrasts:
        paired = each.paired
        b, a, difference, interval = paired_cells(paired)
        sizes = paired.pairs, paired.unmatched_pairs
        rows.append((_name(each), *sizes, a, b, difference, interval, p_value(paired.p_value)))
    over_repeats = any(each.paired.over_repeats for each in contrasts)
    interval = "95% over repeats" if over_repeats else BY_TASK
    yield ReportTable(
        "Paired difference",
        ("Arm", "Pairs", "Unmatched", "A", "B", "B minus A", interval, "p"),
        rows,
        sentences(
            "Passes, in points, on the pairs that both have.",
            weighting_note(each.paired for each in contrasts),
        ),
    )
    yield from contrast_tables(comparison.endpoints, "A")
    yield ReportTable(
        "Pairs that flipped",
        ("Arm", "Pair", "A", "B", "Better"),
        [
            (_name(each), flip.pair, _outcomes(flip.a), _outcomes(flip.b), _better(flip.change))
            for each in contrasts
            for flip in each.flips
        ],
    )


def _better(change: float) -> str:
    return "B" if change > 0 else "A"


def _outcomes(tally: Tally) -> str:
    if tally.judged != 1 or tally.ungraded:
        return str(tally)
    if tally.errors:
        return "error"
    return "pass" if tally.passed else "fail"
