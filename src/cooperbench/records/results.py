"""What an episode leaves: `result.json`, trajectories and `conversation.json`.

The reference tool's fields keep their names and meanings. Ours have defaults, so its logs read too.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from cooperbench.records.base import Record, unwritten
from cooperbench.records.config import Experiment, Source, TeamFeatures
from cooperbench.records.spec.settings import SOLO

LEAD = "agent1"  # in the team setting

Ending = Literal[
    "submitted",
    "step_limit",
    "cost_limit",
    "time_limit",
    "context_limit",
    "resource_limit",
    "crashed",  # the agent's own failure: graded like the endings above
    "refused",  # the provider would not answer it: graded, and an error unless it passes
    "fault",  # the harness's or a provider's failure: never graded
    "interrupted",  # the run was stopped: never graded
]


def status_of(ending: Ending) -> str:
    """The reference tool's coarser word for an ending."""
    if ending == "submitted":
        return "Submitted"
    return "LimitsExceeded" if ending.endswith("_limit") else "Error"


class Usage(Record):
    """Tokens. The input count includes those read from and written to a provider's cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        counts = {name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields}
        return Usage(**counts)


class SeatResult(Usage):
    status: str
    cost: float | None = None  # None: unknown
    steps: int = 0
    patch_lines: int = 0
    error: str | None = None
    feature_id: int | None = None
    ending: Ending | None = None
    agent: str | None = None
    model: str | None = None
    # Under --git: the commits that the working tree stood on. `*_history.pack` holds them.
    parents: list[str] = []
    # What the seat changed and its patch lacks: a reason for each file, or for a whole folder.
    left_out: dict[str, str] = {}
    agent_version: str | None = None  # of a program that the harness installed
    team_role: str | None = unwritten(None)

    @property
    def all_input_tokens(self) -> int:
        """The reference tool's adapters may log `input_tokens` without the cached ones."""
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + (cached if self.input_tokens < cached else 0)


class HelperResult(Usage):
    """The model calls of a protocol, of a design, or of one of a program's conversations."""

    name: str
    model: str
    calls: int = 0
    cost: float | None = 0.0
    seat: str | None = None  # of a conversation. That seat's own figures include these


class StagePlan(Record):
    """`stage.json`, which is written as a stage begins."""

    seats: dict[str, list[int]]  # each seat's features
    began: float  # seconds since the epoch
    has_lead: bool = False
    steps: dict[str, int] = {}  # the most that each seat is told it has. 0: any number
    request: str = ""  # a digest of what its design asked for


class StageResult(Record):
    """The sums of one stage. Its folder has the rest."""

    name: str
    seats: list[str]
    cost: float | None
    steps: int
    started_at: str | None
    ended_at: str | None
    duration_seconds: float


class Provenance(Record):
    """What produced a result."""

    harness: str
    backend: str
    env: str  # the `--env` source that was really used
    environment: str  # the id of the sealed environment
    image: str  # the digest of the image, or the host's toolchain
    base_commit: str
    dataset_revision: str | None
    task_checksum: str
    packages_as_of: str | None = None  # the last day whose releases the build could install
    packages: dict[str, str] = {}  # the installed versions, by names such as `pypi:click`
    fallback: str | None = None  # why the published image was not used


class EpisodeResult(Record):
    format: int = 0
    repo: str
    task_id: int
    features: list[int]
    setting: str = "coop"
    run_id: str = ""
    run_name: str = ""
    agent_framework: str = ""
    model: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    duration_seconds: float | None = None
    waited_seconds: float | None = None  # by how much waits for a provider delayed its end
    overlap: float | None = None  # of the time that any seat worked, the share that several did
    total_cost: float | None = None
    total_steps: int = 0
    log_dir: str = ""
    agent: SeatResult | None = unwritten(None)
    agents: dict[str, SeatResult] = unwritten({})
    messages_sent: int = 0
    git: bool = False
    repeat: int = 1
    experiment: Experiment | None = None  # its arm, and the conditions under which it was played
    source: Source | None = None
    # Set when the episode was not a fair attempt. Its outcome is "error", and resuming reruns it.
    fault: str | None = None
    provenance: Provenance | None = None
    protocol: str = "free"  # several have " + " between them
    helpers: list[HelperResult] = unwritten([])
    # How often each mechanism that the seats had was used, by names such as `command:coop-claim`.
    uses: dict[str, int] = unwritten({})
    # False: an agent made its own sandbox, so our limits and isolation did not hold for it.
    isolated: bool = True
    resumed: int = 0  # how many times it was carried on from its journal
    restarted: str | None = None  # why an earlier attempt could not be, and was set aside
    lead_agent: str | None = unwritten(None)
    metrics: dict[str, Any] | None = unwritten(None)
    team_features: TeamFeatures | None = unwritten(None)

    # In a design with stages, `agents` has every stage's seats, as "STAGE/SEAT".
    stages: list[StageResult] = unwritten([])
    # The seats whose trees are graded, by those names. If there is none, all are.
    submitted: list[str] = unwritten([])

    @property
    def seats(self) -> dict[str, SeatResult]:
        return {SOLO: self.agent} if self.agent else self.agents


class Compaction(Record):
    """From message `at` on, the model saw the messages `kept`, in that order, and no other before.

    Both are places in the trajectory's messages, from 0.
    """

    at: int
    kept: list[int]


class Trajectory(Record):
    repo: str
    task_id: int
    feature_id: int | None = unwritten(None)
    features: list[int] = []
    agent_id: str = SOLO
    team_role: str | None = unwritten(None)
    model: str | None = None
    status: str = ""
    cost: float | None = None
    steps: int = 0
    messages: list[dict[str, Any]] = []
    # The schemas that its model was given, in the Chat Completions form. None: not recorded.
    tools: list[dict[str, Any]] | None = unwritten(None)
    compactions: list[Compaction] = unwritten([])


class Said(Record):
    """One entry of `conversation.json`."""

    model_config = ConfigDict(populate_by_name=True)

    sender: str = Field(validation_alias="from", serialization_alias="from")
    to: str | None = None
    message: str = ""
    timestamp: float | None = None
    feature_id: int | None = None

    @field_validator("timestamp", mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        """The reference tool's adapters write epoch seconds, ISO text or nothing."""
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            return datetime.fromisoformat(value).timestamp() if value else None
        return value


def in_order(conversation: list[Said]) -> list[Said]:
    """Sorted by time. A message without one stays behind the message written before it."""
    times = [0.0]
    for said in conversation:
        times.append(times[-1] if said.timestamp is None else said.timestamp)
    return [
        said for _, said in sorted(zip(times[1:], conversation, strict=True), key=lambda x: x[0])
    ]
