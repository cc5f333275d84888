"""Time grading warm and cold, and beside any other `cooperbench` executable.

    python -m benchmarks.grading RUN... --on local:host docker:published [--other PATH]
    python -m benchmarks.grading --task dspy_task/8394 --on local:host

Each RUN is copied, and graded under the reference rule. First its environments are built, and it
is graded once, so that the gold patches' runs are known. No patch's result is kept from that:
this deletes those environments' evidence in your cache.

The floor is the same tests' own time. It is pytest's clock, with one suite at a time: the sum for
all suites shared among the cores, or the longest suite if that is more.

`--task` times `grade` on the task's `combined.patch`, with every feature's tests.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cooperbench.core.files import cache_dir
from cooperbench.dataset.catalog import Dataset
from cooperbench.grading.collector import cores
from cooperbench.grading.evidence import SuiteRun
from cooperbench.records.base import read_json
from cooperbench.records.rundir import RunDir

OURS = [sys.executable, "-m", "cooperbench"]


def timed(*command):
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - began


def shelves(tasks, name):
    environments = cache_dir() / "environments"
    return [each for repo, id in tasks for each in environments.glob(f"{repo}-{id}-*/{name}")]


def stored_suites(tasks):
    folders = shelves(tasks, "evidence") + shelves(tasks, "baselines")
    return {file for folder in folders for file in folder.glob("*.json")}


def measure(name, tasks, command, *, cached=False):
    """Time a command, and count the suites that it ran."""
    for folder in [] if cached else shelves(tasks, "evidence"):
        shutil.rmtree(folder)
    before = stored_suites(tasks)
    seconds = timed(*command)
    new = map(read_json, stored_suites(tasks) - before)
    runs = [SuiteRun.model_validate(each) for each in new if "seconds" in each]
    warm, planted = sum(run.warm for run in runs), sum(bool(run.canaries) for run in runs)
    counts = f", {warm} suites warm and {len(runs) - warm} cold, {planted} with planted tests"
    print(f"  {name:<24}{seconds:7.2f} s{counts if tasks else ''}", flush=True)
    return seconds


def built(tasks, choice, args):
    """Build the tasks' environments, and give the flags that choose them."""
    backend, env = choice.split(":")
    flags = ["--dataset-dir", args.dataset_dir, "--backend", backend, "--env", env]
    flags += [f"--base-image={each}" for each in args.base_image]
    seconds = sum(timed(*OURS, "env", "build", "-r", r, "-t", t, *flags) for r, t in tasks)
    print(f"  {'env build':<24}{seconds:7.2f} s", flush=True)
    return flags


def floor(verdicts):
    outputs = {each.test_output for verdict in verdicts for each in (*verdict.merged, *verdict.own)}
    clocks = [re.findall(r"(?m)^=+ .* in (\d+\.\d+)s\b", output) for output in outputs]
    suites = [sum(map(float, each)) for each in clocks]
    seconds = max(sum(suites) / cores(), *suites)
    parts = f"{sum(suites):.1f} s in {len(suites)} suites, the longest {max(suites):.1f} s"
    print(f"  {'the floor':<24}{seconds:7.2f} s, from {parts}", flush=True)
    return seconds


def measure_run(source, args):
    episodes = RunDir(source).episodes()
    tasks = sorted({(episode.repo, episode.task_id) for episode in episodes})
    verdicts = []  # of the last grading

    def grade(name, executable, *flags, cached=False):
        with tempfile.TemporaryDirectory() as folder:
            run = shutil.copytree(source, Path(folder, "run"), copy_function=shutil.copyfile)
            for parent, _, _ in os.walk(run):
                os.chmod(parent, 0o755)
            for episode in RunDir(run).episodes():
                episode.eval_file.unlink()
            command = [*executable, "eval", "-n", "run", "--log-dir", folder, *flags]
            seconds = measure(name, tasks if executable is OURS else [], command, cached=cached)
            verdicts[:] = [episode.evaluation() for episode in RunDir(run).episodes()]
        if [each.outcome for each in verdicts] != [each.evaluation().outcome for each in episodes]:
            print("  Those were OTHER verdicts than the run's own.")
        return seconds

    print(f"{source.name}: {len(episodes)} episodes, {cores()} cores")
    times = {}
    for choice in args.on:
        flags = ["--rule", "reference", *built(tasks, choice, args)]
        if not args.prepared:
            grade(f"{choice}, first", OURS, *flags)
        times[choice] = statistics.median(grade(choice, OURS, *flags) for _ in range(args.repeats))
        grade(f"{choice}, cached", OURS, *flags, cached=True)
        if choice.startswith("local"):
            times[f"{choice} --cold"] = grade(f"{choice} --cold", OURS, *flags, "--cold")
    grade("one suite at a time", OURS, *flags, "-c", "1")
    times["the floor"] = floor(verdicts)
    if args.other:
        flags = "--dataset-dir", args.dataset_dir, "--backend", "docker"
        other = grade("the other", [args.other], *flags)
        for name, seconds in times.items():
            print(f"  {name} is {other / seconds:.1f} times as fast as the other")


def measure_task(label, args):
    repo, number = label.split("/")
    task, tasks = Dataset(args.dataset_dir).task(repo, int(number)), [(repo, number)]
    print(f"{label}: {len(task.features)} features, {cores()} cores")
    features = ",".join(map(str, task.features))
    command = [*OURS, "grade", "-r", repo, "-t", number, "-f", features]
    command += [task.path / "combined.patch", *built(tasks, args.on[0], args)]
    warm, cold = measure("warm", tasks, command), measure("cold", tasks, [*command, "--cold"])
    print(f"  warm is {cold / warm:.1f} times as fast as cold")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--task", action="append", default=[], metavar="REPO/ID")
    parser.add_argument("--dataset-dir", type=Path, default=Path("dataset"))
    parser.add_argument("--on", nargs="+", default=["local:published"], metavar="BACKEND:ENV")
    parser.add_argument("--base-image", action="append", default=[])
    parser.add_argument("--prepared", action="store_true", help="this has graded the runs before")
    parser.add_argument("--repeats", type=int, default=3, help="the median of these is compared")
    parser.add_argument("--other", help="another cooperbench executable, which is given Docker")
    args = parser.parse_args()
    for source in args.runs:
        measure_run(source, args)
    for label in args.task:
        measure_task(label, args)
    print(f"--help: {min(timed(*OURS, '--help') for _ in range(5)):.3f} s")


if __name__ == "__main__":
    main()
