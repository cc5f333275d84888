"""Charts of differences on matched pairs: the deficit, contrasts between arms, leaderboards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cooperbench.analysis.contrasts import ArmContrast
from cooperbench.analysis.endpoints import ENDPOINTS, Unit
from cooperbench.analysis.leaderboard import Entry, Leaderboard
from cooperbench.analysis.stats import Interval
from cooperbench.analysis.study import Deficit
from cooperbench.report.plots import Axis, Bar, Chart, Line, LinePlot, Point, Row, RowPlot, Series
from cooperbench.report.tables import STAGES, between, change, counted, percent

Styles = Mapping[str, Series]  # by arm

_FINDINGS = (
    Series("Differs, after Holm's correction", "#737e8e", "o"),
    Series("Not shown to differ", "#737e8e", "o", hollow=True),
)


def deficit_parts(deficits: Sequence[Deficit], styles: Styles) -> Chart:
    rows = []
    for deficit in deficits:
        paired, style = deficit.paired, styles[deficit.team]
        heading = f"{deficit.team}, against {deficit.solo}"
        if len({each.paired.pairs for each in deficits}) > 1:
            heading += f", on {counted(paired.pairs, 'pair')}"
        whole = Bar(style, 0, paired.difference, paired.clustered)
        note = _estimate(paired.difference, paired.clustered)
        rows.append(Row("Whole deficit", [whole], note, heading))
        for part in deficit.parts:
            bar = Bar(replace(style, hollow=True), 0, part.difference, part.clustered)
            rows.append(Row(STAGES[part.stage], [bar], _estimate(part.difference, part.clustered)))
    pairs = _pairs([each.paired.pairs for each in deficits])
    caption = (
        f"Solo minus team, on {pairs}. The open bars sum to the filled one. Each is the share of "
        "the team's episodes that is lost at that stage, less solo's share. Lines are 95% "
        "intervals by task."
    )
    if unsplit := [each.team for each in deficits if not each.parts]:
        caption += f" Own tests were not measured for {', '.join(unsplit)}, so there are no parts."
    axis = Axis(f"Points lost against solo, on {pairs}")
    return Chart("Where the deficit comes from", caption, RowPlot(rows, axis))


def contrasts(
    family: Sequence[ArmContrast], styles: Styles, subject: str, against: str
) -> Iterator[Chart]:
    """One chart for each endpoint, since each has a scale of its own."""
    for name, endpoint in ENDPOINTS.items():
        chosen = [each for each in family if each.endpoint == name]
        if not (measured := [each.paired for each in chosen if each.paired]):
            continue
        rows = [_contrast_row(each, styles) for each in chosen]
        pairs = _pairs([each.pairs for each in measured])
        over = "over repeats" if any(each.over_repeats for each in measured) else "by task"
        share = endpoint.unit == "share"
        unit = "points" if share else f"{endpoint.unit} an episode"
        yield Chart(
            f"{endpoint.label}: {subject} against {against}",
            f"{subject.capitalize()} minus {against}, on {pairs}. "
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


def _contrast_row(contrast: ArmContrast, styles: Styles) -> Row:
    if not (paired := contrast.paired):
        return Row(contrast.arm, note="not measured")
    style = replace(styles[contrast.arm], hollow=not contrast.significant)
    note = _estimate(paired.difference, paired.clustered, paired.unit)
    return Row(contrast.arm, [Point(style, paired.difference, paired.clustered)], note)


def leaderboard(board: Leaderboard, styles: Styles) -> Chart:
    rows = [
        Row(
            f"{entry.rank}. {entry.arm}",
            [Point(styles[entry.arm], entry.rate, entry.clustered)],
            f"{percent(entry.rate)}, {_standing(entry, board.entries)}",
        )
        for entry in board.entries
    ]
    pairs = f"the {counted(board.pairs, 'pair')} that all have"
    return Chart(
        f"Leaderboard: {board.name}",
        f"Ranked on {pairs}. An entry beats those ranks that it is above in a paired test, after "
        "Holm's correction. Any other order may be chance. Lines are 95% intervals by task: two "
        "can overlap although their paired difference is real.",
        RowPlot(rows, Axis(f"Passed, % on {pairs}", (0, 1))),
    )


def _standing(entry: Entry, entries: Sequence[Entry]) -> str:
    """The ranks that an entry beats. Where only one of a shared rank is beaten, it is not named."""
    spared = {each.rank for each in entries if each.arm not in entry.beats}
    beaten = sorted({each.rank for each in entries} - spared)
    if not beaten:
        return "beats none"
    lower = sorted({each.rank for each in entries if each.rank >= beaten[0]})
    if len(beaten) > 2 and beaten == lower:
        return f"beats {beaten[0]} to {beaten[-1]}"
    return f"beats {', '.join(map(str, beaten))}"


def difficulty(deficit: Deficit, styles: Styles) -> Chart:
    buckets = deficit.curve.buckets
    lines = [
        Line(styles[deficit.solo], [(each.midpoint, each.solo_mean) for each in buckets]),
        Line(styles[deficit.team], [(each.midpoint, each.team_mean) for each in buckets]),
    ]
    sizes = ", ".join(str(each.team.pairs) for each in buckets)
    return Chart(
        f"Success against difficulty: {deficit.team}",
        "On the matched pairs that have two solo episodes or more. An episode's difficulty comes "
        "from the other solo episodes of its pair, so a pair can count in two buckets. From left "
        f"to right, the buckets hold {sizes} pairs.",
        LinePlot(lines, Axis("Difficulty", (0, 1), 1), Axis("Passed, % on matched pairs", (0, 1))),
    )


def _pairs(counts: Sequence[int]) -> str:
    most = counted(max(counts), "matched pair")
    return most if min(counts) == max(counts) else f"{min(counts)} to {most}"


def _estimate(value: float, interval: Interval | None, unit: Unit = "share") -> str:
    text = f"{change(value, unit)} ({between(interval, unit) if interval else 'no interval'})"
    return text.replace("-", "\N{MINUS SIGN}")
