"""A report's estimates as flat rows, and rows as CSV in which no cell is a formula."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence

from cooperbench.analysis.contrasts import Contrast
from cooperbench.analysis.efficiency import Statistic
from cooperbench.analysis.estimates import Estimate, Rate
from cooperbench.analysis.stats import Interval
from cooperbench.analysis.study import Comparison, Study
from cooperbench.core.text import printable

Cells = dict[str, object]


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    out = io.StringIO()
    writer = csv.DictWriter(out, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return out.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def study_rows(study: Study) -> Iterator[Cells]:
    """One estimate to a row."""

    def row(measure: str, arm: str, by: str = "", group: object = "", **values: object) -> Cells:
        return {"measure": measure, "arm": arm, "by": by, "group": group, **values}

    for arm in study.arms:
        yield row("success", arm.name) | _rate(arm.success)
        if arm.without_errors:
            yield row("success_without_errors", arm.name) | _rate(arm.without_errors)
        for criterion, count in arm.lost_at.items():
            measured = criterion != "own_tests" or arm.own_tests or count
            yield row("lost", arm.name, "criterion", criterion, value=count if measured else None)
        for error in arm.errors:
            yield row("error", arm.name, "kind", error.kind, value=error.episodes)
        yield row("suspect_passes", arm.name, value=arm.suspect_passes)
        if arm.without_suspect:
            yield row("success_without_suspect", arm.name) | _rate(arm.without_suspect)
        for name, counts in (
            ("own_tests", arm.own_tests),
            ("clean_merge", arm.clean_merges),
            ("resumed", arm.resumed),
            ("restarted", arm.restarted),
        ):
            if counts:
                yield row(name, arm.name, value=counts.met / counts.measured, **dict(counts))
        if arm.is_team:
            yield row("one_patch_passes", arm.name, value=arm.one_patch_passes)
            for remedy, count in arm.remedied_passes.items():
                yield row("remedied_passes", arm.name, "remedy", remedy, value=count)
        for name, mean in arm.metrics.items():
            yield row(
                "mean", arm.name, "metric", name, value=mean.value, measured=mean.episodes
            ) | _bounds("", mean.clustered)
        if arm.passes_per_dollar:
            yield row("passes_per_dollar", arm.name) | _statistic(arm.passes_per_dollar)
        for part in arm.spend:
            yield row("spend", arm.name, "part", part.part, value=part.cost, measured=part.episodes)
        for name, use in arm.uses.items():
            counts_of_use = {"value": use.times, "met": use.episodes, "measured": use.of}
            yield row("uses", arm.name, "mechanism", name) | counts_of_use
        for k, chance in arm.pass_at.items():
            yield row("pass_at", arm.name, "k", k) | _statistic(chance)
        for name, value in arm.effort:
            yield row(name, arm.name, value=value)
        for each in arm.spread.repeats if arm.spread else ():
            group = f"{each.run} {each.repeat}"
            yield row("success", arm.name, "repeat", group, value=each.rate, **vars(each.counts))
        if arm.spread:
            yield row("repeat_deviation", arm.name, value=arm.spread.deviation)
        for cause, count in arm.gaps.causes.items() if arm.gaps else ():
            yield row("failures", arm.name, "cause", cause, value=count)
        for gap in arm.gaps.counts if arm.gaps else ():
            yield row("gap_by_detectors", arm.name, "gap", gap.gap, value=gap.by_detectors)
            yield row("gap_by_model", arm.name, "gap", gap.gap, value=gap.by_model)
    for deficit in study.deficits:
        team, paired, curve = deficit.team, deficit.paired, deficit.curve
        against: Cells = {"against": deficit.solo, "detectable": deficit.detectable}
        yield row("deficit", team) | _difference(paired) | against
        if paired.without_errors:
            yield row("deficit_without_errors", team) | _difference(paired.without_errors)
        for stage in deficit.parts:
            value = {"value": stage.difference, **_bounds("", stage.clustered)}
            yield row("deficit_part", team, "stage", stage.stage) | value
        yield row("retention", team, value=curve.retention) | _bounds("", curve.clustered)
        if deficit.speed_up:
            yield row("speed_up", team, against=deficit.solo) | _statistic(deficit.speed_up)
        if deficit.won_back:
            yield row("won_back", team, against=deficit.control) | _statistic(deficit.won_back)
    for contrast in study.contrasts:
        yield row("contrast", contrast.arm, "endpoint", contrast.endpoint) | _contrast(contrast)
    for swap in study.swaps:
        yield row("own_minus_swapped", swap.arm, "endpoint", swap.endpoint) | _contrast(swap)
    for board in study.leaderboards:
        for entry in board.entries:
            ranks = entry.model_dump(include={"rank", "best_rank", "worst_rank"})
            ranked = row("ranked", entry.arm, "leaderboard", board.name, value=entry.rate, **ranks)
            yield ranked | _bounds("", entry.clustered) | {"pairs": board.pairs}
        for contrast in board.contrasts:
            yield row("contrast", contrast.arm, "leaderboard", board.name) | _contrast(contrast)
    for entry in study.ranking.entries if study.ranking else ():
        yield row("rank", entry.arm, value=entry.rank) | entry.model_dump(
            include={"best_rank", "worst_rank"}
        )
    if study.detectable:
        basis = study.detectable.basis
        yield row("detectable", "", "basis", basis, value=study.detectable.difference)
    for piece in study.breakdowns:
        place = piece.arm, piece.by, piece.group
        yield row("success", *place) | _rate(piece.success)
        if piece.paired:
            yield row("solo_success", *place) | _rate(piece.paired.first)
            yield row("deficit", *place) | _difference(piece.paired)


def comparison_rows(comparison: Comparison) -> Iterator[Cells]:
    for each in comparison.contrasts:
        place: Cells = {"setting_a": each.setting_a, "setting_b": each.setting_b, "pair": ""}
        place |= {"arm_a": each.arm_a, "arm_b": each.arm_b}
        yield {"measure": "success_a", **place} | _rate(each.paired.second)
        yield {"measure": "success_b", **place} | _rate(each.paired.first)
        yield {"measure": "difference", **place} | _difference(each.paired)
        for flip in each.flips:
            yield {"measure": "flip", **place, "pair": flip.pair, "value": flip.change}
        for flip in each.error_flips:
            yield {"measure": "error_flip", **place, "pair": flip.pair, "value": flip.change}
    for contrast in comparison.endpoints:
        arms = {"arm_a": contrast.against, "arm_b": contrast.arm, "endpoint": contrast.endpoint}
        yield {"measure": "contrast", **arms} | _contrast(contrast)


def _bounds(prefix: str, interval: Interval | None) -> Cells:
    return dict(zip((f"{prefix}low", f"{prefix}high"), interval or (None, None), strict=True))


def _rate(rate: Rate) -> Cells:
    return {
        "value": rate.rate,
        **_bounds("", rate.clustered),
        **_bounds("wilson_", rate.wilson),
        **vars(rate.counts),
        "pairs": rate.pairs,
        "tasks": rate.tasks,
    }


def _statistic(found: Statistic) -> Cells:
    sizes = {"pairs": found.pairs, "tasks": found.tasks}
    return {"value": found.value, **_bounds("", found.clustered), **sizes}


def _difference(paired: Estimate) -> Cells:
    sizes = {"pairs": paired.pairs, "tasks": paired.tasks, "p_value": paired.p_value}
    return {"value": paired.difference, **_bounds("", paired.clustered), **sizes}


def _contrast(contrast: Contrast) -> Cells:
    figures = _difference(contrast.paired) if contrast.paired else {}
    return figures | contrast.model_dump(
        include={"against", "adjusted_p", "significant", "detectable"}
    )
