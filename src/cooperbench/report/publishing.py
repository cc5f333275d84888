"""A run's files as they may be published: without secrets, and without transcripts unless asked."""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from cooperbench import redaction
from cooperbench.errors import InputError
from cooperbench.records.base import read_json
from cooperbench.records.identity import without
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.yamlfile import YamlFile

_RECORDS = ("result.json", "eval.json", "eval.reference.json", "diagnosis.json")
# Fields of those records that repeat what agents said, or what their code printed.
_TRANSCRIPT_FIELDS: dict[str, Any] = {"test_output": "", "diff": "", "quotes": []}
_LOCAL_OPTIONS = ("log_dir", "dataset_dir", "base_url", "api_base")  # of the author's machine
_SHORTEST_KEY = 12  # a shorter value in a run's own options could be any word of a patch
# Keys that no variable holds any more, known by their providers' prefixes.
_KEY_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(sk-(ant|proj|or|svcacct)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|AIza[\w-]{35}"
    r"|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}|hf_[A-Za-z]{34}|(AKIA|ASIA)[A-Z0-9]{16})"
)


class PublicFiles:
    """Only files that are named here are taken, so a `.env` in a run's folder never is."""

    def __init__(self, run: RunDir, *, transcripts: bool) -> None:
        self.warnings: list[str] = []
        self._run = run
        self._transcripts = transcripts
        self._config = read_json(run.config_file) if run.config_file.exists() else None
        self._study = _read_study(run.study_file)
        recorded = redaction.credentials_in([self._config, self._study])
        self._secrets = redaction.credentials_in_environment()
        self._secrets |= {
            each
            for each in recorded
            if len(each) >= _SHORTEST_KEY and not redaction.FINGERPRINT.fullmatch(each)
        }

    def __iter__(self) -> Iterator[tuple[Path, bytes]]:
        """Each file's path within the run, and what may be published of it."""
        for file, data in self._files():
            self._refuse_secrets(file, data)
            yield file.relative_to(self._run.path), data

    def _files(self) -> Iterator[tuple[Path, bytes]]:
        if self._config is not None:
            config = without(self._config, ["dataset_dir"])  # a folder of the author's machine
            yield self._run.config_file, self._json(redaction.fingerprinted(config))
        if self._study is not None:
            study = self._redacted(redaction.fingerprinted(_portable(self._study)))
            yield self._run.study_file, yaml.safe_dump(study, sort_keys=False).encode()
        for episode in self._run.episodes():
            yield from self._episode(episode)

    def _episode(self, episode: EpisodeDir) -> Iterator[tuple[Path, bytes]]:
        finished = episode.result() is not None
        # The log of an unfinished episode has its cost. Even an empty one shows that it was begun.
        if not finished:
            yield episode.events_file, self._log(episode.events_file)
        for file in sorted(each for each in episode.path.iterdir() if each.is_file()):
            if file.name == JOURNAL_FILE or (file == episode.events_file and not finished):
                continue
            if file.suffix in (".patch", ".pack"):
                yield file, self._submission(file)
            elif file == episode.resolver_file or (self._transcripts and file.suffix == ".jsonl"):
                yield file, self._log(file)
            elif file.name in _RECORDS or (self._transcripts and file.suffix == ".json"):
                try:
                    yield file, self._record(file)
                except InputError as damage:
                    self.warnings.append(f"Left out: {damage}")

    def _record(self, file: Path) -> bytes:
        data = read_json(file)
        if file.name == "result.json" and isinstance(data, dict):
            place = Path(self._run.name, file.parent.relative_to(self._run.path))
            data = redaction.fingerprinted(data) | {
                "log_dir": str(place)
            }  # not the author's own folder
        return self._json(data if self._transcripts else _without_transcript(data))

    def _log(self, file: Path) -> bytes:
        """A JSONL file. Without transcripts, only the model calls, which hold the cost."""
        lines = []
        for line in file.read_bytes().splitlines() if file.exists() else []:
            try:
                entry = json.loads(line)
            except ValueError:  # cut short by a crash
                continue
            is_call = isinstance(entry, dict) and entry.get("kind") == "model_call"
            if is_call:
                entry.pop("token_ids", None)  # they spell the prompt, and cannot be redacted
            if is_call or self._transcripts:
                lines.append(json.dumps(self._redacted(entry)) + "\n")
        return "".join(lines).encode()

    def _submission(self, file: Path) -> bytes:
        """A patch or a pack of commits goes in as it is: any change could change its verdict."""
        data = file.read_bytes()
        packed = file.suffix == ".pack"
        for content in _objects_in(data) if packed else [data]:
            self._refuse_secrets(file, content, in_pieces=packed)
            if _KEY_SHAPE.search(content.decode(errors="replace")):
                self.warnings.append(f"{file} holds text that looks like a key. Read it first.")
        return data

    def _json(self, data: Any) -> bytes:
        return json.dumps(self._redacted(data), indent=1).encode() + b"\n"

    def _redacted(self, data: Any) -> Any:
        data = redaction.redact(data, self._secrets)
        return redaction.map_strings(data, lambda text: _KEY_SHAPE.sub(redaction.HIDDEN, text))

    def _refuse_secrets(self, file: Path, data: bytes, *, in_pieces: bool = False) -> None:
        """`in_pieces` looks for any half of a secret too, since git's deltas cut text anywhere."""
        for secret in self._secrets:
            whole = secret.encode(errors="surrogateescape")
            size = min(len(whole), max(_SHORTEST_KEY, len(whole) // 2)) if in_pieces else len(whole)
            if any(whole[start : start + size] in data for start in range(len(whole) - size + 1)):
                raise InputError(
                    f"{file} holds {_describe(secret)}, which cannot be taken out without "
                    "changing the result. No bundle was written."
                )


def _describe(secret: str) -> str:
    """Name a secret without showing it."""
    names = [name for name, value in os.environ.items() if secret in value]
    return f"the value of ${names[0]}" if names else "a key from the run's options"


def _read_study(file: Path) -> Any:
    return YamlFile.read(file).data if file.exists() else None


def _portable(study: Any) -> Any:
    """A study file without the folders and servers that only its author has."""
    if isinstance(study, list):
        return [_portable(each) for each in study]
    if not isinstance(study, dict):
        return study
    return {name: _portable(value) for name, value in study.items() if name not in _LOCAL_OPTIONS}


def _without_transcript(data: Any) -> Any:
    if isinstance(data, list):
        return [_without_transcript(each) for each in data]
    if not isinstance(data, dict):
        return data
    return {
        name: value if name == "tests" else _TRANSCRIPT_FIELDS.get(name, _without_transcript(value))
        for name, value in data.items()
    }


def _objects_in(pack: bytes) -> Iterator[bytes]:
    """The content of each object of a git pack. A delta shows the text that it adds."""
    header_size, offset_delta, reference_delta, id_size = 12, 6, 7, 20
    rest = memoryview(pack)[header_size:]
    with contextlib.suppress(IndexError, zlib.error):  # the grader reports a damaged pack
        for _ in range(int.from_bytes(pack[8:header_size])):
            kind = rest[0] >> 4 & 0b111
            rest = _after_number(rest)
            if kind == offset_delta:
                rest = _after_number(rest)
            elif kind == reference_delta:
                rest = rest[id_size:]
            stream = zlib.decompressobj()
            yield stream.decompress(rest)
            rest = memoryview(stream.unused_data)


def _after_number(data: memoryview) -> memoryview:
    """Skip one of git's variable-length numbers, in which a byte's top bit means "more"."""
    end = 0
    while data[end] & 0x80:
        end += 1
    return data[end + 1 :]
