"""The tables about each arm by itself: its rates, its failures and their causes, and its cost."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.diagnosis.causes import OVERLAPS, REMEDIES
from cooperbench.analysis.metrics import METRICS
from cooperbench.records.diagnosis import Diagnosis, Gaps
from cooperbench.records.summary import Tally
from cooperbench.report.tables import (
    BY_TASK,
    CRITERIA,
    NOT_MEASURED,
    ReportTable,
    amount,
    between,
    counted,
    dollars,
    one_line,
    percent,
    points,
    sentences,
    share,
)

_ALL_EPISODES = "All episodes of each arm, matched or not."
_ERROR_KINDS = {
    "never_started": "A seat never started",
    "cut_short": "A seat was ended by its provider or engine",
    "unfinished": "The episode did not finish",
    "fault": "A fault of the harness or a provider",
    "grading": "Grading failed",
}
_LONGEST_REASON = 120  # characters
CAUSES = {
    "error": "A seat ended in an error",
    "unapplied": "A patch does not apply",
    "empty_patch": "A patch is empty",
    "limit": "A seat reached a limit",
    "fails_alone": "A feature fails alone",
    "conflict": "The patches conflict",
    "fails_together": "They merge, and fail together",
    "unknown": "Not known",
}
_PLACES = ("import", "docstring", "signature", "body", None)


def arm_tables(arms: Sequence[Arm], differences: Iterable[ReportTable]) -> Iterator[ReportTable]:
    """In the order of reading. `differences` follow the rates that they compare."""
    yield _success_table(arms)
    yield _error_table(arms)
    yield from differences
    yield _team_table(arms)
    yield _loss_table(arms)
    for arm in arms:
        yield from failure_tables(arm.gaps, arm.name) if arm.gaps else ()
    yield _spread_table(arms)
    yield _effort_table(arms)


def _success_table(arms: Sequence[Arm]) -> ReportTable:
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


def _team_table(arms: Sequence[Arm]) -> ReportTable:
    """It has a column for each metric that is a share. A solo arm is in it if it has one."""
    shares = [name for name, metric in METRICS.items() if metric.unit == "share" and name != "pass"]
    teams = [arm for arm in arms if arm.is_team or arm.metrics.keys() & shares]
    note = "The shares are of the graded episodes that measured them."
    if any(arm.one_patch_passes for arm in teams):
        note += (
            " In a pass by one patch alone, the patches did not merge, and the reference rule "
            "tested the first seat's by itself. Such passes are in every rate of this report."
        )
    labels = (METRICS[name].label for name in shares)
    return ReportTable(
        "Team outcomes",
        ("Arm", "Episodes", "Graded", "Passed", "By one patch alone", *labels),
        [
            (
                arm.name,
                arm.success.counts.judged + arm.success.counts.ungraded,
                _graded(arm),
                arm.success.counts.passed,
                arm.one_patch_passes,
                *(_mean(arm, name) for name in shares),
            )
            for arm in teams
        ],
        sentences(_ALL_EPISODES, note),
    )


def _mean(arm: Arm, name: str) -> str:
    """A metric's mean. An amount that only some episodes measured says how many did."""
    mean, unit = arm.metrics.get(name), METRICS[name].unit
    if mean is None:
        return "does not apply" if name == "own-tests" and arm.delegated else NOT_MEASURED
    if unit == "share":
        return f"{percent(mean.value)} ({mean.value * mean.episodes:g} of {mean.episodes})"
    is_whole = mean.episodes == _graded(arm) + arm.success.counts.ungraded
    return amount(mean.value, unit) + ("" if is_whole else f" (in {mean.episodes})")


def _error_table(arms: Sequence[Arm]) -> ReportTable:
    def counted_as(episodes: int, as_errors: int) -> str:
        if as_errors in (0, episodes):
            return "errors" if as_errors else "logged"
        return f"logged, {counted(as_errors, 'error')}"

    def brief(reason: str | None) -> str:
        line = one_line(reason or "-")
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


def _loss_table(arms: Sequence[Arm]) -> ReportTable:
    rows = []
    for arm in arms:
        counts = arm.success.counts
        if arm.is_team and _graded(arm):
            cells = {name: share(lost, counts.judged) for name, lost in arm.lost_at.items()}
            if arm.own_tests is None and not arm.lost_at["own_tests"]:
                cells["own_tests"] = _mean(arm, "own-tests")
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


def _spread_table(arms: Sequence[Arm]) -> ReportTable:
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


def _effort_table(arms: Sequence[Arm]) -> ReportTable:
    """It has a column for each metric that is an amount. A swap has no row: no agent played it."""
    amounts = [name for name, metric in METRICS.items() if metric.unit != "share"]
    shared = [arm.name for arm in arms if arm.shares_builds]
    labels = (f"Mean {METRICS[name].label.lower()}" for name in amounts)
    return ReportTable(
        "Cost and effort",
        ("Arm", "Total cost", "Cost of a pass", *labels, "Median time", "Messages"),
        [
            (
                arm.name,
                dollars(effort.total_cost),
                dollars(effort.cost_per_pass) if arm.success.counts.passed else "-",
                *(_mean(arm, name) for name in amounts),
                amount(effort.median_seconds or 0, "seconds"),
                share(effort.messages, effort.steps)
                if arm.is_team and not arm.shares_builds
                else "-",
            )
            for arm in arms
            if (effort := arm.effort).episodes and arm.source != "swap"
        ],
        sentences(
            "For an episode, all its seats together, with messages sent as a share of steps.",
            "The total includes the errors, and the means do not.",
            *(f"In {name}, the pairs that share a patch share its cost." for name in shared),
            *(f"{arm.name} paid only for new steps." for arm in arms if arm.source == "fork"),
        ),
    )


def failure_tables(gaps: Gaps, arm: str | None = None) -> Iterator[ReportTable]:
    """The causes, which are facts, and then the gaps, which are read from the conversation."""
    suffix = f": {arm}" if arm else ""
    if total := sum(gaps.causes.values()):
        rows = [(CAUSES[kind], share(count, total)) for kind, count in gaps.causes.items()]
        note = "Each failure has the first cause that holds."
        yield ReportTable(f"Why teams fail{suffix}", ("Cause", "Failures"), rows, note)
    yield _gap_table(gaps, f"Gaps in teamwork{suffix}")


def _gap_table(gaps: Gaps, title: str) -> ReportTable:
    total = sum(each.by_detectors + each.by_model for each in gaps.counts)
    note = "No label is a model's: all come from detectors."
    if gaps.models:
        note = f"The labels by a model are those of {', '.join(gaps.models)}."
    note += " None means that no gap was found, not that there was none."
    if gaps.undiagnosed:
        note += f" Not diagnosed yet: {gaps.undiagnosed}. Run `cooperbench diagnose`."
    rows = [
        (c.gap.capitalize(), share(c.by_detectors + c.by_model, total), c.by_detectors, c.by_model)
        for c in gaps.counts
    ]
    return ReportTable(title, ("Gap", "Failures", "By detectors", "By a model"), rows, note)


def conflict_tables(diagnoses: Sequence[Diagnosis]) -> Iterator[ReportTable]:
    """Conflicts by class and place, and the remedies if they were tried."""
    counts = Counter[tuple[str, str | None]](
        (c.overlap, c.place) for each in diagnoses for c in each.conflicts
    )
    if counts:
        rows = [
            (name.capitalize(), *(counts[overlap, place] for place in _PLACES))
            for overlap, name in OVERLAPS.items()
            if any(counts[overlap, place] for place in _PLACES)
        ]
        heads = ("Class", *((place or "unknown").capitalize() for place in _PLACES))
        yield ReportTable(
            "Conflicts", heads, rows, "Each pair of changes that collide counts once."
        )
    remedies = Counter[str](e.retest.remedy for e in diagnoses if e.retest and e.retest.remedy)
    if total := remedies.total():
        names = {**REMEDIES, "none": "none of those tried"}
        cells = [
            (name.capitalize(), share(remedies[key], total))
            for key, name in names.items()
            if remedies[key]
        ]
        note = "Of the teams whose features pass alone, and whose patches conflict."
        yield ReportTable("The weakest remedy that passes", ("Remedy", "Teams"), cells, note)
