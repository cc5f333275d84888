"""An arm's identity: the conditions that can change a score, by their options' names.

This one identity decides whether a run may resume, which episodes are pooled, and which arms can
be compared. A condition that a log does not record is absent from it, and so is unknown.
"""

import functools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cooperbench.core.files import digest
from cooperbench.records.config import LATER_CONDITIONS, Experiment, Player, RunConfig
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.conditions import Conditions
from cooperbench.records.spec.groups import RuleConditions
from cooperbench.records.spec.run import RunSpec
from cooperbench.records.verdicts import Evaluation

Identity = dict[str, Any]

GRADING = frozenset(RuleConditions.model_fields)  # a verdict records these, and `eval` changes them
_LAYER: Identity = {"mcp": {}, "kit": {}}
TEAMS_ONLY = frozenset(
    {"setting", "design", "design_digest", "agents", "protocol_digest", "seat", "both_orders"}
    | set(_LAYER)
    | {name for name, option in RunSpec.options().items() if option.teams_only}
)
# A condition that came after these is no part of a fingerprint while it has its default, so that
# adding one leaves stored journals and earlier exports as they are.
_FIRST_CONDITIONS = GRADING | {
    *("git", "protocol", "message_budget", "message_delay", "hide_partners", "workload"),
    *("roles", "both_orders", "budget"),
}


def identity_of(experiment: Experiment, *, by_value: bool = True) -> Identity:
    """The conditions of an arm as it is planned. Secrets are as `fingerprinted` gives them."""
    stored = experiment.model_dump(mode="json", context={"by_value": by_value})
    limits, resources = experiment.limits, experiment.resources
    players = [_player(each, by_value) for each in experiment.seats or experiment.players(1)]
    mixed = any(each != players[0] for each in players)
    identity = {
        "setting": experiment.setting,
        **({"seat": players} if mixed else {"seat": [], **players[0]}),
        **{name: stored.get(name) for name in Conditions.model_fields},
        "both_orders": mixed and experiment.both_orders,
        "no_messaging": not experiment.messaging,
        # A flag can give an option only as text, and Python or YAML as a number.
        "protocol_option": {
            name: value if isinstance(value, list | dict) else str(value)
            for name, value in stored["protocol_options"].items()
        },
        **experiment.team_features.flags,
        "step_limit": limits.steps,
        "cost_limit": limits.cost,
        "time_limit": limits.seconds,
        "command_timeout": limits.command_seconds,
        "memory": resources.memory_mb,
        "processes": resources.processes,
        "disk": resources.disk_mb,
        **{name: stored.get(name) for name in ("sandbox_env", "env", "base_image", "as_of")},
        "protocol_digest": experiment.protocol_digest,
        **{name: stored.get(name, {}) for name in _LAYER},
        "agent_digests": _digests_of(players, experiment.agent_digests),
    }
    identity = without(identity, LATER_CONDITIONS - experiment.model_fields_set)
    if experiment.design_digest:
        identity["design_digest"] = experiment.design_digest
    if not experiment.shape.is_team:
        # A mixed team's members take the one seat in turn.
        return without(identity, TEAMS_ONLY - {"setting", "seat", "both_orders"})
    return identity


def conditions_of(
    episode: EpisodeDir,
    config: RunConfig,
    result: EpisodeResult | None,
    verdict: Evaluation | None,
) -> Identity:
    """The conditions under which one episode was played and graded.

    An episode without a verdict has no grading conditions: see `completed`.
    """
    experiment = config.experiments.get(episode.arm)
    if result and result.experiment and not result.fault:
        experiment = result.experiment
    if experiment and not episode.shape.is_team:
        (player,) = experiment.players(1, episode.repeat)
        experiment = experiment.model_copy(update={"seats": [player]})
    identity = identity_of(experiment) if experiment else {"setting": episode.setting}
    identity = without(identity, GRADING)
    identity |= {"workload": len(episode.features), "agents": len(episode.seats)}
    if verdict:
        identity |= {"rule": verdict.rule, "exact": verdict.exact, "resolver": verdict.resolver}
        if verdict.test_timeout:
            identity["test_timeout"] = verdict.test_timeout
    if not episode.shape.is_team:
        return without(identity, TEAMS_ONLY - {"setting"})
    return identity


def completed(identities: Sequence[Identity]) -> list[Identity]:
    """For the episodes of one arm of one run: what one lacks is taken from most of the others."""
    usual: Identity = {}
    for name in {name for each in identities for name in each}:
        values = Counter(json.dumps(each[name]) for each in identities if name in each)
        usual[name] = json.loads(values.most_common(1)[0][0])
    return [each | without(usual, each) for each in identities]


def members(identity: Identity) -> list[Identity]:
    """What a solo arm must share with each distinct member of an arm, to be its baseline."""
    shared = without(identity, TEAMS_ONLY)
    found = [shared | player for player in identity.get("seat") or [{}]]
    for each in found:
        if "agent_digests" in each:
            each["agent_digests"] = _digests_of([each], each["agent_digests"])
    return list({fingerprint(each): each for each in found}.values())


def fingerprint(identity: Identity) -> str:
    """Episodes are pooled if, and only if, this is the same for them."""
    defaults = _later_defaults()
    chosen = {k: v for k, v in identity.items() if k not in defaults or v != defaults[k]}
    return digest(json.dumps(chosen, sort_keys=True))


@functools.cache
def _later_defaults() -> Identity:
    return without(Conditions().model_dump(mode="json"), _FIRST_CONDITIONS) | _LAYER


def flattened(identity: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """One plain value for each dotted name, such as `model_options.temperature`."""
    flat: dict[str, Any] = {}
    for name, value in identity.items():
        if not prefix and name in ("seat", "roles"):
            value = {str(number): each for number, each in enumerate(value, 1)}
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{name}.")
        elif value is not None or not prefix:
            flat[f"{prefix}{name}"] = value
    return flat


def differences(first: Identity, second: Identity) -> dict[str, tuple[Any, Any]]:
    """Both values of each condition that is known on both sides and differs, by dotted name."""
    one, other = (
        flattened({name: each[name] for name in first if name in second})
        for each in (first, second)
    )
    return {
        name: (one.get(name), other.get(name))
        for name in one | other
        if one.get(name) != other.get(name)
    }


def without(identity: Identity, names: Iterable[str]) -> Identity:
    left_out = set(names)
    return {name: value for name, value in identity.items() if name not in left_out}


def _digests_of(players: Sequence[Identity], digests: Mapping[str, str]) -> dict[str, str]:
    return {each["agent"]: digests[each["agent"]] for each in players if each["agent"] in digests}


def _player(player: Player, by_value: bool) -> Identity:
    found = player.model_dump(mode="json", context={"by_value": by_value})
    found["agent_options"].pop("agent_config", None)  # a file's path; its checksum is beside it
    return found
