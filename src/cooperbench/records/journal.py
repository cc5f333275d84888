"""`journal.jsonl`: all that it takes to carry an episode on from any step.

Entries are appended in the order in which things ended, over all seats. So every beginning of the
file is a state that the episode really was in. `records.steps` reads it as numbered steps.
"""

import base64
import json
import time
import zlib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cooperbench.records.base import FORMAT, Record, read_log
from cooperbench.records.config import Source
from cooperbench.records.results import Ending, Usage

JOURNAL_FILE = "journal.jsonl"

Packed = str  # bytes, compressed with zlib and written in Base64


def pack(data: bytes) -> Packed:
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(packed: Packed) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


class BaseFile(Record):
    """A file as the base commit has it."""

    mode: str
    content: Packed  # of a submodule, its commit's id


class FileChange(Record):
    """A file, a link or a folder, as a command left it."""

    mode: int  # with its kind, as `stat` gives it
    mtime: int
    owner: tuple[int, int] = (0, 0)
    content: Packed | None = None  # how it differs from the last. None: the working tree has it


class Snapshot(Record):
    """A seat's sandbox, as what has changed since the seat's previous snapshot."""

    tree: str | None  # git's id for the working tree. None: it could not be read
    diff: Packed | None = None  # git's, with binary files
    paths: list[str] = []  # those in `diff`
    removed: list[str] = []  # those of them that are no longer files
    base_files: dict[str, BaseFile] = {}  # of the paths that the seat changes for the first time
    left_out: list[str] = []  # new files and folders that are too large to follow from here on
    refs: dict[str, str | None] = {}  # those that have moved; None: deleted. HEAD may name a ref
    commits: Packed | None = None  # a git pack of what is new under `refs`
    files: dict[str, FileChange] = {}  # by absolute path: see `journal.files`
    not_kept: list[str] = []  # files and folders that are too large for `files`, from here on
    processes: list[str] | None = None  # those in the background, if they have changed


class Entry(Record):
    """One line of a journal."""

    kind: str
    t: float = Field(default_factory=time.time)  # seconds since the epoch
    seat: str | None = None
    events: int = 0  # how many events the episode's log held
    clock: float = 0.0  # seconds that the seat had used of its time limit
    heard: int = 0  # how many of its teammates' texts the seat had been shown
    channels: Any = None  # how the channels' state has changed: see `journal.deltas`
    snapshot: Snapshot | None = None


class Started(Entry):
    """The first entry."""

    kind: Literal["started"] = "started"
    run_id: str
    started_at: str
    conditions: str  # a digest of the experiment and the task
    base_commit: str
    briefings: dict[str, str] = {}  # what the protocol added to each seat's task
    has_files: bool = False  # False: its snapshots hold only the working tree and the refs


class Resumed(Entry):
    """Every seat was restored from the entries above, and the episode went on."""

    kind: Literal["resumed"] = "resumed"


class Forked(Entry):
    """The entries above are another episode's. This one has the fork's changes to the channels."""

    kind: Literal["forked"] = "forked"
    source: Source


class Faulted(Entry):
    """A fault that was particular to this episode ended an attempt."""

    kind: Literal["faulted"] = "faulted"
    fault: str
    attempts: int = 1  # at a model call, if they were made in place


class Told(Entry):
    """What a resumed seat could not get back. It is shown this before its next model call."""

    kind: Literal["told"] = "told"
    text: str


class Checkpoint(Entry):
    """Nothing but a snapshot, or a change in the channels."""

    kind: Literal["checkpoint"] = "checkpoint"


class ObjectsReceived(Entry):
    """Git objects reached the host, by a push or through a protocol."""

    kind: Literal["objects"] = "objects"
    objects: Packed


class Action(Entry):
    """Something that an agent asked for, and will ask for again when it is replayed."""

    key: str = ""  # tells it from the seat's other actions of its kind


class ModelReplied(Action):
    kind: Literal["reply"] = "reply"
    purpose: str
    usage: Usage
    cost: float | None
    completion: Packed  # JSON


class ProgramAsked(Action):
    """An agent program sent the gateway a request."""

    kind: Literal["asked"] = "asked"
    main: bool  # False: a call on the side, without the program's tools
    request: Packed  # JSON: how it differs from the previous one of its sort


class ModelFailed(Action):
    """A model call raised an error that an agent may catch, such as a context that is too long."""

    kind: Literal["failure"] = "failure"
    purpose: str
    error: str  # the exception's class
    reason: str
    ending: Ending | None = None  # of a limit


class CommandRan(Action):
    kind: Literal["ran"] = "ran"
    exit_code: int | None
    output: Packed
    truncated: bool = False


class FileRead(Action):
    kind: Literal["read"] = "read"
    content: Packed | None


class FilesWritten(Action):
    kind: Literal["written"] = "written"


class InboxRead(Action):
    kind: Literal["inbox"] = "inbox"
    texts: list[str] = []


class DoorAnswered(Entry):
    """A program in the sandbox, such as `send_message` or `git push`, called the host."""

    kind: Literal["door"] = "door"
    key: str
    exit_code: int
    stdout: Packed
    stderr: str = ""


class SeatLeft(Entry):
    kind: Literal["left"] = "left"
    ending: Ending
    detail: str | None


def line_of(entry: Entry) -> bytes:
    fields = {"format": FORMAT, "kind": entry.kind, **entry.model_dump(exclude_defaults=True)}
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def read_journal(path: Path) -> list[Entry]:
    """The entries before the first line that is cut short or damaged, if there is a file."""
    classes = [*Entry.__subclasses__(), *Action.__subclasses__()]
    kinds = {each.model_fields["kind"].default: each for each in classes}
    entries = []
    for data in read_log(path):
        try:
            entries.append(kinds[data["kind"]].model_validate(data))
        except (ValueError, KeyError, TypeError):
            break
    return entries
