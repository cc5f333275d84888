"""The tables about each arm by itself. They count all its episodes, matched or not."""

from collections.abc import Sequence
from datetime import timedelta

from cooperbench.analysis.arm_figures import Arm, Count
from cooperbench.records.results import SOLO
from cooperbench.records.summary import Tally
from cooperbench.report.tables import (
    BY_TASK,
    CRITERIA,
    NOT_MEASURED,
    ReportTable,
    between,
    counted,
    points,
    sentences,
    share,
)
from cooperbench.report.terminal import dollars
from cooperbench.spec.settings import SETTINGS

_ALL_EPISODES = "All episodes of each arm, matched or not."
_ERROR_KINDS = {
    "never_started": "A seat never started",
    "cut_short": "A seat was ended by its provider or engine",
    "unfinished": "The episode did not finish",
    "fault": "A fault of the harness or a provider",
    "grading": "Grading failed",
}
_LONGEST_REASON = 120  # characters


def success_table(arms: Sequence[Arm]) -> ReportTable:
    headings = ["Arm", "Rule", "Passed", "95% Wilson", BY_TASK, "Pairs"]
    rows: list[list[object]] = [
        [
            arm.name,
            ", ".join(arm.rules) or "-",
            arm.success.counts,
            between(arm.success.wilson),
            between(arm.success.clustered),
            arm.success.pairs,
        ]
        for arm in arms
    ]
    if any(arm.success.counts.errors for arm in arms):
        headings.append("Without errors")
        for row, arm in zip(rows, arms, strict=True):
            row.append(share(arm.success.counts.passed, _graded(arm)))
    for heading, counts in (
        ("Suspect passes", [arm.suspect_passes for arm in arms]),
        ("Resumed", [arm.resumed and arm.resumed.met for arm in arms]),
        ("Restarted", [arm.restarted and arm.restarted.met for arm in arms]),
    ):
        if any(counts):
            headings.append(heading)
            for row, count in zip(rows, counts, strict=True):
                row.append("unknown" if count is None else count)
    note = sentences(
        _ALL_EPISODES,
        "Pairs of one task share features, so quote the interval by task.",
        *(f"Left out of {a.name}: {_listed(a.left_out)}." for a in arms if _listed(a.left_out)),
    )
    return ReportTable("Success", headings, rows, note)


def _graded(arm: Arm) -> int:
    return arm.success.counts.passed + arm.success.counts.failed


def _listed(tally: Tally) -> str:
    return ", ".join(f"{count} {name}" for name, count in vars(tally).items() if count)


def team_table(arms: Sequence[Arm]) -> ReportTable:
    def cell(count: Count | None) -> str:
        return share(count.met, count.measured) if count else NOT_MEASURED

    teams = [arm for arm in arms if arm.setting != SOLO]
    note = "Own tests and clean merges are shares of the graded episodes that measured them."
    if any(arm.one_patch_passes for arm in teams):
        note += (
            " In a pass by one patch alone, the patches did not merge, and the reference rule "
            "tested the first seat's by itself. Such passes are in every rate of this report."
        )
    return ReportTable(
        "Team outcomes",
        ("Arm", "Episodes", "Graded", "Passed", "By one patch alone", "Own tests", "Clean merge"),
        [
            (
                arm.name,
                arm.success.counts.judged + arm.success.counts.ungraded,
                _graded(arm),
                arm.success.counts.passed,
                arm.one_patch_passes,
                cell(arm.own_tests) if arm.own_tests else _no_own_tests(arm),
                cell(arm.clean_merges),
            )
            for arm in teams
        ],
        sentences(_ALL_EPISODES, note),
    )


def _no_own_tests(arm: Arm) -> str:
    return "does not apply" if arm.delegated else NOT_MEASURED


def error_table(arms: Sequence[Arm]) -> ReportTable:
    def counted_as(episodes: int, as_errors: int) -> str:
        if as_errors in (0, episodes):
            return "errors" if as_errors else "logged"
        return f"logged, {counted(as_errors, 'error')}"

    def brief(reason: str | None) -> str:
        line = " ".join((reason or "-").split())
        return line if len(line) <= _LONGEST_REASON else f"{line[:_LONGEST_REASON]}…"

    return ReportTable(
        "Errors",
        ("Arm", "What happened", "Episodes", "Counted as", "Most common reason"),
        [
            (
                arm.name,
                _ERROR_KINDS[each.kind],
                each.episodes,
                counted_as(each.episodes, each.as_errors),
                brief(each.example),
            )
            for arm in arms
            for each in arm.errors
        ],
        "Outcomes that the agents did not cause.",
    )


def loss_table(arms: Sequence[Arm]) -> ReportTable:
    rows = []
    for arm in arms:
        counts = arm.success.counts
        if arm.setting != SOLO and _graded(arm):
            cells = {name: share(lost, counts.judged) for name, lost in arm.lost_at.items()}
            if arm.own_tests is None and not arm.lost_at["own_tests"]:
                cells["own_tests"] = _no_own_tests(arm)
            rows.append((arm.name, *cells.values(), share(counts.errors, counts.judged)))
    return ReportTable(
        "Where teams' episodes are lost",
        ("Arm", *CRITERIA.values(), "Error"),
        rows,
        sentences(
            _ALL_EPISODES,
            "The first criterion that each failure missed. Solo agents fail to build features too,",
            "so these are not the parts of a deficit.",
        ),
    )


def spread_table(arms: Sequence[Arm]) -> ReportTable:
    spreads = [(arm.name, arm.spread) for arm in arms if arm.spread]
    return ReportTable(
        "Spread between repeats",
        ("Arm", "Pairs", "Passes in each repeat", "Standard deviation", "Both passed and failed"),
        [
            (
                name,
                spread.shared_pairs,
                ", ".join(str(each.counts.passed) for each in spread.repeats),
                f"{points(spread.deviation)} points",
                f"{spread.unsteady_pairs} of {counted(spread.repeated_pairs, 'pair')}",
            )
            for name, spread in spreads
        ],
        sentences(
            "On the pairs that are graded in every repeat shown. The last column counts any pair",
            "that is graded twice or more.",
            *(
                f"Left out of {name}: {counted(spread.repeats_left_out, 'repeat')}."
                for name, spread in spreads
                if spread.repeats_left_out
            ),
        ),
    )


def effort_table(arms: Sequence[Arm]) -> ReportTable:
    """A swap has no row, since no agent played it."""
    shared = [arm.name for arm in arms if SETTINGS[arm.setting].builds_once]
    talking = [arm.name for arm in arms if arm.setting != SOLO and arm.name not in shared]
    return ReportTable(
        "Cost and effort",
        ("Arm", "Total cost", "Mean cost", "Cost of a pass", "Steps", "Time", "Messages"),
        [
            (
                arm.name,
                dollars(effort.total_cost),
                dollars(effort.mean_cost),
                dollars(effort.cost_per_pass) if arm.success.counts.passed else "-",
                f"{effort.mean_steps or 0:.1f}",
                timedelta(seconds=round(effort.median_seconds or 0)),
                share(effort.messages, effort.steps) if arm.name in talking else "-",
            )
            for arm in arms
            if (effort := arm.effort).episodes and arm.source != "swap"
        ],
        sentences(
            "For a finished episode, all its seats together: mean cost and steps, median time, and",
            "messages sent as a share of steps. The total includes the errors.",
            *(f"In {name}, the pairs that share a patch share its cost." for name in shared),
            *(f"{arm.name} paid only for new steps." for arm in arms if arm.source == "fork"),
        ),
    )
