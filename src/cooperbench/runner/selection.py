"""The sets of features that an arm plays, and which seat gets which."""

import itertools
import math
import random
import re
from collections.abc import Sequence

from cooperbench.agents.prompting import check_template
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Pair
from cooperbench.records.spec.conditions import Role
from cooperbench.records.spec.options import OptionError, about
from cooperbench.records.spec.run import RunSpec

_USUAL_SAMPLE = 20  # from each task, of sets of three or more
_MOST_SETS = 20_000
_SELECTORS = ("subset", "repo", "task", "features")


def pairs_of(spec: RunSpec, dataset: Dataset, size: int | None) -> list[Pair]:
    """With no `size`, the selection's own sets of whatever size."""
    named = [name for name in _SELECTORS if getattr(spec, name) is not None]
    if spec.pairs and named:
        raise OptionError("Give either pairs, or subset, repo, task and features.", "pairs")
    if size and spec.features and len(spec.features) != size:
        raise OptionError(
            f"-f names {len(spec.features)} features, for {size} agents. "
            "To give an agent several, add --workload.",
            "features",
        )
    for count in range(1, len(named)):  # so that an error is put down to the right option
        with about(named[count - 1]):
            dataset.tasks(spec.model_copy(update=dict.fromkeys(named[count:])).selection)
    with about(named[-1] if named else "pairs"):
        if spec.pairs:
            listed = [_pair(dataset, label) for label in dict.fromkeys(spec.pairs)]
        elif size in (None, 2) or spec.features or spec.subset:
            listed = dataset.pairs(spec.selection)
        else:
            listed = []
        if not (size or spec.sample):
            return listed
        return _draw(spec, dataset, listed, size or 2)


def _pair(dataset: Dataset, label: str) -> Pair:
    if not (found := re.fullmatch(r"([^/]+)/(\d+)/(\d+(?:,\d+)+)", label)):
        raise InputError(f"{label!r} does not name a pair, as pallets_jinja_task/1621/1,2 does.")
    return dataset.task(found[1], int(found[2])).pair([int(n) for n in found[3].split(",")])


def _draw(spec: RunSpec, dataset: Dataset, listed: Sequence[Pair], size: int) -> list[Pair]:
    """Listed sets of this size are all played. If there are none, sets are drawn from the tasks.

    A task's sample depends on nothing else in the selection, and a larger one holds a smaller.
    """
    fitting = [pair for pair in listed if len(pair.ids) == size]
    if spec.pairs and 0 < len(fitting) < len(listed):
        raise InputError(f"Only {len(fitting)} of the {len(listed)} sets have {size} features.")
    most = (0 if fitting else _USUAL_SAMPLE) if spec.sample is None else spec.sample
    tasks = [pair.task for pair in listed] if spec.pairs else dataset.tasks(spec.selection)
    pairs: list[Pair] = []
    for task in dict.fromkeys(tasks):
        rng, ids = random.Random(f"{spec.seed} {task.label}"), list(task.features)
        groups: list[tuple[int, ...]]
        if fitting:
            groups = [pair.ids for pair in fitting if pair.task is task]
        elif math.comb(len(ids), size) <= _MOST_SETS:
            groups = list(itertools.combinations(ids, size))
        elif 0 < most <= _MOST_SETS:
            draws = (tuple(sorted(rng.sample(ids, size))) for _ in range(_MOST_SETS))
            groups = list(dict.fromkeys(draws))
        else:
            raise InputError(f"{task.label} has over {_MOST_SETS} sets of {size}. Use --sample.")
        if most and len(groups) > most:
            rng.shuffle(groups)
            groups = sorted(groups[:most])
        pairs += map(task.pair, groups)
    if not pairs:
        raise InputError(f"No selected task has {size} features.")
    return pairs


def workload_of(spec: RunSpec) -> int | None:
    """The features in an episode. None if nothing says, and the selection decides."""
    if spec.workload == 1:
        raise OptionError("An episode has two features or more.", "workload")
    if spec.workload:
        return spec.workload
    if not _names_features(spec):
        return _seat_count(spec)
    places = [place for role in spec.roles for place in _places(role)]
    return len(spec.features) if spec.features else max([2, *places])


def roles_of(spec: RunSpec) -> tuple[Role, ...]:
    """Each seat's role, written out. There are none where each has one feature and no prompt."""
    workload = workload_of(spec)
    if workload is None:
        return ()
    seats = _seat_count(spec) or workload
    everything = range(1, workload + 1)
    roles = list(spec.roles) or [Role()] * seats
    if not _names_features(spec):
        shares = _deal(workload, seats)
        roles = [r.model_copy(update={"features": f}) for r, f in zip(roles, shares, strict=True)]
    for number, role in enumerate(roles):
        own = tuple(sorted(set(role.features or ())))
        shown = everything if role.shown == "all" else role.shown
        written = {"features": own, "shown": tuple(sorted(set(shown) - set(own)))}
        roles[number] = role.model_copy(update=written)
    _check_roles(roles, everything)
    usual = [Role(features=(place,)) for place in everything]
    return () if [dict(role) for role in roles] == [dict(role) for role in usual] else tuple(roles)


def _seat_count(spec: RunSpec) -> int | None:
    count = spec.agents or len(spec.roles) or len(spec.seat)
    if count == 1:
        option = next(name for name in ("agents", "roles", "seat") if getattr(spec, name))
        message = "A team has two agents or more. For one alone, use --setting solo."
        raise OptionError(message, option)
    if spec.seat and len(spec.seat) != count:
        raise OptionError(f"--seat is given {len(spec.seat)} times, for {count} agents.", "seat")
    if spec.roles and len(spec.roles) != count:
        raise OptionError(f"There are {len(spec.roles)} roles, for {count} agents.", "roles")
    return count or None


def _names_features(spec: RunSpec) -> bool:
    return any(role.features is not None or role.shown for role in spec.roles)


def _places(role: Role) -> tuple[int, ...]:
    return (*(role.features or ()), *(() if role.shown == "all" else role.shown))


def _deal(workload: int, seats: int) -> list[tuple[int, ...]]:
    """Runs of features in their order. Where they do not divide, the first seats get one more."""
    each, left_over = divmod(workload, seats)
    starts = [1 + seat * each + min(seat, left_over) for seat in range(seats + 1)]
    return [tuple(range(starts[seat], starts[seat + 1])) for seat in range(seats)]


def _check_roles(roles: list[Role], everything: range) -> None:
    owned = [place for role in roles for place in role.features or ()]
    named = {place for role in roles for place in _places(role)}
    if beyond := named - set(everything):
        raise OptionError(
            f"An episode has {len(everything)} features, so there is no feature {min(beyond)}. "
            "A role names features by their place in the episode, and not by their ids.",
            "roles",
        )
    if twice := {place for place in owned if owned.count(place) > 1}:
        raise OptionError(f"Feature {min(twice)} is given to two seats.", "roles")
    if unseen := set(everything) - named:
        raise OptionError(f"No seat is given or shown feature {min(unseen)}.", "roles")
    for role in roles:
        try:
            check_template(role.task_template)
        except ValueError as error:
            raise OptionError(f"Bad task_template: {error}", "roles") from None
