"""`fork`: play an episode on from one of its steps, with something changed, as a run of its own."""

import asyncio
import dataclasses
import functools
import json
import re
import secrets
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from cooperbench.agents.journal.fork import Changes, forked
from cooperbench.agents.journal.rewind import Past, conditions_digest
from cooperbench.api import keywords
from cooperbench.api.calling import StrPath, blocking, spec_of
from cooperbench.api.running import ReadyRun, play, prepare_run
from cooperbench.api.runs import Run
from cooperbench.core import plugins
from cooperbench.core.errors import InputError, unknown
from cooperbench.core.files import write_atomically
from cooperbench.core.redaction import FINGERPRINT, fingerprinted, strings_in
from cooperbench.records.config import Experiment, RunConfig, Source, SourceEpisode
from cooperbench.records.episodes import Episode
from cooperbench.records.events import Event, ModelCall, line_of
from cooperbench.records.identity import GRADING, differences, flattened, identity_of, without
from cooperbench.records.locate import find_episode, run_of, with_own_dataset
from cooperbench.records.results import StagePlan
from cooperbench.records.rundir import STAGE_FILE, EpisodeDir, RunDir
from cooperbench.records.spec.conditions import JOINED, Protocols
from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
)
from cooperbench.records.spec.options import (
    Amount,
    Assignments,
    Count,
    Positive,
    Several,
    option,
)
from cooperbench.records.spec.run import RunSpec, StudySpec
from cooperbench.records.spec.servers import McpServers
from cooperbench.records.spec.studyfile import saved_arms
from cooperbench.runner.plan import SELECTION, Job, Plan
from cooperbench.runner.planning import NOT_SAVED
from cooperbench.runner.runtime import price_of
from cooperbench.sandbox.backends import NAMES as OUR_BACKENDS

_change = functools.partial(option, group="changes", repeatable=True)


class ForkSpec(ClusterOptions, SandboxOptions, ProviderOptions, DatasetOptions, LogOptions):
    """Where to cut an episode, and what to change. What is left out is as its run had it."""

    episode: Path = option(
        ..., "its folder, here or under --log-dir", metavar="EPISODE", positional=True
    )
    name: str = option(..., "the new run's folder under --log-dir", "-n")
    step: Count = option(..., "keep the seat's first N steps", metavar="N")
    seat: str | None = option(None, "whose steps are counted (default: the first)")
    repeats: Positive = option(1, "times to play on from there")
    concurrency: Positive = option(30, "episodes at once", "-c")
    max_cost: Amount | None = option(None, "for the whole fork", metavar="USD")
    no_auto_eval: bool = option(False, "do not grade episodes as they end")
    agent_config: dict[str, Any] | Path | None = option(
        None, "the run's own, if that held a key", metavar="FILE", secret=True
    )
    mcp: McpServers | None = option(None, "the run's own servers", metavar="FILE", repeatable=True)
    trust: Several[str] = option(
        (), "a plug-in or a server of the run's", metavar="NAME", repeatable=True
    )

    drop: Several[Positive] = _change((), "a message, by its id", metavar="ID")
    edit: Assignments = _change({}, "a message's text", metavar="ID=TEXT")
    insert: Assignments = _change({}, "a message from one seat to another", metavar="FROM:TO=TEXT")
    note: Assignments = _change({}, "for a seat, from no teammate", metavar="SEAT=TEXT")
    model: Assignments = _change(
        {}, "another for a seat; --price is then its", metavar="SEAT=MODEL"
    )
    protocol: Protocols | None = _change(None, "others, which start afresh")
    protocol_option: Assignments = _change({}, "for it", metavar="NAME=VALUE")


# LiteLLM's options that can say where a call, or a copy of it, goes.
_SERVER_OPTION = re.compile("base|url|host|endpoint|proxy|callback|location|region", re.IGNORECASE)
_CHANGES = ("drop", "edit", "insert", "note", "model", "protocol", "protocol_option")
# Options of the source's run that were meant for that run, and not for its episodes.
_NOT_INHERITED = {
    *SELECTION,
    *NOT_SAVED,
    *ClusterOptions.model_fields,
    *("log_dir", "repeats", "concurrency", "max_cost", "no_auto_eval", "both_orders"),
}


async def afork(
    episode: Episode | StrPath, *, quiet: bool = False, **options: Unpack[keywords.Fork]
) -> Run:
    """Keep a seat's first `step` steps and play on, as `cooperbench fork` does.

    `drop` and `edit` name messages by id, `insert` has texts by "FROM:TO", and `note` and `model`
    are by seat. The same call resumes it.
    """
    path = episode.path if isinstance(episode, Episode) else episode
    spec = spec_of(ForkSpec, options, episode=path)
    return await play(await asyncio.to_thread(prepare_fork, spec), quiet)


fork = blocking(afork)


def prepare_fork(spec: ForkSpec) -> ReadyRun:
    """This blocks, as `prepare_run` does. The source is only read."""
    stage = find_episode(spec.log_dir, spec.episode)
    episode, run = stage.whole, run_of(stage)
    if stage.shape.staged:
        raise InputError(f"Name one of its stages, in {episode.path / 'stages'}.")
    spec = with_own_dataset(spec, run)
    whole, config = Past.read(stage), run.config()
    if not (whole.entries and config and episode.arm in config.experiments):
        raise InputError(
            f"{episode.path} has no journal of its steps. Logs of the reference tool and of "
            "earlier releases have none, nor has an agent that makes its own sandbox."
        )
    if RunDir.named(spec.log_dir, spec.name).path.resolve() == run.path:
        raise InputError("A fork is a run of its own. Give it another name with -n.")
    experiment = config.experiments[episode.arm]
    seat = _checked_seat(spec.seat or stage.seats[0], stage)
    origin = SourceEpisode(run=run.name, arm=episode.arm, repeat=episode.repeat)
    given = spec.model_dump(mode="json") | {"protocol_option": fingerprinted(spec.protocol_option)}
    changed = {name: given[name] for name in _CHANGES if given[name]}
    source = Source(
        kind="fork",
        seats=dict.fromkeys(episode.seats, origin),
        change={"seat": seat, "step": spec.step, **changed}
        | ({"stage": stage.stage} if stage.stage else {}),
    )
    start = forked(whole, seat, spec.step, _changes(spec, stage), source)
    arm = RunSpec.of(_options(spec, run, episode, experiment))
    ready = prepare_run(
        StudySpec({episode.arm: arm}), functools.partial(ForkPlan, start=start, stage=stage)
    )
    _check_conditions(spec, ready.plan, experiment, episode, config.task_checksums)
    return ready


def _checked_seat(seat: str, episode: EpisodeDir) -> str:
    if seat not in episode.seats:
        raise unknown("seat", seat, episode.seats)
    return seat


def _changes(spec: ForkSpec, episode: EpisodeDir) -> Changes:
    for name in ("edit", "insert", "note", "model"):
        for key, text in getattr(spec, name).items():
            if not (isinstance(text, str) and text.strip()):
                raise InputError(f"--{name} {key} needs a text after its =.")
    if wrong := [key for key in spec.edit if not key.isdecimal()]:
        raise InputError(f"--edit takes a message's id, which {wrong[0]!r} is not.")
    edited = {int(id): text for id, text in spec.edit.items()}
    if both := edited.keys() & spec.drop:
        raise InputError(f"Message {min(both)} cannot be both dropped and edited.")
    inserted = {}
    for between, text in spec.insert.items():
        sender, _, to = between.partition(":")
        if not to or to == sender:
            raise InputError("--insert names two seats, as in agent1:agent2=TEXT.")
        inserted[_checked_seat(sender, episode), _checked_seat(to, episode)] = text
    if (spec.protocol or spec.protocol_option) and len(episode.seats) == 1:
        raise InputError("A solo episode has no protocol.")
    return Changes(
        dropped=list(dict.fromkeys(spec.drop)),
        edited=edited,
        inserted=inserted,
        notes={_checked_seat(seat, episode): text for seat, text in spec.note.items()},
        new_models=[_checked_seat(seat, episode) for seat in spec.model],
        new_protocol=bool(spec.protocol or spec.protocol_option),
    )


def _options(
    spec: ForkSpec, run: RunDir, episode: EpisodeDir, experiment: Experiment
) -> dict[str, Any]:
    """The source's arm as its run saved it, for this one pair, with the fork's own options."""
    saved = saved_arms(run.study_file).get(episode.arm)
    if saved is None:
        raise InputError(f"{run.study_file} does not say how the arm {episode.arm} was run.")
    options = without(saved, _NOT_INHERITED)
    shared = RunSpec.model_fields.keys() & spec.model_fields_set - {"seat", "model"}
    given = {name: getattr(spec, name) for name in shared}
    if spec.model:
        given.pop("price", None)  # it is the new model's
    if spec.protocol:
        options.pop("protocol_option", None)
    own_options = given.pop("protocol_option", {})  # they leave the source's others as they are
    _check_trusted(without(options, given), spec, run)
    options["protocol_option"] = {**options.get("protocol_option", {}), **own_options}
    options |= given | {"pairs": [episode.label]}
    if seats := options.get("seat"):
        options["seat"] = experiment.seating(seats, episode.repeat)
    if len(episode.seats) == 1 and seats:
        options["seat"] = options["seat"][:1] * len(seats)
    if spec.model:
        options |= _with_models(spec, options, episode, experiment)
    for name, value in options.items():
        if any(map(FINGERPRINT.fullmatch, strings_in(value))):
            raise InputError(
                f"The run's {name} held a key, which was not saved. "
                f"Give it with {'--mcp' if name == 'mcp' else '--agent-config'}."
            )
    return options


def trust_needed(run: RunDir, arm: str) -> list[tuple[str, str]] | None:
    """What a fork of an arm must be told to trust. None if the run lacks what a fork needs."""
    try:
        saved = saved_arms(run.study_file).get(arm)
    except InputError:
        return None
    if saved is None or any(map(FINGERPRINT.fullmatch, strings_in(saved))):
        return None
    return list(dict.fromkeys(_to_trust(without(saved, _NOT_INHERITED))))


def _check_trusted(inherited: dict[str, Any], spec: ForkSpec, run: RunDir) -> None:
    """The run may be someone else's. Its file alone may not run code, or be sent a key."""
    needs, named = dict.fromkeys(_to_trust(inherited)), {*spec.trust, spec.base_url}
    if missing := [(what, name) for what, name in needs if name not in named]:
        listed = "".join(f"\n  {what} {name!r}" for what, name in missing)
        flags = shlex.join(f"--trust={name}" for _, name in missing)
        raise InputError(
            f"{run.study_file} would have this fork:{listed}\n"
            f"A plug-in runs as you, and a server gets your key. If you trust these, add: {flags}"
        )


def _to_trust(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What an arm's or a seat's options reach outside a sandbox: how, and its name."""
    for text in strings_in(options.get("design_option")):  # it may name code, or a server
        if ":" in text or text.strip() in {
            *plugins.advertised("design"),
            *plugins.advertised("function"),
        }:
            yield "give its design", text
    for kind in ("agent", "protocol", "design"):
        for name in JOINED.join(strings_in(options.get(kind))).split(JOINED):
            if ":" in name or name.strip() in plugins.advertised(kind):
                yield f"load the {kind}", name
    if servers := options.get("mcp"):
        for server in servers.values() if isinstance(servers, Mapping) else [servers]:
            yield "start the MCP server", json.dumps(server)
    for path in strings_in([options.get(key) for key in ("instructions", "skill", "hooks")]):
        yield "give its agents", path
    if (backend := options.get("backend")) and backend not in OUR_BACKENDS:
        yield "use the backend", str(backend)
    for image in strings_in(options.get("base_image")):
        yield "pull the image", image
    if server := options.get("base_url"):
        yield "call the server", str(server)
    models = [options.get("model"), options.get("resolver"), options.get("protocol_option")]
    yield from (("call the server", name) for name in strings_in(models) if "://" in name)
    if isinstance(config := options.get("agent_config"), Mapping):
        for key, value in flattened(config).items():
            texts = strings_in(value)
            if ".model_kwargs." in f".{key}":
                named = [each for each in texts if "://" in each or _SERVER_OPTION.search(key)]
                yield from (("call the server", each) for each in named)
            elif "mounts." in key:
                yield from (("show its agent the folder", each) for each in texts)
            elif key.endswith("_template") and any("{" in each for each in texts):
                yield "run the template", key
    elif config:
        yield "read the options in", str(config)
    seats = options.get("seat") or []
    for seat in seats if isinstance(seats, list) else [seats]:
        if isinstance(seat, Mapping):
            yield from _to_trust(seat)
        else:
            yield "use the seat", str(seat)


def _with_models(
    spec: ForkSpec, options: dict[str, Any], episode: EpisodeDir, experiment: Experiment
) -> dict[str, Any]:
    players = experiment.players(len(episode.seats), episode.repeat)
    seats = list(options.get("seat") or [{}] * max(2, len(players)))
    for name, model in spec.model.items():
        player = players[place := episode.seats.index(_checked_seat(name, episode))]
        if not player.model:
            raise InputError(f"{name}'s agent, {player.agent}, uses no model.")
        if player.price and not spec.price:
            raise InputError(f"The run gave {name}'s model a price. Give {model}'s with --price.")
        seats[place] = {**seats[place], "model": model}
        if price := price_of(spec):
            section = {"model_kwargs": player.model_options, "price": price.model_dump()}
            seats[place]["agent_config"] = {"agent": player.agent_options, "model": section}
    return {"seat": seats[:1] * len(seats) if len(players) == 1 else seats}


def _check_conditions(
    spec: ForkSpec, plan: Plan, source: Experiment, episode: EpisodeDir, checksums: dict[str, str]
) -> None:
    """A fork differs from its source only in what it was asked to change."""
    (experiment,), (pair,) = plan.experiments, plan.pairs
    seated = source.players(len(episode.seats), episode.repeat)
    was = source.model_copy(update={"seats": seated, "both_orders": False})
    now = experiment.model_copy(update={"seats": experiment.players(len(seated))})
    free = {*GRADING, "workload"}
    if spec.model:
        free |= {"seat", "model", "price"}
    if spec.protocol or spec.protocol_option:
        free |= {"protocol", "protocol_option", "protocol_digest"}
    changed = differences(without(identity_of(was), free), identity_of(now))
    found = [f"{name} was {old!r} and is now {new!r}" for name, (old, new) in changed.items()]
    if checksums.get(pair.task.label) != pair.task.checksum:
        found.append(f"the files of task {pair.task.label} have changed")
    if found:
        raise InputError(f"The source was played under other conditions: {'; '.join(found)}.")


@dataclass(frozen=True)
class ForkPlan(Plan):
    start: Past = field(default_factory=Past)
    stage: EpisodeDir | None = None  # the source, or the stage of it that `start` is cut from

    def save(self) -> None:
        """Also give each episode that has not begun its past. The scheduler then resumes it."""
        super().save()
        for job in self.jobs():
            folder = job.folder
            begun = folder.events() if folder.shape.staged else Past.read(folder).entries
            if not (job.finished or (begun and folder.is_paid_for())):
                self.run.set_aside(folder)
                if self.stage and self.stage.stage:
                    self._copy_stages(job, self.stage)
                else:
                    self._past_of(job).write(folder)

    def _copy_stages(self, job: Job, cut: EpisodeDir) -> None:
        """Give an episode the cut stage, and all else that cannot have depended on how it ended."""
        plan, ended = StagePlan.read(cut.path / STAGE_FILE), cut.events()[-1].t
        for stage in cut.whole.stages():
            its_plan = StagePlan.read(stage.path / STAGE_FILE)
            copy = job.folder.stage_named(stage.path.name, its_plan)
            if stage == cut:
                plan.write(copy.path / STAGE_FILE)
                self._past_of(job).write(copy)
            elif its_plan.began < ended and (result := stage.result()) and not result.fault:
                shutil.copytree(stage.path, copy.path)
                result.model_copy(update={"source": self.start.source}).write(copy.result_file)
                write_atomically(copy.events_file, _as_kept(stage.events()))
        conditions = conditions_digest(job.experiment, job.pair)
        started, *logged = cut.whole.events()
        own = started.model_copy(update={"conditions": conditions, "run_id": secrets.token_hex(4)})
        kinds = "answered", "model_call", "protocol"
        earlier = [each for each in logged if each.t < plan.began and each.kind in kinds]
        write_atomically(job.folder.events_file, _as_kept([own, *earlier]))

    def config(self) -> RunConfig:
        old = self.run.config()
        if self.run.episodes() and (not old or old.source != self.start.source):
            raise InputError(
                f"The run {self.run.name!r} exists, and is not this fork. "
                "Choose another name with -n."
            )
        return super().config().model_copy(update={"source": self.start.source})

    def _changes(self, old: RunConfig, settled: set[str], checksums: dict[str, str]) -> list[str]:
        """The folder is this fork's, so it goes on as a plain run does."""
        plain = old.model_copy(update={"source": None, "study": False})
        return super()._changes(plain, settled, checksums)

    def _past_of(self, job: Job) -> Past:
        """With an id of its own, for repeats may share a Redis."""
        started, *entries = self.start.entries
        run_id, conditions = secrets.token_hex(4), conditions_digest(job.experiment, job.pair)
        started = started.model_copy(update={"run_id": run_id, "conditions": conditions})
        events = [
            event | {"run_id": run_id} if event["kind"] == "episode_started" else event
            for event in self.start.events
        ]
        return dataclasses.replace(self.start, entries=[started, *entries], events=events)


def _as_kept(events: Iterable[Event]) -> bytes:
    """A log whose model calls the source has paid for."""
    kept = (e.model_copy(update={"kept": True}) if isinstance(e, ModelCall) else e for e in events)
    return b"".join(map(line_of, kept))
