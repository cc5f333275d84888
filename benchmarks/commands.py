"""Time a sandbox's start and an agent's command, beside `docker exec`.

python -m benchmarks.commands --dataset-dir dataset -r REPO -t TASK --backend docker
"""

import argparse
import asyncio
import statistics
import subprocess
import time
from pathlib import Path

from cooperbench.dataset.catalog import Dataset
from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Recipe


async def median_ms(work, count):
    times = []
    for _ in range(count):
        began = time.monotonic()
        await work()
        times.append(time.monotonic() - began)
    return 1000 * statistics.median(times)


async def main(args):
    task = Dataset(args.dataset_dir).task(args.repo, args.task)
    site = Runtime(args.dataset_dir, backend=args.backend, recipe=Recipe(args.env))
    async with site.environments(print) as environments:
        environment = await environments.get(task)

        async def start_and_stop():
            async with environment.sandbox(Resources()):
                pass

        print(f"start and stop  {await median_ms(start_and_stop, 10):6.1f} ms")
        async with environment.sandbox(Resources()) as sandbox:
            print(f"one command     {await median_ms(lambda: sandbox.run('echo hi'), 200):6.1f} ms")
    if args.backend == "docker":
        flags = ["--detach", "--rm", "--network=none", "--entrypoint=sleep"]
        started = subprocess.check_output(
            ["docker", "run", *flags, environment.built.image.layers[0], "300"]
        )
        command = ["docker", "exec", name := started.strip(), "bash", "-c", "echo hi"]
        try:
            each = await median_ms(lambda: asyncio.to_thread(subprocess.check_output, command), 50)
            print(f"docker exec     {each:6.1f} ms")
        finally:
            subprocess.run(["docker", "rm", "--force", name], capture_output=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset-dir", type=Path, default=Path("dataset"))
    parser.add_argument("-r", "--repo", required=True)
    parser.add_argument("-t", "--task", type=int, required=True)
    parser.add_argument("--backend", default="local")
    parser.add_argument("--env")
    asyncio.run(main(parser.parse_args()))
