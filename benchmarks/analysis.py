"""Time `report` on 6,520 episodes.

python -m benchmarks.analysis

The episodes are made up: 30 tasks, and 100 tests and 5 kB of test output for each feature.
"""

import itertools
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.runs import DISCOUNT, SHIPPING, add_episode, new_run

COMMAND = [sys.executable, "-m", "cooperbench"]
TESTS = {f"tests/test_cart.py::test_case_number_{n}": "passed" for n in range(100)}
SAID = [("agent1", "agent2", "I am changing total()."), ("agent2", "agent1", "So am I.")] * 3


def make(path, setting, chance):
    run, every = new_run(path), itertools.product(itertools.combinations(range(1, 9), 2), range(30))
    team = {"patches": (DISCOUNT, SHIPPING), "said": SAID} if setting == "coop" else {}
    for features, task in itertools.islice(every, 652):
        outcome = chance.choice(["pass", "merged_tests", *["merge"] * bool(team)])
        place = {"repo": f"repo{task % 12}", "task": task, "features": features}
        episode = add_episode(run, setting, outcome, tests=TESTS, **place, **team)
        verdict = episode.eval_file.read_text()
        output = f'"test_output": "{"." * 5000}"'
        episode.eval_file.write_text(verdict.replace('"test_output": ""', output))
    return path


def cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(folder):
    chance = random.Random(0)
    runs = [make(folder / f"{s}{n}", s, chance) for n in range(5) for s in ("solo", "coop")]
    began, before = time.monotonic(), cpu()
    subprocess.run([*COMMAND, "report", *runs], check=True, stdout=subprocess.DEVNULL)
    print(f"report, 6,520 episodes: {time.monotonic() - began:.1f} s, {cpu() - before:.1f} s CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
