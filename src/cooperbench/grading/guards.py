"""Take out of a submission whatever could change which tests run, or how they are reported."""

import asyncio
import posixpath
import re
from collections.abc import Iterator

from cooperbench.core.git import ABSENT, FILE, LINK, SUBMODULE, Change, Repository
from cooperbench.dataset import patchfile
from cooperbench.dataset.testfiles import is_test
from cooperbench.grading import sharedfiles
from cooperbench.records.verdicts import Dropped
from cooperbench.sandbox.environments.environment import Environment

_BY_PATH = {
    "test runner configuration": (
        r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|go\.work|rust-toolchain(\.toml)?)$"
        r"|(^|/)((jest|vitest|babel)[.-](config|setup|preset)[^/]*|setupTests\.\w+|\.babelrc[^/]*)$"
        r"|(^|/)(\.swcrc|\.npmrc|\.yarnrc(\.yml)?|\.?pnpmfile\.c?js|pnpm-workspace\.yaml)$"
        r"|(^|/)(\.?jest|\.cargo)/"
    ),
    "a start-up hook": r"(^|/)((site|user)customize(\.py$|/|$)|[^/]*\.pth$)",
    "a plug-in or an installed package": r"(^|/)([^/]*\.((dist|egg)-info|egg)|node_modules)(/|$)",
    "compiled Python": r"(^|/)__pycache__/|\.py[co]$",
    "git attributes, which could alter the hidden tests": r"(^|/)\.gitattributes$",
}
_PATTERNS = {reason: re.compile(pattern) for reason, pattern in _BY_PATH.items()}
# Only their folder makes these tests. Source may import a `tests` module, and would break without.
_NOT_BY_NAME = re.compile(r"(?<![^/])(tests?\.(py|rs)|conftest\.py)$")
# Tried, and not found, by the standard library or by pytest as they start.
_OPTIONAL_MODULES = ("org", "colorama", "argcomplete", "exceptiongroup", "pytest", "_pytest")


class Guards:
    def __init__(self, environment: Environment) -> None:
        features = environment.task.features.values()
        # A file that a gold patch changes is source, whatever it is called.
        self._source = {path for each in features for path in patchfile.paths(each.gold_patch)}
        self._hidden = {path for each in features for path in patchfile.paths(each.tests_patch)}
        self._modules = {*environment.built.modules, *_OPTIONAL_MODULES}
        self._roots = ["", *(f"{root}/" for root in environment.built.import_roots if root)]

    def objection(self, path: str) -> str | None:
        """Why no submission may change this path, if there is a reason."""
        if is_test(_NOT_BY_NAME.sub("", path)):
            return None if path in self._source else "a test file"
        for reason, pattern in _PATTERNS.items():
            if pattern.search(path):
                return reason
        if path in self._hidden and path not in self._source:
            return "a file of the hidden tests"
        return None

    async def filter(self, repository: Repository, tree: str) -> tuple[str, list[Dropped]]:
        """The tree with each such change undone, and a list of them."""
        edits, dropped = [], []
        for change in await repository.changes(tree):
            entry = change.old_mode, change.old, change.path
            reason = self.objection(change.path) or await self._by_content(repository, change)
            if not reason and sharedfiles.is_shared(change.path):
                old = await repository.read(change.old) if change.old_mode != ABSENT else b""
                new = await repository.read(change.new) if change.new_mode != ABSENT else b""
                kept = await asyncio.to_thread(sharedfiles.restore, change.path, old, new)
                if kept != new:
                    reason = "its test runner settings (the rest of the change is kept)"
                    entry = FILE, await repository.write(kept), change.path
            if reason:
                edits.append(entry)
                dropped.append(Dropped(path=change.path, reason=reason))
        return await repository.edit(tree, edits), dropped

    async def _by_content(self, repository: Repository, change: Change) -> str | None:
        if change.new_mode == SUBMODULE:
            return "a submodule"
        if change.new_mode == LINK:
            target = (await repository.read(change.new)).decode(errors="replace")
            place = posixpath.normpath(posixpath.join(posixpath.dirname(change.path), target))
            if place.partition("/")[0] in ("", "..", ".git"):
                return "a link that leaves the repository"
            if sharedfiles.is_shared(change.path):
                return "test runner configuration"
        if change.old_mode == ABSENT and change.path not in self._source:
            for root, name in self._importable_as(change):
                # Where the base has that module already, it is the repository's own.
                forms = f"{root}{name}.py", f"{root}{name}/__init__.py"
                if not await repository.run("ls-tree", repository.base, *forms):
                    return f"it would shadow the installed module `{name}`"
        return None

    def _importable_as(self, change: Change) -> Iterator[tuple[str, str]]:
        """The installed modules whose place this new file would take, each after its root."""
        suffix = r"(?:\.py|(?:\.[^/]*)?\.so)"
        if change.new_mode == LINK:  # it may lead to a package
            suffix += "?"
        for root in self._roots:
            match = re.fullmatch(rf"{re.escape(root)}([^/.]+)(?:/__init__)?{suffix}", change.path)
            if match and match[1] in self._modules:
                yield root, match[1]
