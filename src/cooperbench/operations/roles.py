"""How many seats and features an arm has, and which seat gets which."""

from cooperbench.agents.prompting import check_template
from cooperbench.records.spec.conditions import Role
from cooperbench.records.spec.options import OptionError
from cooperbench.records.spec.run import RunSpec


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
    _check(roles, everything)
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


def _check(roles: list[Role], everything: range) -> None:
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
