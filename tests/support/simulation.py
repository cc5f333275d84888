"""Simulated studies with correlated tasks, and how often each statistic finds something in them.

Tasks and pairs differ in ease, and each arm has its own luck with every task and pair. So arms that
are equal on average still differ on any one sample of tasks.
"""

import copy
import dataclasses
import functools
from statistics import fmean

import numpy
from scipy import optimize, special

from cooperbench.analysis import efficiency, power, stats
from cooperbench.analysis.contrasts import Leaderboard, contrasts_of
from cooperbench.analysis.deficit import Curve, by_difficulty, midpoints, parts_of
from cooperbench.analysis.estimates import Estimate, Match, Mean
from cooperbench.analysis.metrics import METRICS
from cooperbench.records.episodes import Episode

# The number of pairs in each task.
FLASH = [1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 3, 4, 4, 4, 6, 6]
EIGHT_TASKS = [1, 2, 3, 3, 4, 6, 6, 10]
FULL = [1, 3, *[6] * 3, *[10] * 7, *[15] * 6, 21, 21, 28, 28, 36, *[45] * 6, 66]


@functools.cache
def episode(arm, task, pair, repeat, outcome):
    """`outcome` is pass, or the criterion that was missed."""
    passed, solo = outcome == "pass", arm.startswith("solo")
    return Episode(
        **dict.fromkeys(field.name for field in dataclasses.fields(Episode))
        | {
            "arm": arm,
            "setting": "solo" if solo else "coop",
            "is_team": not solo,
            "players": (arm,),
            "repo": "r",
            "task_id": task,
            "features": (0, pair),
            "repeat": repeat,
            "path": f"{arm}/{task}/{pair}/{repeat}",
            "outcome": "pass" if passed else "fail",
            "lost_at": None if passed else outcome,
            "own_tests": None if solo else outcome != "own_tests",
            "clean_merge": None if solo else outcome != "merge",
        }
    )


class World:
    """One sample of tasks. `spread` scales how much they differ: at 0, outcomes are coin flips."""

    def __init__(self, random, sizes, spread=1.0):
        self.random, self.spread = random, spread
        self.tasks = numpy.repeat(range(len(sizes)), sizes)
        self.ease = self.luck(1.5)

    def luck(self, deviation):
        of_tasks = self.random.normal(size=self.tasks[-1] + 1)[self.tasks]
        return self.spread * deviation * (of_tasks + self.random.normal(size=len(self.tasks)))

    def chances(self, skill=0.0):
        return special.expit(self.ease + self.luck(1.2) + skill)

    def arm(self, name, repeats=1, skill=0.0, merge_skill=None):
        """With `merge_skill`, a team that built its features may still fail to merge them."""
        shape = repeats, len(self.tasks)
        outcomes = numpy.where(self.random.random(shape) < self.chances(skill), "pass", "own_tests")
        if merge_skill is not None:
            conflicts = self.random.random(shape) > special.expit(self.luck(1.2) + merge_skill)
            outcomes[conflicts & (outcomes == "pass")] = "merge"
        return [
            episode(name, task, pair, repeat, outcome)
            for repeat, row in enumerate(outcomes.tolist(), 1)
            for pair, (task, outcome) in enumerate(zip(self.tasks.tolist(), row, strict=True))
        ]

    def amounts(self):
        """Costs or times with a true mean of 1. They are skewed, and higher on hard pairs."""
        logs = -self.ease / 4 + self.luck(0.3) + self.random.normal(0, 0.3, len(self.tasks))
        return numpy.exp(logs - (2 * (1.5 / 4) ** 2 + 3 * 0.3**2) / 2)


def measured(episodes, **values):
    """Copies with these values. `dataclasses.replace` would take most of a simulation's time."""
    copies = [copy.copy(each) for each in episodes]
    for name, column in values.items():
        for each, value in zip(copies, column.tolist(), strict=True):
            object.__setattr__(each, name, value)
    return copies


def worlds(trials, sizes, spread=1.0, seed=1):
    random = numpy.random.default_rng(seed)
    return (World(random, sizes, spread) for _ in range(trials))


def excludes(interval, truth):
    return interval is not None and not interval[0] <= truth <= interval[1]


@functools.cache
def skill_for(difference):
    """How much worse an arm must be, to pass so much less often."""
    sample = numpy.random.default_rng(0).normal(0, numpy.hypot(1.5, 1.2) * 2**0.5, 100_000)
    return optimize.brentq(lambda s: 0.5 - special.expit(sample + s).mean() - difference, -30, 1)


def false_deficits(trials, sizes, repeats=1):
    found = [
        Estimate.of_match(Match.of(w.arm("solo", repeats), w.arm("coop", repeats))).clustered
        for w in worlds(trials, sizes)
    ]
    return fmean(excludes(interval, 0) for interval in found)


def false_parts(trials, sizes):
    """Teams build as well as solo, and half of those that do then conflict: a part of 25 points."""
    found = [
        parts_of(Match.of(w.arm("solo"), w.arm("coop", merge_skill=0)))
        for w in worlds(trials, sizes)
    ]
    truths = {"own_tests": 0, "merge": 0.25, "merged_tests": 0}
    return {
        stage: fmean(excludes(parts[place].clustered, truth) for parts in found)
        for place, (stage, truth) in enumerate(truths.items())
    }


def false_families(trials, sizes):
    """Five arms against a control at two endpoints: any finding, with Holm's correction and without."""
    corrected, uncorrected = [], []
    for world in worlds(trials, sizes):
        control, *others = (world.arm(f"arm{n}", merge_skill=1) for n in range(6))
        family = contrasts_of([(arm, control) for arm in others], ["pass", "merge"])
        corrected.append(any(each.significant for each in family))
        uncorrected.append(any(excludes(each.paired.clustered, 0) for each in family))
    return fmean(corrected), fmean(uncorrected)


def false_costs(trials, sizes):
    """Costs are log-normal, as skewed as real ones, and have the same mean in both arms."""
    found = []
    for world in worlds(trials, sizes):
        sides = []
        for name in "ab":
            costs = numpy.exp(world.ease / 4 + world.luck(0.3))
            sides.append(measured(world.arm(name), attempt_cost=costs))
        found.append(contrasts_of([sides], ["cost"])[0].significant)
    return fmean(found)


def missed(found, truth):
    return fmean(excludes(each and each.clustered, truth) for each in found)


def false_means(trials, sizes):
    """How often the interval of a mean cost, of features passed, or of seats at once misses."""
    arms = []
    for world in worlds(trials, sizes):
        features = world.random.binomial(2, world.chances(skill_for(0.3))) / 2
        overlap = special.expit(world.luck(0.7))
        spent = {"attempt_cost": world.amounts(), "features_passed": features, "overlap": overlap}
        arms.append(measured(world.arm("coop"), **spent))
    truths = {"cost": 1, "features": 0.2, "overlap": 0.5}
    return {n: missed([Mean.of(arm, METRICS[n]) for arm in arms], truths[n]) for n in truths}


def false_yields(trials, sizes, rate):
    skill = skill_for(0.5 - rate)
    arms = (
        measured(w.arm("coop", skill=skill), attempt_cost=w.amounts())
        for w in worlds(trials, sizes)
    )
    return missed(map(efficiency.passes_per_dollar, arms), rate)


def false_speed_ups(trials, sizes):
    """The team is as fast as solo."""
    found = (
        efficiency.speed_up(*(measured(w.arm(n), seconds=w.amounts()) for n in ("solo", "coop")))
        for w in worlds(trials, sizes)
    )
    return missed(found, 1)


def false_pass_at(trials, sizes, rate, k=3):
    skill = skill_for(0.5 - rate)
    sample = numpy.random.default_rng(0).normal(0, numpy.hypot(1.5, 1.2) * 2**0.5, 100_000)
    truth = 1 - (special.expit(-sample - skill) ** k).mean()
    arms = (w.arm("coop", k, skill) for w in worlds(trials, sizes))
    return missed((efficiency.pass_at(arm)[k] for arm in arms), truth)


def false_won_back(trials, sizes, share, deficit=0.35):
    """How often the interval misses: among all trials, and among those that give an interval."""
    skills = {"solo": 0, "control": skill_for(deficit), "team": skill_for(deficit * (1 - share))}
    found = [
        efficiency.won_back(*(w.arm(name, skill=skill) for name, skill in skills.items()))
        for w in worlds(trials, sizes)
    ]
    return missed(found, share), missed([each for each in found if each and each.clustered], share)


def false_rankings(trials, sizes):
    boards = (
        Leaderboard.of("coop", [w.arm(f"model{n}") for n in range(4)])
        for w in worlds(trials, sizes)
    )
    return fmean(any(entry.beats for entry in board.entries) for board in boards)


def false_difficulty(trials, sizes, spread):
    """Two solo repeats and a team as good: false deficits in a bucket, and false retentions."""
    in_buckets, retentions, values = [], [], []
    for world in worlds(trials, sizes, spread):
        # The arms share their luck, or solo's would be a true deficit on the pairs that it favours.
        world.spread = 0
        solo, team = world.arm("solo", 2), world.arm("coop")
        buckets = by_difficulty(Match.of(solo, team), midpoints(solo))
        in_buckets += [excludes(Estimate.of_match(m).clustered, 0) for m in buckets.values()]
        curve = Curve.of(buckets)
        retentions.append(excludes(curve.clustered, 1))
        values.append(curve.retention)
    return {
        "buckets": fmean(in_buckets),
        "retention": fmean(retentions),
        "median retention": float(numpy.median([each for each in values if each is not None])),
    }


def found_of_stated(trials, sizes, repeats=1, arms=1):
    """The detectable size that reports of equal arms state, and how often it is then found."""

    def first_contrast(world, skill):
        control = world.arm("control", repeats)
        others = [world.arm(f"arm{n}", repeats, 0 if n else skill) for n in range(arms)]
        return contrasts_of([(arm, control) for arm in others], ["pass"])[0]

    stated = fmean(first_contrast(w, 0).detectable for w in worlds(trials // 4, sizes, seed=2))
    skill = skill_for(stated)
    return stated, fmean(first_contrast(w, skill).significant for w in worlds(trials, sizes))


def found_of_forecast(trials, sizes, repeats=1):
    """The same for a forecast, made from pilots of the flash subset's size with two repeats."""
    pilots = (Match.of(w.arm("solo", 2), w.arm("coop", 2)) for w in worlds(60, FLASH, seed=2))
    stated = fmean(power.variation_of(m).precision(sizes, repeats).detectable() for m in pilots)
    skill = skill_for(stated)
    found = (
        Estimate.of_match(Match.of(w.arm("solo", repeats), w.arm("coop", repeats, skill)))
        for w in worlds(trials, sizes)
    )
    return stated, fmean(each.p_value < stats.ALPHA for each in found)
