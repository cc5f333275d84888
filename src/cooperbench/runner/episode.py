"""An episode as its design sees it: stages to play, trees to merge, and a model to ask."""

import asyncio
import contextlib
import copy
import functools
import itertools
import json
import math
import re
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from cooperbench.agents.journal.rewind import Past, conditions_digest
from cooperbench.agents.models.meter import Budget, LimitReached, Meter, recount
from cooperbench.agents.models.protocol import ContextTooLong
from cooperbench.agents.prompting import recap_of
from cooperbench.agents.protocol import Stage
from cooperbench.core.errors import Fault, InputError, describe
from cooperbench.core.files import digest, write_atomically
from cooperbench.core.git import Repository
from cooperbench.core.redaction import without_keys
from cooperbench.core.tasks import unless_stopped
from cooperbench.core.text import encodable
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.submissions import SeatHistory, Submission, read_submission
from cooperbench.records import events
from cooperbench.records.config import Experiment
from cooperbench.records.events import Answered, EventLog
from cooperbench.records.results import EpisodeResult, StagePlan
from cooperbench.records.rundir import STAGE_FILE, EpisodeDir, set_aside
from cooperbench.records.spec.conditions import Role
from cooperbench.runner.recording import sum_up, write_merge
from cooperbench.runner.seat import STOPPED
from cooperbench.runner.stage import EpisodeContext, StageRunner, attempt
from cooperbench.runner.trees import Checkout, Tree, start_from
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.processes import scratch_folder
from cooperbench.sandbox.protocol import ResourceLimit, Result

Work = Mapping[str, Tree]  # by seat
_T = TypeVar("_T")
_NAME = re.compile(r"[A-Za-z]\w*(-\w+)*", re.ASCII)  # it names a folder or a git branch
_OUTPUT_LIMIT = 1 << 20
_DESIGN = "design"  # the helper's name, and the purpose, of its own model calls
_NOT_ASKED = "not asked"  # the one note that a design does not make again as it resumes
_NO_CHANNELS = {"messaging": False, "git": False, "protocol": "free", "protocol_options": {}}


@dataclass
class _Progress:
    """What the parts of one episode share."""

    log: EventLog
    answers: defaultdict[str, list[Answered]] = field(default_factory=lambda: defaultdict(list))
    names: set[str] = field(default_factory=set)  # of its stages, in lower case
    played: dict[EpisodeDir, EpisodeResult] = field(default_factory=dict)
    budgets: dict[tuple[EpisodeDir | None, str], Budget] = field(default_factory=dict)
    under_way: list["asyncio.Task[Any]"] = field(default_factory=list)
    agents_left: float = math.inf  # of those that its design named, on which the cost's bound rests
    fault: Exception | None = None  # it stands even if the design catches it


class LiveEpisode:
    """It is never given a gold patch or a hidden test.

    When an episode resumes, its design runs again from the start, and whatever had been done is
    answered from the disk. So the same answers must lead it to the same calls.
    """

    def __init__(self, context: EpisodeContext, pair: Pair, folder: EpisodeDir, past: Past) -> None:
        experiment = context.experiment
        self.features = [feature.description for feature in pair.features]
        places = {feature: place for place, feature in enumerate(pair.ids, 1)}
        own = (
            Role(features=tuple(map(places.__getitem__, folder.features_of(s))))
            for s in folder.seats
        )
        self.roles = dict(zip(folder.seats, experiment.roles or own, strict=True))  # as usual
        self._context, self._pair, self._folder = context, pair, folder
        self._past, self._part = past, ""
        self._team_budget = Budget(experiment.limits) if experiment.budget == "team" else None
        self._own_budget = self._new_budget()  # of the design's model calls
        self._shared = _Progress(EventLog(folder.events_file))

    def part(self, name: str) -> Self:
        """The same episode, for work that goes on beside other work. Its stages are NAME.STAGE."""
        other = copy.copy(self)
        other._part = f"{self._part}{_checked_name(name)}."
        return other

    def play(
        self,
        roles: Mapping[str, Role] | None = None,
        *,
        name: str = "work",
        start: Tree | None = None,
        remember: Work | None = None,
        steps: int = 0,
        talk: bool = True,
        keep_edits: bool = True,
        partners: bool = True,
        lead: bool = False,
        protocols: Mapping[str, Mapping[str, Any]] | None = None,
        models: Sequence[str] | None = None,
    ) -> Coroutine[Any, Any, dict[str, Tree]]:
        """Play one stage, and give the tree that each seat left. See docs/designs.md."""
        roles = {
            _checked_name(seat): self._written_out(role)
            for seat, role in (roles or self.roles).items()
        }
        name = self._unused(self._part + _checked_name(name))
        experiment = self._context.experiment
        changes: dict[str, Any] = {"shape": experiment.shape.model_copy(update={"has_lead": lead})}
        if self._folder.shape.staged and not (talk and partners and len(roles) > 1):
            changes |= _NO_CHANNELS
        if experiment.mcp and not (talk and partners):  # a seat that is only alone keeps its tools
            changes["mcp"] = {}
        if not partners:
            changes["hide_partners"] = True
        earlier = {seat: tree.stage for seat, tree in (remember or {}).items() if seat in roles}
        stage = Stage(
            roles=roles,
            recaps={seat: recap_of(at.trajectory(seat)) for seat, at in earlier.items() if at},
            has_start=start is not None,
            keeps_edits=keep_edits,
            protocols=protocols or {},
            models=models,
        )
        experiment = experiment.model_copy(update=changes)
        asked = roles, stage.recaps, stage.protocols, models, steps, keep_edits, changes
        plan = StagePlan(
            seats={
                seat: [self._pair.ids[n - 1] for n in role.features or ()]
                for seat, role in roles.items()
            },
            began=time.time(),
            has_lead=lead,
            request=digest(
                json.dumps(asked, default=dict), start.submission.patch if start else b""
            ),
        )
        folder = self._folder.stage_named(name, plan) if self._folder.shape.staged else self._folder
        budgets = defaultdict[str, Budget](self._new_budget)  # a helper's comes with its first call
        for seat in roles:  # a seat that remembers is the same agent, within the same limits
            before = self._shared.budgets.get((earlier.get(seat), seat))
            self._shared.agents_left -= before is None
            if self._shared.agents_left < 0:
                raise ValueError(f"With {seat} it begins more agents than its `seats` names.")
            whole = self._team_budget or before or Budget(experiment.limits)
            self._shared.budgets[folder, seat], budgets[seat] = whole, whole.part(steps)
        told = {seat: budget.steps_left() or 0 for seat, budget in budgets.items()}
        plan, stage = plan.model_copy(update={"steps": told}), replace(stage, budgets=budgets)
        if not folder.stage:
            return self._guarded(self._play_here(stage, experiment))
        return self._guarded(self._play_stage(folder, plan, stage, experiment, start))

    async def merge(self, work: Work) -> Tree:
        """Merge trees as grading would, without their tests. Conflicts stay in, as markers."""

        async def merge() -> Tree:
            async with self._on_the_host() as (environment, repository):
                submissions = {_checked_name(seat): tree.submission for seat, tree in work.items()}
                rule = self._context.experiment.rule or "standard"
                merged = await Checkout.merged(
                    repository, environment, submissions, rule, union=False
                )
                parents = list(merged.branches.values())
                history = SeatHistory(parents, await repository.pack(parents))
                patch = await repository.diff(merged.tree)
            return Tree(Submission(patch, history), conflicts=merged.conflicts)

        return await self._guarded(merge())

    async def execute(self, command: str, tree: Tree) -> Result:
        """Run bash code on a tree, in a sandbox of its own. What it changes is not kept."""

        async def execute() -> tuple[str, int | None]:
            experiment = self._context.experiment
            async with (
                self._on_the_host() as (environment, repository),
                environment.sandbox(experiment.resources) as sandbox,
            ):
                await start_from(tree, repository, sandbox)
                seconds, env = experiment.limits.command_seconds, experiment.sandbox_env
                try:
                    ran = await sandbox.run(
                        command, timeout=seconds, env=env, output_limit=_OUTPUT_LIMIT
                    )
                except ResourceLimit as error:
                    return str(error), None
            return without_keys(ran.output, env).decode(errors="replace"), ran.exit_code

        answer = await self._once(
            command, digest("execute", command, tree.submission.patch), execute
        )
        return Result(answer.exit_code, answer.text.encode())

    async def ask(self, prompt: str, model: str | None = None) -> str:
        """A model's reply: by default the first seat's model. At a limit it is empty."""

        async def ask() -> tuple[str, None]:
            called, log = self._context.model(self._folder, model), self._shared.log
            account = self._context.progress.account
            meter = Meter(called, None, log, self._own_budget, account, helper=_DESIGN)
            try:
                reply = await meter.complete([{"role": "user", "content": prompt}], (), _DESIGN)
            except (LimitReached, ContextTooLong) as reason:
                self.note(_NOT_ASKED, reason=str(reason))
                return "", None
            return encodable(reply.message.get("content") or ""), None

        return (await self._once(prompt, digest("ask", model or "", prompt), ask)).text

    def note(self, name: str, **details: Any) -> None:
        """Add an event to the episode's log. `details` must be JSON."""
        self._shared.log.add(events.ProtocolNote(name=name, details=details))

    async def run(
        self, design: Callable[[Self], Awaitable[Tree | Work]], agents: Sequence[str] | None
    ) -> Exception | None:
        """Play the episode and write its folder. Returns the fault that spoilt it, if any."""
        context, shared, folder, submitted = self._context, self._shared, self._folder, list[str]()
        folder.path.mkdir(parents=True, exist_ok=True)
        shared.agents_left = len(agents) if agents else math.inf
        if folder.shape.staged:
            self._open_log()
        try:
            submitted = self._submit(await design(self))
        except asyncio.CancelledError:
            for task in shared.under_way:
                task.cancel()
            raise
        except Exception as error:  # trying it again would only meet the same bug
            shared.fault = shared.fault or InputError(f"The design failed. {describe(error)}")
        finally:
            await asyncio.gather(*shared.under_way, return_exceptions=True)
        fault, result = describe(shared.fault) if shared.fault else None, shared.played.get(folder)
        if folder.shape.staged:
            shared.log.add(events.EpisodeEnded(fault=fault))
            result = await asyncio.to_thread(sum_up, folder, context.experiment, shared.played)
        if result is None:
            return shared.fault
        facts = {
            "run_name": context.setup.run_name,
            "fault": result.fault or fault,
            "submitted": [] if submitted == folder.seats else submitted,
        }
        result = result.model_copy(update=facts)
        await asyncio.to_thread(result.write, folder.result_file)
        return shared.fault

    async def _guarded(self, work: Coroutine[Any, Any, _T]) -> _T:
        """The harness's own work. It goes on to its end, and is saved, whatever the design does."""

        async def noting_faults() -> _T:
            try:
                return await work
            except Exception as error:
                self._shared.fault = self._shared.fault or error
                raise

        if fault := self._shared.fault:
            work.close()
            raise fault
        self._shared.under_way.append(task := asyncio.create_task(noting_faults()))
        return await asyncio.shield(task)

    async def _play_here(self, stage: Stage, experiment: Experiment) -> dict[str, Tree]:
        """The only stage of a design that has one, in the episode's own folder."""
        folder = self._folder
        runner = StageRunner(self._context, self._pair, folder, stage, experiment, None, self._past)
        self._shared.played[folder], fault = await runner.run()
        if fault:
            raise fault
        return {
            seat: Tree(Submission(folder.patch(seat), seat=seat), stage=folder)
            for seat in folder.seats
        }

    async def _play_stage(
        self,
        folder: EpisodeDir,
        plan: StagePlan,
        stage: Stage,
        experiment: Experiment,
        start: Tree | None,
    ) -> dict[str, Tree]:
        context, file = self._context, folder.path / STAGE_FILE
        saved = StagePlan.read_if_whole(file)
        plan = saved if saved and saved.request == plan.request else plan
        stage = replace(stage, steps=plan.steps)

        async def play(past: Past) -> Exception | None:
            plan.write(file)
            runner = StageRunner(context, self._pair, folder, stage, experiment, start, past)
            self._shared.played[folder], fault = await runner.run()
            await asyncio.to_thread(self._shared.played[folder].write, folder.result_file)
            return fault

        # At once, since a stage beside it may go on spending the team's budget.
        recount(stage.budgets, folder.events(), context.progress.account)
        if plan is saved and (result := folder.result()) and not result.fault:
            self._shared.played[folder] = result
        elif context.stop.is_set():
            raise Fault(STOPPED)
        else:
            # No journal has the conditions of a stage that is asked for differently.
            conditions = conditions_digest(context.experiment, self._pair) if plan is saved else ""
            attempts = self._folder.path / "attempts" / folder.path.name
            move = functools.partial(set_aside, folder.path, attempts)
            if fault := await attempt(folder, conditions, play, move, context.progress.say):
                raise fault
        result, trees = self._shared.played[folder], {}
        for seat in folder.seats:
            note = folder.note_file(seat)
            text = note.read_text(errors="replace").strip() if note.exists() else ""
            trees[seat] = Tree(read_submission(folder, result, seat), text, stage=folder)
        return trees

    async def _once(
        self, asked: str, key: str, act: Callable[[], Awaitable[tuple[str, int | None]]]
    ) -> Answered:
        """What `act` gives, or what it gave before the episode was resumed."""

        async def answer() -> Answered:
            stop = self._context.stop
            if stop.is_set() or (acted := await unless_stopped(act(), stop)).cancelled():
                raise Fault(STOPPED)
            text, exit_code = acted.result()
            self._shared.log.add(
                new := Answered(key=key, asked=asked, text=text, exit_code=exit_code)
            )
            if self._context.replicate:
                await self._context.replicate()
            return new

        earlier = self._shared.answers[key]
        return earlier.pop(0) if earlier else await self._guarded(answer())

    @contextlib.asynccontextmanager
    async def _on_the_host(self) -> AsyncIterator[tuple[Environment, Repository]]:
        environments = self._context.environments
        environment = await environments.get(self._pair.task)
        async with scratch_folder(environments.cache, environment.backend.name) as scratch:
            yield environment, environment.repository(scratch)

    def _unused(self, name: str) -> str:
        """A stage's name, with a number after it if another stage has that folder."""
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        name = next(each for each in names if each.lower() not in self._shared.names)
        self._shared.names.add(name.lower())
        return name

    def _written_out(self, role: Role) -> Role:
        everything = range(1, len(self.features) + 1)
        own = role.features or ()
        shown = everything if role.shown == "all" else role.shown
        if beyond := {*own, *shown} - {*everything}:
            raise ValueError(f"An episode has {len(everything)} features, and no {min(beyond)}.")
        return role.model_copy(update={"shown": tuple(n for n in shown if n not in own)})

    def _new_budget(self) -> Budget:
        """For model calls that are no seat's."""
        team = self._team_budget
        return team.part() if team else Budget(self._context.experiment.limits)

    def _open_log(self) -> None:
        """Begin the design's own log, or read back what it holds."""
        shared, folder = self._shared, self._folder
        for file in (folder.result_file, folder.eval_file):
            file.unlink(missing_ok=True)
        logged = folder.events()
        write_atomically(folder.events_file, b"".join(map(events.line_of, logged)))  # none is cut
        notes = Counter[tuple[str | None, str]]()
        for event in logged:
            if isinstance(event, Answered):
                shared.answers[event.key].append(event)
            elif isinstance(event, events.ProtocolNote) and event.name != _NOT_ASKED:
                notes[event.seat, event.kind] += 1
        recount({_DESIGN: self._own_budget}, logged, self._context.progress.account)
        shared.log = EventLog(folder.events_file, len(logged), notes)
        calls = (event for log in folder.logs() for event in events.read_events(log))
        if not logged:
            started = events.EpisodeStarted(
                run_id=secrets.token_hex(4),
                seats={seat: list(folder.features_of(seat)) for seat in folder.seats},
                conditions=conditions_digest(self._context.experiment, self._pair),
            )
            shared.log.add(started)
        elif any(isinstance(event, events.ModelCall) and not event.kept for event in calls):
            shared.log.add(events.EpisodeResumed(fault=None))

    def _submit(self, returned: Tree | Work) -> list[str]:
        """The full names of the seats whose trees the design gave. A merge is saved as a stage."""
        trees = list(returned.values()) if isinstance(returned, Mapping) else [returned]
        if not (trees and all(isinstance(each, Tree) for each in trees)):
            raise TypeError(f"`run` must return a tree, or trees by seat, not {returned!r:.100}.")
        names: list[str] = []
        for tree in trees:
            if tree.stage:
                names.append(tree.stage.full_name(tree.submission.seat or ""))
            else:
                seat = f"merge{len(names) + 1}" if names else "merge"
                names.append(
                    write_merge(self._folder, self._context.experiment, seat, tree.submission)
                )
        return names


def _checked_name(name: str) -> str:
    if not _NAME.fullmatch(name) or name in ("main", "start", "HEAD"):
        raise ValueError(f"{name!r} cannot name a stage or a seat. Use a word, such as review.")
    return name
