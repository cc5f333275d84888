"""`config.json`: the conditions under which a run's episodes are made."""

import re
from collections.abc import Container, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic_core import to_jsonable_python

from cooperbench.core.redaction import fingerprinted
from cooperbench.records.base import Record, unwritten
from cooperbench.records.spec.conditions import Conditions
from cooperbench.records.spec.groups import RuleConditions
from cooperbench.records.spec.servers import McpServer
from cooperbench.records.spec.settings import SETTINGS, Shape

_T = TypeVar("_T")
# Options that their user gets as they were given. What is written holds no credential.
_Options = Annotated[
    dict[str, Any],
    PlainSerializer(
        lambda given, info: fingerprinted(to_jsonable_python(given), **(info.context or {}))
    ),
]
Assignment = tuple[tuple[int, ...], ...]
# Format 1 began without these. Where a record lacks one, what it was cannot be told.
LATER_CONDITIONS = frozenset(
    {
        *RuleConditions.model_fields,
        "workload",
        "base_image",
        "as_of",
        "agent_digests",
        "protocol_digest",
    }
)


class Limits(Record):
    """What one agent may spend. Zero turns a limit off."""

    steps: int = Field(default=100, ge=0)
    cost: float = Field(default=3.0, ge=0)  # US dollars
    seconds: float = Field(default=7200, ge=0)
    command_seconds: float = Field(default=300, ge=0)


class Resources(Record):
    """What one sandbox may use. Zero turns a limit off."""

    memory_mb: int = Field(default=8192, ge=0)
    processes: int = Field(default=2048, ge=0)  # threads count too
    disk_mb: int = Field(default=16384, ge=0)


class Price(Record):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)  # None: as `input`
    cache_write: float | None = Field(default=None, ge=0)


class Player(Record):
    """Who sits in a seat."""

    agent: str
    model: str | None = None
    price: Price | None = None
    agent_options: _Options = {}
    model_options: _Options = {}


class TeamFeatures(Record):
    """The parts of the `team` setting. Each --team-no-* flag turns one off."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    task_list: bool = True
    scratchpad: bool = True
    mcp: bool = True
    auto_refresh: bool = True
    requests: bool = Field(default=True, alias="protocol")  # stored under the reference's name

    @property
    def flags(self) -> dict[str, bool]:
        """The value of each --team-no-* option."""
        return {f"team_no_{name}": not on for name, on in self.model_dump().items()}


class Experiment(Record, Conditions):
    """One arm of a run: everything that shapes its episodes. `identity.py` compares two."""

    arm: str = ""  # its name, and its folder. By default that is its setting
    setting: str = "coop"  # its design's name
    shape: Shape = Shape()
    design_option: _Options = {}
    design_digest: str | None = None
    agent: str = "builtin"
    model: str | None = None
    messaging: bool = True
    limits: Limits = Limits()
    resources: Resources = Resources()
    price: Price | None = None
    agent_options: _Options = {}  # the rest of --agent-config's `agent` section
    model_options: _Options = {}  # passed to the provider; never holds a key
    sandbox_env: _Options = {}
    env: str = "published"
    base_image: dict[str, str] = {}
    as_of: str | None = None
    protocol_options: _Options = {}
    team_features: TeamFeatures = TeamFeatures()
    seats: list[Player] = []  # a mixed team. `agent` and `model` are then those of its first seat
    # Digests of the plug-ins' code. The harness's own agents and protocols have none.
    agent_digests: dict[str, str] = {}
    protocol_digest: str | None = None
    mcp: dict[str, McpServer] = unwritten({})
    # Digests of the instructions, the hooks, each skill and each server's own script.
    kit: dict[str, str] = unwritten({})
    kit_files: dict[str, bytes] = Field(default={}, exclude=True, repr=False)  # never recorded

    @model_validator(mode="before")
    @classmethod
    def _name_the_arm(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        setting = data.get("setting", "coop")
        arm = data.get("arm") or arm_name(setting)
        return {"shape": SETTINGS.get(setting, Shape()), **data, "arm": arm}

    @model_serializer(mode="wrap")
    def _keep_unknowns(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Writing an old record again must not turn what it lacks into a default."""
        unknown = LATER_CONDITIONS - self.model_fields_set
        return {name: value for name, value in serialize(self).items() if name not in unknown}

    def assignment(self, features: Sequence[int]) -> Assignment | None:
        """The ids of the features that each seat builds. None: each has one, in their order."""
        chosen = tuple(
            tuple(features[place - 1] for place in role.features or ()) for role in self.roles
        )
        return chosen if self.roles and chosen != tuple((each,) for each in features) else None

    def players(self, count: int, repeat: int = 1) -> list[Player]:
        """Who sits in each of an episode's `count` seats. A solo seat goes to the first."""
        if not self.seats:
            return [Player(**{name: getattr(self, name) for name in Player.model_fields})] * count
        return self.seating(self.seats, repeat)[:count]

    def place_of(self, seat: str) -> int:
        """Which of a mixed team's members takes a seat. The first takes any that a design adds."""
        names = Shape().seats(len(self.seats))
        return names.index(seat) if seat in names else 0

    def player_in(self, seat: str, repeat: int) -> Player:
        place = self.place_of(seat)
        return self.players(place + 1, repeat)[place]

    def seating(self, one_for_each: Sequence[_T], repeat: int) -> list[_T]:
        """Things in the order of `seats`, put in the order that this repeat has."""
        return list(one_for_each[::-1] if self.both_orders and repeat % 2 == 0 else one_for_each)

    @property
    def agent_label(self) -> str:
        return "+".join(dict.fromkeys(each.agent for each in self.seats)) or self.agent

    @property
    def model_label(self) -> str | None:
        return "+".join(dict.fromkeys(e.model for e in self.seats if e.model)) or self.model


def arm_name(design: str) -> str:
    """The folder of an arm that has no name of its own."""
    return re.sub(r"[^\w+-]+", "-", design.rpartition(":")[2].lower())


class SourceEpisode(Record):
    run: str
    arm: str
    repeat: int = 1


class Source(Record):
    """Where a run or an episode came from, if it was made from others. It is no benchmark score."""

    kind: Literal["fork", "swap"]
    seats: dict[str, SourceEpisode] = {}  # in a result: the episode behind each seat
    change: dict[str, Any] = {}  # what was done to it


class RunConfig(Record):
    format: int = 0
    run_name: str = ""
    agent_framework: str = ""
    model: str | None = None
    setting: str = "coop"  # of the latest invocation; `experiments` has them all
    concurrency: int = 0
    total_tasks: int = 0
    started_at: str | None = None
    rule: str | None = None  # of any arm that does not record its own
    dataset_dir: str | None = None  # absolute, on the machine that made the run
    dataset_revision: str | None = None
    task_checksums: dict[str, str] = {}
    experiments: dict[str, Experiment] = {}  # by arm
    study: bool = False  # a study file named the arms. Otherwise each is named for its setting
    source: Source | None = None
    bare_arms: dict[str, str] = {}  # the setting of each arm whose conditions are not recorded
    # Some versions of the reference tool record these. We only read them.
    messaging_mode: Any = unwritten(None)
    message_schema: Any = unwritten(None)

    def rule_of(self, arm: str, setting: str) -> str:
        """The rule that grades an arm when no other is asked for."""
        experiment = self.experiments.get(arm)
        shape = experiment.shape if experiment else SETTINGS[setting]
        return (experiment and experiment.rule) or self.rule or shape.rule

    def with_rules(self, arms: Container[str]) -> dict[str, Experiment]:
        """These arms' experiments, each with its rule written out."""
        return {
            name: each.model_copy(update={"rule": self.rule_of(name, each.setting)})
            for name, each in self.experiments.items()
            if name in arms
        }
