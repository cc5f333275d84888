"""The sentences that open a report: its answer first, and then what it is about."""

from collections.abc import Iterator, Sequence

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.contrasts import Contrast, Leaderboard, Placing
from cooperbench.analysis.estimates import Difference, Estimate, Mean
from cooperbench.analysis.stats import ALPHA, Interval
from cooperbench.analysis.study import Comparison, Study
from cooperbench.core.text import counted, listed
from cooperbench.report.difference_tables import with_interval
from cooperbench.report.tables import between, detectable_line, dollars, percent, points, sentences

_MOST_RUNS_NAMED = 8  # in the first line. JSON has them all
_MOST_DEFICITS = 3  # in lines of their own. The table has them all


def answer_of(found: Study | Comparison) -> list[str]:
    """Which arm leads, by how much, how sure that is, at what cost, and how much is errors."""
    priced = not any(arm.source == "swap" for arm in found.arms)
    if isinstance(found, Comparison):
        boards = [each.ranking for each in found.contrasts if each.ranking]
        lines = [_who_leads(board, found.endpoints, priced) for board in boards]
    elif found.ranking:
        family = [*found.contrasts, *found.swaps]
        lines = [sentences(_who_leads(found.ranking, family, priced), _best_team(found))]
    else:
        lines = [_unranked(found.arms)]
    return [*lines, _errors(found.arms)]


def _who_leads(board: Leaderboard, family: Sequence[Contrast], priced: bool) -> str:
    """It claims no lead that another table of the same report, in `family`, does not show."""
    top, second, *_ = board.entries
    doubted = [{c.arm, c.against} for c in family if c.endpoint == "pass" and not c.significant]
    beaten = [arm for arm in top.beats if {top.arm, arm} not in doubted]
    close = [each.arm for each in board.entries[1:] if each.arm not in beaten]

    def price(entry: Placing) -> str:
        return _price(entry.spent.get("cost")) if priced else ""

    paired = board.contrasts[0].paired
    gap = _interval(paired.clustered) if paired else ""
    distance = (
        f"is {points(top.rate - second.rate)} points behind"
        if top.rate > second.rate
        else "is level"
    )
    figures = (
        f"passes {percent(top.rate)}{_interval(top.clustered)} on {counted(board.pairs, 'pair')}"
        f"{price(top)}. {second.arm} {distance}{gap}{price(second)}."
    )
    if not beaten:
        others = any(each.significant and each.arm != top.arm for each in board.contrasts)
        doubt = f"{top.arm} from any other arm" if others else "the arms apart"
        return f"The data cannot tell {doubt}{_why_not(board)}. {top.arm} {figures}"
    tests = len(board.contrasts)
    sure = f"After correcting for {tests} comparisons, {top.arm}" if tests > 1 else top.arm
    if not close:
        whom = "every other arm" if tests > 1 else second.arm
        return f"{top.arm} leads: it {figures} {sure} is shown to beat {whom} (p < 0.05)."
    return (
        f"{top.arm} leads: it {figures} {sure} is shown to beat {listed(beaten)} (p < 0.05), but "
        f"the data cannot tell it from {listed(close)}."
    )


def _why_not(board: Leaderboard) -> str:
    """Why a gap is no finding, where its own interval does not show that."""
    first = board.contrasts[0]
    if first.paired is None or first.paired.over_repeats:
        return ""
    if board.tasks < 2:
        return " on one task"
    if first.adjusted_p is not None and first.adjusted_p < ALPHA and not first.significant:
        return " without their errors"
    if first.paired.p_value is not None and first.paired.p_value < ALPHA:
        return ", after correcting for the number of comparisons"
    return ""


def _best_team(study: Study) -> str:
    """What the highest-ranked team wins back, if there is a deficit that is shown to be real."""
    by_team = {each.team: each for each in study.deficits}
    ranked = [each.arm for each in study.ranking.entries] if study.ranking else []
    best = next((by_team[arm] for arm in ranked if arm in by_team), None)
    if best is None or best.won_back is None or best.won_back.clustered is None:
        return ""
    graded = best.won_back_without_errors
    if best.won_back_has_errors and not (graded and graded.clustered):
        return ""
    won = f"{percent(best.won_back.value)}{_interval(best.won_back.clustered)}"
    return f"{best.team} wins back {won} of the deficit of {best.control}."


def _unranked(arms: Sequence[Arm]) -> str:
    graded = [arm for arm in arms if arm.success.counts.graded]
    if not graded:
        return "No episode is graded, so there is no result."
    rates = (
        f"{arm.name} passes {arm.success.counts}{_interval(arm.success.clustered)}"
        f"{_price(arm.metrics.get('cost'))}."
        for arm in graded
    )
    if len([arm for arm in graded if arm.source is None]) > 1:
        return sentences("No pair is graded in every arm, so they are not ranked.", *rates)
    return sentences(*rates, "No other arm has a score to compare it with.")


def _errors(arms: Sequence[Arm]) -> str:
    counts = {arm.name: arm.success.counts for arm in arms}
    errors, judged = sum(c.errors for c in counts.values()), sum(c.judged for c in counts.values())
    ungraded = sum(each.ungraded for each in counts.values())
    waiting = f"Not graded, and not counted: {ungraded:,}." if ungraded else ""
    if not errors:
        return sentences("No episode was an error.", waiting)
    worst = max(counts, key=lambda name: counts[name].errors / (counts[name].judged or 1))
    where = f"{counts[worst].errors} of {counts[worst].judged} in {worst}"
    return sentences(
        f"Errors: {errors:,} of {counted(judged, 'episode')}, counted as failures.",
        f"Their largest share is {where}." if len(counts) > 1 else "",
        waiting,
    )


def _interval(interval: Interval | None) -> str:
    return f" (95% interval {between(interval)})" if interval else ""


def _price(cost: Mean | None) -> str:
    return f", at {dollars(cost.value)} an episode" if cost else ", at an unknown cost"


def study_lines(study: Study) -> Iterator[str]:
    scope = f"{counted(study.pairs, 'pair')} from {counted(study.tasks, 'task')}"
    if study.selection:
        scope += f" ({study.selection})"
    if study.complete:
        scope += f", each graded in every run ({study.pairs_left_out} left out)"
    players = sorted({player for arm in study.arms for player in arm.players})
    runs = ", ".join(study.runs) if len(study.runs) <= _MOST_RUNS_NAMED else len(study.runs)
    yield sentences(
        f"{scope}. Agents: {', '.join(players)}. Runs: {runs}.",
        "Verdicts are counted as logged." if study.as_logged else "",
    )
    if len(study.deficits) <= _MOST_DEFICITS:
        yield from (deficit_line(each.team, each.solo, each.paired) for each in study.deficits)
    for arm in study.arms:
        if arm.one_patch_passes:
            yield (
                f"{arm.name}: {arm.one_patch_passes} of its {arm.success.counts.passed} passes "
                "came from one patch alone, after the merge had failed."
            )
    if any(arm.success.counts.graded and arm.source != "fork" for arm in study.arms):
        if found := study.detectable:
            yield detectable_line(found.difference, found.basis, found.least)
        else:
            yield detectable_line(None, "observed")


def comparison_lines(found: Comparison) -> Iterator[str]:
    players_a = sorted({player for each in found.contrasts for player in each.players_a})
    players_b = sorted({player for each in found.contrasts for player in each.players_b})
    complete = f"Only the {counted(found.pairs, 'pair')} graded in every run"
    yield sentences(
        f"A is {listed(found.runs_a)} ({', '.join(players_a)}).",
        f"B is {listed(found.runs_b)} ({', '.join(players_b)}).",
        f"Selected: {found.selection}." if found.selection else "",
        f"{complete} ({found.pairs_left_out} left out)." if found.complete else "",
        "Verdicts are counted as logged." if found.as_logged else "",
    )
    for each in found.contrasts:
        paired, better = each.paired, sum(flip.change > 0 for flip in each.flips)
        yield sentences(
            f"{each.arm_b} minus {each.arm_a} is {points(paired.difference)} points on",
            f"{counted(paired.pairs, 'matched pair')}, {better} better and",
            f"{len(each.flips) - better} worse: {percent(paired.first_mean)} against",
            f"{percent(paired.second_mean)}.",
            f"Pairs that differ only by errors: {len(each.error_flips)}."
            if each.error_flips
            else "",
            f"Unmatched: {paired.unmatched_pairs}." if paired.unmatched_pairs else "",
            _interval_line(paired),
            _errors_line(paired),
            f"They differ in {'; '.join(each.differences)}." if each.differences else "",
        )


def deficit_line(team: str, solo: str, paired: Difference) -> str:
    return sentences(
        f"Coordination deficit: {points(paired.difference)} points on "
        f"{counted(paired.pairs, 'matched pair')}: {solo} {percent(paired.first_mean)}, "
        f"{team} {percent(paired.second_mean)}.",
        _interval_line(paired),
        _errors_line(paired),
    )


def _interval_line(paired: Estimate) -> str:
    if paired.clustered:
        over = "the repeats" if paired.over_repeats else counted(paired.tasks, "task")
        return f"95% interval: {between(paired.clustered, paired.unit)}, over {over}."
    if paired.within_task:
        return (
            f"95% interval: {between(paired.within_task, paired.unit)}, over the pairs of one "
            "task. It says nothing of other tasks."
        )
    if paired.over_repeats:
        return "There is no interval: it takes two repeats or more of each fork."
    why = "it takes two pairs or more" if paired.pairs < 2 else "every pair differs alike"
    return f"There is no interval: {why}."


def _errors_line(paired: Difference) -> str:
    if paired.without_errors is None:
        return ""
    errors = counted(paired.first.counts.errors + paired.second.counts.errors, "error")
    return f"Without the {errors}: {with_interval(paired.without_errors)}."
