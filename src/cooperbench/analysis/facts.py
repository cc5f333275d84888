"""One flat record for each episode. Every figure in a report is computed from these."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cooperbench.analysis.diagnosis.findings import Diagnosis, Gap
from cooperbench.analysis.traits import Traits
from cooperbench.errors import InputError
from cooperbench.records.config import RunConfig
from cooperbench.records.results import SOLO, EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.records.summary import Row, Standing, row_of
from cooperbench.records.verdicts import Criterion, Evaluation

PairKey = tuple[str, int, tuple[int, ...]]
ErrorKind = Literal["never_started", "cut_short", "unfinished", "fault", "grading"]

# An overflowing history is the agent's own doing, whatever status the reference tool gave it.
_CONTEXT_OVERFLOW = re.compile(r"context.?(window|length)|prompt is too long", re.IGNORECASE)


@dataclass(frozen=True)
class Facts:
    run: str
    setting: str
    repo: str
    task_id: int
    features: tuple[int, ...]
    repeat: int
    players: tuple[str, ...]  # each seat's agent and model, in seat order
    protocol: str | None
    messaging: bool
    git: bool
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
    gap: Gap | None
    gap_source: str | None
    path: str
    arm: str  # its folder's name at first. `arms_of` gives it the name that a report uses
    own_tests: bool | None  # each patch passed its own tests alone. None: not measured
    clean_merge: bool | None  # a plain merge needed no remedy
    one_patch: bool  # a pass for which the rule tested one seat's patch alone
    error_kind: ErrorKind | None  # also where --as-logged lets the verdict stand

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
    experiment = config.experiments.get(episode.setting)
    seats = [result.seats[s] for s in episode.seats if s in result.seats] if result else []
    usual = result or config
    players = [
        player(seat.agent, seat.model) if seat.agent else player(usual.agent_framework, usual.model)
        for seat in seats
    ]
    if experiment and len(players) < len(episode.seats):
        planned = experiment.players(len(episode.seats), episode.repeat)
        players = [player(each.agent, each.model) for each in planned]
    return Facts(
        run=run,
        setting=episode.setting,
        repo=episode.repo,
        task_id=episode.task_id,
        features=episode.features,
        repeat=episode.repeat,
        players=tuple(players) if len(players) == len(episode.seats) else (),
        protocol=made.protocol if team and (made := result or experiment) else None,
        messaging=team and (experiment.messaging if experiment else True),
        git=team and (experiment.git if experiment else bool(result and result.git)),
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
        gap=diagnosis.gap if diagnosis else None,
        gap_source=diagnosis.source if diagnosis else None,
        path=str(episode.path),
        arm=episode.setting,
        own_tests=_own_tests(graded) if graded and team else None,
        clean_merge=merge.status in ("clean", "identical") if graded and merge else None,
        one_patch=row.standing == "pass" and merge is not None and merge.strategy == "solo-agent1",
        error_kind=broken[0] if broken else _error_kind(row, result),
    )


def seat_error(result: EpisodeResult) -> tuple[ErrorKind, str] | None:
    """The kind and the reason, if an episode of the reference tool was not a fair attempt.

    That tool grades whatever a seat in error left. Our own logs name each seat's ending.
    """
    in_error = {
        name: seat
        for name, seat in result.seats.items()
        if seat.status == "Error"
        and seat.ending is None
        and not _CONTEXT_OVERFLOW.search(seat.error or "")
    }
    # A call that the provider refused is logged as one step, at no cost.
    idle = [name for name, seat in in_error.items() if not seat.cost and seat.steps <= 1]
    if not in_error:
        return None
    name = (idle or list(in_error))[0]
    detail = f": {in_error[name].error}" if in_error[name].error else "."
    if idle:
        return "never_started", f"{name} never started{detail}"
    return "cut_short", f"{name} was ended by an error of its provider or engine{detail}"


def _error_kind(row: Row, result: EpisodeResult | None) -> ErrorKind | None:
    if row.standing != "error":
        return None
    if result is None:
        return "unfinished"
    return "fault" if result.fault else "grading"


def _own_tests(verdict: Evaluation) -> bool | None:
    if verdict.criteria.own_tests is not None:
        return verdict.criteria.own_tests
    return all(each.passed for each in verdict.own) if verdict.own else None


def player(agent: str | None, model: str | None) -> str:
    return "/".join(filter(None, (agent, model))) or "unknown"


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


def read_runs(runs: Sequence[RunDir], traits: Traits, *, as_logged: bool = False) -> list[Facts]:
    found: list[Facts] = []
    for run, name in zip(runs, names_of(runs), strict=True):
        config = run.config() or RunConfig()
        episodes = [
            facts_of(episode, name, config, traits, as_logged=as_logged)
            for episode in run.episodes()
        ]
        if not episodes:
            raise InputError(f"The run in {run.path} has no episodes yet.")
        found += _with_players(episodes, config)
    return found


def names_of(runs: Sequence[RunDir]) -> list[str]:
    """Each run's name, or its path where two share a name."""
    for path, count in Counter(run.path.resolve() for run in runs).items():
        if count > 1:
            raise InputError(f"The run in {path} is named twice.")
    names = Counter(run.name for run in runs)
    return [run.name if names[run.name] == 1 else str(run.path) for run in runs]


def _with_players(episodes: Sequence[Facts], config: RunConfig) -> Iterable[Facts]:
    """In the reference's logs, a broken episode names no players. It gets the run's usual ones."""
    usual: dict[tuple[str, int], tuple[str, ...]] = {}
    known = Counter((each.setting, len(each.features), each.players) for each in episodes)
    for (setting, size, players), _ in known.most_common():
        if players:
            usual.setdefault((setting, size), players)
    for each in episodes:
        if each.players:
            yield each
            continue
        seats = 1 if each.setting == SOLO else len(each.features)
        configured = (player(config.agent_framework, config.model),) * seats
        yield replace(each, players=usual.get((each.setting, len(each.features)), configured))
