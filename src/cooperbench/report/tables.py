"""A report as titled tables of text. The terminal, Markdown and HTML all show these."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.estimates import Difference, Rate
from cooperbench.analysis.stats import Interval
from cooperbench.analysis.study import Gaps, Slice, Study
from cooperbench.records.summary import Tally
from cooperbench.report.terminal import dollars, plain

CRITERIA = {"own_tests": "Own tests", "merge": "Merge", "merged_tests": "Merged tests"}
_CLUSTERED = "95% by task"


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    lead: Sequence[str]
    warnings: Sequence[str]
    tables: Sequence[ReportTable]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def points(value: float) -> str:
    return f"{round(100 * value, 1) + 0:.1f}"  # adding zero turns -0.0 into 0.0


def between(interval: Interval | None) -> str:
    return f"{points(interval[0])} to {points(interval[1])}" if interval else "-"


def _share(count: int, total: int) -> str:
    return f"{percent(count / total)} ({count} of {total})" if total else "-"


def _matched(rate: Rate, mean: float) -> str:
    """A mean over pairs beside its episodes' counts, marked where the two do not agree."""
    if rate.rate is not None and abs(rate.rate - mean) > 1e-9:
        return f"{percent(mean)}* ({str(rate.counts).partition(' (')[2]}"
    return str(rate.counts)


def _weighting(differences: Sequence[Difference]) -> str:
    cells = [
        _matched(d.first, d.first_mean) + _matched(d.second, d.second_mean) for d in differences
    ]
    uneven = any("*" in cell for cell in cells)
    return " * Pairs were tried unequally often, and each weighs the same." * uneven


def _p(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def deficit_line(team: str, solo: str, rates: tuple[float, float], pairs: int) -> str:
    return (
        f"Coordination deficit: {points(rates[0] - rates[1])} points on "
        f"{counted(pairs, 'matched pair')}: {solo} {percent(rates[0])}, {team} {percent(rates[1])}."
    )


def interval_line(paired: Difference) -> str:
    if paired.clustered:
        return f"95% interval: {between(paired.clustered)}, over {counted(paired.tasks, 'task')}."
    why = "it takes two tasks or more" if paired.tasks < 2 else "every pair differs alike"
    return f"There is no interval: {why}."


def of_study(study: Study) -> Document:
    scope = f"{counted(study.pairs, 'pair')} from {counted(study.tasks, 'task')}"
    if study.complete:
        scope += f", each graded in every run ({study.pairs_left_out} left out)"
    players = sorted({player for arm in study.arms for player in arm.players})
    lead = [f"{scope}. Agents: {', '.join(players)}. Runs: {', '.join(study.runs)}."]
    for each in study.deficits:
        paired = each.paired
        line = deficit_line(
            each.team, each.solo, (paired.first_mean, paired.second_mean), paired.pairs
        )
        lead.append(f"{line} {interval_line(paired)}")
    tables = [table for table in _study_tables(study) if table.rows]
    return Document("CooperBench report", lead, study.warnings, tables)


def _study_tables(study: Study) -> Iterator[ReportTable]:
    arms = study.arms
    yield ReportTable(
        "Success",
        ("Setting", "Rule", "Passed", "95% Wilson", _CLUSTERED, "Pairs"),
        [
            (
                arm.name,
                ", ".join(arm.rules) or "-",
                arm.success.counts,
                between(arm.success.wilson),
                between(arm.success.clustered),
                arm.success.pairs,
            )
            for arm in arms
        ],
        "Pairs of one task share features, so quote the interval by task."
        + "".join(f" Protocol of {a.name}: {a.protocol}." for a in arms if a.protocol)
        + "".join(
            f" Left out of {a.name}: {_parts(a.left_out)}." for a in arms if _parts(a.left_out)
        ),
    )
    yield ReportTable(
        "Coordination deficit",
        ("Team", "Pairs", "Unmatched", "Solo", "Together", "Deficit", _CLUSTERED, "p"),
        [
            (
                each.team,
                each.paired.pairs,
                each.paired.unmatched_pairs,
                *_paired(each.paired),
                _p(each.paired.p_value),
            )
            for each in study.deficits
        ],
        "Solo minus team, in points, on the pairs that both have."
        + _weighting([each.paired for each in study.deficits]),
    )
    yield ReportTable(
        "Retention",
        ("Team", "Retention", "Solo area", "Team area", "Buckets"),
        [
            (
                each.team,
                "-" if each.curve.retention is None else f"{each.curve.retention:.2f}",
                f"{each.curve.solo_area:.3f}",
                f"{each.curve.team_area:.3f}",
                len(each.curve.buckets),
            )
            for each in study.deficits
        ],
        "The team's area under success against difficulty, over solo's. Difficulty comes from "
        "this report's solo episodes, so it says little with one model and few repeats.",
    )
    yield ReportTable(
        "Where episodes are lost",
        ("Setting", *CRITERIA.values(), "Error"),
        [
            (arm.name, *(_share(n, counts.judged) for n in (*arm.lost_at.values(), counts.errors)))
            for arm in arms
            if (counts := arm.success.counts).judged
        ],
        "The first criterion that each failure missed. Solo has only the last.",
    )
    yield from (gap_table(arm.gaps, f"Why teams fail: {arm.name}") for arm in arms if arm.gaps)
    yield ReportTable(
        "Spread between repeats",
        ("Setting", "Each repeat", "Standard deviation", "Pairs that both passed and failed"),
        [
            (
                arm.name,
                "; ".join(str(each.counts) for each in arm.spread.repeats),
                f"{points(arm.spread.deviation)} points",
                f"{arm.spread.unsteady_pairs} of {arm.spread.repeated_pairs}",
            )
            for arm in arms
            if arm.spread
        ],
    )
    yield ReportTable(
        "Cost and effort",
        ("Setting", "Total cost", "Mean cost", "Cost of a pass", "Steps", "Time", "Messages"),
        [
            (
                arm.name,
                dollars(effort.total_cost),
                dollars(effort.mean_cost),
                dollars(effort.cost_per_pass) if arm.success.counts.passed else "-",
                f"{effort.mean_steps or 0:.1f}",
                timedelta(seconds=round(effort.median_seconds or 0)),
                _share(effort.messages, effort.steps) if arm.protocol else "-",
            )
            for arm in arms
            if (effort := arm.effort).episodes
        ],
        "For an episode, all its seats together: mean steps, median time, messages sent as a "
        "share of steps.",
    )
    for by in dict.fromkeys(each.by for each in study.breakdowns):
        slices = [each for each in study.breakdowns if each.by == by]
        if by != "pairing" or len(slices) > 1:  # one pairing would only repeat the deficit
            yield _breakdown(by, slices)


def _parts(tally: Tally) -> str:
    return ", ".join(f"{count} {name}" for name, count in vars(tally).items() if count)


def _paired(paired: Difference) -> tuple[str, ...]:
    return (
        _matched(paired.first, paired.first_mean),
        _matched(paired.second, paired.second_mean),
        points(paired.difference),
        between(paired.clustered),
    )


def _breakdown(by: str, slices: Sequence[Slice]) -> ReportTable:
    paired = [each.paired for each in slices if each.paired]
    several = len({each.arm for each in slices}) > 1
    rows = []
    for each in slices:
        cells: Sequence[object] = each.success.counts, between(each.success.clustered)
        if paired:
            cells = _paired(each.paired) if each.paired else ("-", each.success.counts, "-", "-")
        rows.append((each.group, *[each.arm] * several, each.success.pairs, *cells))
    columns = ("Solo", "Together", "Deficit", _CLUSTERED) if paired else ("Passed", _CLUSTERED)
    headings = (by.capitalize(), *["Setting"] * several, "Pairs", *columns)
    return ReportTable(f"By {by}", headings, rows, _weighting(paired).strip())


def gap_table(gaps: Gaps, title: str) -> ReportTable:
    total = sum(each.by_detectors + each.by_model for each in gaps.counts)
    note = "No label is a model's: all come from detectors."
    if gaps.models:
        note = f"The labels by a model are those of {', '.join(gaps.models)}."
    if gaps.undiagnosed:
        note += f" Not diagnosed yet: {gaps.undiagnosed}. Run `cooperbench diagnose`."
    rows = [
        (c.gap.capitalize(), _share(c.by_detectors + c.by_model, total), c.by_detectors, c.by_model)
        for c in gaps.counts
    ]
    return ReportTable(title, ("Gap", "Failures", "By detectors", "By a model"), rows, note)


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
        b, a, *rest = _paired(paired)
        differences.append(
            (setting, paired.pairs, paired.unmatched_pairs, a, b, *rest, _p(paired.p_value))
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
            ("Setting", "Pairs", "Unmatched", "A", "B", "B minus A", _CLUSTERED, "p"),
            differences,
            _weighting([each.paired for each in comparison.contrasts]).strip(),
        ),
        ReportTable("Pairs that flipped", ("Setting", "Pair", "A", "B", "Better"), flips),
    ]
    title = "CooperBench comparison"
    return Document(title, lead, comparison.warnings, [each for each in tables if each.rows])


def _outcomes(tally: Tally) -> str:
    if tally.judged == 1 and not tally.ungraded:
        return "pass" if tally.passed else "fail" if tally.failed else "error"
    return str(tally)


def markdown(document: Document) -> str:
    def text(value: object) -> str:
        line = " ".join(plain(value).plain.split())
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)

    def row(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    parts = [f"# {document.title}", *map(text, document.lead)]
    parts += [f"> **Warning:** {text(warning)}" for warning in document.warnings]
    for table in document.tables:
        lines = [row(table.headings), "|---" * len(table.headings) + "|", *map(row, table.rows)]
        parts += filter(None, [f"## {text(table.title)}", "\n".join(lines), text(table.note)])
    return "\n\n".join(parts) + "\n"
