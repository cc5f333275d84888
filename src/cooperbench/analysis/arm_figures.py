"""The figures of one arm by itself: its rates, errors, effort and spread between repeats."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median, stdev
from typing import Any, get_args

import numpy

from cooperbench.analysis.efficiency import Statistic, pass_at, passes_per_dollar
from cooperbench.analysis.estimates import Mean, Rate, grouped, tally
from cooperbench.analysis.metrics import METRICS
from cooperbench.records.base import Record, total_cost
from cooperbench.records.diagnosis import Gaps
from cooperbench.records.episodes import Episode, ErrorKind
from cooperbench.records.rundir import PairKey
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Criterion


class Effort(Record):
    """Means are for an episode that was no error, all its seats together."""

    episodes: int
    total_cost: float | None
    mean_cost: float | None
    cost_per_pass: float | None
    mean_steps: float | None
    median_seconds: float | None
    p90_seconds: float | None
    waited_seconds: float | None  # for providers, in all. None: some logs do not record it
    messages: int | None  # direct ones. None: there were none, but there were other channels
    steps: int
    message_share: float | None  # messages for each step

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Effort":
        done = [each for each in episodes if each.outcome != "error"]
        paid = total_cost(each.attempt_cost for each in done)
        messages, steps = sum(e.messages_sent or 0 for e in done), sum(e.steps for e in done)
        is_measured = messages or all(each.messages_sent is not None for each in done)
        judged = total_cost(each.attempt_cost for each in episodes if each.outcome != "ungraded")
        passed, seconds = tally(episodes).passed, [each.seconds for each in done]
        return cls(
            episodes=len(done),
            total_cost=total_cost(each.cost for each in episodes),
            mean_cost=paid / len(done) if done and paid is not None else None,
            cost_per_pass=judged / passed if passed and judged is not None else None,
            mean_steps=steps / len(done) if done else None,
            median_seconds=median(seconds) if done else None,
            p90_seconds=float(numpy.quantile(seconds, 0.9)) if done else None,
            waited_seconds=total_cost(each.waited_seconds for each in done),
            messages=messages if is_measured else None,
            steps=steps,
            message_share=messages / steps if steps and is_measured else None,
        )


class Repeat(Record):
    run: str
    repeat: int
    counts: Tally
    rate: float | None


class Spread(Record):
    """How an arm's rate moves from one repeat, or one run, to the next, on the same pairs."""

    repeats: list[Repeat]
    deviation: float  # the sample standard deviation of their rates
    repeated_pairs: int
    unsteady_pairs: int  # those that both passed and failed
    shared_pairs: int = 0  # graded in each of `repeats`, whose rates are on these alone
    repeats_left_out: int = 0

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Spread | None":
        by_pair = grouped((each for each in episodes if each.graded), lambda e: e.pair)
        repeated = {
            pair: attempts
            for pair, attempts in by_pair.items()
            if len({(each.run, each.repeat) for each in attempts}) > 1
        }
        if not repeated:
            return None
        kept, shared = _largest_block(repeated)
        repeats = []
        by_repeat = grouped(episodes, lambda e: (e.run, e.repeat))
        for (run, repeat), attempts in by_repeat.items():
            if (run, repeat) in kept:
                counts = tally([each for each in attempts if each.pair in shared])
                repeats.append(Repeat(run=run, repeat=repeat, counts=counts, rate=counts.rate))
        outcomes = [{each.outcome for each in attempts} for attempts in repeated.values()]
        return cls(
            repeats=repeats,
            deviation=stdev(each.rate or 0.0 for each in repeats),
            repeated_pairs=len(repeated),
            unsteady_pairs=sum(len(each) > 1 for each in outcomes),
            shared_pairs=len(shared),
            repeats_left_out=len(by_repeat) - len(repeats),
        )


def _largest_block(
    by_pair: dict[PairKey, list[Episode]],
) -> tuple[frozenset[tuple[str, int]], set[PairKey]]:
    """Repeats and the pairs graded in all of them, chosen to say the most about the spread.

    So a repeat that has barely begun is left out, and does not cut all the others down to its size.
    """
    graded_in = {
        pair: frozenset((each.run, each.repeat) for each in attempts)
        for pair, attempts in by_pair.items()
    }
    blocks = [
        (repeats, {pair for pair, its in graded_in.items() if repeats <= its})
        for repeats in dict.fromkeys(graded_in.values())
    ]
    return max(blocks, key=lambda block: ((len(block[0]) - 1) * len(block[1]), len(block[0])))


class Count(Record):
    """How many episodes met a criterion, among those in which it was measured."""

    met: int
    measured: int

    @classmethod
    def of(cls, outcomes: Sequence[bool | None]) -> "Count | None":
        measured = [each for each in outcomes if each is not None]
        return cls(met=sum(measured), measured=len(measured)) if measured else None


class Spend(Record):
    """What one stage, or anything else that was paid for, adds to the mean cost of an episode."""

    part: str
    cost: float
    share: float
    episodes: int  # that had this part

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "list[Spend]":
        """Errors are left out, as they are of the mean cost."""
        priced = [e.spend for e in episodes if e.outcome != "error" and e.attempt_cost is not None]
        by_part: dict[str, list[float]] = {}
        for spend in sorted(priced, key=len, reverse=True):  # so that the stages keep their order
            for part, cost in spend.items():
                by_part.setdefault(part, []).append(cost)
        total = sum(map(sum, by_part.values()))
        return [
            cls(part=part, cost=sum(c) / len(priced), share=sum(c) / total, episodes=len(c))
            for part, c in by_part.items()
            if total
        ]


class Use(Record):
    """How often a mechanism fired, so that "it did not help" differs from "it was never used"."""

    times: int
    episodes: int  # that used it
    of: int  # the episodes that recorded their uses

    @classmethod
    def by_mechanism(cls, episodes: Sequence[Episode]) -> "dict[str, Use]":
        recorded = [each.uses for each in episodes if each.outcome != "error" and each.uses]
        names = sorted({name for uses in recorded for name in uses})
        counts = {name: [uses.get(name, 0) for uses in recorded] for name in names}
        return {
            name: cls(times=sum(each), episodes=sum(map(bool, each)), of=len(each))
            for name, each in counts.items()
        }


class ErrorCount(Record):
    kind: ErrorKind
    episodes: int
    as_errors: int  # fewer than `episodes` where --as-logged lets their verdicts stand
    example: str | None  # the most common reason


class Arm(Record):
    """Episodes made under the same conditions. Its figures are on all of them, matched or not."""

    name: str
    setting: str
    is_team: bool
    shares_builds: bool  # a feature is built once, for all pairs that have it
    players: list[str]
    protocol: str | None  # None: solo, or not recorded
    rules: list[str]
    success: Rate
    left_out: Tally  # by --complete
    lost_at: dict[Criterion, int]
    effort: Effort
    spread: Spread | None
    gaps: Gaps | None
    runs: list[str] = []
    conditions: dict[str, Any] = {}  # those that its logs record
    source: str | None = None  # "fork" or "swap": it was made from other runs, and is no score
    without_errors: Rate | None = None  # `success` on the graded episodes, if there are errors too
    one_patch_passes: int = 0  # the patches did not merge, and the rule tested one of them alone
    remedied_passes: dict[str, int] = {}  # the patches conflicted. By "union" or "resolver"
    own_tests: Count | None = None  # None: not measured, and `lost_at` cannot tell
    delegated: bool = False  # so own tests do not apply
    clean_merges: Count | None = None
    errors: list[ErrorCount] = []
    suspect_passes: int = 0  # by their verdict or by the audit
    without_suspect: Rate | None = None  # `success` with those as failures, if there are any
    unaudited: int = 0  # passes whose steps `diagnose` has not read
    resumed: Count | None = None  # carried on from a journal. None: its logs do not say
    restarted: Count | None = None  # begun again, after an attempt that could not be carried on
    metrics: dict[str, Mean] = {}  # of those that were measured
    passes_per_dollar: Statistic | None = None
    pass_at: dict[int, Statistic] = {}  # by k
    spend: list[Spend] = []
    uses: dict[str, Use] = {}

    @classmethod
    def of(cls, whole: Sequence[Episode], kept: Container[Path]) -> "Arm":
        """Its figures on the episodes that are kept."""
        episodes = [each for each in whole if each.path in kept]
        first, lost = episodes[0], Counter(each.lost_at for each in episodes)
        graded = [each for each in episodes if each.graded]
        labels = [(each.gap, each.gap_source) for each in episodes if each.outcome == "fail"]
        causes = [each.cause for each in episodes]
        success, passes = Rate.of(episodes), [each for each in episodes if each.outcome == "pass"]
        suspect = {each.path for each in passes if each.suspect}
        earned = [replace(e, outcome="fail") if e.path in suspect else e for e in episodes]
        remedies = Counter(each.merge_strategy for each in passes)
        is_swap = first.source is not None and first.source.kind == "swap"
        metrics = {name: mean for name, m in METRICS.items() if (mean := Mean.of(episodes, m))}
        return cls(
            name=first.arm,
            setting=first.setting,
            is_team=first.is_team,
            shares_builds=first.folder.is_assembled,
            players=sorted(first.players),
            protocol=first.protocol,
            rules=sorted({each.rule for each in episodes if each.rule}),
            success=success,
            left_out=tally([each for each in whole if each.path not in kept]),
            lost_at={criterion: lost[criterion] for criterion in get_args(Criterion)},
            effort=Effort.of(episodes),
            # A swap's repeats are combinations of the same patches, not new attempts.
            spread=None if is_swap else Spread.of(episodes),
            gaps=Gaps.of(labels, causes) if any(gap for gap, _ in labels) else None,
            conditions=_shared_conditions(episodes),
            source=first.source.kind if first.source else None,
            runs=list(dict.fromkeys(each.run for each in episodes)),
            without_errors=Rate.of(graded) if graded and success.counts.errors else None,
            one_patch_passes=sum(each.one_patch for each in episodes),
            remedied_passes={name: remedies[name] for name in ("union", "resolver")},
            own_tests=Count.of([e.own_tests for e in graded if "own-tests" in metrics]),
            delegated=any(each.delegated for each in episodes),
            clean_merges=Count.of([each.clean_merge for each in graded if "merge" in metrics]),
            errors=error_counts(episodes),
            suspect_passes=len(suspect),
            without_suspect=Rate.of(earned) if suspect else None,
            unaudited=sum(not each.audited for each in passes),
            resumed=Count.of([None if e.resumed is None else e.resumed > 0 for e in episodes]),
            restarted=Count.of([each.restarted for each in episodes]),
            metrics=metrics,
            passes_per_dollar=passes_per_dollar(episodes),
            uses=Use.by_mechanism(episodes),
            spend=Spend.of(episodes),
            pass_at={} if is_swap else pass_at(episodes),
        )


def _shared_conditions(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Only --arm pools episodes that differ in any."""
    first = episodes[0]
    if not first.pooled_by_request:
        return first.conditions
    return {
        name: value
        for name, value in first.conditions.items()
        if all(name in each.conditions and each.conditions[name] == value for each in episodes)
    }


def error_counts(episodes: Sequence[Episode]) -> list[ErrorCount]:
    counts = []
    for kind in get_args(ErrorKind):
        if found := [each for each in episodes if each.error_kind == kind]:
            errors = [each for each in found if each.outcome == "error"]
            reasons = Counter(each.why for each in errors).most_common(1)
            example = reasons[0][0] if reasons else None
            counts.append(
                ErrorCount(kind=kind, episodes=len(found), as_errors=len(errors), example=example)
            )
    return counts
