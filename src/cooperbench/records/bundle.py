"""A bundle: run folders in one ZIP archive, beside a manifest. This module reads one.

A bundle comes from a stranger. Only plain data files are unpacked, within stated limits, and
only into a temporary folder.
"""

import functools
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from cooperbench.core.errors import InputError, unknown
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.rundir import RunDir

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


def find_runs(logs: Path, name: str) -> list[RunDir]:
    """The run with this name or path, the runs of a bundle, or one of them as `BUNDLE.zip/RUN`."""
    for path in (logs / name, Path(name)):
        if path.is_file():
            return list(read_bundle(path))
        if path.parent.is_file():
            runs = {run.name: run for run in read_bundle(path.parent)}
            if path.name not in runs:
                raise unknown(f"run in {path.parent}", path.name, runs)
            return [runs[path.name]]
    if name.lower().endswith(SUFFIX) and not (logs / name).exists() and not Path(name).exists():
        raise InputError(f"There is no bundle at {name}.")
    return [RunDir.existing(logs, name)]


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


def check_limits(entries: Sequence[zipfile.ZipInfo]) -> None:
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
        check_limits(packed.infolist())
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
