"""Our intervals by task beside those of R's clubSandwich, on the published runs as logged.

python -m benchmarks.clubsandwich PUBLISHED_RUNS

It needs Rscript with that package (Debian: r-cran-clubsandwich). R is given one difference for
each pair, and fits its mean.
"""

import json
import subprocess
import sys
from pathlib import Path

from cooperbench.analysis.estimates import Estimate, Match, complete_pairs
from cooperbench.analysis.table import Scope
from cooperbench.records.rundir import RunDir

PROGRAM = """
suppressMessages(library(clubSandwich))
pairs <- read.csv(file("stdin"))
fit <- lm(difference ~ 1, pairs)
cr2 <- conf_int(fit, vcov = "CR2", cluster = pairs$task, test = "Satterthwaite")
cr3 <- sqrt(vcovCR(fit, cluster = pairs$task, type = "CR3")[1, 1])
cat(sprintf('{"se": %.15f, "df": %.15f, "low": %.15f, "high": %.15f, "cr3": %.15f}',
            cr2$SE, cr2$df, cr2$CI_L, cr2$CI_U, cr3))
"""


def matches(published):
    def episodes(pattern):
        runs = [RunDir(path) for path in sorted(published.glob(pattern))]
        return Scope(as_logged=True).read(runs)

    solo, coop = episodes("report/*_solo_*"), episodes("report/*_msg_*")
    complete = complete_pairs(solo + coop)
    yield "solo - coop", Match.of([each for each in solo if each.pair in complete], coop)
    control = episodes("protocols/nano_control_*")
    for arm in ("msg", "struct", "handshake", "dc", "coauthor"):
        yield f"{arm} - control", Match.of(episodes(f"protocols/nano_{arm}_*"), control)


def in_r(match):
    rows = [f"{repo}/{task},{a - b}" for (repo, task, _), (a, b) in match.scores.items()]
    table = "\n".join(["task,difference", *rows, ""])
    return json.loads(subprocess.check_output(["Rscript", "-e", PROGRAM], input=table, text=True))


def cells(error, freedom, low, high):
    return f"{100 * error:5.2f} {freedom:5.1f} {100 * low:6.1f} to {100 * high:5.1f}"


if __name__ == "__main__":
    print("Tasks, difference; then standard error, degrees of freedom and interval: ours | CR2")
    for name, match in matches(Path(sys.argv[1])):
        ours, r = Estimate.of_match(match), in_r(match)
        print(
            f"{name:20} {ours.tasks} {100 * ours.difference:5.1f} ",
            cells(ours.standard_error, ours.degrees_of_freedom, *ours.clustered),
            "|",
            cells(r["se"], r["df"], r["low"], r["high"]),
            f"| CR3 {100 * r['cr3']:5.2f}",
        )
