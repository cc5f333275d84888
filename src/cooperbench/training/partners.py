"""Fixed partners: the seats that the policy does not play."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cooperbench import api
from cooperbench.core.errors import InputError, unknown
from cooperbench.dataset.catalog import Dataset
from cooperbench.records.results import seat_ids
from cooperbench.records.spec.run import RunSpec, SeatSpec
from cooperbench.runner.selection import pairs_of, roles_of, workload_of
from cooperbench.training import recorded

# What `--seat` takes, or else a recording: a run, an episode, or the folder of either.
Partner = str | type | Mapping[str, Any] | api.Run | api.Episode | Path


def seats_with(partners: Mapping[str, Partner], spec: RunSpec) -> list[SeatSpec]:
    """The option `seat` for a team in which the policy plays every seat but those of `partners`."""
    if not isinstance(partners, Mapping):
        raise InputError(
            f"partners names the seats, as in {{'agent2': 'oracle'}}, not {partners!r}."
        )
    if spec.setting not in ("coop", "team"):
        raise InputError(f"Partners are for the settings coop and team, not {spec.setting}.")
    if spec.seat or spec.both_orders:
        raise InputError("partners says who sits where. Leave out seat and both_orders.")
    pairs = pairs_of(spec, Dataset(spec.dataset_dir), workload_of(spec))
    roles = roles_of(spec)
    seats = seat_ids(spec.setting, len(roles) or len(pairs[0].ids))
    for seat in partners.keys() - {*seats}:
        raise unknown("seat", str(seat), seats)
    if len(partners) == len(seats):
        raise InputError("Every seat has a partner in it, so none is left for the policy.")

    chosen = []
    for place, seat in enumerate(seats):
        partner = partners.get(seat)
        if isinstance(partner, api.Run | api.Episode | Path):
            path = (partner if isinstance(partner, Path) else partner.path).resolve()
            recordings = recorded.Recordings(path)
            for pair in pairs:
                places = roles[place].features if roles else [place + 1]
                recordings.find(pair.label, seat, [pair.ids[n - 1] for n in places or ()])
            options = {"agent": {"recording": str(path)}}
            chosen.append(SeatSpec(agent=recorded.AGENT, agent_config=options))
        elif seat in partners:
            (given,) = RunSpec.of({"seat": [partner]}).seat
            # The policy's own settings must not reach it.
            chosen.append(given.model_copy(update={"agent_config": given.agent_config or {}}))
        else:
            chosen.append(SeatSpec())
    return chosen
