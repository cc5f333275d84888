"""The tables about each arm by itself: its rates, its failures and their causes, and its cost."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.diagnosis.causes import OVERLAPS, REMEDIES
from cooperbench.analysis.efficiency import Statistic
from cooperbench.analysis.metrics import METRICS
from cooperbench.core.text import counted, listed, one_line
from cooperbench.records.diagnosis import Diagnosis, Gaps
from cooperbench.records.summary import Tally
from cooperbench.report.tables import (
    BY_TASK,
    CRITERIA,
    NOT_MEASURED,
    ReportTable,
    amount,
    between,
    bracketed,
    change,
    dollars,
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
_REMEDIES = {
    "By a union merge": "the patches conflicted, and both sides of each conflict were kept",
    "By the resolver": "the patches conflicted, and a model merged them",
    "By one patch alone": "the patches did not merge, and the reference rule tested the first",
}
_APART = ("pass", "features", "overlap", "cost", "time")  # the metrics with a place of their own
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


def arm_tables(
    arms: Sequence[Arm], differences: Iterable[ReportTable], speed_ups: Mapping[str, Statistic]
) -> Iterator[ReportTable]:
    """In the order of reading. `differences` follow the rates that they compare."""
    yield _success_table(arms)
    yield _error_table(arms)
    yield from differences
    played = [arm for arm in arms if arm.effort.episodes and arm.source != "swap"]
    yield _efficiency_table(played)
    yield _spend_table(played)
    yield _speed_table(played, speed_ups)
    yield _pass_at_table([arm for arm in arms if arm.pass_at])
    yield _team_table(arms)
    yield _uses_table(played)
    yield _loss_table(arms)
    for arm in arms:
        yield from failure_tables(arm.gaps, arm.name) if arm.gaps else ()
    yield _spread_table(arms)
    yield _effort_table(played)


def _success_table(arms: Sequence[Arm]) -> ReportTable:
    counts = [arm.success.counts for arm in arms]
    columns: dict[str, Sequence[object]] = {
        "Arm": [arm.name for arm in arms],
        "Rule": [", ".join(arm.rules) or "-" for arm in arms],
        "Passed": counts,
        "95% Wilson": [between(arm.success.wilson) for arm in arms],
        BY_TASK: [between(arm.success.clustered) for arm in arms],
        "Pairs": [arm.success.pairs for arm in arms],
    }
    if any(each.errors for each in counts):
        columns["Without errors"] = [share(each.passed, each.graded) for each in counts]
    if any(arm.suspect_passes for arm in arms):
        rates = (arm.without_suspect or arm.success for arm in arms)
        columns["Suspect passes"] = [arm.suspect_passes for arm in arms]
        columns["Without them"] = [bracketed(percent(r.rate), r.clustered) for r in rates]
    for heading, met in (
        ("Resumed", [arm.resumed and arm.resumed.met for arm in arms]),
        ("Restarted", [arm.restarted and arm.restarted.met for arm in arms]),
    ):
        if any(met):
            columns[heading] = ["unknown" if count is None else count for count in met]
    unaudited, passes = sum(a.unaudited for a in arms), sum(each.passed for each in counts)
    note = sentences(
        _ALL_EPISODES,
        "Pairs of one task share features, so quote the interval by task.",
        *(f"Left out of {a.name}: {_listed(a.left_out)}." for a in arms if _listed(a.left_out)),
        f"Passes not audited: {unaudited} of {passes}. `diagnose` audits those with a trajectory."
        if unaudited
        else "",
    )
    return ReportTable.of("Success", columns, note)


def _efficiency_table(arms: Sequence[Arm]) -> ReportTable:
    return ReportTable.of(
        "Efficiency",
        {
            "Arm": [arm.name for arm in arms],
            "Features passed": [_with_interval(arm, "features") for arm in arms],
            "Cost of an episode": [_with_interval(arm, "cost") for arm in arms],
            "Passes for a dollar": [_ratio(arm.passes_per_dollar) for arm in arms],
        },
        sentences(
            _ALL_EPISODES,
            "A feature passes if its hidden tests do, on the tree that was graded. Errors count",
            "against features and are paid for in passes for a dollar, but the cost of an episode",
            "leaves them out. In brackets are 95% intervals by task.",
        ),
    )


def _speed_table(arms: Sequence[Arm], speed_ups: Mapping[str, Statistic]) -> ReportTable:
    columns = {
        "Arm": [arm.name for arm in arms],
        "Mean time": [_with_interval(arm, "time") for arm in arms],
        "Median": [amount(arm.effort.median_seconds or 0, "seconds") for arm in arms],
        "90th percentile": [amount(arm.effort.p90_seconds or 0, "seconds") for arm in arms],
    }
    if speed_ups:
        columns["Speed-up over solo"] = [_ratio(speed_ups.get(arm.name)) for arm in arms]
    if any(arm.is_team for arm in arms):
        columns["Seats at once"] = [
            _with_interval(a, "overlap") if a.is_team else "-" for a in arms
        ]
    unknown = [arm.name for arm in arms if arm.effort.waited_seconds is None]
    waited = sum(arm.effort.waited_seconds or 0 for arm in arms)
    note = sentences(
        "Errors are left out. In brackets are 95% intervals by task.",
        "The speed-up is solo's mean time over the team's, on the graded episodes of matched pairs."
        if speed_ups
        else "",
        "Seats at once is the share of the working time in which two or more worked."
        if "Seats at once" in columns
        else "",
        f"Left out: {amount(waited, 'seconds')} of waiting for providers." if waited else "",
        f"Any wait for a provider is in the times of {listed(unknown)}: the logs do not record it."
        if unknown
        else "",
    )
    return ReportTable.of("Speed", columns, note)


def _pass_at_table(arms: Sequence[Arm]) -> ReportTable:
    most = {max(arm.pass_at) for arm in arms}
    columns: dict[str, Sequence[object]] = {
        "Arm": [arm.name for arm in arms],
        "Pairs": [arm.pass_at[1].pairs for arm in arms],
    }
    for k in sorted(most | {k for k in (1, 2, 3, 5) if k <= max(most, default=0)}):
        found = (arm.pass_at.get(k) for arm in arms)
        columns[f"pass@{k}"] = [
            bracketed(percent(e.value), e.clustered) if e else "-" for e in found
        ]
    return ReportTable.of(
        "Passes in k attempts",
        columns,
        "The chance that any of k repeats of a pair passes, with its 95% interval by task. Picking "
        "the best of k attempts cannot do better. An error is an attempt that did not pass.",
    )


def _with_interval(arm: Arm, name: str) -> str:
    """A metric's mean. If only some episodes measured it, it says how many did."""
    mean, unit = arm.metrics.get(name), METRICS[name].unit
    if mean is None:
        return NOT_MEASURED
    some = f" (in {mean.episodes})" if mean.episodes < arm.success.counts.graded else ""
    return bracketed(amount(mean.value, unit), mean.clustered, unit) + some


def _ratio(found: Statistic | None) -> str:
    return bracketed(change(found.value, "ratio"), found.clustered, "ratio") if found else "-"


def _listed(tally: Tally) -> str:
    return ", ".join(f"{count} {name}" for name, count in vars(tally).items() if count)


def _team_table(arms: Sequence[Arm]) -> ReportTable:
    """It has a column for each metric that is a share. A solo arm is in it if it has one."""
    shares = [name for name in METRICS if METRICS[name].unit == "share" and name not in _APART]
    teams = [arm for arm in arms if arm.is_team or arm.metrics.keys() & shares]
    counts = [arm.success.counts for arm in teams]
    columns: dict[str, Sequence[object]] = {
        "Arm": [arm.name for arm in teams],
        "Episodes": [each.judged + each.ungraded for each in counts],
        "Graded": [each.graded for each in counts],
        "Passed": [each.passed for each in counts],
    }
    notes = [_ALL_EPISODES, "The shares are of the graded episodes that measured them."]
    for heading, passes in (
        ("By a union merge", [arm.remedied_passes["union"] for arm in teams]),
        ("By the resolver", [arm.remedied_passes["resolver"] for arm in teams]),
        ("By one patch alone", [arm.one_patch_passes for arm in teams]),
    ):
        if any(passes):
            columns[heading] = passes
            notes.append(f"In a pass {heading.lower()}, {_REMEDIES[heading]}.")
    if len(notes) > 2:
        notes.append("Such passes are in every rate of this report.")
    columns |= {METRICS[name].label: [_mean(arm, name) for arm in teams] for name in shares}
    return ReportTable.of("Team outcomes", columns, sentences(*notes))


def _mean(arm: Arm, name: str) -> str:
    """A metric's mean. A share has its counts."""
    mean, unit = arm.metrics.get(name), METRICS[name].unit
    if mean is None:
        return "does not apply" if METRICS[name].of_patches and arm.delegated else NOT_MEASURED
    if unit == "share":
        return f"{percent(mean.value)} ({mean.value * mean.episodes:g} of {mean.episodes})"
    return _with_interval(arm, name)


def _error_table(arms: Sequence[Arm]) -> ReportTable:
    def counted_as(episodes: int, as_errors: int) -> str:
        if as_errors in (0, episodes):
            return "errors" if as_errors else "logged"
        return f"logged, {counted(as_errors, 'error')}"

    return ReportTable(
        "Errors",
        ("Arm", "What happened", "Episodes", "Counted as", "Most common reason"),
        [
            (
                arm.name,
                _ERROR_KINDS[each.kind],
                each.episodes,
                counted_as(each.episodes, each.as_errors),
                one_line(each.example or "-", _LONGEST_REASON),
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
        if arm.is_team and counts.graded:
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
    """It has a column for each metric that is an amount."""
    amounts = [name for name in METRICS if METRICS[name].unit != "share" and name not in _APART]
    shared = [arm.name for arm in arms if arm.shares_builds]
    labels = (f"Mean {METRICS[name].label.lower()}" for name in amounts)
    return ReportTable(
        "Cost and effort",
        ("Arm", "Total cost", "Cost of a pass", *labels, "Direct messages"),
        [
            (
                arm.name,
                dollars(arm.effort.total_cost),
                dollars(arm.effort.cost_per_pass) if arm.success.counts.passed else "-",
                *(_mean(arm, name) for name in amounts),
                _messages(arm),
            )
            for arm in arms
        ],
        sentences(
            "For an episode, all its seats together, with messages sent as a share of steps.",
            "The total includes the errors, and the means do not.",
            *(f"In {name}, only the total counts a shared build once." for name in shared),
            *(f"{arm.name} paid only for new steps." for arm in arms if arm.source == "fork"),
        ),
    )


def _messages(arm: Arm) -> str:
    if not arm.is_team or arm.shares_builds:
        return "-"
    sent = arm.effort.messages
    return NOT_MEASURED if sent is None else share(sent, arm.effort.steps)


def _spend_table(arms: Sequence[Arm]) -> ReportTable:
    return ReportTable(
        "Where the spend went",
        ("Arm", "Part", "Episodes with it", "Cost of an episode", "Share"),
        [
            (arm.name, each.part, each.episodes, dollars(each.cost), percent(each.share))
            for arm in arms
            for each in arm.spend
            if len(arm.spend) > 1
        ],
        "An arm's parts sum to its mean cost, so a stage that is seldom played counts for little. "
        "The model calls of a protocol, of the design or of a program's agents are counted apart.",
    )


def _uses_table(arms: Sequence[Arm]) -> ReportTable:
    rows: list[Sequence[object]] = []
    for arm in arms:
        used = {name: use for name, use in arm.uses.items() if use.times}
        rows += [(arm.name, name, share(u.episodes, u.of), u.times) for name, u in used.items()]
        if unused := [name for name in arm.uses if name not in used]:
            rows.append((arm.name, ", ".join(unused), share(0, arm.uses[unused[0]].of), 0))
    return ReportTable(
        "Use of each mechanism",
        ("Arm", "Mechanism", "Episodes that used it", "Times"),
        rows,
        "An arm says nothing of the worth of a mechanism that it never used. Errors are left out, "
        "as are logs that do not count uses.",
    )


def failure_tables(gaps: Gaps, arm: str | None = None) -> Iterator[ReportTable]:
    """The causes, which are facts, and then the gaps, which are read from the conversation."""
    suffix = f": {arm}" if arm else ""
    if total := sum(gaps.causes.values()):
        rows = [(CAUSES[kind], share(count, total)) for kind, count in gaps.causes.items()]
        note = "Each failure has the first cause that holds."
        yield ReportTable(f"Why teams fail{suffix}", ("Cause", "Failures"), rows, note)
    yield _gap_table(gaps, f"Gaps in teamwork{suffix}")


def gap_name(gap: str) -> str:
    return (NOT_MEASURED if gap == "unmeasured" else gap).capitalize()


def _gap_table(gaps: Gaps, title: str) -> ReportTable:
    total = sum(each.by_detectors + each.by_model for each in gaps.counts)
    note = "No label is a model's: all come from detectors."
    if gaps.models:
        note = f"The labels by a model are those of {', '.join(gaps.models)}."
    note += " None means that no gap was found, not that there was none."
    if gaps.undiagnosed:
        note += f" Not diagnosed yet: {gaps.undiagnosed}. Run `cooperbench diagnose`."
    rows = [
        (gap_name(c.gap), share(c.by_detectors + c.by_model, total), c.by_detectors, c.by_model)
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
