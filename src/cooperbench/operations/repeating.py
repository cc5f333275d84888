"""The options that would repeat an arm: whole without its files, and with no secret in them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from cooperbench.agents.configfile import AgentConfig
from cooperbench.core import redaction
from cooperbench.dataset.tasks import Pair
from cooperbench.operations.players import ChosenPlayer
from cooperbench.records.spec.run import RunSpec
from cooperbench.runner.plan import SELECTION

# Secrets, addresses that may hold one, and what was meant for one command alone.
NOT_SAVED = {"auth_token", "redis", "ray_address", "registry_mirror", "force", "no_cache"}


def options_to_repeat(
    spec: RunSpec, name: str, rule: str, pairs: Sequence[Pair], players: Sequence[ChosenPlayer]
) -> dict[str, Any]:
    """An option that is at its default is left out."""
    options: dict[str, Any] = {"name": name, "setting": spec.setting}
    options |= spec.model_dump(mode="json", exclude_defaults=True, exclude=NOT_SAVED)
    options["rule"] = rule
    if spec.subset and spec.subset.lower().endswith((".json", ".jsonl")):  # it may go or change
        options = {key: value for key, value in options.items() if key not in SELECTION}
        options["pairs"] = [pair.label for pair in pairs]
    if spec.base_url:
        options["base_url"] = _bare(spec.base_url)
    if spec.agent_config:
        as_given = any(player.external for player in players)
        options["agent_config"] = _config(spec.agent_config, as_given=as_given)
    for seat, saved, player in zip(spec.seat, options.get("seat", ()), players, strict=False):
        if seat.agent_config is not None:
            saved["agent_config"] = _config(seat.agent_config, as_given=player.external)
    return redaction.fingerprinted(options)


def _config(given: Path | dict[str, Any], *, as_given: bool) -> object:
    """`as_given` is for an agent of the reference's, in whose file we cannot tell the secrets."""
    if as_given:
        return to_jsonable_python(given)
    config = AgentConfig.of(given)
    saved = config.model_dump(mode="json", exclude_defaults=True)
    if config.model.model_kwargs:
        public, access = redaction.separate(saved["model"]["model_kwargs"])
        servers = {key: _bare(access[key]) for key in ("api_base", "base_url") if key in access}
        saved["model"]["model_kwargs"] = public | servers
    return saved


def _bare(url: str) -> str:
    """Without a user, a password or a query."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
