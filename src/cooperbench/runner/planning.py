"""From a study's spec to a plan: each arm's experiment and pairs, checked before any is run."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from cooperbench.agents.configfile import AgentConfig
from cooperbench.agents.models.access import usual_max_cost
from cooperbench.agents.registry import agent_digest
from cooperbench.collab import kit, protocols
from cooperbench.collab.mcp import script_digests
from cooperbench.core import plugins, redaction
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair, repo_slug
from cooperbench.grading.rules import rule_named
from cooperbench.records.config import Experiment, Limits, Resources, TeamFeatures
from cooperbench.records.identity import fingerprint, identity_of
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.conditions import JOINED, Conditions, short_name
from cooperbench.records.spec.options import OptionError, about, flag
from cooperbench.records.spec.run import RunSpec, StudySpec
from cooperbench.records.spec.settings import Shape
from cooperbench.runner.designs import Design, design_of
from cooperbench.runner.plan import SELECTION, ArmPlan, Plan
from cooperbench.runner.players import ChosenPlayer, players_of
from cooperbench.runner.selection import pairs_of, roles_of, workload_of

_USUAL_REDIS = "redis://localhost:6379"  # where the reference tool's agents expect it
_LAYER = ("mcp", "instructions", "skill", "hooks")
_NEED_A_SEAT = ("step_limit", "cost_limit", "roles")
_SHORT_NAMES = {
    "builtin": "msa_v2",
    "mini_swe_agent": "msa",
    "claude_code": "cc",
    "codex": "cx",
    "openhands_sdk": "oh",
}


def plan_study(study: StudySpec, new_plan: Callable[..., Plan] = Plan) -> Plan:
    """It needs no key. A run whose folder was made under other conditions is refused."""
    plugins.take_up_edits()
    shared, first_arm = study.shared, next(iter(study.arms))
    with study.about(first_arm), about("dataset_dir"):
        dataset = Dataset(shared.dataset_dir)
    players, experiments, pairs = {}, {}, {}
    for name, spec in study.arms.items():
        with study.about(name):
            players[name], config = players_of(spec)
            pairs[name] = pairs_of(spec, dataset, workload_of(spec))
            design = design_of(spec.design_name, spec.design_option)
            experiments[name] = _experiment(name, spec, design, players[name], config, pairs[name])
    given = [key for key in _LAYER for spec in study.arms.values() if getattr(spec, key)]
    if given and not any(each.mcp or each.kit for each in experiments.values()):
        with study.about(first_arm):
            raise OptionError(f"{flag(given[0])} is for teams, and this run has none.", given[0])
    with study.about(first_arm), about("name"):
        name = _generated_name(study, experiments) if shared.name is None else shared.name
        if not name.isascii() and sys.getfilesystemencoding() == "ascii":
            raise InputError(f"{name!a} cannot name a folder in this locale. Set PYTHONUTF8=1.")
        run = RunDir.named(shared.log_dir, name)

    earlier = None if study.from_file else run.config()
    arms = []
    for name, spec in study.arms.items():
        rule = spec.rule or experiments[name].shape.rule
        if not spec.rule and earlier and name in earlier.experiments:
            rule = earlier.rule_of(name, spec.design_name)
        with study.about(name), about("resolver" if spec.resolver else "rule"):
            rule_named(rule).check_resolver(spec.resolver)
        experiment = experiments[name].model_copy(update={"rule": rule})
        options = options_to_repeat(spec, run.name, rule, pairs[name], players[name])
        arms.append(ArmPlan(experiment, pairs[name], spec.repeats, options, players[name]))
    _check_distinct(study, arms)

    needs_redis = any(
        player.external and (each.messaging or each.shape.has_lead)
        for name, each in experiments.items()
        for player in players[name]
    )
    plan = new_plan(
        run,
        arms,
        is_study=study.from_file,
        concurrency=shared.concurrency,
        force=shared.force,
        max_cost=(usual_max_cost() if shared.max_cost is None else shared.max_cost) or None,
        redis_url=shared.redis or (_USUAL_REDIS if needs_redis else None),
    )
    plan.config()
    return plan


def _experiment(
    name: str,
    spec: RunSpec,
    design: Design,
    players: Sequence[ChosenPlayer],
    config: AgentConfig,
    pairs: Sequence[Pair],
) -> Experiment:
    shape, roles = design.shape, roles_of(spec)
    sizes = {len(pair.ids) for pair in pairs}
    limits, seats = _limits_of(spec, config, players), len(roles) or min(sizes)
    _check_teamwork(spec, shape, players)
    _check_protocol(spec, shape, seats)
    with about("design"):
        settled = {"step_limit": limits.steps, "cost_limit": limits.cost, "agents": seats}
        design.check(spec.model_copy(update=settled))
    if shape.builds_once and (roles or spec.seat):
        message = "In the independent setting, one kind of agent builds each feature alone."
        raise OptionError(message, "seat" if spec.seat else "setting")
    if shape.lone_seat or shape.builds_once:
        options = RunSpec.options()
        ignored = {key for key in options if options[key].teams_only} - {"rule", "resolver"}
        ignored -= set(_LAYER if shape.is_team and not shape.builds_once else ())
        defaults = {key: RunSpec.model_fields[key].default for key in ignored}
        spec, roles = spec.model_copy(update=defaults | {"no_messaging": True}), ()
    elif roles and any(player.external for player in players):
        raise _out_of_reach("workload")
    files = _kit_of(spec, players)
    chosen = protocols.split(spec.protocol, spec.protocol_option)
    parts_off = [part for part in TeamFeatures().model_dump() if getattr(spec, f"team_no_{part}")]
    agents = [each.player.agent for each in players]
    conditions: dict[str, Any] = {key: getattr(spec, key) for key in Conditions.model_fields}
    conditions["roles"] = roles
    conditions["design_option"] = design.options.model_dump(mode="json")
    conditions["workload"] = sizes.pop() if len(sizes) == 1 else None
    return Experiment(
        **conditions,
        **dict(players[0].player),
        arm=name,
        setting=spec.design_name,
        shape=shape,
        design_digest=design.digest(),
        messaging=not (spec.no_messaging or spec.hide_partners or shape.builds_once),
        protocol_options=protocols.joined(chosen)[1],
        team_features=TeamFeatures(
            **dict.fromkeys(parts_off if shape.has_lead or shape.staged else [], False)
        ),
        seats=[each.player for each in players] if spec.seat else [],
        limits=limits,
        resources=Resources(memory_mb=spec.memory, processes=spec.processes, disk_mb=spec.disk),
        sandbox_env=config.sandbox_env,
        env=spec.env or "published",
        base_image=spec.base_image,
        as_of=spec.as_of,
        agent_digests={agent: found for agent in agents if (found := agent_digest(agent))},
        protocol_digest=protocols.digest_of(chosen),
        mcp=spec.mcp,
        kit=kit.digests_of(files) | script_digests(spec.mcp),
        kit_files=files,
    )


def _limits_of(spec: RunSpec, config: AgentConfig, players: Sequence[ChosenPlayer]) -> Limits:
    limits = {
        "steps": spec.step_limit,
        "cost": spec.cost_limit,
        "seconds": spec.time_limit,
        "command_seconds": spec.command_timeout,
    }
    if all(player.external for player in players):
        limits |= {"steps": 0, "cost": 0}  # the harness never sees their calls
    return config.limits(limits)


def _kit_of(spec: RunSpec, players: Sequence[ChosenPlayer]) -> kit.Files:
    for option in (each for each in ("skill", "hooks") if getattr(spec, each)):
        for each in players:
            if option not in getattr(each.agent, "takes", ()):
                takers = "claude_code, codex" + ", openhands_sdk" * (option == "skill")
                message = f"{each.player.agent} cannot take {flag(option)}. These can: {takers}"
                raise OptionError(f"{message} and command.", option)
    return kit.read_kit(spec.instructions, spec.skill, spec.hooks)


def _check_teamwork(spec: RunSpec, shape: Shape, players: Sequence[ChosenPlayer]) -> None:
    if spec.both_orders and not spec.seat:
        message = "--both-orders reverses a mixed team. Give one with --seat."
        raise OptionError(message, "both_orders")
    if spec.no_messaging and (spec.message_budget or spec.message_delay):
        raise OptionError("--no-messaging leaves no messages to limit or delay.", "no_messaging")
    channels = spec.channels + ["setting"] * shape.has_lead + ["design"] * (not shape.is_plain)
    if spec.hide_partners and channels:
        message = f"--hide-partners cannot go with this {flag(channels[0])}, which would show them."
        raise OptionError(message, "hide_partners")
    if any(player.external for player in players):
        needs = [key for key in (*_NEED_A_SEAT, *_LAYER) if getattr(spec, key)]
        for option in needs + [each for each in channels if each != "setting"]:
            raise _out_of_reach(option)


def _check_protocol(spec: RunSpec, shape: Shape, seats: int) -> None:
    with about("protocol"):
        protocols.split(spec.protocol, {})
    ids = None if shape.lone_seat or shape.builds_once else shape.seats(seats)
    with about("protocol_option"):
        protocols.check(protocols.split(spec.protocol, spec.protocol_option), ids)


def _out_of_reach(option: str) -> OptionError:
    return OptionError(
        f"{flag(option)} cannot reach an agent that makes its own sandbox. "
        "Leave it out, or write the agent as a plug-in that acts in a seat (docs/agents.md).",
        option,
    )


def _check_distinct(study: StudySpec, arms: Sequence[ArmPlan]) -> None:
    names: dict[str, str] = {}
    for experiment in (arm.experiment for arm in arms):
        twin = names.setdefault(fingerprint(identity_of(experiment)), experiment.arm)
        if twin != experiment.arm:
            with study.about(experiment.arm):
                raise InputError(
                    f"The arms {twin} and {experiment.arm} have the same conditions, so they are "
                    "one arm. For more episodes of it, use repeats."
                )


def _generated_name(study: StudySpec, experiments: Mapping[str, Experiment]) -> str:
    """The name that the reference tool gives to a run that has none, with our additions."""
    spec, experiment = study.shared, list(experiments.values())[-1]
    players = experiment.seats or experiment.players(1)
    agents = [each.agent.rpartition(":")[2] for each in players]
    parts = ["both" if len(experiments) > 1 else experiment.arm]
    parts += [_SHORT_NAMES.get(agent, agent[:2].lower()) for agent in agents]
    if experiment.git:
        parts.append("git")
    for model in dict.fromkeys(each.model for each in players if each.model):
        parts.append(_slug(re.sub(r"-(preview|latest|turbo)$", "", model.rpartition("/")[2])))
    if experiment.protocol != "free":
        parts += (_slug(short_name(each)) for each in experiment.protocol.split(JOINED))
    parts += (key for key in _LAYER if getattr(spec, key))
    if (size := workload_of(spec) or len(spec.features or ())) > 2:
        parts.append(f"x{size}")
    if spec.pairs:
        parts.append(f"pairs-{digest(*sorted(set(spec.pairs)))[:8]}")
    if spec.subset:
        parts.append(spec.subset.rpartition("/")[2].removesuffix(".json"))
    parts += map(repo_slug, sorted(set(spec.repo or ())))
    parts += map(str, sorted(set(spec.task or ())))
    return "-".join(parts)


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


# Secrets, addresses that may hold one, and what was meant for one command alone.
NOT_SAVED = {"auth_token", "redis", "ray_address", "registry_mirror", "force", "no_cache"}


def options_to_repeat(
    spec: RunSpec, name: str, rule: str, pairs: Sequence[Pair], players: Sequence[ChosenPlayer]
) -> dict[str, Any]:
    """An option that is at its default is left out."""
    options: dict[str, Any] = {"name": name} | ({} if spec.design else {"setting": spec.setting})
    options |= spec.model_dump(mode="json", exclude_defaults=True, exclude=NOT_SAVED)
    options["rule"] = rule
    if spec.subset and spec.subset.lower().endswith((".json", ".jsonl")):  # it may go or change
        options = {key: value for key, value in options.items() if key not in SELECTION}
        options["pairs"] = [pair.label for pair in pairs]
    if spec.base_url:
        options["base_url"] = _bare(spec.base_url)
    if spec.agent_config:
        as_given = any(player.external for player in players)
        options["agent_config"] = _config(spec.agent_config, as_given=as_given)
    for seat, saved, player in zip(spec.seat, options.get("seat", ()), players, strict=False):
        if seat.agent_config is not None:
            saved["agent_config"] = _config(seat.agent_config, as_given=player.external)
    servers = {"mcp": options.pop("mcp")} if spec.mcp else {}  # these have no secret left
    return redaction.fingerprinted(options) | servers


def _config(given: Path | dict[str, Any], *, as_given: bool) -> object:
    """`as_given` is for an agent of the reference's, in whose file we cannot tell the secrets."""
    if as_given:
        return to_jsonable_python(given)
    config = AgentConfig.of(given)
    saved = config.model_dump(mode="json", exclude_defaults=True)
    if config.model.model_kwargs:
        public, access = redaction.separate(saved["model"]["model_kwargs"])
        servers = {key: _bare(access[key]) for key in ("api_base", "base_url") if key in access}
        saved["model"]["model_kwargs"] = public | servers
    return saved


def _bare(url: str) -> str:
    """Without a user, a password or a query."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
