"""What the journal adds to a step: python -m benchmarks.journal DATASET [FILES]

It plays the built-in agent on jinja 1621 with a scripted model, with and without the journal,
and takes the median time from one model call to the next. With FILES, it makes a tree of that many.
"""

import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.early_warning import cpu_seconds
from cooperbench.agents.builtin import SUBMIT, Builtin
from cooperbench.collab.inboxes import EmbeddedInboxes
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.config import Experiment, Limits
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import RunDir
from cooperbench.runner import stage
from cooperbench.runner.demo import ScriptedModel
from cooperbench.runner.designs import play_episode
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import RunSetup, Runtime
from cooperbench.sandbox.environments.environment import Recipe
from tests.support.tasks import make_task

STEPS = 20
MODEL_SECONDS = (0.5, 0)  # a snapshot is taken during the next call, and shows if that is instant
COMMANDS = {
    "no change": "true",
    "an edit": "echo '# {n}' >>{file}",
    "a new file": "echo {n} >new{n}",
    "a commit": "echo '# {n}' >>{file}; git commit -qam {n}",
}
LARGE_TREE = """\
FROM python:3-slim
WORKDIR /workspace/repo
RUN git init -q && for n in $(seq {folders}); do mkdir $n; \\
    seq 10000 | sed "s/$/ of $n/" | split -l 100 - $n/; done && \\
    git add -A && git -c gc.auto=0 -c user.name=a -c user.email=a@localhost commit -q -m base
"""


class TimedModel(ScriptedModel):
    def __init__(self, commands, seconds):
        super().__init__(commands)
        self.times, self.cpu, self.seconds = [], [], seconds

    async def complete(self, messages, tools):
        if len(self.times) in (0, STEPS):
            self.cpu.append(cpu_seconds())
        self.times.append(time.perf_counter())
        await asyncio.sleep(self.seconds)
        return await super().complete(messages, tools)


def without_journal():
    """The seat gets its sandbox and its model directly."""
    seat = stage.Seat

    def plain(**fields):
        return seat(**fields | {"sandbox": fields["journal"].sandbox, "journal": None})

    return mock.patch.object(stage, "Seat", plain)


async def play(environments, task, command, file, folder, seconds):
    """For one step: the median milliseconds, those of CPU, and the journal's bytes."""
    commands = [command.format(n=n, file=file) for n in range(STEPS)]
    model = TimedModel([*commands, f"echo {SUBMIT}"], seconds)
    experiment = Experiment(setting="solo", limits=Limits(cost=0))
    shared = environments, EmbeddedInboxes(), Progress(), asyncio.Event()
    setup = RunSetup(Runtime(), None, model_for=lambda *_: model)
    context = stage.EpisodeContext(setup, experiment, Builtin({}), *shared)
    where = RunDir(Path(tempfile.mkdtemp(dir=folder))).episode("solo", task.repo, task.id, (1, 2))
    if fault := await play_episode(context, task.pair([1, 2]), where):
        raise fault
    taken = statistics.median(late - early for early, late in itertools.pairwise(model.times))
    cpu = (model.cpu[1] - model.cpu[0]) / STEPS
    return taken * 1000, cpu * 1000, (where.path / JOURNAL_FILE).stat().st_size / STEPS


async def measure(dataset, task, file, folder, **places):
    runtime = Runtime(dataset, backend="local", recipe=Recipe("host"), **places)
    async with runtime.environments(lambda _: None) as environments:
        for (name, command), seconds in itertools.product(COMMANDS.items(), MODEL_SECONDS):
            step = environments, task, command, file, folder, seconds
            with without_journal():
                plain, plain_cpu, _ = await play(*step)
            taken, cpu, size = await play(*step)
            print(
                f"{task.label}, {name}, a model that takes {seconds} s: the journal adds "
                f"{taken - plain:.0f} ms, {cpu - plain_cpu:.0f} ms of CPU and {size:.0f} bytes",
                flush=True,
            )


def large_task(dataset, files):
    features = [({name: "x"}, {"t": "true"}) for name in "ab"]
    make_task(dataset, "large_task", {"f": ""}, features, "true")
    (dataset / "large_task/task1/Dockerfile").write_text(LARGE_TREE.format(folders=files // 100))
    return Dataset(dataset).task("large_task", 1)


async def main(dataset, files=0):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if files:
            task = large_task(folder / "dataset", int(files))
            await measure(folder / "dataset", task, "1/aa", folder, cache=folder / "cache")
        else:
            task = Dataset(Path(dataset)).task("pallets_jinja_task", 1621)
            await measure(Path(dataset), task, "src/jinja2/loaders.py", folder)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
