"""Every figure of a report, as one record. `report --format json` prints it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from cooperbench.analysis import power
from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.arms import arms_of, find_arm
from cooperbench.analysis.baselines import Baselines
from cooperbench.analysis.breakdowns import Slice, difficulty_slices, slices_of
from cooperbench.analysis.caveats import about_rules, warnings_for
from cooperbench.analysis.contrasts import ArmContrast, contrasts_of, name_of
from cooperbench.analysis.decomposition import Part, parts_of
from cooperbench.analysis.difficulty import Curve, by_difficulty, midpoints
from cooperbench.analysis.estimates import Difference
from cooperbench.analysis.facts import names_of
from cooperbench.analysis.leaderboard import Leaderboard, leaderboards_of
from cooperbench.analysis.matching import Arms, Match, complete_pairs
from cooperbench.analysis.scope import Scope
from cooperbench.analysis.swaps import partner_contrasts
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.rundir import RunDir
from cooperbench.spec.reports import EndpointName


class Deficit(Record):
    solo: str
    team: str
    paired: Difference  # solo minus team
    curve: Curve
    parts: list[Part] = []  # they sum to the deficit. There are none without own-test results
    detectable: float | None = None  # the deficit that these pairs would show 80% of the time


class Detectable(Record):
    """The smallest difference in passes that each comparison would show 80% of the time."""

    difference: float  # for the least precise comparison, and so for them all
    least: float  # for the most precise one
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
    swaps: list[ArmContrast] = []  # own minus swapped partners
    detectable: Detectable | None = None  # None: one task shows no difference, however large


def study(
    runs: Sequence[RunDir],
    traits: Traits | None,
    scope: Scope | None = None,
    *,
    against: str | None = None,
    endpoints: Sequence[EndpointName] = (),
) -> Study:
    scope = scope or Scope()
    whole = arms_of(scope.read(runs, traits))
    everything = [each for arm in whole.values() for each in arm]
    all_pairs = {each.pair for each in everything}
    played = [each for each in everything if each.source is None]
    pairs = complete_pairs(played or everything) if scope.complete else all_pairs
    arms = {name: [each for each in arm if each.pair in pairs] for name, arm in whole.items()}
    arms = {name: arm for name, arm in arms.items() if arm}

    baselines = Baselines.of(arms)
    deficits, breakdowns = _deficits_and_breakdowns(arms, baselines.matches)
    against = None if against is None else find_arm(arms, against)
    contrasts = _contrasts(arms, list(baselines.matches.values()), against, endpoints)
    leaderboards = leaderboards_of(arms)
    swaps = partner_contrasts(arms)
    ranked = [contrast for board in leaderboards for contrast in board.contrasts]
    warnings = [*warnings_for(runs, list(arms.values())), *baselines.warnings]
    if against is not None:
        warnings += about_rules(list(arms.values()))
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
        swaps=swaps,
        detectable=_detectable(arms, deficits, [*contrasts, *ranked, *swaps]),
    )


def _deficits_and_breakdowns(
    arms: Arms, matches: Mapping[str, Match]
) -> tuple[list[Deficit], list[Slice]]:
    played = {name: arm for name, arm in arms.items() if arm[0].source is None}
    difficulty = midpoints([each for arm in played.values() for each in arm if each.is_solo])
    in_baselines = {each.arm for match in matches.values() for each in match.first}
    deficits, breakdowns = list[Deficit](), list[Slice]()
    for name, arm in played.items():
        if match := matches.get(name):
            buckets, paired = by_difficulty(match, difficulty), Difference.of(match)
            deficits.append(
                Deficit(
                    solo=name_of(match.first),
                    team=name,
                    paired=paired,
                    curve=Curve.of(buckets),
                    parts=parts_of(match),
                    detectable=paired.detectable(),
                )
            )
            breakdowns += [*slices_of(match.second, match.first), *difficulty_slices(buckets)]
        elif name not in in_baselines and any(each.graded for each in arm):
            breakdowns += slices_of(arm)
    return deficits, breakdowns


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
        return Detectable(difference=max(observed), least=min(observed), basis="observed")
    graded = max(([each for each in arm if each.graded] for arm in arms.values()), key=len)
    pairs = {each.pair for each in graded}
    repeats = round(len(graded) / len(pairs)) if pairs else 1
    precision = power.ASSUMED.precision(power.task_sizes(pairs), repeats)
    if precision is None:
        return None
    size = precision.detectable()
    return Detectable(difference=size, least=size, basis="assumed")
