"""Thirty teams at the default concurrency, against a scripted provider that limits or goes down.

    python -m benchmarks.providers limit     # 450,000 tokens a minute, with a true Retry-After
    python -m benchmarks.providers outage    # no answer for ten minutes, in mid-run

More arguments go to `cooperbench run`. Each agent has two minutes, which no wait may use up.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from tests.support.limits import TokenBucket, correct_teams, figures_of, limited
from tests.support.modelserver import Drop, ModelServer, Refuse

TEAMS = 30
STEPS = 4  # beside the edit and the submission
CALLS = TEAMS * 2 * (STEPS + 2)
TOKENS = 8000  # of each call
CALL_COST = (TOKENS - 100) * 2.5e-6 + 100 * 10e-6
OUTAGE_SECONDS = 600


def thinking(respond):
    def slow_respond(request):
        time.sleep(random.uniform(1, 4))
        reply = respond(request)
        reply.usage = {"prompt_tokens": TOKENS - 100, "completion_tokens": 100}
        return reply

    return slow_respond


def with_outage(respond):
    """After half of the calls: dropped connections, then 503s, then 529s, for a third each."""
    calls, began = itertools.count(), []

    def failing_respond(request):
        if next(calls) == CALLS // 2:
            began.append(time.monotonic())
        if began and (passed := time.monotonic() - began[0]) < OUTAGE_SECONDS:
            kinds = Drop(), Refuse(503, "Down.", {}), Refuse(529, "Overloaded.", {})
            return kinds[int(3 * passed / OUTAGE_SECONDS)]
        return respond(request)

    return failing_respond


def measure(kind, more_flags):
    bucket, model = TokenBucket(450_000 / 60, 450_000), thinking(correct_teams(STEPS))
    with ModelServer() as server, tempfile.TemporaryDirectory() as logs:
        server.respond = limited(model, bucket, TOKENS) if kind == "limit" else with_outage(model)
        flags = ["--dataset-dir", SAMPLE, "-r", "shop_task", "-f", "1,3", "--backend", "local"]
        flags += ["--log-dir", logs, "-n", "r", "--repeats", TEAMS, "--time-limit", 120]
        command = [sys.executable, "-m", "cooperbench", "run", *flags, *server.flags, *more_flags]
        began = time.monotonic()
        subprocess.run(list(map(str, command)), check=True)
        figures = figures_of(RunDir(Path(logs, "r")))
    print(f"{time.monotonic() - began:.0f} s: {figures}")
    print(f"{CALLS} calls were needed, for ${CALLS * CALL_COST:.2f}.")
    enough = kind != "limit" or bucket.share_used() >= 0.9
    if kind == "limit":
        print(f"{bucket.share_used():.1%} of the limit was used; {len(bucket.refusals)} refusals.")
    return enough and (figures.passed, figures.discarded, figures.calls) == (TEAMS, 0, CALLS)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["limit"], ["outage"]):
        sys.exit(__doc__)
    sys.exit(not measure(sys.argv[1], sys.argv[2:]))
