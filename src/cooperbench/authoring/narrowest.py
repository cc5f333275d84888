"""`subset new --narrowest`: the pairs that give the narrowest interval for a budget.

Pairs of one task tend to pass or fail together, so a pair from a new task says more than one more
from a task that is already in.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.dataset.tasks import Pair, Task

Width = Callable[[Sequence[int]], float]  # of the interval, from each task's number of pairs


def by_count(pairs: Sequence[Pair], size: int, seed: int) -> list[Pair]:
    """So many pairs, spread as evenly over the tasks as their sizes allow."""
    if size > len(pairs):
        raise InputError(f"There are only {len(pairs)} pairs to draw {size} from.")
    rounds = itertools.zip_longest(*_queues(pairs, seed).values())
    in_turn = (pair for round_ in rounds for pair in round_ if pair is not None)
    chosen = set(itertools.islice(in_turn, size))
    return [pair for pair in pairs if pair in chosen]


def by_cost(
    pairs: Sequence[Pair], costs: Mapping[Task, float], max_cost: float, width: Width, seed: int
) -> list[Pair]:
    """Add the pair that narrows the interval most for its cost, while the money lasts.

    Money is left over where more pairs would only make the tasks uneven, and the interval wider.
    """
    queues = _queues(pairs, seed)
    cheapest = sorted(queues, key=costs.__getitem__)[:2]
    spent = sum(costs[task] for task in cheapest)
    if len(cheapest) < 2:
        raise InputError("An interval takes two tasks or more, and the selection has one.")
    if spent > max_cost:
        raise InputError(f"An interval takes two tasks, and the cheapest two cost ${spent:.2f}.")
    sizes = Counter(cheapest)
    current = width(list(sizes.values()))
    best_width, best_sizes = current, sizes.copy()
    while affordable := [
        task
        for task, queue in queues.items()
        if sizes[task] < len(queue) and spent + costs[task] <= max_cost
    ]:
        widths = {task: width(list((sizes + Counter([task])).values())) for task in affordable}
        gains = {task: (current - widths[task]) / costs[task] for task in affordable}
        task = max(gains, key=gains.__getitem__)
        sizes[task] += 1
        spent, current = spent + costs[task], widths[task]
        if current < best_width:
            best_width, best_sizes = current, sizes.copy()
    chosen = {pair for task, size in best_sizes.items() for pair in queues[task][:size]}
    return [pair for pair in pairs if pair in chosen]


def _queues(pairs: Sequence[Pair], seed: int) -> dict[Task, list[Pair]]:
    """Each task's pairs in the order to take them. The repositories take turns among the tasks."""
    shuffled = sorted(pairs, key=lambda pair: digest(str(seed), pair.label))
    by_repo: dict[str, list[Task]] = {}
    for task in sorted({pair.task for pair in pairs}, key=lambda t: digest(str(seed), t.label)):
        by_repo.setdefault(task.repo, []).append(task)
    tasks = [task for turn in itertools.zip_longest(*by_repo.values()) for task in turn if task]
    return {
        task: list(_sharing_least([pair for pair in shuffled if pair.task is task]))
        for task in tasks
    }


def _sharing_least(pairs: list[Pair]) -> Iterator[Pair]:
    """Always the pair whose features have been used least, since a hard feature fails them all."""
    uses = Counter[int]()
    while pairs:
        pair = min(pairs, key=lambda each: sum(uses[feature] for feature in each.ids))
        pairs.remove(pair)
        uses.update(pair.ids)
        yield pair
