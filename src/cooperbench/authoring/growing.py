"""`task grow`: the built-in agent writes one more feature for a task's pool."""

import contextlib
import dataclasses
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from cooperbench.agents.builtin import SUBMIT, Builtin
from cooperbench.agents.models.meter import Budget, Meter
from cooperbench.agents.protocol import Seat
from cooperbench.authoring import layout, paths
from cooperbench.authoring.cases import NewTests
from cooperbench.authoring.describing import description_problem
from cooperbench.authoring.drafts import missing_part, patch_of, tree_of
from cooperbench.authoring.layout import FeatureSource, render
from cooperbench.authoring.moving import Mover, Unfit
from cooperbench.authoring.staging import REPEATS, SoundTask, WrittenTask
from cooperbench.core.errors import CooperBenchError, Fault
from cooperbench.core.files import write_atomically
from cooperbench.core.git import Change
from cooperbench.dataset import patchfile
from cooperbench.dataset.tasks import SOURCE_FILE, Feature, Task
from cooperbench.grading import patches
from cooperbench.grading.grader import Grader
from cooperbench.grading.validation import pairs_needing_coordination
from cooperbench.records.config import Experiment, Limits
from cooperbench.sandbox.capture import capture
from cooperbench.sandbox.environments.environment import Environment
from cooperbench.sandbox.protocol import SCRATCH, Sandbox

DESCRIPTION = "/tmp/feature.md"
_DESCRIPTION_LIMIT = 100_000


@dataclasses.dataclass
class Grower:
    environment: Environment
    grader: Grader
    meter: Meter
    steps: int  # for each run of the agent
    scratch: Path
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.task = self.environment.task
        self.repository = self.environment.repository(self.scratch / "grown.git")
        self._number = max(self.task.features) + 1

    async def attempt(self, keep: Path) -> WrittenTask:
        """Add a feature, or raise Unfit. What the agent wrote is saved in `keep` either way."""
        features = self.task.features.values()
        touched = {path for each in features for path in patchfile.paths(each.gold_patch)}
        sources = sorted(path for path in touched if paths.kind(path) == "source")
        prompt = render(
            "grow.md", features=features, files=sources, runner=self.task.runner, place=DESCRIPTION
        )
        self.say(f"{self.meter.model.name} is writing feature {self._number}.")
        async with self._run_agent(prompt, b"") as sandbox:
            description = await sandbox.read(DESCRIPTION, _DESCRIPTION_LIMIT) or b""
            edits = await self._edits(sandbox)
        tests = [edit for edit in edits if paths.kind(edit.path) == "test"]
        gold = [edit for edit in edits if edit not in tests]
        text = description.decode(errors="replace")
        gold_patch, tests_patch = await self._patch(gold), await self._patch(tests)
        files = layout.feature_files(self._number, text, gold_patch, tests_patch)
        layout.write_files(keep, files, durable=True)

        if reason := missing_part(edits) or description_problem(text, gold_patch):
            raise Unfit(reason)
        if not any(edit.path in sources for edit in gold):
            raise Unfit("It touches none of the source files that the other features touch.")
        await self._check_alone(files, gold_patch, text)
        try:
            sound = await self._check_with_others(files, await self._replayed(gold))
        except Unfit as reason:
            self.say(f"The agent is joining it to the other features. {reason}")
            combined = await self._joined(gold_patch, tests_patch, str(reason))
            write_atomically(keep / "combined.patch", combined)
            sound = await self._check_with_others(files, combined)
        return await self._add(sound)

    async def _check_alone(self, files: dict[str, bytes], gold: bytes, description: str) -> None:
        alone = await SoundTask.of(self.grader, self._stage(files, gold), REPEATS, self._number)
        collector, feature = alone.collector, alone.task.features[self._number]
        if reason := description_problem(description, gold, await NewTests.of(collector, feature)):
            raise Unfit(reason)
        others = await collector.apply(self.task.combined_patch)
        if (await collector.test(others.tree, feature)).passed:
            raise Unfit("It is not new: the other features already pass its tests.")

    async def _check_with_others(self, files: dict[str, bytes], combined: bytes) -> SoundTask:
        if not combined:
            raise Unfit("The combined patch is empty.")
        return await SoundTask.of(self.grader, self._stage(files, combined), repeats=1)

    async def _replayed(self, gold: list[Change]) -> bytes:
        repository = self.repository
        tree = await self._combined_tree()
        try:
            moved = await Mover(repository).move(gold, await repository.files(tree))
        except Unfit:
            raise Unfit("It changes lines that they change too.") from None
        return await repository.diff(await tree_of(repository, moved, tree))

    async def _joined(self, gold: bytes, tests: bytes, problem: str) -> bytes:
        shown = {"gold": gold.decode(errors="replace"), "tests": tests.decode(errors="replace")}
        prompt = render("join.md", features=self.task.features.values(), problem=problem, **shown)
        start = await self.repository.diff(await self._combined_tree())
        async with self._run_agent(prompt, start) as sandbox:
            edits = await self._edits(sandbox)
        kept = patchfile.paths(start)
        return await self._patch(
            [e for e in edits if paths.kind(e.path) != "test" or e.path in kept]
        )

    async def _combined_tree(self) -> str:
        combined = self.task.combined_patch
        return (await patches.apply(self.repository, combined, None, as_reference=False)).tree

    @contextlib.asynccontextmanager
    async def _run_agent(self, prompt: str, start: bytes) -> AsyncIterator[Sandbox]:
        """Let the agent work on the base with the patch `start`, and give its sandbox after."""
        experiment = Experiment(
            setting="solo", messaging=False, limits=Limits(steps=self.steps, cost=0)
        )
        brief = Feature(self._number, Path(tempfile.mkdtemp(dir=self.scratch)))
        write_atomically(brief.path / "feature.md", prompt.encode(errors="replace"))
        system = render("author.md", steps=self.steps, submit=SUBMIT)
        agent = Builtin({"system_template": system, "instance_template": "{{ task }}"})
        async with self.environment.sandbox(experiment.resources) as sandbox:
            if start:
                await sandbox.write({f"{SCRATCH}/start.patch": start})
                if (result := await sandbox.run(f"git apply {SCRATCH}/start.patch")).exit_code:
                    raise Fault(f"combined.patch does not apply: {result.text.strip()}")
            meter = dataclasses.replace(self.meter, budget=Budget(experiment.limits))
            seat = Seat(
                id="solo",
                task=self.task,
                features=[brief],
                teammates=[],
                experiment=experiment,
                sandbox=sandbox,
                log=self.meter.log,
                messages=None,
                meter=meter,
            )
            try:
                await agent.run(seat)
            except CooperBenchError as error:
                # Work that is paid for is judged, however it ended.
                if isinstance(error, Fault) and not meter.steps:
                    raise
                self.say(f"The agent stopped early: {error}")
            await sandbox.settle()
            yield sandbox

    async def _edits(self, sandbox: Sandbox) -> list[Change]:
        tree = (await capture(sandbox, self.repository)).tree
        return [e for e in await self.repository.changes(tree) if paths.kind(e.path) != "docs"]

    async def _patch(self, edits: list[Change]) -> bytes:
        return await patch_of(self.repository, {e.path: (e.new_mode, e.new) for e in edits})

    def _stage(self, files: dict[str, bytes], combined: bytes) -> Task:
        whole = {**layout.contents(self.task.path), **files, "combined.patch": combined}
        return layout.stage(whole, self.task.path, self.scratch, self.task.official)

    async def _add(self, sound: SoundTask) -> WrittenTask:
        number, folder, staged = self._number, self.task.path, sound.task
        needing = await pairs_needing_coordination(sound.collector)
        FeatureSource(
            written_by="model",
            description="model",
            model=self.meter.model.name,
            conflicts_with=[one for one, other in sound.check.conflicts if other == number],
            needs_coordination_with=[one for one, other in needing if other == number],
        ).write(staged.features[number].path / SOURCE_FILE)
        layout.refuse_existing(folder / f"feature{number}")
        # In this order the task is sound at every moment: the new patch passes the old features.
        write_atomically(folder / f"combined.before{number}.patch", self.task.combined_patch)
        write_atomically(folder / "combined.patch", staged.combined_patch)
        layout.publish(staged.features[number].path, folder / f"feature{number}")
        return WrittenTask(Task.load(folder), sound.check, needing)
