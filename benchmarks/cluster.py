"""Runs on a Ray cluster of nodes with one CPU each, all on this machine and out of reach.

    python -m benchmarks.cluster scaling
    python -m benchmarks.cluster costs
    python -m benchmarks.cluster verdicts DATASET CACHE CACHE [RUN FLAGS]

`verdicts` compares oracle runs: here, on two nodes of which one is killed, and on two. There is no
network, so build the task first in your own cache and each node's, with `cooperbench env build`.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

from benchmarks.scale import megabytes
from cooperbench.core.files import disk_used
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from cooperbench.records.summary import summarize
from tests.support import eventually
from tests.support.modelserver import SUBMIT, ModelServer, bash
from tests.support.raycluster import RayCluster, confined, is_confined

ON_SAMPLE = ["--dataset-dir", SAMPLE, "-r", "shop_task", "-f", "1,2", "--no-auto-eval"]


def start(run, cluster, *flags):
    flags = ["--log-dir", run.path.parent, "-n", run.name, "--backend", "local", *flags]
    if cluster:
        flags += ["--executor", "ray", "--ray-address", cluster.address]
    with (run.path.parent / f"{run.name}.log").open("w") as log:
        command = [sys.executable, "-m", "cooperbench", "run", *map(str, flags)]
        return subprocess.Popen(command, stdout=log, stderr=log)


def finish(process, run):
    assert process.wait() == 0, (run.path.parent / f"{run.name}.log").read_text()


def cpu_seconds(pid, *, family=False):
    """With `family`, that of its descendants too, living or reaped."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        lists = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    own = sum(map(int, fields[11 : 15 if family else 13])) / os.sysconf("SC_CLK_TCK")
    children = " ".join(lists).split() if family else []
    return own + sum(cpu_seconds(child, family=True) for child in children)


def scaling(driver, nodes, episodes=24, wait=15, each=4):
    """Episodes whose one command sleeps. The clock starts when the first wave has ended."""
    rates = []
    with RayCluster(driver) as cluster, ModelServer() as server:
        server.play(solo=[f"sleep {wait}; {SUBMIT}"])
        for count in (1, 2):
            cluster.add(count, nodes / "cache")
            run = RunDir(driver / f"on-{count}")
            flags = ["--setting", "solo", "--repeats", episodes, "--episodes-per-cpu", each]
            began = time.monotonic()
            finish(start(run, cluster, *ON_SAMPLE, *flags, *server.flags), run)
            results = [episode.result() for episode in run.episodes()]
            assert len(results) == episodes and not any(result.fault for result in results)
            ends = sorted(datetime.fromisoformat(result.ended_at) for result in results)
            wave = count * each
            rates.append((episodes - wave) / (ends[-1] - ends[wave - 1]).total_seconds())
            print(
                f"{count} node(s): {rates[-1] * 60:.1f} episodes a minute. "
                f"The whole command took {time.monotonic() - began:.0f} s.",
                flush=True,
            )
    print(f"Two nodes are {rates[1] / rates[0]:.2f} times as fast as one.")


def costs(driver, nodes, episodes=8, steps=20, idle=10):
    """One worker full of coop episodes: first all wait for the model, then all take steps."""
    seats = 2 * episodes
    gates = [threading.Barrier(seats + 1) for _ in range(4)]

    def gate(number, step):
        def wait(_):
            gates[number].wait(600)
            gates[number + 1].wait(600)
            return bash("true", step)

        return wait

    script = [gate(0, 0), *["seq 500"] * (steps - 1), gate(2, steps)]
    with RayCluster(driver) as cluster, ModelServer() as server:
        cluster.add("node", nodes / "cache")
        node, run = cluster.raylets["node"], RunDir(driver / "costs")
        server.play(agent1=script, agent2=script)
        process = start(
            run, cluster, *ON_SAMPLE, "--repeats", episodes, "-c", episodes, *server.flags
        )

        def spent(since=(0, 0)):
            return cpu_seconds(process.pid) - since[0], cpu_seconds(node, family=True) - since[1]

        gates[0].wait(600)
        print(f"Memory: driver {megabytes(process.pid):.0f} MB, node {megabytes(node):.0f} MB")
        before = spent()
        time.sleep(idle)
        here, there = (1000 * each / idle for each in spent(before))
        print(f"Waiting: driver {here:.1f} ms, node {there:.1f} ms of CPU a second")
        before = spent()
        gates[1].wait(600)
        gates[2].wait(600)
        here, there = (1000 * each / seats / steps for each in spent(before))
        print(f"A step: driver {here:.2f} ms, node {there:.1f} ms of CPU")
        gates[3].wait(600)
        finish(process, run)
        print(f"An episode's folder: {disk_used(run.path) / episodes / 1000:.0f} kB")


def is_half_played(run):
    time.sleep(0.2)
    return (config := run.config()) and len(run.episodes()) >= config.total_tasks / 2


def verdicts(driver, _, dataset, *rest):
    caches, flags = rest[:2], ["-a", "oracle", "--dataset-dir", dataset, *rest[2:]]
    local = start(here := RunDir(driver / "here"), None, *flags)
    os.environ["COOPERBENCH_CACHE"] = str(driver / "cache")

    def standings(run):
        return {(row.setting, row.label): (row.outcome, row.why) for row in summarize(run).rows}

    with RayCluster(driver) as cluster:
        for name in ("killed", "whole"):
            for cache in {*caches} - {*cluster.raylets}:
                cluster.add(cache, cache)
            run = RunDir(driver / name)
            process = start(run, cluster, *flags, "--episodes-per-cpu", 1, "-c", 2)
            if name == "killed":
                eventually(lambda run=run: is_half_played(run), 900)
                cluster.kill(caches[1])
            finish(process, run)
            finish(local, here)
            same = "the same" if standings(run) == standings(here) else "OTHER"
            again = len([*run.path.glob("attempts/*/*/*/*/*")])
            used = {each.evaluation().provenance.environment for each in run.episodes()}
            print(
                f"{name}: {summarize(run).tally}, {same} verdicts as here, "
                f"{again} played again, graded in {len(used)} environments",
                flush=True,
            )


if __name__ == "__main__":
    if not is_confined():
        sys.exit(confined([sys.executable, "-m", "benchmarks.cluster", *sys.argv[1:]]).returncode)
    measure = {each.__name__: each for each in (scaling, costs, verdicts)}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as driver, tempfile.TemporaryDirectory() as nodes:
        measure(Path(driver), Path(nodes), *sys.argv[2:])
