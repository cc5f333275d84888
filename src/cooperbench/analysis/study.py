"""Every figure of a report, as one record. `report --format json` prints it."""

from collections.abc import Sequence
from typing import Literal

from cooperbench.analysis import power
from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.arms import against_solo, arms_of, find_arm, rivals
from cooperbench.analysis.breakdowns import Slice, difficulty_slices, slices_of
from cooperbench.analysis.conditions import warnings_for
from cooperbench.analysis.contrasts import ArmContrast, contrasts_of
from cooperbench.analysis.decomposition import Part, parts_of
from cooperbench.analysis.difficulty import Curve, by_difficulty, midpoints
from cooperbench.analysis.endpoints import EndpointName
from cooperbench.analysis.estimates import Difference
from cooperbench.analysis.facts import names_of
from cooperbench.analysis.leaderboard import Leaderboard
from cooperbench.analysis.matching import Arms, Match, complete_pairs
from cooperbench.analysis.scope import Scope
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.rundir import RunDir


class Deficit(Record):
    solo: str
    team: str
    paired: Difference  # solo minus team
    curve: Curve
    parts: list[Part] = []  # they sum to the deficit. There are none without own-test results
    detectable: float | None = None  # the deficit that these pairs would show 80% of the time


class Detectable(Record):
    """The smallest difference in passes that each comparison would show 80% of the time."""

    difference: float
    # "assumed": nothing in the report shows how differences vary, so `power.ASSUMED` stands in.
    basis: Literal["observed", "assumed"]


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
    as_logged: bool = False
    selection: str | None = None
    against: str | None = None
    contrasts: list[ArmContrast] = []
    leaderboards: list[Leaderboard] = []
    detectable: Detectable | None = None  # None: one task shows no difference, however large


def study(
    runs: Sequence[RunDir],
    traits: Traits,
    scope: Scope | None = None,
    *,
    against: str | None = None,
    endpoints: Sequence[EndpointName] = (),
) -> Study:
    scope = scope or Scope()
    whole = arms_of(scope.read(runs, traits))
    everything = [each for arm in whole.values() for each in arm]
    all_pairs = {each.pair for each in everything}
    pairs = complete_pairs(everything) if scope.complete else all_pairs
    arms = {name: [each for each in arm if each.pair in pairs] for name, arm in whole.items()}
    episodes = [each for arm in arms.values() for each in arm]

    matches = against_solo(arms)
    warnings = warnings_for(runs, episodes)
    difficulty = midpoints([each for each in episodes if each.is_solo])
    baselines = {each.arm for _, match in matches.values() for each in match.first}
    deficits, breakdowns = list[Deficit](), list[Slice]()
    for name, arm in arms.items():
        if name in matches:
            solo, match = matches[name]
            buckets, paired = by_difficulty(match, difficulty), Difference.of(match)
            deficits.append(
                Deficit(
                    solo=solo,
                    team=name,
                    paired=paired,
                    curve=Curve.of(buckets),
                    parts=parts_of(match),
                    detectable=paired.detectable(),
                )
            )
            breakdowns += [*slices_of(match.second, match.first), *difficulty_slices(buckets)]
        elif name not in baselines:
            breakdowns += slices_of(arm)
            if not arm[0].is_solo and any(each.is_solo for each in episodes):
                warnings.append(
                    f"{name} has no deficit: no solo episode of the same agent and model "
                    "is graded on any of its pairs."
                )

    against = None if against is None else find_arm(arms, against)
    contrasts = _contrasts(arms, [match for _, match in matches.values()], against, endpoints)
    boards = [Leaderboard.of(name, each) for name, each in rivals(arms).items()]
    leaderboards = [each for each in boards if each]
    ranked = [contrast for board in leaderboards for contrast in board.contrasts]
    return Study(
        runs=names_of(runs),
        complete=scope.complete,
        pairs=len(pairs),
        tasks=len({pair[:2] for pair in pairs}),
        pairs_left_out=len(all_pairs - pairs),
        warnings=warnings,
        arms=[
            Arm.of(arm, [each for each in whole[name] if each.pair not in pairs])
            for name, arm in arms.items()
        ],
        deficits=deficits,
        breakdowns=breakdowns,
        as_logged=scope.as_logged,
        selection=scope.selection,
        against=against,
        contrasts=contrasts,
        leaderboards=leaderboards,
        detectable=_detectable(arms, deficits, [*contrasts, *ranked]),
    )


def _contrasts(
    arms: Arms, deficits: Sequence[Match], against: str | None, endpoints: Sequence[EndpointName]
) -> list[ArmContrast]:
    """Every arm against the one named. With endpoints alone, each team against its baseline."""
    if against is not None:
        sides = [(arm, arms[against]) for name, arm in arms.items() if name != against]
        if not sides:
            raise InputError(f"There is no arm to set against {against}: it is the only one.")
        return contrasts_of(sides, endpoints or ["pass"])
    if endpoints and not deficits:
        raise InputError(f"No team has a solo baseline. Give --against one of: {', '.join(arms)}.")
    return contrasts_of([(match.second, match.first) for match in deficits], endpoints)


def _detectable(
    arms: Arms, deficits: Sequence[Deficit], contrasts: Sequence[ArmContrast]
) -> Detectable | None:
    sizes = [each.detectable for each in deficits]
    sizes += [each.detectable for each in contrasts if each.endpoint == "pass"]
    if observed := [size for size in sizes if size is not None]:
        return Detectable(difference=max(observed), basis="observed")
    graded = max(([each for each in arm if each.graded] for arm in arms.values()), key=len)
    pairs = {each.pair for each in graded}
    repeats = round(len(graded) / len(pairs)) if pairs else 1
    precision = power.ASSUMED.precision(power.task_sizes(pairs), repeats)
    return Detectable(difference=precision.detectable(), basis="assumed") if precision else None
