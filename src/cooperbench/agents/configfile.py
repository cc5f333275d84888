"""`--agent-config`: the reference tool's YAML file of `agent`, `model` and `environment` keys."""

import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from cooperbench.core.errors import InputError, first_problem
from cooperbench.core.redaction import separate
from cooperbench.core.yamlfile import YamlFile
from cooperbench.records.config import Limits, Price
from cooperbench.records.spec.options import Amount, Count, agent_settings


def settings_in(config: Path | Mapping[str, Any]) -> dict[str, Any]:
    """What a file holds, or the same as a dictionary. All of it may stand under `config:`."""
    file = YamlFile.read(config) if isinstance(config, Path) else None
    data: dict[str, Any] = agent_settings(
        file.written if file else dict(typing.cast(Mapping[str, Any], config))
    )
    if "config" not in data:
        return data
    for key in data.keys() - {"config"}:
        place = file.place(key) if file else key
        raise InputError(f"{place}: beside `config:` this would be ignored. Move it under that.")
    if not isinstance(data["config"], Mapping | None):
        raise InputError(f"{file.place('config') if file else 'config'} must hold a dictionary.")
    return dict(data["config"] or {})


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class _Limits(BaseModel):
    """The keys under `agent` that the harness holds for every agent."""

    step_limit: Count | None = None
    max_turns: Count | None = None  # the reference tool's name for it, for Claude Code
    cost_limit: Amount | None = None
    time_limit: Amount | None = None

    @model_validator(mode="after")
    def _one_step_limit(self) -> Self:
        if len({self.step_limit, self.max_turns} - {None}) > 1:
            raise ValueError("step_limit and max_turns are one limit. Give one of them.")
        return self


class _Model(_Section):
    model_kwargs: dict[str, Any] = {}
    price: Price | None = None
    capture_token_ids: bool = False


class _Environment(_Section):
    env: dict[str, str | bool | int | float] = {}
    timeout: Amount | None = None


class AgentConfig(_Section):
    agent: dict[str, Any] = {}
    model: _Model = _Model()
    environment: _Environment = _Environment()

    @classmethod
    def of(cls, given: Path | Mapping[str, Any]) -> "AgentConfig":
        path = given if isinstance(given, Path) else "agent_config"
        # A heading may have nothing under it.
        data = {
            name: section for name, section in settings_in(given).items() if section is not None
        }
        try:
            config = cls.model_validate(data)
            config.limits({})
        except ValidationError as error:
            raise InputError(f"{path}: {first_problem(error)}") from None
        for name in config.environment.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise InputError(f"{path}: {name!r} cannot name an environment variable.")
        return config

    def limits(self, overrides: Mapping[str, float | None]) -> Limits:
        own = _Limits.model_validate(self.agent)
        given = {
            "steps": own.max_turns if own.step_limit is None else own.step_limit,
            "cost": own.cost_limit,
            "seconds": own.time_limit,
            "command_seconds": self.environment.timeout,
        }
        pairs = [*given.items(), *overrides.items()]
        return Limits.model_validate({name: value for name, value in pairs if value is not None})

    @property
    def agent_options(self) -> dict[str, Any]:
        return {
            name: value for name, value in self.agent.items() if name not in _Limits.model_fields
        }

    @property
    def model_options(self) -> dict[str, Any]:
        options, _ = separate(self.model.model_kwargs)
        if self.model.capture_token_ids:
            options["extra_body"] = {**options.get("extra_body", {}), "return_token_ids": True}
        return options

    @property
    def model_access(self) -> dict[str, Any]:
        """How a provider is reached. It may hold a secret, and is no part of the experiment."""
        return separate(self.model.model_kwargs)[1]

    @property
    def sandbox_env(self) -> dict[str, str]:
        return {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in self.environment.env.items()
        }
