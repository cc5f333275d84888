"""A bundle: run folders in one ZIP archive, beside a manifest.

It is written without secrets, and without transcripts unless they are asked for. It is read as a
stranger's: only plain data files are unpacked, within stated limits, into a temporary folder.
"""

import contextlib
import functools
import io
import json
import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import cooperbench
from cooperbench.core import redaction
from cooperbench.core.errors import InputError
from cooperbench.core.files import cache_dir, code_digest
from cooperbench.core.yamlfile import YamlFile, yaml_text
from cooperbench.records.base import FORMAT, Record, read_json, read_log
from cooperbench.records.config import Experiment, RunConfig
from cooperbench.records.identity import without
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import EpisodeDir, RunDir

MANIFEST = "bundle.json"
SUFFIX = ".zip"
MAX_FILES = 500_000
MAX_FILE_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 8 * 2**30
_DATA_SUFFIXES = (".json", ".jsonl", ".yaml", ".patch", ".pack")
_ENCRYPTED = 0x1  # a bit of a ZIP entry's flags


class RunManifest(Record):
    """What made one run, as far as its logs record it."""

    name: str
    episodes: int
    harness_versions: list[str] = []  # that played or graded an episode
    agent_versions: dict[str, list[str]] = {}
    plugin_digests: dict[str, list[str]] = {}
    dataset_revisions: list[str] = []
    task_checksums: dict[str, list[str]] = {}


class Manifest(Record):
    """`bundle.json`."""

    format: int = FORMAT
    harness_version: str  # that wrote the bundle
    harness_digest: str
    transcripts: bool
    runs: list[RunManifest]


class BundledRun(RunDir):
    """A run of a bundle, in a temporary folder that lasts as long as this process."""

    def __init__(self, path: Path, archive: Path, manifest: Manifest) -> None:
        super().__init__(path)
        self.archive = archive
        self.manifest = manifest


def read_bundle(archive: Path) -> list[BundledRun]:
    status = archive.stat()
    try:
        scratch = _unpacked(archive.resolve(), status.st_size, status.st_mtime_ns)
        folder = Path(scratch.name)
        manifest = Manifest.read(folder / MANIFEST)
        runs = [
            BundledRun(RunDir.named(folder, run.name).path, archive, manifest)
            for run in manifest.runs
        ]
        if not runs:
            raise InputError("It lists no run.")
        for run in runs:
            _check_arm_names(run)
            if not run.episodes():
                raise InputError(f"It lists the run {run.name!r}, and holds no episode of it.")
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"{archive} is not a whole ZIP archive: {error}.") from None
    except InputError as error:
        raise InputError(f"Cannot read the bundle {archive}. {error}") from None
    return runs


def _check_arm_names(run: RunDir) -> None:
    """An arm's name is the name of its folder, so it could lead out of the bundle."""
    config = run.config()
    for key, experiment in config.experiments.items() if config else ():
        for name in (key, experiment.arm):
            if name in ("", ".", "..") or "/" in name or "\0" in name:
                raise InputError(f"{name!r} cannot name an arm.")


def _check_limits(entries: Sequence[zipfile.ZipInfo]) -> None:
    """Refuse an archive that would unpack past a limit. ZIP reads no more than is declared."""
    if len(entries) > MAX_FILES:
        raise InputError(f"A bundle holds {MAX_FILES:,} files at most, not {len(entries):,}.")
    for entry in entries:
        if entry.file_size > MAX_FILE_BYTES:
            raise InputError(
                f"{entry.filename} is over {MAX_FILE_BYTES // 2**20} MB, the limit for one file."
            )
    if sum(entry.file_size for entry in entries) > MAX_TOTAL_BYTES:
        raise InputError(f"A bundle unpacks to {MAX_TOTAL_BYTES // 2**30} GB at most.")


@functools.cache
def _unpacked(archive: Path, size: int, modified: int) -> tempfile.TemporaryDirectory[str]:
    """Unpack each version of an archive once. The cache keeps the folder until the process ends."""
    with zipfile.ZipFile(archive) as packed:
        _check_limits(packed.infolist())
        files = _data_files(packed.infolist())
        scratch = tempfile.TemporaryDirectory(prefix="cooperbench-bundle-")
        try:
            for path, entry in files.items():
                _unpack(packed, entry, Path(scratch.name, path))
        except BaseException:
            scratch.cleanup()
            raise
    return scratch


def _unpack(packed: zipfile.ZipFile, entry: zipfile.ZipInfo, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with packed.open(entry) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file)
    except OSError as error:
        raise InputError(f"{entry.filename} cannot be unpacked: {error.strerror}.") from None


def _data_files(entries: Sequence[zipfile.ZipInfo]) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The entries to unpack, by their path from the manifest's folder.

    An archive that was unpacked and zipped again often has a folder around everything.
    """
    files: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for entry in entries:
        path = PurePosixPath(entry.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"The path {entry.filename} leaves it.")
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise InputError(f"{entry.filename} is a link.")
        if entry.flag_bits & _ENCRYPTED:
            raise InputError(f"{entry.filename} is encrypted.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{entry.filename} is not compressed with Deflate.")
        if entry.is_dir() or path.suffix not in _DATA_SUFFIXES:
            continue
        if path in files:
            raise InputError(f"It holds {path} twice.")
        files[path] = entry
    roots = [path.parent for path in files if path.name == MANIFEST]
    if len(roots) != 1:
        raise InputError(f"It must hold one {MANIFEST}. `export --format bundle` writes one.")
    return {
        path.relative_to(roots[0]): entry
        for path, entry in files.items()
        if path.is_relative_to(roots[0])
    }


_RECORDS = (
    "stage.json",
    "result.json",
    "eval.json",
    "eval.reference.json",
    "diagnosis.json",
    "audit.json",
)
# Fields of those records that repeat what agents said, or what their code printed.
_TRANSCRIPT_FIELDS: dict[str, Any] = {"test_output": "", "diff": "", "quotes": [], "quote": ""}
_LOCAL_OPTIONS = ("log_dir", "dataset_dir", "base_url", "api_base")  # of the author's machine
_OF_FAULTS = ("fault", "error", "detail", "restarted", "fallback")  # they may name its folders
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
        harness_digest=code_digest(),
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
        _check_limits(archive.infolist())
    return Bundle(buffer.getvalue(), manifest, list(dict.fromkeys(warnings)))


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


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
    digests = {
        **experiment.agent_digests,
        **experiment.kit,
        experiment.protocol: experiment.protocol_digest,
        experiment.setting: experiment.design_digest,
    }
    return [(name, found) for name, found in digests.items() if found]


def _grouped(entries: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Each name's values. A run that was carried on after an upgrade has more than one."""
    found = defaultdict(list)
    for name, value in sorted(set(entries)):
        found[name].append(value)
    return dict(found)


def _what_cannot_be_checked(run: RunDir) -> list[str]:
    episodes = run.episodes()
    graded = [each for each in episodes if each.evaluation()]
    submitted = (each.submitted(each.result()) for each in graded)
    bare = sum(not all(at.patch_file(seat).exists() for at, seat in each) for each in submitted)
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
        self._study = YamlFile.read(run.study_file).data if run.study_file.exists() else None
        dataset = (run.config() or RunConfig()).dataset_dir
        folders = {"~": Path.home(), ".": Path.cwd(), "[cache]": cache_dir()}
        folders |= {"[logs]": run.path.absolute().parent, "[dataset]": Path(dataset or ".")}
        self._folders = {
            f"{path}/": f"{name}/" for name, path in folders.items() if path.root and path.name
        }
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
        for episode in (*self._run.episodes(), *self._run.builds()):
            for folder in dict.fromkeys([episode, *episode.stages()]):
                yield from self._episode(folder)

    def _episode(self, episode: EpisodeDir) -> Iterator[tuple[Path, bytes]]:
        # The log of a build or an unfinished episode has its cost. An empty one shows a beginning.
        needs_log = not (episode.whole.result() and episode.result() and episode.features[1:])
        if needs_log:
            yield episode.events_file, self._log(episode.events_file)
        for file in sorted(each for each in episode.path.iterdir() if each.is_file()):
            if file.name == JOURNAL_FILE or (file == episode.events_file and needs_log):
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
            data = redaction.fingerprinted(data) | {"log_dir": str(place)}  # not the author's own
        return self._json(data if self._transcripts else _without_transcript(data))

    def _log(self, file: Path) -> bytes:
        """A JSONL file. Without transcripts, only the model calls, which hold the cost."""
        lines = []
        for entry in read_log(file, past_damage=True):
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
        data = _with_changed_fields(
            data, _OF_FAULTS, lambda _, text: redaction.replaced(text, self._folders)
        )
        return redaction.published(data, self._secrets)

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


def _portable(study: Any) -> Any:
    """A study file without the folders and servers that only its author has."""
    if isinstance(study, list):
        return [_portable(each) for each in study]
    if not isinstance(study, dict):
        return study
    return {name: _portable(value) for name, value in study.items() if name not in _LOCAL_OPTIONS}


def _without_transcript(data: Any) -> Any:
    # `tests` stays whole, since a test may have the name of such a field.
    return _with_changed_fields(data, ("tests", *_TRANSCRIPT_FIELDS), _TRANSCRIPT_FIELDS.get)


def _with_changed_fields(
    data: Any, names: Collection[str], change: Callable[[str, Any], Any]
) -> Any:
    """A copy of JSON data in which each field of these names holds `change(name, value)`."""
    if isinstance(data, list):
        return [_with_changed_fields(each, names, change) for each in data]
    if not isinstance(data, dict):
        return data
    return {
        name: change(name, value) if name in names else _with_changed_fields(value, names, change)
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
