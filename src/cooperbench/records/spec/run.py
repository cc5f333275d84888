"""The spec of one arm of a run, and of a whole study."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from cooperbench.core.errors import InputError
from cooperbench.records.config import arm_name
from cooperbench.records.spec.conditions import Conditions, team_option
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
    Option,
    OptionError,
    Positive,
    Selector,
    Several,
)
from cooperbench.records.spec.servers import McpServers

DEFAULT_MODEL = "vertex_ai/gemini-3-flash-preview"  # the reference tool's

_run = functools.partial(Option, logistics=True, whole_run=True)
_selection = functools.partial(Option, group="selection", logistics=True)
_agents = functools.partial(Option, group="agents")
_limit = functools.partial(Option, group="limits (0 turns one off)")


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

    name: Annotated[
        str | None, _run("the run's folder under --log-dir (default: made from the flags)", "-n")
    ] = None
    concurrency: Annotated[Positive, _run("episodes at once", "-c")] = 30
    force: Annotated[bool, _run("run finished episodes again; the old ones are kept")] = False

    pairs: Annotated[
        Selector[Several[str]],
        _selection("just these, such as pallets_jinja_task/1621/1,2", positional=True, flag=False),
    ] = ()
    sample: Annotated[
        Count | None,
        _selection(
            "sets of features from each task; 0 is all (default: all pairs, or 20 larger sets)",
            metavar="N",
        ),
    ] = None
    seed: Annotated[int, _selection("of that sample (default: 0)")] = 0

    setting: Annotated[
        Literal["coop", "solo", "team", "independent", "both"],
        Option("both is solo and coop", group="teams"),
    ] = "coop"
    design: Annotated[
        Name | None,
        Option(
            "planned, sequential, integrator, best-of, supervised, shared-tree, program, a setting "
            "or a plug-in",
            group="teams",
        ),
    ] = None
    agents: Annotated[
        Positive | None, Option("seats in a team (default: 2)", metavar="N", group="teams")
    ] = None
    no_messaging: Annotated[bool, team_option("take send_message away")] = False
    redis: Annotated[
        str | None,
        _run("carry messages in this Redis (default: embedded)", metavar="URL", group="teams"),
    ] = None
    protocol_option: Annotated[
        Assignments, team_option("for a protocol", metavar="[PROTOCOL.]NAME=VALUE", repeatable=True)
    ] = {}
    mcp: Annotated[
        McpServers, team_option("MCP servers for each episode", metavar="FILE", repeatable=True)
    ] = {}
    instructions: Annotated[
        Several[Path], team_option("a CLAUDE.md or AGENTS.md", metavar="FILE", repeatable=True)
    ] = ()
    skill: Annotated[
        Several[Path], team_option("with a SKILL.md, or several", metavar="DIR", repeatable=True)
    ] = ()
    hooks: Annotated[
        Path | None,
        team_option("a hooks.json, or its folder", metavar="PATH"),
    ] = None
    team_no_task_list: Annotated[bool, team_option("--setting team without the task board")] = False
    team_no_scratchpad: Annotated[bool, team_option("… without the shared folder")] = False
    team_no_mcp: Annotated[bool, team_option("… without the MCP tool")] = False
    team_no_auto_refresh: Annotated[bool, team_option("… without the board's digest")] = False
    team_no_protocol: Annotated[bool, team_option("… without requests and responses")] = False

    agent_config: Annotated[
        AgentSettings,
        Field(repr=False),
        _agents("a YAML file of options", metavar="FILE"),
    ] = None
    step_limit: Annotated[Count | None, _limit("model calls (default: 100)", metavar="N")] = None
    time_limit: Annotated[
        Amount | None, _limit("for each agent (default: 7200)", metavar="SECONDS")
    ] = None
    command_timeout: Annotated[Amount | None, _limit("(default: 300)", metavar="SECONDS")] = None
    memory: Annotated[Count, _limit("for each sandbox", metavar="MB")] = 8192
    processes: Annotated[Count, _limit("and threads, likewise", metavar="N")] = 2048
    disk: Annotated[Count, _limit("likewise", metavar="MB")] = 16384

    @property
    def design_name(self) -> str:
        return self.design or self.setting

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

    agent: Annotated[
        Name,
        _agents(
            "builtin, claude_code, codex, mini_swe_agent, openhands_sdk, command, oracle, noop, "
            "or a plug-in",
            "-a",
        ),
    ] = "builtin"
    model: Annotated[str, _agents("a LiteLLM name", "-m")] = DEFAULT_MODEL
    seat: Annotated[
        Several[SeatSpec],
        _agents(
            "once for each seat of a mixed team", metavar="AGENT[,MODEL[,CONFIG]]", repeatable=True
        ),
    ] = ()
    cost_limit: Annotated[Amount | None, _limit("(default: 3)", metavar="USD")] = None
    max_cost: Annotated[
        Amount | None,
        _limit("for the whole run, resumes included", None, "USD", logistics=True, whole_run=True),
    ] = None
    repeats: Annotated[Positive, Option("attempts at each pair", logistics=True)] = 1
    provider_wait: Annotated[
        Amount,
        _run("for a provider that answers no call", metavar="SECONDS", group="provider"),
    ] = 1800
    no_auto_eval: Annotated[bool, _run("do not grade episodes as they end")] = False
    eval_concurrency: Annotated[
        Positive | None, _run("suites at once (default: cores)", metavar="N", group="test suites")
    ] = None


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
