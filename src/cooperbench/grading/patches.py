"""Apply a submitted patch to the base, on the host and as bytes."""

import re
from pathlib import Path

from cooperbench.dataset import patchfile
from cooperbench.errors import FatalFault, InputError
from cooperbench.files import digest
from cooperbench.git import Repository
from cooperbench.grading.evidence import Applied
from cooperbench.grading.guards import Guards
from cooperbench.records.verdicts import Dropped

PATCH_LIMIT = 100 << 20
_REFERENCE_TESTS = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata)/"
    r"|(^|/)(test_[^/]*|[^/]*(_test|\.test|\.spec)\.[^/.]+|[^/]*Tests?\.(java|kt|cs|scala)|tests?\.py)$"
)


def read_patch(path: Path) -> bytes:
    """A patch file, read only far enough to know that it is past the limit."""
    try:
        with path.open("rb") as file:
            return file.read(PATCH_LIMIT + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


async def apply(
    repository: Repository, patch: bytes, guards: Guards | None, *, as_reference: bool
) -> Applied:
    """`as_reference` drops what the reference tool takes for tests, before any guard."""
    base = await repository.base_tree()
    packed = re.findall(rb"^(?:literal|delta) (\d{1,20})\r?$", patch, re.MULTILINE)
    if max(len(patch), sum(map(int, packed))) > PATCH_LIMIT:
        refusal = f"it is larger than the limit of {PATCH_LIMIT >> 20} MB."
        return Applied(status="failed", tree=base, problem=refusal)
    patch, dropped = patchfile.normalize(patch), []
    if as_reference:
        if not guards:  # a fault of the reference tool's, which an exact replay has to share
            patch = patch.replace(rb"'\''", b"'")
        patch, paths = patchfile.without(patch, _REFERENCE_TESTS.search)
        dropped += [
            Dropped(path=path, reason="a test file, by the reference rule") for path in paths
        ]

    tree, problem = await _apply(repository, patch)
    if problem and guards:  # the hunk that does not fit may be in a file that is dropped anyway
        patch, paths = patchfile.without(patch, guards.objection)
        dropped += [Dropped(path=path, reason=guards.objection(path) or "") for path in paths]
        tree, problem = await _apply(repository, patch) if paths else (tree, problem)
    if problem:
        return Applied(status="failed", tree=base, dropped=dropped, problem=problem)
    if guards:
        tree, more = await guards.filter(repository, tree)
        dropped += more

    return Applied(
        status="skipped" if tree == base else "applied",
        tree=tree,
        text=digest(patch),
        dropped=dropped,
    )


async def _apply(repository: Repository, patch: bytes) -> tuple[str, str | None]:
    """The new tree, or why there is none. git itself refuses a path that leaves the repository."""
    if not patch.strip():
        return await repository.base_tree(), None
    async with repository.index(repository.base) as env:
        # The tasks' own runners ignore white space in context lines, and gold patches rely on it.
        for leniency in ([], ["--ignore-whitespace"]):
            done = await repository.attempt(
                "apply", "--cached", "--whitespace=nowarn", *leniency, stdin=patch, env=env
            )
            if not done.returncode:
                return await repository.line("write-tree", env=env), None
    complaint = done.stderr.decode(errors="replace")
    if done.returncode < 0 or re.search("No space left|unable to (write|create)|quota", complaint):
        raise FatalFault(f"git cannot write to {repository.path}: {complaint.strip()}")
    lines = [line.removeprefix("error: ") for line in complaint.splitlines()]
    problem = "; ".join(lines[:4])[:600]
    return "", re.sub(r"patch failed: (.*?):(\d+)", r"the hunk at line \2 of \1 fails", problem)
