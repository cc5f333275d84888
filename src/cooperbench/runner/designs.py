"""Designs: the ways in which agents work together. Each is also an example for your own."""

import asyncio
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from cooperbench.agents.journal.rewind import Past
from cooperbench.agents.registry import agent_class, agent_digest
from cooperbench.collab import protocols
from cooperbench.collab.mcp import script_digests
from cooperbench.collab.protocols.supervisor import Supervisor
from cooperbench.core import plugins
from cooperbench.core.errors import FatalFault, InputError
from cooperbench.core.files import digest
from cooperbench.dataset.tasks import Pair
from cooperbench.records.config import Experiment
from cooperbench.records.events import ProtocolNote
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.conditions import Role
from cooperbench.records.spec.options import Assignments, Name, Several, about, flag
from cooperbench.records.spec.run import RunSpec
from cooperbench.records.spec.settings import SETTINGS, SOLO, Shape
from cooperbench.runner.episode import LiveEpisode, Work
from cooperbench.runner.seat import NOTE
from cooperbench.runner.stage import EpisodeContext
from cooperbench.runner.trees import Tree


class Design:
    """A subclass needs only `run`. The harness owns sandboxes, limits, the journal and grading."""

    class Options(BaseModel):
        """What --design-option may set."""

    shape = Shape(staged=True, is_plain=False)

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options: Any = plugins.checked("design", self.Options, options)

    async def run(self, episode: LiveEpisode) -> Tree | Work:
        """Give the submission: one tree, or one for each of some seats, which the rule merges."""
        raise NotImplementedError

    def seats(self, usual: Sequence[str]) -> Sequence[str] | None:
        """Every agent that may play, for the bound on cost and for training. None: unknown."""
        return None if self.shape.staged else usual

    def models(self) -> Sequence[str | None]:
        """Those that it calls itself, to be checked before the run. None is the first seat's."""
        return ()

    def check(self, spec: RunSpec) -> None:
        """Before a run, raise InputError if its other options do not suit this design."""

    def digest(self) -> str | None:
        """Of the user's code that it runs."""
        return plugins.source_digest(type(self))


class Solo(Design):
    """The baseline: one agent has every feature."""

    shape = SETTINGS[SOLO]

    async def run(self, episode: LiveEpisode) -> Work:
        return await episode.play({SOLO: _with_every_feature(episode)})


class Coop(Design):
    """All seats work at once, each on its own features, and their trees are merged."""

    shape = SETTINGS["coop"]

    async def run(self, episode: LiveEpisode) -> Work:
        return await episode.play()


class Team(Design):
    """As coop, with a lead, a task board, requests and a scratchpad."""

    shape = SETTINGS["team"]

    async def run(self, episode: LiveEpisode) -> Work:
        return await episode.play(lead=True)


class Independent(Design):
    """No agent knows of another. So the scheduler builds each feature once, for all its pairs."""

    shape = SETTINGS["independent"]

    async def run(self, episode: LiveEpisode) -> Work:
        return await episode.play(partners=False)


class Planned(Design):
    """The seats plan together, with no edits. Then they build, and remember their plan."""

    class Options(BaseModel):
        steps: int = Field(default=15, gt=0)  # of each seat, while it plans
        silent: bool = False  # while they build

    def seats(self, usual: Sequence[str]) -> Sequence[str]:
        return usual

    def check(self, spec: RunSpec) -> None:
        if spec.no_messaging:
            raise InputError("Seats cannot plan with --no-messaging. Use the option silent=true.")
        planners = (spec.agents or 1) if spec.budget == "team" else 1
        if 0 < (spec.step_limit or 0) <= planners * self.options.steps:
            raise InputError("Planning could take all of --step-limit. Give it fewer `steps`.")

    async def run(self, episode: LiveEpisode) -> Work:
        silent = self.options.silent
        brief = (
            "This is the planning stage. Read the code, and agree with your teammates who changes "
            "what, so that your work will merge. Finish when the plan is agreed. You will then "
            f"build, and remember this stage.{' You will not be able to talk then.' * silent}"
        )
        planners = {seat: role.told(brief) for seat, role in episode.roles.items()}
        plan = await episode.play(planners, name="plan", steps=self.options.steps, keep_edits=False)
        builders = {s: role.told("Now build, as planned.") for s, role in episode.roles.items()}
        return await episode.play(builders, name="build", remember=plan, talk=not silent)


class Sequential(Design):
    """A relay. Each seat starts from the tree of the one before, and the last tree is submitted."""

    def seats(self, usual: Sequence[str]) -> Sequence[str]:
        return usual

    def check(self, spec: RunSpec) -> None:
        if unused := [each for each in spec.channels if each != "mcp"]:
            raise InputError(f"The seats of a relay never meet, so {flag(unused[0])} does nothing.")

    async def run(self, episode: LiveEpisode) -> Tree:
        tree, last = None, list(episode.roles)[-1]
        for seat, role in episode.roles.items():
            if tree:
                role = role.told(
                    "Another agent has worked here before you, and its features must keep working. "
                    + (f"Its handover note:\n\n{tree.note}" if tree.note else "It left no note.")
                )
            if seat != last:
                role = role.told(
                    "Another agent will then add a feature to your tree, before it is tested. "
                    f"Write what that agent should know in {NOTE} before you finish."
                )
            tree = (await episode.play({seat: role}, name=seat, start=tree))[seat]
        assert tree
        return tree


class Integrator(Design):
    """The usual team. If its trees conflict, a further seat resolves the merge."""

    def seats(self, usual: Sequence[str]) -> Sequence[str]:
        return [*usual, "integrator"]

    async def run(self, episode: LiveEpisode) -> Tree | Work:
        notice = "If the trees conflict, a further agent will try to resolve the merge."
        work = await episode.play({seat: role.told(notice) for seat, role in episode.roles.items()})
        merged = await episode.merge(work)
        if not merged.conflicts:
            return work
        integrator = Role(shown="all").told(
            f"The team's trees were merged, and conflict in {', '.join(merged.conflicts)}. Resolve "
            "the conflict markers there, so that every feature works. Your tree alone is tested."
        )
        return await episode.play({"integrator": integrator}, name="integrate", start=merged)


class BestOf(Design):
    """Several attempts of another design, side by side. One is chosen, without the hidden tests."""

    class Options(BaseModel):
        n: int = Field(default=3, gt=1, le=64)
        design: Name = "coop"
        options: Assignments = {}  # that design's
        # One of these chooses. By default it is the first seat's model.
        model: str | None = None
        command: str | None = None  # run on each merge: the first that exits with 0 is chosen
        function: Name | None = None  # `async (episode, merges) -> index`

        @model_validator(mode="after")
        def _one_chooser(self) -> Self:
            if len([each for each in (self.model, self.command, self.function) if each]) > 1:
                raise ValueError("give only one of model, command and function")
            return self

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._each = design_of(self.options.design, self.options.options)
        self.shape = Design.shape.model_copy(update={"rule": self._each.shape.rule})
        name = self.options.function
        self._function = plugins.load("function", name, {}) if name else None
        if name and not inspect.iscoroutinefunction(self._function):
            raise InputError(f"{name} must be `async def choose(episode, merges)`.")

    def seats(self, usual: Sequence[str]) -> Sequence[str] | None:
        lone = self._each.shape.lone_seat
        names, numbers = self._each.seats([lone] if lone else usual), range(self.options.n)
        return names and [f"attempt{n + 1}.{name}" for n in numbers for name in names]

    def models(self) -> Sequence[str | None]:
        asks = not (self.options.command or self.options.function)
        return [*self._each.models()] * self.options.n + [self.options.model] * asks

    def check(self, spec: RunSpec) -> None:
        self._each.check(spec)

    def digest(self) -> str | None:
        chooser = self._function and plugins.function_digest(self._function)
        found = [each for each in (super().digest(), self._each.digest(), chooser) if each]
        return digest(*found) if found else None

    async def run(self, episode: LiveEpisode) -> Tree | Work:
        parts = [episode.part(f"attempt{n + 1}") for n in range(self.options.n)]
        attempts = await asyncio.gather(*map(self._each.run, parts))
        merges = [a if isinstance(a, Tree) else await episode.merge(a) for a in attempts]
        chosen = await (self._function or self._choose)(episode, merges)
        if chosen not in range(len(attempts)):
            raise ValueError(f"{chosen!r} is not the index of one of {len(attempts)} attempts.")
        episode.note("chosen", attempt=chosen + 1)
        return attempts[chosen]

    async def _choose(self, episode: LiveEpisode, merges: Sequence[Tree]) -> int:
        """Where nothing decides, it is the first attempt that merges cleanly."""
        ranked = sorted(range(len(merges)), key=lambda n: bool(merges[n].conflicts))
        if command := self.options.command:
            for n in ranked:
                if (await episode.execute(command, merges[n])).exit_code == 0:
                    return n
            return ranked[0]
        features = "\n\n---\n\n".join(episode.features)
        shown = "".join(f"# Attempt {n + 1}\n\n{e.diff[:60_000]}\n\n" for n, e in enumerate(merges))
        reply = await episode.ask(
            f"# Features\n\n{features}\n\n{shown}Which attempt is most likely to pass tests of "
            "every feature? Conflict markers fail. End with a line of the form `Best: N`.",
            self.options.model,
        )
        named = [int(n) - 1 for n in re.findall(r"Best\W+(?:attempt\W+)?(\d{1,3})", reply, re.I)]
        if not (named and named[-1] in ranked):
            episode.note("no choice")
            return ranked[0]
        return named[-1]


class Supervised(Design):
    """The usual team. A model watches its steps as they happen, and may send the seats notes."""

    class Options(Supervisor.Options):
        """Those of the protocol that does the watching."""

    shape = Shape(is_plain=False)

    def models(self) -> Sequence[str | None]:
        return [self.options.model]

    async def run(self, episode: LiveEpisode) -> Work:
        return await episode.play(protocols={"supervisor": self.options.model_dump()})


class SharedTree(Design):
    """The seats work in one tree at once, so nothing is left to merge."""

    shape = Shape(is_plain=False)

    def check(self, spec: RunSpec) -> None:
        if spec.git:
            raise InputError("Seats that share one tree have no use for --git.")

    async def run(self, episode: LiveEpisode) -> Tree:
        work = await episode.play(protocols={"shared-tree": {}})
        stage = next(iter(work.values())).stage
        assert stage
        notes = (e for e in stage.events() if isinstance(e, ProtocolNote))
        return work[[note.seat or "" for note in notes if note.name == "shared tree"][-1]]


class Program(Design):
    """One program gets every feature, and starts its own agents. It counts as a team."""

    class Options(BaseModel):
        models: Several[str] = ()  # that it may call, beside its own

    shape = Shape(lone_seat="program", is_plain=False)

    def models(self) -> Sequence[str | None]:
        return [name.strip() for text in self.options.models for name in text.split(",")]

    def check(self, spec: RunSpec) -> None:
        if spec.seat or not hasattr(agent_class(spec.agent), "install"):
            raise InputError("It needs one agent program, as in -a command or -a claude_code.")

    async def run(self, episode: LiveEpisode) -> Work:
        models = [name for name in self.models() if name]
        others = f" These models can be called too: {', '.join(models)}." if models else ""
        role = _with_every_feature(episode).told(f"You may start agents of your own.{others}")
        return await episode.play({"program": role}, models=models)


_OURS = {
    re.sub(r"(?<=.)(?=[A-Z])", "-", each.__name__).lower(): f"{__name__}:{each.__name__}"
    for each in Design.__subclasses__()
}


def design_of(name: str, options: Mapping[str, Any]) -> Design:
    with about("design"):
        kind = plugins.load("design", name, _OURS)
        if not (isinstance(kind, type) and issubclass(kind, Design)):
            raise InputError(f"The design {name} must be a subclass of cooperbench.api.Design.")
        if kind.run is Design.run or not inspect.iscoroutinefunction(kind.run):
            raise InputError(f"The design {name} needs `async def run(self, episode)`.")
    with about("design_option"):
        design: Design = kind(options)
    return design


async def play_episode(
    context: EpisodeContext, pair: Pair, folder: EpisodeDir, past: Past | None = None
) -> Exception | None:
    """Play an episode by its arm's design. Returns the fault that spoilt it, if any."""
    design = design_of(context.experiment.setting, context.experiment.design_option)
    _check_code(context.experiment, design)
    episode = LiveEpisode(context, pair, folder, past or Past())
    return await episode.run(design.run, design.seats(folder.seats))


def _check_code(experiment: Experiment, design: Design) -> None:
    """A worker may have another copy of a plug-in, and a server's script may have been edited."""
    chosen = protocols.split(experiment.protocol, {})
    for name, recorded, found in (
        (experiment.setting, experiment.design_digest, design.digest()),
        (experiment.protocol, experiment.protocol_digest, protocols.digest_of(chosen)),
        *((name, each, agent_digest(name)) for name, each in experiment.agent_digests.items()),
        *((n, experiment.kit.get(n), each) for n, each in script_digests(experiment.mcp).items()),
    ):
        if recorded and found != recorded:
            raise FatalFault(f"{name} is not the code that this run began with. Restore it.")


def _with_every_feature(episode: LiveEpisode) -> Role:
    return Role(features=tuple(range(1, len(episode.features) + 1)))
