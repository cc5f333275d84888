"""How often each statistic finds an effect that is not there, and one of the size that it states.

python -m benchmarks.null_studies [TRIALS]

The studies are simulated, with the task sizes of the flash subset and of the whole dataset.
"""

import sys

from tests.support import simulation


def shares(trials, sizes):
    parts = simulation.false_parts(trials, sizes)
    corrected, uncorrected = simulation.false_families(trials, sizes)
    coins = simulation.false_difficulty(trials, sizes, spread=0)
    means, won = simulation.false_means(trials, sizes), simulation.false_won_back
    return {
        "false deficit": simulation.false_deficits(trials, sizes),
        "building part missed": parts["own_tests"],
        "merging part missed": parts["merge"],
        "false difference in cost": simulation.false_costs(trials, sizes),
        "any of ten contrasts, with Holm": corrected,
        "any of ten contrasts, without": uncorrected,
        "any winner among four models": simulation.false_rankings(trials, sizes),
        "false deficit in a difficulty bucket": coins["buckets"],
        "retention other than 1": coins["retention"],
        **{f"mean {name} missed": share for name, share in means.items()},
        "passes for a dollar missed, at 50%": simulation.false_yields(trials, sizes, 0.5),
        "the same at 10%": simulation.false_yields(trials, sizes, 0.1),
        "false speed-up": simulation.false_speed_ups(trials, sizes),
        "pass@3 missed, at 50%": simulation.false_pass_at(trials, sizes, 0.5),
        "pass@3 missed, at 10%": simulation.false_pass_at(trials, sizes, 0.1),
        "false share won back": won(trials, sizes, 0)[0],
        "half won back missed": won(trials, sizes, 0.5)[0],
        "false share of a 10-point deficit": won(trials, sizes, 0, 0.1)[0],
        "a report's detectable size is found": simulation.found_of_stated(trials, sizes)[1],
        "the same, one of three contrasts": simulation.found_of_stated(trials, sizes, arms=3)[1],
        "a pilot's detectable size is found": simulation.found_of_forecast(trials, sizes)[1],
    }


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    flash, full = shares(trials, simulation.FLASH), shares(trials, simulation.FULL)
    print(f"{f'{trials} trials':40}{'50 pairs':>10}{'652 pairs':>10}")
    for name in flash:
        print(f"{name:40}{flash[name]:10.1%}{full[name]:10.1%}")
