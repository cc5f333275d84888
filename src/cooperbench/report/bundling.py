"""Write runs as a bundle. `records.bundle` has the format, and reads it."""

import io
import stat
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cooperbench
from cooperbench.errors import InputError
from cooperbench.files import digest
from cooperbench.records.bundle import MANIFEST, Manifest, RunManifest, check_limits
from cooperbench.records.config import Experiment, RunConfig
from cooperbench.records.rundir import RunDir
from cooperbench.report.publishing import PublicFiles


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
            files = PublicFiles(run, transcripts=transcripts)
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
