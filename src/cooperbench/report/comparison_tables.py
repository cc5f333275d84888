"""What `compare` says."""

from cooperbench.analysis.comparison import Comparison
from cooperbench.records.summary import Tally
from cooperbench.report.estimate_text import interval_line, paired_cells, weighting_note
from cooperbench.report.tables import BY_TASK, Document, ReportTable, counted, p_value, points


def of_comparison(comparison: Comparison) -> Document:
    lead, differences, flips = [f"A is {comparison.a}. B is {comparison.b}."], [], []
    for each in comparison.contrasts:
        setting = " to ".join(dict.fromkeys((each.setting_a, each.setting_b)))
        paired, gained = each.paired, sum(flip.change > 0 for flip in each.flips)
        lead.append(
            f"{setting}: B minus A is {points(paired.difference)} points on "
            f"{counted(paired.pairs, 'matched pair')}, {gained} better and "
            f"{len(each.flips) - gained} worse. {interval_line(paired)}"
        )
        b, a, *rest = paired_cells(paired)
        differences.append(
            (setting, paired.pairs, paired.unmatched_pairs, a, b, *rest, p_value(paired.p_value))
        )
        flips += [
            (
                setting,
                flip.pair,
                _outcomes(flip.a),
                _outcomes(flip.b),
                "B" if flip.change > 0 else "A",
            )
            for flip in each.flips
        ]
    whole = [
        (f"{letter}: {name}", setting, tally)
        for each in comparison.contrasts
        for letter, name, setting, tally in (
            ("A", comparison.a, each.setting_a, each.all_a),
            ("B", comparison.b, each.setting_b, each.all_b),
        )
    ]
    tables = [
        ReportTable("All episodes", ("Run", "Setting", "Passed"), whole),
        ReportTable(
            "Paired difference",
            ("Setting", "Pairs", "Unmatched", "A", "B", "B minus A", BY_TASK, "p"),
            differences,
            weighting_note([each.paired for each in comparison.contrasts]),
        ),
        ReportTable("Pairs that flipped", ("Setting", "Pair", "A", "B", "Better"), flips),
    ]
    title = "CooperBench comparison"
    return Document(title, lead, comparison.warnings, [each for each in tables if each.rows])


def _outcomes(tally: Tally) -> str:
    if tally.judged == 1 and not tally.ungraded:
        return "pass" if tally.passed else "fail" if tally.failed else "error"
    return str(tally)
