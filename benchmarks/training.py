"""Time the training environment's reset and step on a built task.

python benchmarks/training.py --dataset-dir dataset -r pallets_jinja_task -t 1621

"Back to back" leaves no time between two resets, so each also pays for clearing the episode before.
The processor time is for one reset with that clearing, in the harness and its sandboxes together.
"""

import argparse
import os
import statistics
import tempfile
import time

from cooperbench import training

CASES = {  # each with its options, and the seconds of an episode
    "no prefetch, back to back": ({"prefetch": False}, 0),
    "no prefetch, after a 1 s episode": ({"prefetch": False}, 1),
    "prefetch, back to back": ({"prefetch": True}, 0),
    "prefetch, after a 1 s episode": ({"prefetch": True}, 1),
    "no prefetch, back to back, solo": ({"prefetch": False, "setting": "solo"}, 0),
    "no prefetch, back to back, kept": ({"prefetch": False, "name": "kept"}, 0),
}


def milliseconds(work, *args):
    began = time.perf_counter()
    work(*args)
    return (time.perf_counter() - began) * 1000


def processor_seconds():
    return sum(os.times()[:4])


def measure(options, pause, count):
    with training.parallel_env(**options) as env:
        first, resets, steps = milliseconds(env.reset), [], []
        env.close()  # so that the first reset's processes have been counted
        before = processor_seconds()
        env.reset()
        for _ in range(count):
            time.sleep(pause)
            if pause:
                steps.append(milliseconds(env.step, dict.fromkeys(env.agents, "true")))
            resets.append(milliseconds(env.reset))
    processor = (processor_seconds() - before) / (count + 1) * 1000
    rest = f"step {statistics.median(steps):.0f} ms" if steps else f"processor {processor:.0f} ms"
    return (
        f"reset {statistics.median(resets):.0f} ms (fastest {min(resets):.0f}, "
        f"slowest {max(resets):.0f}, first {first:.0f}), {rest}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset-dir", default="dataset")
    parser.add_argument("-r", "--repo", default="pallets_jinja_task")
    parser.add_argument("-t", "--task", type=int, default=1621)
    parser.add_argument("--backend", default="local")
    parser.add_argument("--env", default="host")
    parser.add_argument("--resets", type=int, default=20)
    options = vars(parser.parse_args())
    count = options.pop("resets")
    print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as logs:
        for name, (own, pause) in CASES.items():
            print(f"{name}: {measure(options | own | {'log_dir': logs}, pause, count)}", flush=True)


if __name__ == "__main__":
    main()
