"""Score `diagnose` against model-made labels of published failures, and time it.

python -m benchmarks.diagnosis PUBLISHED [--judge MODEL]

It works on a copy. With --judge, the model's own labels are scored in the same way, and its
replies are kept in ./diagnosis-judged, so that they are paid for once.
"""

import argparse
import itertools
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from cooperbench import api

LABELS = json.loads(Path(__file__).with_name("diagnosis_labels.json").read_text())
# A label is a detector's name, or one of the last three, which no detector looks for.
GAPS = {
    **dict.fromkeys(("waited", "broken_promise", "departed_from_text"), "commitment"),
    **dict.fromkeys(
        ("shared_copy", "separate_copies", "duplicate_work", "ignored_plan"), "expectation"
    ),
    **dict.fromkeys(("uninformed", "one_uninformed", "unanswered_question"), "communication"),
}
TEAMWORK = set(GAPS.values())


def diagnose_labelled(published, folder, **options):
    """Each labelled episode's diagnosis, by its path under `published`."""
    for name in LABELS:
        shutil.copytree(published / name, folder / name, dirs_exist_ok=True)
    found = {}
    for run in sorted(folder.glob("*/*")):
        for each in api.diagnose(run, quiet=True, **options).episodes:
            repo, task, features = each.pair.split("/")
            place = f"coop/{repo}/{task}/f{features.replace(',', '_f')}"
            found[f"{run.relative_to(folder)}/{place}"] = each
    return found


def score(found, which, findings_of=lambda each: each.findings):
    """A gap counts once in an episode, however many findings name it. So does a kind."""
    counts = Counter()
    for name, label in LABELS.items():
        if label["set"] != which:
            continue
        findings = findings_of(found[name])
        named, true = {f.gap for f in findings} & TEAMWORK, {GAPS[k] for k in label["kinds"]}
        kinds = {f.kind for f in findings} & GAPS.keys()
        counts.update(
            episodes=1,
            right_causes=int(found[name].cause.kind == label["cause"]),
            with_main_gap=int("gap" in label),
            right_main_gaps=int(found[name].gap == label.get("gap")),
            named_gaps=len(named),
            held_gaps=len(named & true),
            labelled_gaps=len(true),
            named_kinds=len(kinds),
            held_kinds=len(kinds & set(label["kinds"])),
            labelled_kinds=len(label["kinds"]),
        )
    return counts


def show(title, n):
    print(
        f"{title}: cause right {n['right_causes']}/{n['episodes']}; "
        f"label agrees {n['right_main_gaps']}/{n['with_main_gap']}; "
        f"gaps that hold {n['held_gaps']}/{n['named_gaps']}, "
        f"missed {n['labelled_gaps'] - n['held_gaps']}/{n['labelled_gaps']}; "
        f"kinds that hold {n['held_kinds']}/{n['named_kinds']}, "
        f"missed {n['labelled_kinds'] - n['held_kinds']}/{n['labelled_kinds']}"
    )


def judged(diagnosis):
    return [diagnosis.reading.finding] if diagnosis.reading and diagnosis.reading.finding else []


def time_command(protocols, run):
    """On 652 episodes with trajectories: the first repeat of each arm, over and over."""
    sources = sorted(path.parent for path in protocols.glob("*_1/coop/*/*/*/eval.json"))
    for number, source in zip(range(652), itertools.cycle(sources)):
        place = Path(*source.parts[-4:])
        shutil.copytree(source, run / "repeats" / str(number // 20 + 2) / place)
    began, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "cooperbench", "diagnose", run, "--summary"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"diagnose, 652 episodes: {time.monotonic() - began:.1f} s, {cpu:.1f} s CPU")


def main(folder):
    parser = argparse.ArgumentParser()
    parser.add_argument("published", type=Path)
    parser.add_argument("--judge")
    args = parser.parse_args()
    copy = Path("diagnosis-judged") if args.judge else folder / "labelled"
    found = diagnose_labelled(args.published, copy, judge=args.judge)
    for which in dict.fromkeys(label["set"] for label in LABELS.values()):
        show(which, score(found, which))
        if args.judge:
            show(f"{which}, {args.judge}", score(found, which, judged))
    time_command(args.published / "protocols", folder / "timed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
