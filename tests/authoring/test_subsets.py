import itertools
import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.analysis.power import ASSUMED
from cooperbench.authoring import layout, subsets
from cooperbench.authoring.layout import FeatureSource
from cooperbench.authoring.subsets import Stratum, draw
from cooperbench.dataset.catalog import SAMPLE, Dataset, Selection
from cooperbench.dataset.tasks import Feature, Pair, Task
from tests.support.runs import add_episode, new_run


@pytest.mark.parametrize("seed", range(30))
def test_every_stratum_repository_and_language_gets_its_share(seed):
    chance, strata = random.Random(seed), {}
    for number in range(chance.randint(1, 200)):
        repo = chance.randrange(7)
        stratum = Stratum(f"language{repo % 3}", f"repo{repo}", chance.random() < 0.7)
        strata[Pair(Task(stratum.repo, number, Path(), {}), ())] = stratum
    size = chance.randint(1, len(strata))
    chosen = draw(strata, size, seed)
    assert len(set(chosen)) == size
    assert set(chosen) == set(draw(dict(reversed(strata.items())), size, seed))
    for depth in (1, 2, 3):
        drawn = Counter(strata[pair][:depth] for pair in chosen)
        for group, count in Counter(each[:depth] for each in strata.values()).items():
            assert abs(drawn[group] - count * size / len(strata)) < 1


def drawn(name):
    return [pair.label for pair in Dataset(Path("dataset")).pairs(Selection(subset=name))]


def test_recorded_conflicts_need_no_build_and_the_seed_decides(cli):
    shutil.copytree(SAMPLE, "dataset")
    merges = [
        {"repo": "shop_task", "task_id": 1, "f1": a, "f2": b, "has_conflict": (a, b) == (1, 2)}
        for a, b in ((1, 2), (1, 3), (2, 3))
    ]
    Path("dataset/gold_conflict_report.json").write_text(json.dumps({"all_results": merges}))
    for repo in ("slug", "duration", "numeral"):
        source = FeatureSource(written_by="model", description="model", conflicts_with=[1])
        source.write(Path(f"dataset/{repo}_task/task1/feature2/source.json"))

    for name, seed in [("again", 0), *((f"s{seed}", seed) for seed in range(5))]:
        ran = cli("subset", "new", name, "--pairs", 3, "--seed", seed, "--backend", "none")
        assert ran.status == 0, ran.err
    rows = [line.split()[:4] for line in ran.out.splitlines() if "_task" in line]
    assert rows == [
        ["go", "slug_task", "conflict", "1"],
        ["node", "duration_task", "conflict", "1"],
        ["python", "shop_task", "clean", "2"],
        ["python", "shop_task", "conflict", "1"],
        ["rust", "numeral_task", "conflict", "1"],
    ]
    assert drawn("again") == drawn("s0")
    assert len({tuple(drawn(f"s{seed}")) for seed in range(5)}) > 1

    before = layout.contents(Path("dataset/subsets"))
    assert "exists, and is left as it is" in cli("subset", "new", "s0", "--pairs", 1).err
    assert "only 6 pairs" in cli("subset", "new", "big", "--pairs", 7).err
    assert "neither a plain name" in cli("subset", "new", "../up", "--pairs", 1).err
    assert layout.contents(Path("dataset/subsets")) == before


def test_conflicts_are_found_by_merging_and_unsound_pairs_can_be_left_out(cli):
    shutil.copytree(SAMPLE / "shop_task", "dataset/shop_task")
    task = Path("dataset/shop_task/task1")
    ran = cli("subset", "new", "all", "--pairs", 3, "--env", "host")
    assert {"clean", "conflict"} <= set(ran.out.split())
    shutil.copy(task / "feature1/feature.patch", task / "feature3/feature.patch")
    flags = ("--validated", "--env", "host")
    assert "only 1 pairs" in cli("subset", "new", "two", "--pairs", 2, *flags).err
    assert cli("subset", "new", "sound", "--pairs", 1, *flags).status == 0
    assert drawn("sound") == ["shop_task/1/1,2"]


def all_pairs(feature_counts):
    tasks = [Task(f"repo{n % 2}", n, Path(), {}) for n in range(len(feature_counts))]
    return [
        Pair(task, two)
        for task, count in zip(tasks, feature_counts, strict=True)
        for two in itertools.combinations([Feature(n, Path()) for n in range(count)], 2)
    ]


def width(sizes):
    return ASSUMED.precision([size for size in sizes if size], 1).detectable()


def test_the_narrowest_pairs_spread_over_tasks_and_features():
    pairs = all_pairs([2, 3, 8, 8])
    chosen = subsets.by_count(pairs, 12, seed=0)
    sizes = Counter(pair.task.id for pair in chosen)
    assert sizes == {0: 1, 1: 3, 2: 4, 3: 4}
    assert len({n for pair in chosen if pair.task.id == 3 for n in pair.ids}) == 8
    others = (
        s for s in itertools.product(range(2), range(4), range(12), range(12)) if sum(s) == 12
    )
    assert width(sizes.values()) == pytest.approx(min(map(width, others)))
    assert subsets.by_count(pairs, 12, seed=1) != chosen == subsets.by_count(pairs, 12, seed=0)


@pytest.mark.parametrize("seed", range(5))
def test_a_budget_buys_nearly_the_narrowest_interval_that_it_can(seed):
    chance, pairs = random.Random(seed), all_pairs([3, 3, 3, 3, 4])
    costs = {task: chance.uniform(0.5, 3) for task in dict.fromkeys(pair.task for pair in pairs)}
    budget = chance.uniform(8, 25)
    chosen = subsets.by_cost(pairs, costs, budget, width, seed)
    assert sum(costs[pair.task] for pair in chosen) <= budget
    best = min(
        width(sizes)
        for sizes in itertools.product(*[range(4)] * 4, range(7))
        if sum(map(bool, sizes)) > 1
        and sum(n * cost for n, cost in zip(sizes, costs.values(), strict=True)) <= budget
    )
    assert width(Counter(pair.task for pair in chosen).values()) < 1.05 * best


def test_a_pilot_prices_a_subset(cli, tmp_path):
    shutil.copytree(SAMPLE, "dataset")
    merges = [
        {"repo": pair.task.repo, "task_id": 1, "f1": pair.ids[0], "f2": pair.ids[1]}
        for pair in api.select()
    ]
    report = {"all_results": [each | {"has_conflict": True} for each in merges]}
    Path("dataset/gold_conflict_report.json").write_text(json.dumps(report))
    pilot = new_run(tmp_path / "pilot")
    for setting in ("solo", "coop"):  # $1.50 for both
        add_episode(pilot, setting)
    subset = api.new_subset("cheap", max_cost=7, pilot=pilot.path)
    assert subset.cost == 6 and len({pair.task for pair in subset.pairs}) == 4
    shown = cli("subset", "new", "even", "--pairs", 4, "--narrowest").out
    assert drawn("even") == drawn("cheap") and "from 4 tasks" in shown
    for flags, cause in [
        ("", "either --pairs or --max-cost"),
        ("--max-cost 5", "needs --pilot"),
        ("--max-cost 2 --pilot ./pilot", "the cheapest two cost $3.00"),
    ]:
        assert cause in cli("subset", "new", "no", *flags.split()).err
