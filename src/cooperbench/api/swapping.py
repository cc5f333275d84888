"""`swap`: grade each seat's patch with its partner's from the other repeats. No model is called."""

import asyncio
import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.estimates import grouped
from cooperbench.analysis.table import names_of
from cooperbench.api import keywords
from cooperbench.api.calling import StrPath, blocking, spec_of
from cooperbench.api.grading import EvalSpec, grade_run
from cooperbench.api.reading import ArmOptions, runs_and_scope
from cooperbench.api.runs import Run
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.grading.submissions import read_submissions
from cooperbench.records.base import FORMAT, now
from cooperbench.records.config import Experiment, RunConfig, Source, SourceEpisode
from cooperbench.records.episodes import Episode
from cooperbench.records.locate import run_of, with_own_dataset
from cooperbench.records.rundir import EpisodeDir, PairKey, RunDir
from cooperbench.records.spec.groups import ClusterOptions, SuiteOptions
from cooperbench.records.spec.options import option
from cooperbench.report import console
from cooperbench.runner.assembly import assemble


class SwapSpec(ClusterOptions, SuiteOptions, ArmOptions):
    name: str = option(..., "the new run's folder under --log-dir", "-n")
    rule: str | None = option(
        None, "standard, strict, paper or reference (default: each arm's own)", group="test suites"
    )


async def aswap(*runs: StrPath, quiet: bool = False, **options: Unpack[keywords.Swap]) -> Run:
    """Grade each seat with its partner from the other repeats, as `cooperbench swap` does.

    The new run has each team's own patches too, so that one rule grades both kinds.
    """
    spec = spec_of(SwapSpec, options, runs=runs)
    run = RunDir.named(spec.log_dir, spec.name)
    spec = with_own_dataset(spec, runs_and_scope(spec)[0][0])
    arms = await asyncio.to_thread(_usable, spec, console.sayer(quiet))
    await asyncio.to_thread(_write, run, arms, spec.rule, spec.dataset_dir)
    with console.watching(quiet) as progress:
        return Run.of(await grade_run(run, spec.only(EvalSpec), progress))


swap = blocking(aswap)


def _usable(spec: SwapSpec, say: Callable[[str], None]) -> dict[str, list[list[Episode]]]:
    """For each arm, the repeats of each pair that has two or more to swap between."""
    runs, scope = runs_and_scope(spec)
    arms = {}
    for name, arm in arms_of(scope.read(runs)).items():
        selected = [each for each in arm if each.is_team]
        if not selected:
            continue
        _check(name, selected, say)
        played = [each for each in selected if each.outcome != "error"]
        whole = [each for each in played if _has_patches(each.folder)]
        # Only episodes that seat the same players, on the same task files, can trade patches.
        alike = grouped(whole, lambda e: (e.pair, e.players, e.played_checksum))
        repeats = [each for each in alike.values() if each[1:]]
        left_out = {
            "were errors": len(selected) - len(played),
            "have lost a patch": len(played) - len(whole),
            "have no other repeat": len(whole) - sum(map(len, repeats)),
        }
        for reason, count in left_out.items():
            if count:
                say(f"{name}: {count} of {len(selected)} episodes {reason}, and are left out.")
        if repeats:
            arms[name] = repeats
    if not arms:
        raise InputError(
            f"There is nothing to swap in {', '.join(names_of(runs))}. That takes a team with two "
            "repeats of one pair under the same conditions, and their patches."
        )
    return arms


def _check(name: str, arm: Sequence[Episode], say: Callable[[str], None]) -> None:
    if arm[0].source:
        raise InputError(f"{name} is made from other episodes. Swap those.")
    if not arm[0].folder.shape.is_plain:
        raise InputError(
            f"{name} has a design in which a patch may hold another seat's work. Only the teams "
            "of --setting can be given other partners."
        )
    # The reference's logs do not record shared git, but the names that it gives to runs do.
    if any(each.git or (each.git is None and _names_git(each.run)) for each in arm):
        raise InputError(
            f"The teams of {name} shared git, so a seat's patch may hold its partner's work, and "
            "stands on their common history. It cannot be given another partner."
        )
    if arm[0].git is None:
        say(f"{name}: its logs do not say whether git was shared. The swap holds only if not.")


def _names_git(run: str) -> bool:
    return "git" in re.split(r"[\W_]+", run.rpartition("/")[2].lower())


def _has_patches(episode: EpisodeDir) -> bool:
    try:
        read_submissions(episode, episode.result())
    except InputError:
        return False
    return True


def _combinations(repeats: Sequence[Episode]) -> list[tuple[Episode, ...]]:
    """Each team as it was, and then with each one seat taken from each other repeat."""
    seats = range(len(repeats[0].folder.seats))
    own = [(each,) * len(seats) for each in repeats]
    swapped = [
        tuple(guest if seat == visited else host for seat in seats)
        for host, guest in itertools.permutations(repeats, 2)
        for visited in seats
    ]
    return list(dict.fromkeys(own + swapped))


def _origin(episode: Episode) -> SourceEpisode:
    return SourceEpisode(run=episode.run, arm=episode.folder.arm, repeat=episode.repeat)


def _write(
    run: RunDir, arms: Mapping[str, list[list[Episode]]], rule: str | None, dataset: Path | None
) -> None:
    experiments: dict[str, Experiment] = {}
    bare_arms: dict[str, str] = {}
    bare_rule: str | None = None
    teams: dict[EpisodeDir, tuple[Episode, ...]] = {}
    for name, groups in arms.items():
        arm, first = re.sub(r"[^\w+-]+", "-", name).strip("-")[:100], groups[0][0]
        while arm in (*experiments, *bare_arms, "", "repeats", "attempts"):
            arm += "+"
        its_rule = rule or first.conditions.get("rule")
        config = run_of(first.folder).config()
        if experiment := config and config.experiments.get(first.folder.arm):
            changed = {"arm": arm, "rule": its_rule or experiment.rule, "resolver": None}
            experiments[arm] = experiment.model_copy(update=changed)
        else:
            bare_arms[arm], bare_rule = first.setting, its_rule
        repeats = Counter[PairKey]()
        for team in (team for group in groups for team in _combinations(group)):
            repeats[pair := team[0].pair] += 1
            path = run.episode(arm, *pair, repeats[pair]).path
            teams[replace(team[0].folder, path=path, repeat=repeats[pair], arm=arm)] = team

    origins = [f"{each.label} {list(map(_origin, team))}" for each, team in teams.items()]
    names = list(dict.fromkeys(seat.run for team in teams.values() for seat in team))
    source = Source(kind="swap", change={"runs": names, "digest": digest(*origins)})
    if run.path.exists() and (run.config() or RunConfig()).source != source and run.episodes():
        raise InputError(f"The run {run.name!r} holds other episodes. Choose another name with -n.")
    with run.locked():
        RunConfig(
            format=FORMAT,
            run_name=run.name,
            setting=next(iter(teams)).setting,
            total_tasks=len(teams),
            started_at=now(),
            rule=rule or bare_rule,
            dataset_dir=str(dataset.resolve()) if dataset else None,
            experiments=experiments,
            bare_arms=bare_arms,
            source=source,
        ).write(run.config_file)
        for folder, team in teams.items():
            seats = dict(zip(folder.seats, team, strict=True))
            assemble(
                folder,
                [(played.folder, seat) for seat, played in seats.items()],
                experiments.get(folder.arm),
                run.name,
                source=Source(kind="swap", seats={s: _origin(e) for s, e in seats.items()}),
            )
