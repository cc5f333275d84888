"""What `report` and `compare` show: the answer, and the tables and charts in order."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.arms import condition_in_words, varying
from cooperbench.analysis.study import Comparison, Counterparts, Study
from cooperbench.records.identity import flattened
from cooperbench.records.summary import Tally
from cooperbench.report import answer
from cooperbench.report.arm_tables import arm_tables
from cooperbench.report.charts import charts_of
from cooperbench.report.difference_tables import (
    breakdown_table,
    contrast_tables,
    deficit_table,
    leaderboard_table,
    parts_table,
    retention_table,
    won_back_table,
)
from cooperbench.report.tables import Document, ReportTable


def document_of(found: Study | Comparison) -> Document:
    if isinstance(found, Study):
        title, lead, tables = "report", answer.study_lines(found), _study_tables(found)
    else:
        title, lead = "comparison", answer.comparison_lines(found)
        differences = [*contrast_tables(found.endpoints), _flip_table(found.contrasts)]
        tables = arm_tables(found.arms, [_conditions_table(found), *differences], {})
    return Document(
        title=f"CooperBench {title}",
        answer=answer.answer_of(found),
        lead=list(lead),
        warnings=found.warnings,
        tables=[table for table in tables if table.rows],
        charts=list(charts_of(found)),
    )


def _study_tables(study: Study) -> Iterator[ReportTable]:
    if study.ranking and all(each.entries != study.ranking.entries for each in study.leaderboards):
        yield leaderboard_table(study.ranking, "Ranking")
    yield from (leaderboard_table(each, f"Leaderboard: {each.name}") for each in study.leaderboards)
    differences = [
        _conditions_table(study),
        *contrast_tables(study.contrasts),
        *contrast_tables(study.swaps, "swapped partners"),
        deficit_table(study.deficits),
        won_back_table(study.deficits),
        parts_table(study.deficits),
    ]
    speed_ups = {each.team: each.speed_up for each in study.deficits if each.speed_up}
    yield from arm_tables(study.arms, differences, speed_ups)
    yield retention_table(study.deficits)
    for by in dict.fromkeys(each.by for each in study.breakdowns):
        slices = [each for each in study.breakdowns if each.by == by]
        # With one pairing in each arm, that table would only repeat the arms' own figures.
        if by != "pairing" or len(slices) > len({each.arm for each in slices}):
            yield breakdown_table(by, slices)


def _conditions_table(found: Study | Comparison) -> ReportTable:
    """What sets each arm apart, and then what they share."""
    arms, differing = found.arms, varying(arm.conditions for arm in found.arms)
    values = {arm.name: flattened(arm.conditions) for arm in arms}
    teams = [arm.name for arm in arms if arm.is_team]
    own: dict[str, list[str]] = {arm.name: [] for arm in arms}
    shared: dict[str, list[str]] = {"All teams": [], "All arms": []}
    for name in dict.fromkeys(name for each in values.values() for name in each):
        known = [arm.name for arm in arms if name.partition(".")[0] in arm.conditions]
        if name not in differing and not values[known[0]].get(name):
            continue
        if name not in differing and len(known) > 1 and known in (teams, list(own)):
            words = condition_in_words(name, values[known[0]][name])
            shared["All arms" if len(known) == len(arms) else "All teams"].append(words)
        else:
            for arm in known:
                if (value := values[arm].get(name)) is not None:
                    own[arm].append(condition_in_words(name, value))
    rows = [
        (arm, "; ".join(each) or "nothing else is set or recorded") for arm, each in own.items()
    ]
    rows += [(label, "; ".join(each)) for label, each in shared.items() if each]
    rows.append(("Dataset revision", ", ".join(found.dataset_revisions) or "not recorded"))
    return ReportTable(
        "Conditions",
        ("Arm", "Conditions"),
        rows,
        "An arm's row has what sets it apart. A condition that is unset, or off in all arms, is "
        "not listed, and one that a log does not record is unknown. A long value has its digest.",
    )


def _flip_table(compared: Sequence[Counterparts]) -> ReportTable:
    rows: list[Sequence[object]] = []
    for each in compared:
        for flip in [*each.flips, *each.error_flips]:
            better = each.arm_b if flip.change > 0 else each.arm_a
            sides = f"{each.arm_a}: {_outcomes(flip.a)}", f"{each.arm_b}: {_outcomes(flip.b)}"
            rows.append((flip.pair, *sides, better if flip in each.flips else "neither: errors"))
    note = "A flip is on graded episodes. Pairs that differ only by errors come last."
    return ReportTable("Pairs that flipped", ("Pair", "A", "B", "Better"), rows, note)


def _outcomes(tally: Tally) -> str:
    if tally.judged != 1 or tally.ungraded:
        return str(tally)
    if tally.errors:
        return "error"
    return "pass" if tally.passed else "fail"
