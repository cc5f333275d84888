"""Write runs as a bundle: without secrets, and without transcripts unless asked.

`records.bundle` has the format, and reads it.
"""

import contextlib
import io
import json
import os
import stat
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cooperbench
from cooperbench.core import redaction
from cooperbench.core.errors import InputError
from cooperbench.core.files import digest
from cooperbench.core.yamlfile import YamlFile, yaml_text
from cooperbench.records.base import read_json
from cooperbench.records.bundle import MANIFEST, Manifest, RunManifest, check_limits
from cooperbench.records.config import Experiment, RunConfig
from cooperbench.records.identity import without
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import EpisodeDir, RunDir

_RECORDS = ("result.json", "eval.json", "eval.reference.json", "diagnosis.json")
# Fields of those records that repeat what agents said, or what their code printed.
_TRANSCRIPT_FIELDS: dict[str, Any] = {"test_output": "", "diff": "", "quotes": []}
_LOCAL_OPTIONS = ("log_dir", "dataset_dir", "base_url", "api_base")  # of the author's machine
_SHORTEST_KEY = 12  # a shorter value in a run's own options could be any word of a patch


@dataclass(frozen=True)
class Bundle:
    archive: bytes
    manifest: Manifest
    warnings: list[str]


def pack(runs: Sequence[RunDir], *, transcripts: bool) -> Bundle:
    """The archive holds no time or owner, so the same runs always give the same bytes."""
    manifest = Manifest(
        harness_version=cooperbench.__version__,
        harness_digest=_harness_digest(),
        transcripts=transcripts,
        runs=[_manifest_of(run) for run in runs],
    )
    buffer, warnings = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        _add(archive, MANIFEST, manifest.model_dump_json(indent=1).encode())
        for run in runs:
            files = _PublicFiles(run, transcripts=transcripts)
            for path, data in files:
                _add(archive, f"{run.name}/{path.as_posix()}", data)
            warnings += [*files.warnings, *_what_cannot_be_checked(run)]
        check_limits(archive.infolist())
    return Bundle(buffer.getvalue(), manifest, list(dict.fromkeys(warnings)))


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def _harness_digest() -> str:
    """Of the package's own files. It tells apart two checkouts that have one version."""
    package = Path(cooperbench.__file__).parent
    files = sorted(
        file for file in package.rglob("*") if file.is_file() and "__pycache__" not in file.parts
    )
    return digest(
        *(digest(file.relative_to(package).as_posix(), file.read_bytes()) for file in files)
    )


def _manifest_of(run: RunDir) -> RunManifest:
    episodes, config = run.episodes(), run.config() or RunConfig()
    if not episodes:
        raise InputError(f"The run in {run.path} has no episodes yet.")
    harnesses, revisions = set(), {config.dataset_revision}
    agents, checksums = [], list(config.task_checksums.items())
    plugins = {each for arm in config.experiments.values() for each in _plugins_of(arm)}
    for episode in episodes:
        result = episode.result()
        if result and result.experiment:
            plugins.update(_plugins_of(result.experiment))
        for record in (result, episode.evaluation()):
            if record and record.provenance:
                harnesses.add(record.provenance.harness)
                revisions.add(record.provenance.dataset_revision)
                task = f"{episode.repo}/{episode.task_id}"
                checksums.append((task, record.provenance.task_checksum))
        for seat in result.seats.values() if result else ():
            if seat.agent and seat.agent_version:
                agents.append((seat.agent, seat.agent_version))
    return RunManifest(
        name=run.name,
        episodes=len(episodes),
        harness_versions=sorted(harnesses),
        agent_versions=_grouped(agents),
        plugin_digests=_grouped(plugins),
        dataset_revisions=sorted(filter(None, revisions)),
        task_checksums=_grouped(checksums),
    )


def _plugins_of(experiment: Experiment) -> list[tuple[str, str]]:
    plugins = list(experiment.agent_digests.items())
    if experiment.protocol_digest:
        plugins.append((experiment.protocol, experiment.protocol_digest))
    return plugins


def _grouped(entries: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each name's values. A run that was carried on after an upgrade has more than one."""
    found = defaultdict(list)
    for name, value in sorted(set(entries)):
        found[name].append(value)
    return dict(found)


def _what_cannot_be_checked(run: RunDir) -> list[str]:
    episodes = run.episodes()
    graded = [each for each in episodes if each.evaluation()]
    bare = sum(not all(each.patch_file(seat).exists() for seat in each.seats) for each in graded)
    warnings = []
    if lacking := len(episodes) - len(graded):
        warnings.append(f"{run.name}: {lacking} of {len(episodes)} episodes have no verdict.")
    if bare:
        warnings.append(f"{run.name}: {bare} verdicts lack a patch, and cannot be checked.")
    return warnings


class _PublicFiles:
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
            yield self._run.study_file, yaml_text(study).encode()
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
            if redaction.KEY_SHAPE.search(content.decode(errors="replace")):
                self.warnings.append(f"{file} holds text that looks like a key. Read it first.")
        return data

    def _json(self, data: Any) -> bytes:
        return json.dumps(self._redacted(data), indent=1).encode() + b"\n"

    def _redacted(self, data: Any) -> Any:
        data = redaction.redact(data, self._secrets)
        return redaction.map_strings(
            data, lambda text: redaction.KEY_SHAPE.sub(redaction.HIDDEN, text)
        )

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
