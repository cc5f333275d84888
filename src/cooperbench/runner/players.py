"""Who plays in an arm's seats: each one's agent, its options and its model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cooperbench.agents.configfile import AgentConfig
from cooperbench.agents.external import External
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.agents.protocol import Agent
from cooperbench.agents.registry import agent_class, canonical
from cooperbench.core import redaction
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest, read_text
from cooperbench.records.config import Player
from cooperbench.records.spec.groups import ProviderOptions
from cooperbench.records.spec.options import about
from cooperbench.records.spec.run import RunSpec, SeatSpec
from cooperbench.runner.runtime import model_of, price_of


@dataclass(frozen=True)
class ChosenPlayer:
    player: Player
    agent: Agent
    provider: ProviderOptions = field(default_factory=ProviderOptions)
    access: dict[str, Any] = field(default_factory=dict, repr=False)  # it may hold a key

    @property
    def external(self) -> bool:
        return isinstance(self.agent, External)

    def model(self) -> ProviderModel | None:
        player = self.player
        if not (player.model and self.agent.needs_model):
            return None
        options = redaction.merged(player.model_options, self.access)
        return model_of(self.provider, player.model, player.price, options)


class NamedModels:
    """An arm's models by name, for its design, its protocols and its resolver.

    One that a seat has is reached and priced as there. No other gets the key of an agent's config.
    Each is made once, so one that was checked before the run goes to a worker as it is.
    """

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._made: dict[str, ProviderModel] = {}
        self._seated = {
            each.player.model: (each.provider, each.player.price, each.access)
            for each in reversed(players_of(spec)[0])  # the first seat with that model counts
            if not each.external
        }

    def __call__(self, name: str) -> ProviderModel:
        if name not in self._made:
            price = price_of(self._spec) if name == self._spec.model else None
            provider, price, access = self._seated.get(name, (self._spec, price, {}))
            self._made[name] = model_of(provider, name, price, access)
        return self._made[name]


def players_of(spec: RunSpec) -> tuple[list[ChosenPlayer], AgentConfig]:
    """One player for each --seat, or else one that fills every seat. Then what they share."""
    seats = spec.seat or (SeatSpec(),)
    kinds = []
    for seat in seats:
        with about("seat" if seat.agent else "agent"):
            kinds.append(agent_class(seat.agent or spec.agent))
    shared = AgentConfig()
    # An agent of the reference's has a file of its own design.
    if spec.agent_config and not all(issubclass(kind, External) for kind in kinds):
        with about("agent_config"):
            shared = AgentConfig.of(spec.agent_config)
    players = []
    for seat, kind in zip(seats, kinds, strict=True):
        with about("agent_config" if seat.agent_config is None else "seat"):
            if issubclass(kind, External):
                players.append(_external(spec, seat, kind))
            else:
                players.append(_ours(spec, seat, kind, shared))
    return players, shared


def _external(spec: RunSpec, seat: SeatSpec, kind: type[External]) -> ChosenPlayer:
    config = seat.agent_config or spec.agent_config
    options: dict[str, Any] = {}
    if isinstance(config, Path):
        options = {"agent_config": str(config), "checksum": digest(read_text(config))}
    elif config:
        options = {"config": config}
    name, model = seat.agent or spec.agent, seat.model or spec.model
    return ChosenPlayer(Player(agent=name, model=model, agent_options=options), kind(options))


def _ours(spec: RunSpec, seat: SeatSpec, kind: type[Agent], shared: AgentConfig) -> ChosenPlayer:
    config, price = shared, price_of(spec) or shared.model.price
    provider: ProviderOptions = spec
    if seat.agent_config is not None:
        config = AgentConfig.of(seat.agent_config)
        if config.agent != config.agent_options or config.environment.model_fields_set:
            source = seat.agent_config if isinstance(seat.agent_config, Path) else "A seat's config"
            raise InputError(
                f"{source} sets limits or an environment. They are the same for every seat: "
                "put them in --agent-config."
            )
        price = config.model.price or price_of(spec)
        if config.model_access:  # a server of its own must not get another server's key
            provider = ProviderOptions()
    player = Player(
        agent=canonical(seat.agent or spec.agent),
        model=(seat.model or spec.model) if kind.needs_model else None,
        price=price,
        agent_options=config.agent_options,
        model_options=config.model_options,
    )
    return ChosenPlayer(player, kind(player.agent_options), provider, config.model_access)
