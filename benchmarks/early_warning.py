"""What `early-warning` adds to a step on jinja 1621: python benchmarks/early_warning.py DATASET"""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from cooperbench.collab.channels import Channels
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.config import Resources
from cooperbench.records.events import EventLog
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Recipe

SEATS = ("agent1", "agent2")
FILE = "src/jinja2/loaders.py"
STEPS = {
    "no change": "true",
    "an edit that merges": "echo '# {n}' >>src/jinja2/utils.py",
    "an edit that conflicts": f"echo '# {{n}}' >>{FILE}",
}


def cpu_seconds() -> float:
    """CPU seconds of this process and all below it, the sandboxes included."""
    parents, seconds = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            parents[stat.parent.name] = fields[1]
            seconds[stat.parent.name] = sum(map(int, fields[11:15])) / 100
    ours = {Path("/proc/self").resolve().name}
    while more := {pid for pid, parent in parents.items() if parent in ours} - ours:
        ours |= more
    return sum(seconds[pid] for pid in ours)


async def main(dataset: Path, rounds: int = 30) -> None:
    site = Runtime(dataset, backend="local", recipe=Recipe("host"))
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environments = await stack.enter_async_context(site.environments(print))
        environment = await environments.get(Dataset(dataset).task("pallets_jinja_task", 1621))
        channels = Channels(
            SEATS,
            environment.repository(folder / "git"),
            EventLog(folder / "events.jsonl"),
            messages=None,
            shared_git=False,
            protocols={"early-warning": {}},
        )
        for seat in reversed(SEATS):
            sandbox = await stack.enter_async_context(environment.sandbox(Resources()))
            await channels.connect(seat, sandbox)
            await sandbox.run(f"echo '# theirs' >>{FILE}" if seat == "agent2" else "true")
            await channels.step(seat)
        for name, command in STEPS.items():
            cpu = cpu_seconds()
            for _ in range(rounds):
                await sandbox.run("true")
            commands_alone = cpu_seconds() - cpu
            taken, warned, cpu = [], 0, cpu_seconds()
            for n in range(rounds):
                await sandbox.run(command.format(n=n))
                began = time.perf_counter()
                warned += len(await channels.step("agent1"))
                taken.append(time.perf_counter() - began)
            cpu = (cpu_seconds() - cpu - commands_alone) / rounds
            print(
                f"{name}: median {statistics.median(taken) * 1000:.0f} ms, {warned} warnings in"
                f" {rounds} steps; {cpu * 1000:.0f} ms of CPU"
            )


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
