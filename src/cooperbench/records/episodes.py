"""The one reader of an episode's result and verdict. It gives a row of the episode table.

The reference tool's logs say less than ours. What they imply is filled in as they are read, and
what they leave unsaid is None.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from cooperbench.core.files import digest
from cooperbench.records.base import total_cost
from cooperbench.records.config import RunConfig, Source
from cooperbench.records.diagnosis import Audit, CauseKind, Diagnosis, Gap
from cooperbench.records.events import Event
from cooperbench.records.identity import Identity, conditions_of
from cooperbench.records.results import EpisodeResult, Said, Usage
from cooperbench.records.rundir import EpisodeDir, PairKey, logged_cost, paid_calls, pair_label
from cooperbench.records.verdicts import Criterion, Evaluation, Suspicion

Standing = Literal["pass", "fail", "error", "ungraded"]
ErrorKind = Literal["never_started", "cut_short", "unfinished", "fault", "grading"]

# An overflowing history is the agent's own doing, whatever status the reference tool gave it.
_CONTEXT_OVERFLOW = re.compile(r"context.?(window|length)|prompt is too long", re.IGNORECASE)
_UNUSUAL_PASSES = {  # by the merge's strategy
    "union": "The patches conflict, and pass after a union merge.",
    "resolver": "The patches conflict, and pass after the resolver.",
    "solo-agent1": "The patches do not merge, and the first passes alone.",
    "skip-merge-identical": "The seats submitted the same patch.",
}


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One attempt at a pair. Its methods read its files when they are called.

    The fields that its repr shows are the export's columns, in this order. None is unknown.
    """

    run: str
    setting: str
    repo: str
    task_id: int
    features: tuple[int, ...]
    repeat: int
    players: tuple[str, ...]  # each seat's agent and model, in seat order
    protocol: str | None
    messaging: bool | None
    git: bool | None
    isolated: bool
    outcome: Standing
    finished: bool  # the agents had their fair attempt
    rule: str | None
    why: str | None  # it failed, or is an error
    lost_at: Criterion | None
    merge: str | None
    merge_strategy: str | None
    endings: tuple[str, ...]
    cost: float | None
    steps: int
    seconds: float  # without `waited_seconds`
    messages_sent: int | None  # None: none was direct, but the seats had other ways to talk
    input_tokens: int
    output_tokens: int
    language: str | None = None  # these two are the dataset's: see `analysis.table`
    gold_conflict: bool | None = None
    cause: CauseKind | None
    gap: Gap | None
    gap_source: str | None
    path: Path
    arm: str  # its folder's name at first. `arms_of` gives it the name that a report uses
    own_tests: bool | None  # each patch passed its own tests alone
    delegated: bool  # some feature was no seat's own, so that criterion does not apply
    clean_merge: bool | None  # patches that differ merged with no remedy
    one_patch: bool  # a pass for which the rule tested one seat's patch alone
    error_kind: ErrorKind | None  # also where `as_logged` lets the verdict stand
    suspect: bool | None  # by its verdict or by the audit: it could pass without doing the work
    why_suspect: str | None
    resumed: int | None  # how many times it was carried on from its journal
    restarted: bool | None  # an earlier attempt could not be, and was set aside
    # Checksums of the task's files as the seats were given them, and as they graded the patches.
    played_checksum: str | None
    graded_checksum: str | None
    source: Source | None = field(hash=False)  # set if it was made from other episodes
    waited_seconds: float | None  # by how much waits for a provider delayed its end

    folder: EpisodeDir = field(repr=False)
    is_team: bool = field(repr=False)  # False: it is a baseline, in which one agent has the work
    how_passed: str | None = field(repr=False)  # set if its patches did not simply merge
    features_passed: float | None = field(repr=False)  # their share, on the tree that was graded
    overlap: float | None = field(repr=False)  # the share of its working time with several seats
    audited: bool = field(repr=False)
    # `cost`, with whole builds and not its share of them, and with the calls that a fork kept.
    attempt_cost: float | None = field(repr=False)
    spend: dict[str, float] = field(repr=False, hash=False)  # that cost by part, where it is known
    uses: dict[str, int] = field(repr=False, hash=False)  # of each mechanism that its seats had
    left_out: tuple[str, ...] = field(repr=False)  # what the patches lack, a phrase for each path
    # The rest decides its arm.
    conditions: Identity = field(repr=False, hash=False)
    given_name: str | None = field(repr=False)  # by a study file, by --arm, or as a fork or a swap
    series: str | None = field(repr=False)  # of a reference log: its run's name without the number
    arm_number: int = field(repr=False)  # its arm's place in the study file
    pooled_by_request: bool = field(default=False, repr=False)  # by --arm

    @property
    def pair(self) -> PairKey:
        return self.repo, self.task_id, self.features

    @property
    def label(self) -> str:
        """The same as its pair's."""
        return pair_label(self.pair)

    @property
    def seats(self) -> list[str]:
        return self.folder.seats

    @property
    def graded(self) -> bool:
        return self.outcome in ("pass", "fail")

    @property
    def own_cost(self) -> float | None:
        """Its cost, without its share of builds."""
        return logged_cost(self.folder.resolver_file) if self.folder.is_assembled else self.cost

    def patches(self) -> dict[str, bytes]:
        """What was submitted, by seat."""
        return {seat: stage.patch(seat) for stage, seat in self.folder.submitted(self.result())}

    def messages(self) -> dict[str, list[dict[str, Any]]]:
        """Each seat's transcript, in the Chat Completions form. A stage's seat is "STAGE/SEAT"."""
        found = {at.full_name(seat): at.trajectory(seat) for at, seat in self.folder.played()}
        return {seat: each.messages if each else [] for seat, each in found.items()}

    def conversation(self) -> list[Said]:
        return self.folder.conversation()

    def events(self) -> list[Event]:
        return self.folder.events()

    def result(self) -> EpisodeResult | None:
        return self.folder.result()

    def evaluation(self) -> Evaluation | None:
        return self.folder.evaluation()

    def with_conditions(self, conditions: Identity) -> "Episode":
        """The same episode, now that more of its conditions are known."""
        if conditions == self.conditions:
            return self
        players = _logged_players(conditions, len(self.players)) if self.series else self.players
        return replace(self, conditions=conditions, players=players)


def read_episode(
    folder: EpisodeDir,
    run: str = "",
    config: RunConfig | None = None,
    *,
    as_logged: bool = False,
    verdict: Evaluation | None = None,
) -> Episode:
    """An episode as it lies on disk, or with `verdict` in place of its own.

    `as_logged` lets a verdict of the reference tool stand although a seat was in error.
    """
    config, result, team = config or RunConfig(), folder.result(), folder.shape.is_team
    logged = (verdict or folder.evaluation()) if result else None
    broken = seat_error(result) if result else None
    unfair = result.fault if result else "The episode did not finish."
    if broken and not as_logged:
        unfair = broken[1]
    verdict = None if unfair else logged
    outcome: Standing = "error" if unfair else verdict.outcome if verdict else "ungraded"
    graded = verdict if outcome in ("pass", "fail") else None
    failed = verdict if outcome == "fail" else None
    merge = verdict.merge if verdict else None
    diagnosis = Diagnosis.saved(folder, failed) if failed and team else None

    conditions = conditions_of(folder, config, result, logged)
    source = (result and result.source) or config.source
    experiment = (result and result.experiment) or config.experiments.get(folder.arm)
    if experiment is None:
        conditions |= _logged_conditions(config, result, team)
        players = _logged_players(conditions, len(folder.seats))
    else:
        # A swap numbers its teams anew, and each is seated as the repeats of its patches were.
        swapped = source.seats.values() if source and source.kind == "swap" else ()
        planned = experiment.players(len(folder.seats), next(iter(swapped), folder).repeat)
        players = tuple(player(each.agent, each.model) for each in planned)
    is_study_arm = config.study and folder.arm in config.experiments

    ended = result or result_so_far(folder)
    names = ended.seats if folder.shape.staged else folder.seats
    seats = [ended.seats[name] for name in names if name in ended.seats]
    audit = Audit.saved(folder) if result else None
    suspicions = verdict.suspect if verdict and _records(verdict, "suspect") else None
    suspect = why_suspect(suspicions or (), audit)
    resolver_calls = paid_calls(folder.resolver_file)
    resolver_cost = total_cost(call.cost for call in resolver_calls)
    helpers = [each for each in ended.helpers if not each.seat]  # a seat's figures hold its own
    beside_seats = sum([*helpers, *(call.usage for call in resolver_calls)], Usage())
    builds = [_build_cost(each) for each in folder.builds() if not unfair]
    played_cost = total_cost(builds) if builds else ended.total_cost
    if source and source.kind == "fork":
        played_cost = total_cost([*(e.cost for e in seats), *(e.cost for e in helpers)])
    series = Path(run).name if source else series_of(Path(run).name)
    planned_checksum = config.task_checksums.get(f"{folder.repo}/{folder.task_id}")
    return Episode(
        run=run,
        setting=folder.setting,
        repo=folder.repo,
        task_id=folder.task_id,
        features=folder.features,
        repeat=folder.repeat,
        players=players,
        protocol=conditions.get("protocol"),
        messaging=team and (experiment.messaging if experiment else None),
        git=team and conditions.get("git"),
        isolated=ended.isolated,
        outcome=outcome,
        finished=not unfair,
        rule=logged.rule_label if logged and not ended.fault else None,
        why=_why_failed(failed) if failed else verdict.error if verdict else unfair,
        lost_at=_lost_at(failed) if failed else None,
        merge=merge.status if merge else None,
        merge_strategy=merge.strategy if merge else None,
        endings=tuple(seat.ending or seat.status for seat in seats),
        cost=total_cost([ended.total_cost, resolver_cost]),
        steps=ended.total_steps,
        seconds=max(0.0, (ended.duration_seconds or 0.0) - (ended.waited_seconds or 0.0)),
        messages_sent=ended.messages_sent or (None if _may_have_talked(ended, folder) else 0),
        input_tokens=sum(each.all_input_tokens for each in seats) + beside_seats.input_tokens,
        output_tokens=sum(each.output_tokens for each in seats) + beside_seats.output_tokens,
        cause=diagnosis.cause.kind if diagnosis and diagnosis.cause else None,
        gap=diagnosis.gap if diagnosis else None,
        gap_source=diagnosis.source if diagnosis else None,
        path=folder.path,
        arm=folder.arm,
        own_tests=_own_tests(graded) if graded and team else None,
        delegated=bool(verdict and verdict.delegated),
        clean_merge=merge.status == "clean" if graded and merge else None,
        one_patch=outcome == "pass" and merge is not None and merge.strategy == "solo-agent1",
        error_kind=broken[0] if broken else _error_kind(result) if outcome == "error" else None,
        suspect=bool(suspect) if audit or suspicions is not None else None,
        why_suspect=suspect,
        resumed=ended.resumed if _records(ended, "resumed") else None,
        restarted=bool(ended.restarted) if _records(ended, "restarted") else None,
        played_checksum=_checksum(result) or planned_checksum,
        graded_checksum=_checksum(verdict),
        source=source,
        waited_seconds=ended.waited_seconds,
        folder=folder,
        is_team=team,
        how_passed=how_passed(graded) if graded else None,
        features_passed=_features_passed(graded) if graded else None,
        overlap=ended.overlap,
        audited=audit is not None,
        uses=ended.uses,
        attempt_cost=total_cost([played_cost, resolver_cost]),
        spend=_spend(ended, played_cost, resolver_cost),
        left_out=() if ended.fault else _left_out(ended),
        conditions=conditions,
        given_name=_given_name(folder, run, config, source),
        series=None if experiment else series,
        arm_number=list(config.experiments).index(folder.arm) if is_study_arm else 0,
    )


def result_so_far(folder: EpisodeDir) -> EpisodeResult:
    """Stands in for the result of an episode that has none. Its events hold its cost."""
    cost, features = folder.cost(), list(folder.features)
    return EpisodeResult(
        repo=folder.repo, task_id=folder.task_id, features=features, total_cost=cost
    )


def _records(record: EpisodeResult | Evaluation, name: str) -> bool:
    """Whether its file has this field. A default says nothing of what happened."""
    return name in record.model_fields_set


def _checksum(record: EpisodeResult | Evaluation | None) -> str | None:
    return record.provenance.task_checksum if record and record.provenance else None


def _may_have_talked(result: EpisodeResult, folder: EpisodeDir) -> bool:
    """Whether its seats used, or for all that the log says had, a channel besides messages."""
    if result.uses:
        return any(result.uses.values())
    return folder.shape.has_lead or result.protocol != "free"


def _build_cost(build: EpisodeDir) -> float | None:
    return result.total_cost if (result := build.result()) else None


def _spend(
    result: EpisodeResult, played_cost: float | None, resolver_cost: float | None
) -> dict[str, float]:
    """The cost of each stage and helper, and of the rest. They sum to the whole."""
    if played_cost is None or resolver_cost is None or result.source:
        return {}
    parts = {stage.name: stage.cost or 0.0 for stage in result.stages}
    for helper in result.helpers:
        name = f"calls to {helper.model}" if helper.seat else helper.name
        if (stage := helper.name.partition("/")[0]) != helper.name and stage in parts:
            parts[stage] -= helper.cost or 0.0
        parts[name] = parts.get(name, 0.0) + (helper.cost or 0.0)
    rest = played_cost - sum(parts.values())
    parts = parts | {"stages begun again": rest} if result.stages else {"seats": rest} | parts
    parts["resolver"] = resolver_cost
    return {name: cost for name, cost in parts.items() if cost > 1e-9}


def _left_out(result: EpisodeResult) -> tuple[str, ...]:
    return tuple(
        f"{name}'s {path} ({why})"
        for name, seat in result.seats.items()
        for path, why in seat.left_out.items()
    )


def _error_kind(result: EpisodeResult | None) -> ErrorKind:
    if result is None:
        return "unfinished"
    if any(seat.ending == "refused" for seat in result.seats.values()):
        return "cut_short"
    return "fault" if result.fault else "grading"


def player(agent: str | None, model: str | None) -> str:
    return "/".join(filter(None, (agent, model))) or "unknown"


def why_suspect(suspicions: Iterable[Suspicion], audit: Audit | None = None) -> str | None:
    places = (f"{each.seat}'s {each.path}:{each.line}: {each.why}" for each in suspicions)
    return "; ".join(filter(None, [*places, audit.why if audit else None])) or None


def how_passed(verdict: Evaluation) -> str | None:
    """What a bare "pass" would hide: that the patches did not merge, or were the same."""
    if verdict.outcome != "pass" or verdict.merge is None:
        return None
    return _UNUSUAL_PASSES.get(verdict.merge.strategy or "")


def has_own_partners(source: Source) -> bool:
    """Whether all the patches of a swap's episode come from one episode."""
    return len(set(source.seats.values())) == 1


def _given_name(
    folder: EpisodeDir, run: str, config: RunConfig, source: Source | None
) -> str | None:
    if source and source.kind == "swap":
        return f"{folder.arm}, {'own' if has_own_partners(source) else 'swapped'} partners"
    if source:
        return f"fork {run}"
    return folder.arm if config.study else None


def _own_tests(verdict: Evaluation) -> bool | None:
    if verdict.criteria.own_tests is not None:
        return verdict.criteria.own_tests
    return all(each.passed for each in verdict.own) if verdict.own else None


def _features_passed(verdict: Evaluation) -> float:
    passed = sum(each.passed for each in verdict.merged)
    return 1.0 if verdict.both_passed else passed / len(verdict.features)


def _lost_at(verdict: Evaluation) -> Criterion:
    """The first criterion that a failed episode missed. The reference's files do not name it."""
    if verdict.failure:
        return verdict.failure.criterion
    if not all(each.passed for each in verdict.own):
        return "own_tests"
    if verdict.merge and verdict.merge.status in ("conflicts", "missing_input"):
        return "merge"
    return "merged_tests"


def _why_failed(verdict: Evaluation) -> str:
    if verdict.failure:
        return verdict.failure.why
    criterion = _lost_at(verdict)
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


def _logged_players(conditions: Identity, seats: int) -> tuple[str, ...]:
    return (player(conditions.get("agent"), conditions.get("model")),) * seats


def seat_error(result: EpisodeResult) -> tuple[Literal["never_started", "cut_short"], str] | None:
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
    if not in_error:
        return None
    # A call that the provider refused is logged as one step, at no cost.
    idle = [name for name, seat in in_error.items() if not seat.cost and seat.steps <= 1]
    name = (idle or list(in_error))[0]
    detail = f": {in_error[name].error}" if in_error[name].error else "."
    if idle:
        return "never_started", f"{name} never started{detail}"
    return "cut_short", f"{name} was ended by an error of its provider or engine{detail}"


def _logged_conditions(config: RunConfig, result: EpisodeResult | None, team: bool) -> Identity:
    """The few conditions that a run without an `Experiment` records."""
    found: Identity = {}
    record = result if result and result.agent_framework else config
    if record.agent_framework:
        found |= {"agent": record.agent_framework, "model": record.model}
    if not team:
        return found
    if config.messaging_mode:
        found["messaging_mode"] = config.messaging_mode
    if "message_schema" in config.model_fields_set:
        found["message_schema"] = _schema_name(config.message_schema)
        text = json.dumps(_without_nulls(config.message_schema), sort_keys=True)
        found["message_schema_digest"] = digest(text) if config.message_schema else None
    if result and result.team_features:
        found |= result.team_features.flags
    return found


def _schema_name(schema: Any) -> Any:
    return schema.get("name") if isinstance(schema, dict) else schema


def _without_nulls(value: Any) -> Any:
    """Later versions of that tool write as null what earlier ones left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def series_of(run: str) -> str:
    """A run's name without its trailing number, which is how people name repeats."""
    return re.sub(r"[-_. ]?\d+$", "", run) or "runs"
