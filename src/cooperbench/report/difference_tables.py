"""The tables of differences on matched pairs: deficits, contrasts between arms, leaderboards."""

from collections.abc import Iterable, Iterator, Sequence

from cooperbench.analysis.contrasts import Contrast, Leaderboard, Placing
from cooperbench.analysis.deficit import Deficit
from cooperbench.analysis.efficiency import Statistic
from cooperbench.analysis.estimates import Difference, Estimate, Rate
from cooperbench.analysis.metrics import METRICS
from cooperbench.analysis.study import Slice
from cooperbench.core.text import counted
from cooperbench.report.tables import (
    BY_TASK,
    NOT_MEASURED,
    STAGES,
    ReportTable,
    amount,
    between,
    bracketed,
    change,
    detectable_points,
    dollars,
    p_value,
    percent,
    points,
    sentences,
)


def deficit_table(deficits: Sequence[Deficit]) -> ReportTable:
    return ReportTable(
        "Coordination deficit",
        ("Team", "Pairs", "Unmatched", "Solo", "Together", "Deficit", BY_TASK, "p", "Detectable"),
        [
            (
                each.team,
                each.paired.pairs,
                each.paired.unmatched_pairs,
                *_paired_cells(each.paired),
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
            _weighting_note(each.paired for each in deficits),
        ),
    )


def parts_table(deficits: Sequence[Deficit]) -> ReportTable:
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


def retention_table(deficits: Sequence[Deficit]) -> ReportTable:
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


def breakdown_table(by: str, slices: Sequence[Slice]) -> ReportTable:
    paired = [each.paired for each in slices if each.paired]
    several = len({each.arm for each in slices}) > 1
    rows = []
    for each in slices:
        cells: Sequence[object] = each.success.counts, between(each.success.clustered)
        if each.paired:
            cells = _paired_cells(each.paired)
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
        _weighting_note(paired),
    )
    return ReportTable(f"By {by}", (*labels, "Pairs", *columns), rows, note)


def other_side(contrasts: Sequence[Contrast]) -> str:
    names = {each.against for each in contrasts}
    return names.pop() if len(names) == 1 else "its counterpart"


def contrast_tables(contrasts: Sequence[Contrast], against: str = "") -> Iterator[ReportTable]:
    """A table for each endpoint. `against` names the other side in the title."""
    against, several = against or other_side(contrasts), len({c.against for c in contrasts}) > 1
    tests = sum(each.adjusted_p is not None for each in contrasts)
    for name in dict.fromkeys(each.endpoint for each in contrasts):
        endpoint = METRICS[name]
        shown = [each for each in contrasts if each.endpoint == name]
        over_repeats = any(each.paired and each.paired.over_repeats for each in shown)
        interval = "95% over repeats" if over_repeats else BY_TASK
        headings = ["Pairs", "Its mean", "The other's", "Difference", interval]
        headings += ["Holm p", "Differs", "Detectable"]
        columns: dict[str, Sequence[object]] = {"Arm": [each.arm for each in shown]}
        if several:
            columns["Against"] = [each.against for each in shown]
        columns |= zip(headings, zip(*map(_cells, shown), strict=True), strict=True)
        errors = "" if endpoint.counts_errors else "Errors are left out."
        if any(graded := [each.without_errors for each in shown]):
            errors = "Errors count as failures, and a finding must also hold without them."
            columns["Without errors"] = [with_interval(each) if each else "-" for each in graded]
        note = sentences(
            f"Each arm minus {against}, on the pairs that both have"
            + (", in points." if endpoint.unit == "share" else ", for an episode."),
            errors,
            f"Holm's correction covers {counted(tests, 'test')}; the intervals are not widened.",
        )
        yield ReportTable.of(f"{endpoint.label} against {against}", columns, note)


def _cells(contrast: Contrast) -> list[object]:
    if (paired := contrast.paired) is None:
        return [0, "-", "-", NOT_MEASURED, "-", "-", "-", "-"]
    detectable = detectable_points(contrast.detectable)
    if paired.unit != "share" and contrast.detectable is not None:
        detectable = change(contrast.detectable, paired.unit)
    return [
        paired.pairs,
        amount(paired.first_mean, paired.unit),
        amount(paired.second_mean, paired.unit),
        change(paired.difference, paired.unit),
        between(paired.clustered, paired.unit),
        p_value(contrast.adjusted_p),
        "yes" if contrast.significant else "not shown",
        detectable,
    ]


def leaderboard_table(board: Leaderboard, title: str) -> ReportTable:
    entries = board.entries
    columns: dict[str, Sequence[object]] = {
        "Rank": [each.rank for each in entries],
        "Arm": [each.arm for each in entries],
        "Passed": [percent(each.rate) for each in entries],
        BY_TASK: [between(each.clustered) for each in entries],
        "Errors": [f"{each.counts.errors} of {each.counts.judged}" for each in entries],
    }
    if any(each.counts.errors for each in entries):
        rates = (e.without_errors if e.counts.errors else e.rate for e in entries)
        columns["Without errors"] = list(map(percent, rates))
    columns["Cost of an episode"] = [
        dollars(each.spent["cost"].value if "cost" in each.spent else None) for each in entries
    ]
    ranks = (dict.fromkeys((each.best_rank, each.worst_rank)) for each in entries)
    columns["Possible ranks"] = [" to ".join(map(str, each)) for each in ranks]
    columns["Shown to beat"] = [beaten_ranks(each, entries) for each in entries]
    left_out = f" ({board.pairs_left_out} left out)" if board.pairs_left_out else ""
    return ReportTable.of(
        title,
        columns,
        f"On the {counted(board.pairs, 'pair')} from {counted(board.tasks, 'task')} that all of "
        f"these arms have{left_out}. An arm is shown to beat a rank if their paired difference "
        "holds after Holm's correction over every two arms, with and without errors.",
    )


def beaten_ranks(entry: Placing, entries: Sequence[Placing]) -> str:
    """The ranks that an entry beats. Where only one of a shared rank is beaten, it is not named."""
    spared = {each.rank for each in entries if each.arm not in entry.beats}
    beaten = sorted({each.rank for each in entries} - spared)
    if not beaten:
        return "none"
    lower = sorted({each.rank for each in entries if each.rank >= beaten[0]})
    if len(beaten) > 2 and beaten == lower:
        return f"{beaten[0]} to {beaten[-1]}"
    return ", ".join(map(str, beaten))


def won_back_table(deficits: Sequence[Deficit]) -> ReportTable:
    def cell(found: Statistic | None) -> str:
        if found is None:
            return "no deficit"
        if found.clustered is None:
            return f"{percent(found.value)} (no interval)"
        return bracketed(percent(found.value), found.clustered)

    teams = [each for each in deficits if each.control]
    columns: dict[str, Sequence[object]] = {
        "Team": [each.team for each in teams],
        "Whose deficit": [each.control for each in teams],
        "Pairs": [each.won_back.pairs if each.won_back else "-" for each in teams],
        "Won back": [cell(each.won_back) for each in teams],
    }
    if any(each.won_back_has_errors for each in teams):
        graded = (cell(e.won_back_without_errors) if e.won_back_has_errors else "-" for e in teams)
        columns["Without errors"] = list(graded)
    return ReportTable.of(
        "Deficit won back",
        columns,
        "A team's gain over the other team, as a share of that one's deficit, on the pairs that "
        "both and solo have. At 100% it equals solo. The 95% interval is by task. There is none "
        "for one task, or if the deficit itself may be chance.",
    )


def with_interval(estimate: Estimate) -> str:
    return bracketed(points(estimate.difference), estimate.clustered)


def _paired_cells(paired: Difference) -> tuple[str, str, str, str]:
    """Both sides, their difference and its interval."""
    return (
        _mean_with_counts(paired.first, paired.first_mean),
        _mean_with_counts(paired.second, paired.second_mean),
        points(paired.difference),
        between(paired.clustered),
    )


def _mean_with_counts(rate: Rate, mean: float) -> str:
    """A mean over pairs beside its episodes' counts, marked where the two do not agree."""
    if _agrees(rate, mean):
        return str(rate.counts)
    return f"{percent(mean)}* ({str(rate.counts).partition(' (')[2]}"


def _weighting_note(differences: Iterable[Difference]) -> str:
    if all(
        _agrees(d.first, d.first_mean) and _agrees(d.second, d.second_mean) for d in differences
    ):
        return ""
    return "* A mean over pairs, which the episodes do not cover evenly."


def _agrees(rate: Rate, mean: float) -> bool:
    return rate.rate is None or abs(rate.rate - mean) < 1e-9
