"""Time grading beside the bare test commands, and beside any other `cooperbench` executable.

    python -m benchmarks.grading RUN... --on local:host docker:published [--other PATH]

Each RUN is copied, and graded under the reference rule with its environments built.
This deletes the evidence in your cache.
"""

import argparse
import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.environments.environment import Recipe
from cooperbench.files import cache_dir
from cooperbench.grading import suites
from cooperbench.grading.collector import Grading, cores
from cooperbench.records.config import Resources
from cooperbench.records.rundir import RunDir
from cooperbench.runner.evaluation import evaluate, select
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime, for_each

OURS = [sys.executable, "-m", "cooperbench"]
TEST_COMMAND = re.compile(
    r"^\s*((?:timeout \d+ )?(?:python3? -m pytest|cargo test|go test) .*)", re.M
)


def timed(*command):
    began = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.monotonic() - began


def forget_results():
    for folder in cache_dir().glob("environments/*/evidence"):
        shutil.rmtree(folder)


async def build(run, site):
    """What `env build` does, for the features that this run has."""
    forget_results()  # or a gold run found among them would not be kept with the environment
    async with site.grader(Grading("reference"), lambda _: None) as grader:
        for _, pair in select(run, Dataset(site.dataset_dir), Selection()):
            collector = await grader.collector(pair.task)
            await asyncio.gather(*map(collector.baseline, pair.features))


async def suites_needed(run, site):
    """The suites that grading this run takes, when no result is cached."""
    forget_results()
    with mock.patch.object(suites, "run_suite", wraps=suites.run_suite) as spy:
        await evaluate(run, Selection(), site, Grading("reference"), Progress(), force=True)
    return [call.args[:3] for call in spy.call_args_list]


async def bare(needed):
    """The runner's test command alone, in sandboxes that are started and patched beforehand."""
    async with contextlib.AsyncExitStack() as stack:
        ready = []
        for environment, feature, patch in needed:
            sandbox = await stack.enter_async_context(environment.sandbox(Resources(disk_mb=0)))
            await sandbox.write({"/a": patch, "/b": feature.tests_patch})
            await sandbox.run("git apply /a; git apply /b")
            ready.append((sandbox, "\n".join(TEST_COMMAND.findall(environment.task.runner))))
        began = time.monotonic()
        await for_each(ready, lambda each: each[0].run(each[1], timeout=600), cores())
        return time.monotonic() - began


def measure(source, folder, args):
    def copy(name):
        run = shutil.copytree(source, folder / name, copy_function=shutil.copyfile)
        for parent, _, _ in os.walk(run):
            os.chmod(parent, 0o755)
        return RunDir(run)

    def grade(executable, name, *flags):
        run = copy(name.replace(" ", "-"))
        where = ["-n", run.name, "--log-dir", folder, "--dataset-dir", args.dataset_dir]
        seconds = timed(*executable, "eval", "--force", *where, *flags)
        verdicts = [episode.evaluation().outcome for episode in run.episodes()]
        same = verdicts == [episode.evaluation().outcome for episode in RunDir(source).episodes()]
        print(
            f"  {name:<34}{seconds:7.2f} s, {'the same' if same else 'OTHER'} verdicts", flush=True
        )

    print(f"{source.name}: {len(RunDir(source).episodes())} episodes, {cores()} cores")
    for number, choice in enumerate(args.on):
        backend, env = choice.split(":")
        site = Runtime(
            args.dataset_dir, backend=backend, recipe=Recipe(env, None, dict(args.base_image))
        )
        flags = ["--rule", "reference", "--backend", backend, "--env", env]
        flags += [f"--base-image={image}={stand_in}" for image, stand_in in args.base_image]
        asyncio.run(build(RunDir(source), site))
        if number == 0:
            needed = asyncio.run(suites_needed(copy("counted"), site))
            print(f"  {f'{len(needed)} bare test commands':<34}{asyncio.run(bare(needed)):7.2f} s")
        forget_results()
        grade(OURS, f"ours on {backend}", *flags)
        grade(OURS, f"ours on {backend} cached", *flags)
    if args.other:
        grade([args.other], "the other", "--backend", "docker")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--dataset-dir", type=Path, default=Path("dataset"))
    parser.add_argument("--on", nargs="+", default=["local:published"], metavar="BACKEND:ENV")
    parser.add_argument("--base-image", action="append", default=[], type=lambda t: t.split("="))
    parser.add_argument("--other", help="another cooperbench executable, which is given Docker")
    args = parser.parse_args()
    for source in args.runs:
        with tempfile.TemporaryDirectory() as folder:
            measure(source, Path(folder), args)
    print(f"--help: {min(timed(*OURS, '--help') for _ in range(5)):.3f} s")


if __name__ == "__main__":
    main()
