"""Every figure of a report, as one record. `report --format json` prints it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median, stdev
from typing import get_args

from cooperbench.analysis.conditions import warnings_for
from cooperbench.analysis.difficulty import Curve, midpoints
from cooperbench.analysis.estimates import Difference, Rate, tally
from cooperbench.analysis.facts import Facts, PairKey, names_of, read_runs
from cooperbench.analysis.findings import DETECTORS, Gap
from cooperbench.analysis.matching import Match, against_solo, arms_of, complete, grouped
from cooperbench.analysis.traits import Traits
from cooperbench.records.base import FORMAT, Record, total_cost
from cooperbench.records.results import SOLO
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Criterion

_GOLD = {True: "conflict", False: "merge cleanly", None: None}


class Effort(Record):
    """Means are for an episode that finished, all its seats together."""

    episodes: int
    total_cost: float | None
    mean_cost: float | None
    cost_per_pass: float | None
    mean_steps: float | None
    median_seconds: float | None
    messages: int
    steps: int
    message_share: float | None  # messages for each step

    @classmethod
    def of(cls, episodes: Sequence[Facts]) -> "Effort":
        done = [each for each in episodes if each.finished]
        total, paid = total_cost(e.cost for e in episodes), total_cost(e.cost for e in done)
        messages, steps = sum(e.messages for e in done), sum(e.steps for e in done)
        passed = tally(episodes).passed
        return cls(
            episodes=len(done),
            total_cost=total,
            mean_cost=paid / len(done) if done and paid is not None else None,
            cost_per_pass=total / passed if passed and total is not None else None,
            mean_steps=steps / len(done) if done else None,
            median_seconds=median(each.seconds for each in done) if done else None,
            messages=messages,
            steps=steps,
            message_share=messages / steps if steps else None,
        )


class Repeat(Record):
    run: str
    repeat: int
    counts: Tally
    rate: float | None


class Spread(Record):
    """How an arm's rate moves from one repeat, or one run, to the next."""

    repeats: list[Repeat]
    deviation: float  # the sample standard deviation of their rates
    repeated_pairs: int
    unsteady_pairs: int  # those that both passed and failed

    @classmethod
    def of(cls, episodes: Sequence[Facts]) -> "Spread | None":
        repeats = [
            Repeat(run=run, repeat=repeat, counts=(counts := tally(each)), rate=counts.rate)
            for (run, repeat), each in grouped(episodes, lambda e: (e.run, e.repeat)).items()
        ]
        rates = [each.rate for each in repeats if each.rate is not None]
        pairs = grouped((e for e in episodes if e.graded), lambda e: e.pair).values()
        repeated = [{each.standing for each in pair} for pair in pairs if len(pair) > 1]
        if not repeated:
            return None
        return cls(
            repeats=repeats,
            deviation=stdev(rates),
            repeated_pairs=len(repeated),
            unsteady_pairs=sum(len(outcomes) > 1 for outcomes in repeated),
        )


class GapCount(Record):
    gap: Gap
    by_detectors: int
    by_model: int


class Gaps(Record):
    counts: list[GapCount]
    models: list[str]  # that gave a label
    undiagnosed: int

    @classmethod
    def of(cls, labels: Iterable[tuple[Gap | None, str | None]]) -> "Gaps":
        """From each failed episode's gap and the source of that label."""
        labels = list(labels)
        found = Counter((gap, source == DETECTORS) for gap, source in labels)
        return cls(
            counts=[
                GapCount(gap=gap, by_detectors=found[gap, True], by_model=found[gap, False])
                for gap in get_args(Gap)
            ],
            models=sorted({source for _, source in labels if source} - {DETECTORS}),
            undiagnosed=found[None, False],
        )


class Arm(Record):
    """Episodes made alike: one setting, by the same agents and models, on the same channels."""

    name: str
    setting: str
    players: list[str]
    protocol: str | None
    rules: list[str]
    success: Rate
    left_out: Tally  # by --complete
    lost_at: dict[Criterion, int]
    effort: Effort
    spread: Spread | None
    gaps: Gaps | None


class Deficit(Record):
    solo: str
    team: str
    paired: Difference  # solo minus team
    curve: Curve


class Slice(Record):
    """One row of a breakdown. It holds the matched pairs, where the team has a solo baseline."""

    by: str
    group: str
    arm: str
    success: Rate
    paired: Difference | None


class Study(Record):
    format: int = FORMAT
    runs: list[str]
    complete: bool
    pairs: int
    tasks: int
    pairs_left_out: int
    warnings: list[str]
    arms: list[Arm]
    deficits: list[Deficit]
    breakdowns: list[Slice]


def study(runs: Sequence[RunDir], traits: Traits, *, only_complete: bool = False) -> Study:
    everything = read_runs(runs, traits)
    episodes = complete(everything) if only_complete else everything
    pairs = {each.pair for each in episodes}
    whole = arms_of(everything)
    arms = {name: [e for e in arm if e.pair in pairs] for name, arm in whole.items()}
    arms = {name: arm for name, arm in arms.items() if arm}
    matches = against_solo(arms)
    solos = [arm for arm in arms.values() if arm[0].setting == SOLO]
    difficulty = midpoints(solos)

    warnings, breakdowns = warnings_for(runs, episodes), list[Slice]()
    for name, arm in arms.items():
        if name in matches:
            breakdowns += _slices(name, arm, matches[name][1], difficulty)
        elif not any(name in solo for solo, _ in matches.values()):
            breakdowns += _slices(name, arm, None, {})
            if solos and arm[0].setting != SOLO:
                warnings.append(
                    f"{name} has no deficit: no solo episode of the same agent and model "
                    "is graded on any of its pairs."
                )
    return Study(
        runs=names_of(runs),
        complete=only_complete,
        pairs=len(pairs),
        tasks=len({pair[:2] for pair in pairs}),
        pairs_left_out=len({each.pair for each in everything} - pairs),
        warnings=warnings,
        arms=[
            _arm(name, arm, [each for each in whole[name] if each.pair not in pairs])
            for name, arm in arms.items()
        ],
        deficits=[
            Deficit(
                solo=solo, team=team, paired=Difference.of(match), curve=Curve.of(match, difficulty)
            )
            for team, (solo, match) in matches.items()
        ],
        breakdowns=breakdowns,
    )


def _arm(name: str, episodes: Sequence[Facts], left_out: Sequence[Facts]) -> Arm:
    first, lost = episodes[0], Counter(each.lost_at for each in episodes)
    labels = [(each.gap, each.gap_source) for each in episodes if each.standing == "fail"]
    return Arm(
        name=name,
        setting=first.setting,
        players=sorted(first.players),
        protocol=first.protocol,
        rules=sorted({each.rule for each in episodes if each.rule}),
        success=Rate.of(episodes),
        left_out=tally(left_out),
        lost_at={criterion: lost[criterion] for criterion in get_args(Criterion)},
        effort=Effort.of(episodes),
        spread=Spread.of(episodes),
        gaps=Gaps.of(labels) if any(gap for gap, _ in labels) else None,
    )


def _slices(
    name: str, arm: Sequence[Facts], match: Match | None, difficulty: Mapping[PairKey, float]
) -> Iterable[Slice]:
    def bucket(episode: Facts) -> str | None:
        middle = difficulty.get(episode.pair)
        return None if middle is None else f"{middle - 0.05:.1f} to {middle + 0.05:.1f}"

    keys: dict[str, Callable[[Facts], str | None]] = {
        "repository": lambda e: e.repo,
        "language": lambda e: e.language,
        "difficulty": bucket,
        "gold patches": lambda e: _GOLD[e.gold_conflict],
        "pairing": lambda e: " + ".join(e.players) if e.setting != SOLO else None,
    }
    for by, key in keys.items():
        groups = grouped(match.second if match else arm, key)
        if set(groups) == {None}:
            continue
        for group in sorted(groups, key=lambda group: (group is None, group or "")):
            part = Match.of(match.first, groups[group]) if match else None
            paired = None
            if part and part.scores:
                paired = Difference.of(Match.of(part.first, part.second))
            success = Rate.of(groups[group])
            yield Slice(by=by, group=group or "unknown", arm=name, success=success, paired=paired)
