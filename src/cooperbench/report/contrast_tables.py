"""The tables that set arms against each other: contrasts and leaderboards."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.contrasts import ArmContrast
from cooperbench.analysis.endpoints import ENDPOINTS
from cooperbench.analysis.leaderboard import Leaderboard
from cooperbench.report.estimate_text import detectable_points, with_interval
from cooperbench.report.tables import (
    BY_TASK,
    NOT_MEASURED,
    ReportTable,
    amount,
    between,
    change,
    counted,
    p_value,
    percent,
    sentences,
)


def contrast_tables(contrasts: Sequence[ArmContrast], against: str) -> Iterator[ReportTable]:
    """A table for each endpoint. `against` names the other side in the title."""
    tests = sum(each.adjusted_p is not None for each in contrasts)
    for name in dict.fromkeys(each.endpoint for each in contrasts):
        endpoint = ENDPOINTS[name]
        shown = [each for each in contrasts if each.endpoint == name]
        over_repeats = any(each.paired and each.paired.over_repeats for each in shown)
        interval = "95% over repeats" if over_repeats else BY_TASK
        headings = ["Arm", "Pairs", "Its mean", "The other's", "Difference", interval]
        headings += ["Holm p", "Differs", "Detectable"]
        rows = [_cells(each) for each in shown]
        errors = "Errors are left out."
        if name == "pass":
            errors = ""
            if any(each.without_errors for each in shown):
                errors = "Errors count as failures, and a finding must also hold without them."
                headings.append("Without errors")
                for row, each in zip(rows, shown, strict=True):
                    row.append(with_interval(each.without_errors) if each.without_errors else "-")
        note = sentences(
            f"Each arm minus {against}, on the pairs that both have"
            + (", in points." if endpoint.unit == "share" else ", for an episode."),
            errors,
            f"Holm's correction covers {counted(tests, 'test')}; the intervals are not widened.",
        )
        yield ReportTable(f"{endpoint.label} against {against}", headings, rows, note)


def _cells(contrast: ArmContrast) -> list[object]:
    if (paired := contrast.paired) is None:
        return [contrast.arm, 0, "-", "-", NOT_MEASURED, "-", "-", "-", "-"]
    detectable = detectable_points(contrast.detectable)
    if paired.unit != "share" and contrast.detectable is not None:
        detectable = change(contrast.detectable, paired.unit)
    return [
        contrast.arm,
        paired.pairs,
        amount(paired.first_mean, paired.unit),
        amount(paired.second_mean, paired.unit),
        change(paired.difference, paired.unit),
        between(paired.clustered, paired.unit),
        p_value(contrast.adjusted_p),
        "yes" if contrast.significant else "not shown",
        detectable,
    ]


def leaderboard_table(board: Leaderboard) -> ReportTable:
    rows = [
        (
            entry.rank,
            entry.arm,
            percent(entry.rate),
            between(entry.clustered),
            entry.counts.judged,
            entry.counts.errors,
            " to ".join(map(str, dict.fromkeys((entry.best_rank, entry.worst_rank)))),
            "; ".join(entry.beats) or "-",
        )
        for entry in board.entries
    ]
    left_out = f" ({board.pairs_left_out} left out)" if board.pairs_left_out else ""
    return ReportTable(
        f"Leaderboard: {board.name}",
        ("Rank", "Arm", "Passed", BY_TASK, "Episodes", "Errors", "Possible ranks", "Shown to beat"),
        rows,
        f"On the {counted(board.pairs, 'pair')} from {counted(board.tasks, 'task')} that all of "
        f"these arms have{left_out}. One arm is shown to beat another if their paired difference "
        "holds after Holm's correction over every two arms, with and without errors.",
    )
