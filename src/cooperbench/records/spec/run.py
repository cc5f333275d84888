"""The spec of one arm of a run, and of a whole study."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from cooperbench.core.errors import InputError
from cooperbench.records.config import arm_name
from cooperbench.records.spec.conditions import FREE, Conditions, team_option
from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    SandboxOptions,
    SelectionOptions,
)
from cooperbench.records.spec.options import (
    AgentSettings,
    Amount,
    Assignments,
    Count,
    Name,
    OptionError,
    Positive,
    Selector,
    Several,
    option,
)
from cooperbench.records.spec.servers import McpServers

DEFAULT_MODEL = "vertex_ai/gemini-3-flash-preview"  # the reference tool's

_run = functools.partial(option, logistics=True, whole_run=True)
_selection = functools.partial(option, group="selection", logistics=True)
_agents = functools.partial(option, group="agents")
_limit = functools.partial(option, group="limits (0 turns one off)")


class SeatSpec(BaseModel):
    """Who plays in one seat. What is left out comes from the arm's own options."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    agent: Name | None = None
    model: str | None = None
    agent_config: AgentSettings = Field(default=None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if isinstance(value, type):
            return {"agent": value}
        if not isinstance(value, str):
            return value
        parts = (part.strip() or None for part in value.split(",", 2))
        return dict(zip(cls.model_fields, parts, strict=False))


class EpisodeSpec(
    SandboxOptions, ProviderOptions, Conditions, DatasetOptions, SelectionOptions, LogOptions
):
    """What shapes an episode, whoever plays it."""

    name: str | None = _run(
        None, "the run's folder under --log-dir (default: made from the flags)", "-n"
    )
    concurrency: Positive = _run(30, "episodes at once", "-c")
    force: bool = _run(False, "run finished episodes again; the old ones are kept")

    pairs: Selector[Several[str]] = _selection(
        (), "just these, such as pallets_jinja_task/1621/1,2", positional=True, flag=False
    )
    sample: Count | None = _selection(
        None,
        "sets of features from each task; 0 is all (default: all pairs, or 20 larger sets)",
        metavar="N",
    )
    seed: int = _selection(0, "of that sample (default: 0)")

    setting: Literal["coop", "solo", "team", "independent", "both"] = option(
        "coop", "both is solo and coop", group="teams"
    )
    design: Name | None = option(
        None,
        "planned, sequential, integrator, best-of, supervised, shared-tree, program, a setting "
        "or a plug-in",
        group="teams",
    )
    agents: Positive | None = option(
        None, "seats in a team (default: 2)", metavar="N", group="teams"
    )
    no_messaging: bool = team_option(False, "take send_message away")
    redis: str | None = _run(
        None, "carry messages in this Redis (default: embedded)", metavar="URL", group="teams"
    )
    protocol_option: Assignments = team_option(
        {}, "for a protocol", metavar="[PROTOCOL.]NAME=VALUE", repeatable=True
    )
    mcp: McpServers = team_option(
        {}, "MCP servers for each episode", metavar="FILE", repeatable=True
    )
    instructions: Several[Path] = team_option(
        (), "a CLAUDE.md or AGENTS.md", metavar="FILE", repeatable=True
    )
    skill: Several[Path] = team_option(
        (), "with a SKILL.md, or several", metavar="DIR", repeatable=True
    )
    hooks: Path | None = team_option(None, "a hooks.json, or its folder", metavar="PATH")
    team_no_task_list: bool = team_option(False, "--setting team without the task board")
    team_no_scratchpad: bool = team_option(False, "… without the shared folder")
    team_no_mcp: bool = team_option(False, "… without the MCP tool")
    team_no_auto_refresh: bool = team_option(False, "… without the board's digest")
    team_no_protocol: bool = team_option(False, "… without requests and responses")

    agent_config: AgentSettings = _agents(
        None, "a YAML file of options", metavar="FILE", secret=True
    )
    step_limit: Count | None = _limit(None, "model calls (default: 100)", metavar="N")
    time_limit: Amount | None = _limit(None, "for each agent (default: 7200)", metavar="SECONDS")
    command_timeout: Amount | None = _limit(None, "(default: 300)", metavar="SECONDS")
    memory: Count = _limit(8192, "for each sandbox", metavar="MB")
    processes: Count = _limit(2048, "and threads, likewise", metavar="N")
    disk: Count = _limit(16384, "likewise", metavar="MB")

    @property
    def design_name(self) -> str:
        return self.design or self.setting

    @property
    def channels(self) -> list[str]:
        """The options that are given, of those that join the seats that play at one time."""
        given = [
            key for key in ("git", "message_budget", "message_delay", "mcp") if getattr(self, key)
        ]
        return given + ["protocol"] * (self.protocol != FREE)

    @model_validator(mode="after")
    def _one_design(self) -> Self:
        if self.design and self.setting not in (self.design, "coop"):
            raise ValueError("A setting is a design. Give either --setting or --design.")
        return self

    @field_validator("protocol_option", "design_option", "agent_config")
    @classmethod
    def _can_be_recorded(cls, value: object) -> object:
        try:
            to_jsonable_python(value)
        except PydanticSerializationError as error:
            raise ValueError(f"a run must be able to record it as JSON. {error}") from None
        return value


class RunSpec(ClusterOptions, EpisodeSpec):
    """One arm: its episodes, who plays them, and how they are run."""

    agent: Name = _agents(
        "builtin",
        "builtin, claude_code, codex, mini_swe_agent, openhands_sdk, command, oracle, noop, "
        "or a plug-in",
        "-a",
    )
    model: str = _agents(DEFAULT_MODEL, "a LiteLLM name", "-m")
    seat: Several[SeatSpec] = _agents(
        (), "once for each seat of a mixed team", metavar="AGENT[,MODEL[,CONFIG]]", repeatable=True
    )
    cost_limit: Amount | None = _limit(None, "(default: 3)", metavar="USD")
    max_cost: Amount | None = _limit(
        None, "for the whole run, resumes included", None, "USD", logistics=True, whole_run=True
    )
    repeats: Positive = option(1, "attempts at each pair", logistics=True)
    provider_wait: Amount = _run(
        1800, "for a provider that answers no call", metavar="SECONDS", group="provider"
    )
    no_auto_eval: bool = _run(False, "do not grade episodes as they end")
    eval_concurrency: Positive | None = _run(
        None, "suites at once (default: cores)", metavar="N", group="test suites"
    )


@dataclass(frozen=True)
class StudySpec:
    """Named arms that are run together. They agree on each option that is for the whole run."""

    arms: Mapping[str, RunSpec]
    from_file: bool = False  # else it is one command's, and each arm is named for its setting
    places: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by arm and option

    @classmethod
    def of(cls, spec: RunSpec) -> "StudySpec":
        if spec.design:
            return cls({arm_name(spec.design): spec})
        settings = ("solo", "coop") if spec.setting == "both" else (spec.setting,)
        return cls({each: spec.model_copy(update={"setting": each}) for each in settings})

    @property
    def shared(self) -> RunSpec:
        """Any arm, to read the whole run's options from."""
        return next(iter(self.arms.values()))

    @contextlib.contextmanager
    def about(self, arm: str) -> Iterator[None]:
        """Add the study file's line and key to the input errors that are raised for an arm."""
        try:
            yield
        except InputError as error:
            if not self.from_file:
                raise
            option = error.option if isinstance(error, OptionError) else ""
            place = self.places.get((arm, option)) or self.places[arm, ""]
            raise InputError(f"{place}: {error}") from error
