"""What all records share: they are frozen, versioned, and read and written whole."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cooperbench.core.errors import InputError, first_problem
from cooperbench.core.files import read_text, write_atomically

FORMAT = 1  # of every file in a run. The reference tool's files have none, and read as 0.
_JSON_LIMIT = 2 << 30  # a trajectory with token ids can take hundreds of megabytes


class NewerFormat(InputError):
    """A file was written by a later release. It is not damaged, and must not be replaced."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path)
        check_format(data, path)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {first_problem(error)}") from None

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """None for a missing or damaged file: either means that the work is still to do."""
        try:
            return cls.read(path)
        except NewerFormat:
            raise
        except InputError:
            return None

    def write(self, path: Path, *, durable: bool = True) -> None:
        write_json(path, {**self.model_dump(by_alias=True), "format": FORMAT}, durable=durable)


def unwritten(default: object) -> Any:
    """A field that a record's file has only where it differs from its default."""
    return Field(default=default, exclude_if=lambda value: value == default)


def check_format(data: object, path: Path) -> None:
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise NewerFormat(f"{path} has format {data['format']}. Upgrade cooperbench-harness.")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, _JSON_LIMIT))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def read_log(path: Path, *, past_damage: bool = False) -> Iterator[Any]:
    """Each line of a JSONL file, if there is one, up to the first that a crash cut short."""
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            data = json.loads(line)
        except ValueError:
            if past_damage:
                continue
            return
        check_format(data, path)
        yield data


def write_json(path: Path, data: object, *, durable: bool = True) -> None:
    # Escaped to ASCII, so that file names which are not UTF-8 can be written too.
    write_atomically(path, json.dumps(data, indent=2).encode() + b"\n", durable=durable)


def now() -> str:
    """Naive local time, as the reference tool writes it."""
    return datetime.now().isoformat()


def total_cost(costs: Iterable[float | None]) -> float | None:
    """A sum of costs, which is unknown if any of them is."""
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return total
