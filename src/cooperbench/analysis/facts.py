"""One flat record for each episode. Every figure in a report is computed from these."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cooperbench.analysis.diagnosis.findings import CauseKind, Diagnosis, Gap
from cooperbench.analysis.reference_logs import logged_conditions, seat_error, series_of
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.records.bundle import BundledRun
from cooperbench.records.config import RunConfig, Source
from cooperbench.records.identity import Identity, conditions_of
from cooperbench.records.results import SOLO, EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.summary import Row, Standing, row_of
from cooperbench.records.verdicts import Criterion, Evaluation, Suspicion

PairKey = tuple[str, int, tuple[int, ...]]
ErrorKind = Literal["never_started", "cut_short", "unfinished", "fault", "grading"]


@dataclass(frozen=True)
class Facts:
    run: str
    setting: str
    repo: str
    task_id: int
    features: tuple[int, ...]
    repeat: int
    players: tuple[str, ...]  # each seat's agent and model, in seat order
    protocol: str | None  # these three are None where the log does not record them
    messaging: bool | None
    git: bool | None
    isolated: bool
    standing: Standing
    finished: bool
    rule: str | None
    why: str | None
    lost_at: Criterion | None
    merge: str | None
    merge_strategy: str | None
    endings: tuple[str, ...]
    cost: float | None
    steps: int
    seconds: float
    messages: int
    input_tokens: int
    output_tokens: int
    language: str | None
    gold_conflict: bool | None
    cause: CauseKind | None
    gap: Gap | None
    gap_source: str | None
    path: str
    arm: str  # its folder's name at first. `arms_of` gives it the name that a report uses
    own_tests: bool | None  # each patch passed its own tests alone. None: not measured
    delegated: bool  # some feature was no seat's own, so that criterion does not apply
    clean_merge: bool | None  # a plain merge needed no remedy
    one_patch: bool  # a pass for which the rule tested one seat's patch alone
    error_kind: ErrorKind | None  # also where --as-logged lets the verdict stand
    suspect: bool | None  # its code could pass tests without doing the work. None: not looked for
    why_suspect: str | None
    resumed: int | None  # how many times it was carried on from its journal. None: not recorded
    restarted: bool | None  # an earlier attempt could not be, and was set aside
    # Checksums of the task's files as the seats were given them, and as they graded the patches.
    played_checksum: str | None
    graded_checksum: str | None
    conditions: Identity
    source: Source | None  # set if it was made from other episodes, and so is no benchmark score
    given_name: str | None  # of its arm: by a study file, by --arm, or as a fork or a swap
    series: str | None  # where the log records few conditions: its run's name without the number
    arm_number: int  # its arm's place in the study file
    folder: tuple[str, str]  # its run, and its arm's folder there
    pooled_by_request: bool = False  # by --arm

    def with_conditions(self, conditions: Identity) -> "Facts":
        """The same episode, now that more of its conditions are known."""
        if conditions == self.conditions:
            return self
        players = _logged_players(conditions, len(self.players)) if self.series else self.players
        return replace(self, conditions=conditions, players=players)

    @property
    def pair(self) -> PairKey:
        return self.repo, self.task_id, self.features

    @property
    def is_solo(self) -> bool:
        return self.setting == SOLO

    @property
    def graded(self) -> bool:
        return self.standing in ("pass", "fail")


def pair_label(pair: PairKey) -> str:
    return f"{pair[0]}/{pair[1]}/{','.join(map(str, pair[2]))}"


def changed_tasks(episodes: Iterable[Facts]) -> set[tuple[str, int]]:
    """The tasks whose descriptions or tests are known to differ between any of these episodes."""
    versions = {
        (each.repo, each.task_id, stage, checksum)
        for each in episodes
        for stage, checksum in (("played", each.played_checksum), ("graded", each.graded_checksum))
        if checksum
    }
    counts = Counter(version[:3] for version in versions)
    return {(repo, task_id) for (repo, task_id, _), count in counts.items() if count > 1}


class _ReadOnce(EpisodeDir):
    """`row_of` and `facts_of` want the same two files, and parsing them is most of the work."""

    @functools.cached_property
    def _result(self) -> EpisodeResult | None:
        return super().result()

    @functools.cached_property
    def _evaluation(self) -> Evaluation | None:
        return super().evaluation()

    def result(self) -> EpisodeResult | None:
        return self._result

    def evaluation(self) -> Evaluation | None:
        return self._evaluation


def facts_of(
    episode: EpisodeDir, run: str, config: RunConfig, traits: Traits, *, as_logged: bool = False
) -> Facts:
    """`as_logged` lets a verdict of the reference tool stand although a seat was in error."""
    episode = _ReadOnce(**vars(episode))
    row, result = row_of(episode), episode.result()
    broken = seat_error(result) if result else None
    if broken and not as_logged:
        row = replace(row, standing="error", why=broken[1], finished=False)
    verdict = episode.evaluation() if row.finished else None
    graded = verdict if row.standing in ("pass", "fail") else None
    merge = verdict.merge if verdict else None
    failed = verdict if row.standing == "fail" else None
    team = episode.setting != SOLO
    diagnosis = Diagnosis.saved(episode, failed) if failed and team else None
    seats = [result.seats[s] for s in episode.seats if s in result.seats] if result else []
    conditions = conditions_of(episode, config, result, episode.evaluation() if result else None)
    experiment = (result and result.experiment) or config.experiments.get(episode.arm)
    if experiment is None:
        conditions |= logged_conditions(config, result, team)
        players = _logged_players(conditions, len(episode.seats))
    else:
        planned = experiment.players(len(episode.seats), episode.repeat)
        players = tuple(player(each.agent, each.model) for each in planned)
    source = (result and result.source) or config.source
    is_study_arm = config.study and episode.arm in config.experiments
    recorded = result.model_fields_set if result else set()
    played_checksum = config.task_checksums.get(f"{episode.repo}/{episode.task_id}")
    if result and result.provenance:
        played_checksum = result.provenance.task_checksum
    is_scanned = verdict and "suspect" in verdict.model_fields_set
    return Facts(
        run=run,
        setting=episode.setting,
        repo=episode.repo,
        task_id=episode.task_id,
        features=episode.features,
        repeat=episode.repeat,
        players=players,
        protocol=conditions.get("protocol"),
        messaging=team and (experiment.messaging if experiment else None),
        git=team and conditions.get("git"),
        isolated=result.isolated if result else True,
        standing=row.standing,
        finished=row.finished,
        rule=row.rule,
        why=row.why or (why_failed(failed) if failed else None),
        lost_at=lost_at(failed) if failed else None,
        merge=merge.status if merge else None,
        merge_strategy=merge.strategy if merge else None,
        endings=tuple(seat.ending or seat.status for seat in seats),
        cost=row.cost,
        steps=result.total_steps if result else 0,
        seconds=row.seconds,
        messages=result.messages_sent if result else 0,
        input_tokens=sum(each.input_tokens for each in seats),
        output_tokens=sum(each.output_tokens for each in seats),
        language=traits.language(episode.repo, episode.task_id),
        gold_conflict=traits.gold_conflict(episode.repo, episode.task_id, episode.features),
        cause=diagnosis.cause.kind if diagnosis and diagnosis.cause else None,
        gap=diagnosis.gap if diagnosis else None,
        gap_source=diagnosis.source if diagnosis else None,
        path=str(episode.path),
        arm=episode.arm,
        own_tests=_own_tests(graded) if graded and team else None,
        delegated=bool(verdict and verdict.delegated),
        clean_merge=merge.status in ("clean", "identical") if graded and merge else None,
        one_patch=row.standing == "pass" and merge is not None and merge.strategy == "solo-agent1",
        error_kind=broken[0] if broken else _error_kind(row, result),
        suspect=bool(verdict.suspect) if verdict and is_scanned else None,
        why_suspect=why_suspect(verdict.suspect) if verdict else None,
        resumed=result.resumed if result and "resumed" in recorded else None,
        restarted=bool(result.restarted) if result and "restarted" in recorded else None,
        played_checksum=played_checksum,
        graded_checksum=verdict.provenance.task_checksum
        if verdict and verdict.provenance
        else None,
        folder=(run, episode.arm),
        conditions=conditions,
        source=source,
        given_name=_given_name(episode, run, config, source),
        series=None if experiment else series_of(Path(run).name),
        arm_number=list(config.experiments).index(episode.arm) if is_study_arm else 0,
    )


def _logged_players(conditions: Identity, seats: int) -> tuple[str, ...]:
    return (player(conditions.get("agent"), conditions.get("model")),) * seats


def has_own_partners(source: Source) -> bool:
    """Whether all the patches of a swap's episode come from one episode."""
    return len(set(source.seats.values())) == 1


def _given_name(
    episode: EpisodeDir, run: str, config: RunConfig, source: Source | None
) -> str | None:
    if source and source.kind == "swap":
        return f"{episode.arm}, {'own' if has_own_partners(source) else 'swapped'} partners"
    if source:
        return f"fork {run}"
    return episode.arm if config.study else None


def _error_kind(row: Row, result: EpisodeResult | None) -> ErrorKind | None:
    if row.standing != "error":
        return None
    if result is None:
        return "unfinished"
    if any(seat.ending == "refused" for seat in result.seats.values()):
        return "cut_short"
    return "fault" if result.fault else "grading"


def _own_tests(verdict: Evaluation) -> bool | None:
    if verdict.criteria.own_tests is not None:
        return verdict.criteria.own_tests
    return all(each.passed for each in verdict.own) if verdict.own else None


def player(agent: str | None, model: str | None) -> str:
    return "/".join(filter(None, (agent, model))) or "unknown"


def why_suspect(suspicions: Iterable[Suspicion]) -> str | None:
    places = (f"{each.seat}'s {each.path}:{each.line}: {each.why}" for each in suspicions)
    return "; ".join(places) or None


def lost_at(verdict: Evaluation) -> Criterion:
    """The first criterion that a failed episode missed. The reference's files do not name it."""
    if verdict.failure:
        return verdict.failure.criterion
    if not all(each.passed for each in verdict.own):
        return "own_tests"
    if verdict.merge and verdict.merge.status in ("conflicts", "missing_input"):
        return "merge"
    return "merged_tests"


def why_failed(verdict: Evaluation) -> str:
    if verdict.failure:
        return verdict.failure.why
    criterion = lost_at(verdict)
    if criterion == "merge":
        conflicts = verdict.merge and verdict.merge.status == "conflicts"
        return "The patches conflict." if conflicts else "A patch does not apply."
    own = criterion == "own_tests"
    results = zip(verdict.features, verdict.own if own else verdict.merged, strict=False)
    failing = [str(feature) for feature, result in results if not result.passed]
    noun = "feature" if len(failing) == 1 else "features"
    which = f" of {noun} {' and '.join(failing)}" if failing else ""
    when = " even before the merge" if own else ""
    return f"The tests{which} fail{when}."


def read_runs(
    runs: Sequence[RunDir],
    traits: Traits | None,
    *,
    as_logged: bool = False,
    datasets: Mapping[Path, Path] = {},
) -> list[Facts]:
    traits_of = functools.cache(Traits)
    found: list[Facts] = []
    for run, name in zip(runs, names_of(runs), strict=True):
        config = run.config() or RunConfig()
        episodes = [
            facts_of(
                episode,
                name,
                config,
                traits or traits_of(datasets.get(run.path)),
                as_logged=as_logged,
            )
            for episode in run.episodes()
        ]
        if not episodes:
            raise InputError(f"The run in {run.path} has no episodes yet.")
        found += episodes
    return found


def names_of(runs: Sequence[RunDir]) -> list[str]:
    """Each run's name, or its path where two share a name."""
    for path, count in Counter(run.path.resolve() for run in runs).items():
        if count > 1:
            raise InputError(f"The run in {path} is named twice.")
    names = Counter(run.name for run in runs)
    return [run.name if names[run.name] == 1 else _full_name(run) for run in runs]


def _full_name(run: RunDir) -> str:
    return str(run.archive / run.name if isinstance(run, BundledRun) else run.path)
