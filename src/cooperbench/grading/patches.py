"""Apply a submitted patch to the base, on the host and as bytes."""

import asyncio
import re
from pathlib import Path

from cooperbench.core.errors import FatalFault, InputError
from cooperbench.core.files import digest
from cooperbench.core.git import ABSENT, Repository
from cooperbench.dataset import patchfile
from cooperbench.dataset.testfiles import is_reference_test
from cooperbench.grading.evidence import Applied
from cooperbench.grading.guards import Guards
from cooperbench.grading.suspects import find_suspect_code
from cooperbench.records.verdicts import Dropped

PATCH_LIMIT = 100 << 20
_GIT_HEADER = re.compile(rb"^diff --git ", re.MULTILINE)
_NO_PREFIX = re.compile(rb"^diff --git (.+) \1$", re.MULTILINE)
_NEW_NAME = re.compile(rb'^--- .*\n\+\+\+ "?(?!/dev/null)([^\t\n]+)', re.MULTILINE)
_LACKS_CONTENT = re.compile(rb"^(Only in .*: .*|(Binary f|F)iles .* differ)$", re.MULTILINE)
_NOT_UNIFIED = re.compile(rb"^(\*{15}|\d+(,\d+)?[acd]\d+(,\d+)?)$", re.MULTILINE)
_ADVICE = "Make it with `git diff --binary`, with git's usual a/ and b/ before the names."


def read_patch(path: Path, limit: int = PATCH_LIMIT) -> bytes:
    """A patch file, read only far enough to know that it is past the limit."""
    try:
        with path.open("rb") as file:
            patch = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    patchfile.check_readable(patch, path)
    return patch


async def apply(
    repository: Repository, patch: bytes, guards: Guards | None, *, as_reference: bool
) -> Applied:
    """The base with the patch, less what the guards drop.

    `as_reference` first drops what the reference tool takes for tests. Without guards it is an
    exact replay, which shares that tool's faults.
    """
    base = await repository.base_tree()
    if await asyncio.to_thread(_unpacked_size, patch) > PATCH_LIMIT:
        refusal = f"it is larger than the limit of {PATCH_LIMIT >> 20} MB."
        return Applied(status="failed", tree=base, problem=refusal)
    patch = await asyncio.to_thread(patchfile.normalize, patch)
    if as_reference and not guards:
        patch = patch.replace(rb"'\''", b"'")
    elif guards and (line := await asyncio.to_thread(patchfile.uncounted_line, patch)):
        refusal = f"it is malformed: line {line} is past the end that its hunk's header gives."
        return Applied(status="failed", tree=base, problem=refusal)
    else:
        patch = await _in_git_form(repository, patch)

    dropped = []
    if as_reference:
        patch, paths = await asyncio.to_thread(patchfile.without, patch, is_reference_test)
        reason = "a test file, by the reference rule"
        dropped += [Dropped(path=path, reason=reason) for path in paths]
    tree, problem = await _apply(repository, patch)
    if problem and guards:  # the hunk that does not fit may be in a file that is dropped anyway
        patch, paths = await asyncio.to_thread(patchfile.without, patch, guards.objection)
        dropped += [Dropped(path=path, reason=guards.objection(path) or "") for path in paths]
        if paths:
            tree, problem = await _apply(repository, patch)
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
        suspect=await find_suspect_code(repository, tree) if guards else [],
    )


def _unpacked_size(patch: bytes) -> int:
    binary_sizes = re.findall(rb"^(?:literal|delta) (\d{1,20})\r?$", patch, re.MULTILINE)
    return max(len(patch), sum(map(int, binary_sizes)))


async def _in_git_form(repository: Repository, patch: bytes) -> bytes:
    """The patch as git writes it, if `diff -ruN` or `git diff --no-prefix` made it.

    Such a patch does not say how much of a name lies outside the repository. Where the files that
    it changes do not settle that, it is an input error: a guess could fail correct work.
    """
    depths = await asyncio.to_thread(_possible_depths, patch)
    if depths is None:
        return patch
    for depth in depths:
        tree, problem = await _apply(repository, patch, depth)
        if problem:
            continue
        if len(depths) == 1 or any(c.old_mode != ABSENT for c in await repository.changes(tree)):
            return await repository.diff(tree)
    if depths == [1]:  # the usual names, so it fails as git's form would
        return patch
    raise InputError(
        "A patch is not in git's usual form, and its names and hunks do not match the "
        f"repository's files. {_ADVICE}"
    )


def _possible_depths(patch: bytes) -> list[int] | None:
    """How many folders its names may have before the repository's own. None for git's form."""
    patchfile.check_readable(patch, "A patch")
    if _GIT_HEADER.search(patch):
        return [0] if _NO_PREFIX.search(patch) else None
    if lacking := _LACKS_CONTENT.search(patch):
        said = lacking[0].decode(errors="replace")
        raise InputError(f"A patch lacks a file's content: {said!r}. {_ADVICE}")
    names = _NEW_NAME.findall(patch)
    if not names and _NOT_UNIFIED.search(patch):
        raise InputError(f"A patch is not a unified diff. {_ADVICE}")
    if all(name.startswith(b"b/") for name in names):
        return [1]
    return list(range(min(name.count(b"/") for name in names) + 1))


async def _apply(repository: Repository, patch: bytes, depth: int = 1) -> tuple[str, str | None]:
    """The new tree, or why there is none. git itself refuses a path that leaves the repository."""
    if not patch.strip():
        return await repository.base_tree(), None
    command = ["apply", "--cached", "--whitespace=nowarn", f"-p{depth}"]
    async with repository.index(repository.base) as env:
        # The tasks' own runners ignore white space in context lines, and gold patches rely on it.
        for leniency in ([], ["--ignore-whitespace"]):
            done = await repository.attempt(*command, *leniency, stdin=patch, env=env)
            if not done.returncode:
                return await repository.line("write-tree", env=env), None
    complaint = done.stderr.decode(errors="replace")
    if done.returncode < 0 or re.search("No space left|unable to (write|create)|quota", complaint):
        raise FatalFault(f"git cannot write to {repository.path}: {complaint.strip()}")
    lines = [line.removeprefix("error: ") for line in complaint.splitlines()]
    problem = "; ".join(lines[:4])[:600]
    return "", re.sub(r"patch failed: (.*?):(\d+)", r"the hunk at line \2 of \1 fails", problem)
