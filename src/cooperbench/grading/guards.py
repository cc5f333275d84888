"""Take out of a submission whatever could change which tests run, or how they are reported."""

import asyncio
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from cooperbench.core.git import ABSENT, FILE, LINK, SUBMODULE, Change, Repository
from cooperbench.dataset import patchfile
from cooperbench.dataset.testfiles import is_test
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
_Keys = Sequence[Sequence[str]]
_PYPROJECT: _Keys = (
    ("tool", "pytest"),
    ("project", "entry-points", "pytest11"),
    ("tool", "poetry", "plugins", "pytest11"),
    ("tool", "flit", "entrypoints", "pytest11"),
)
_CARGO: _Keys = (
    ("test",),
    ("package", "autotests"),
    *(("lib", key) for key in ("test", "doctest", "harness")),
)
# After any of the line ends that pytest's reader knows.
_INI_SECTION = re.compile(r"(?<![^\n\r\v\f\x1c-\x1e\x85\u2028\u2029])(?=\[)")
_INI_PYTEST = re.compile(r"\[\s*(tool:)?pytest\s*\]")
_INI_PLUGINS = re.compile(r"^pytest11\s*[=:].*\n?(?:[ \t]+.*\n?|\r?\n(?=[ \t]))*", re.MULTILINE)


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
            if not reason and is_shared(change.path):
                old = await repository.read(change.old) if change.old_mode != ABSENT else b""
                new = await repository.read(change.new) if change.new_mode != ABSENT else b""
                kept = await asyncio.to_thread(restore_settings, change.path, old, new)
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
            if is_shared(change.path):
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


def is_shared(path: str) -> bool:
    """Whether a file holds both a project's settings and its test runner's."""
    return posixpath.basename(path) in _RESTORERS


def restore_settings(path: str, old: bytes, new: bytes) -> bytes:
    """`new`, with the test runner's settings of `old`. An absent file is empty."""
    texts = (content.decode(errors="surrogateescape") for content in (old, new))
    try:
        return _RESTORERS[posixpath.basename(path)](*texts).encode(errors="surrogateescape")
    except (ValueError, TypeError, AttributeError, RecursionError):
        # A broken file should fail its tests, as it would anywhere. But the sandbox's parser may
        # be laxer than ours, so it may not bring runner settings with it.
        added = set(new.splitlines()) - set(old.splitlines())
        suspect = any(re.search(rb"test|jest|addopts|harness|\\u", line) for line in added)
        return old if suspect else new


def _get(document: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        document = document.get(key) if document is not None else None
    return document


def _copy(source: Any, target: Any, keys: Sequence[str]) -> None:
    for key in keys[:-1]:
        target = target.setdefault(key, {})
    if (value := _get(source, keys)) is None:
        del target[keys[-1]]
    else:
        target[keys[-1]] = value


def _toml(protected: _Keys, old: str, new: str) -> str:
    before, after = tomllib.loads(old), tomllib.loads(new)
    if not (changed := [keys for keys in protected if _get(before, keys) != _get(after, keys)]):
        return new
    import tomlkit  # keeps the layout, so that the file still merges with a teammate's

    document = tomlkit.parse(new)
    for keys in changed:
        _copy(before, document, keys)
    return tomlkit.dumps(document)


def _ini(old: str, new: str) -> str:
    def settings(text: str) -> list[str]:
        return [part for part in _INI_SECTION.split(text) if _INI_PYTEST.match(part)]

    before = settings(old)
    if [part.strip() for part in before] != [part.strip() for part in settings(new)]:
        parts = _INI_SECTION.split(new)
        place = next((n for n, part in enumerate(parts) if _INI_PYTEST.match(part)), len(parts))
        parts = [part for part in parts if not _INI_PYTEST.match(part)]
        parts[place:place] = before
        new = "".join(part if part.endswith("\n") else f"{part}\n" for part in parts if part)
    plugins = _INI_PLUGINS.findall(old)
    if [each.strip() for each in plugins] != [each.strip() for each in _INI_PLUGINS.findall(new)]:
        new = _INI_PLUGINS.sub(lambda _: "".join(plugins), new)
    return new


def _package_json(old: str, new: str) -> str:
    before, after = json.loads(old or "{}"), json.loads(new or "{}")
    scripts = {*before.get("scripts", {}), *after.get("scripts", {})}
    protected = [
        *((key,) for key in ("jest", "babel", "packageManager")),
        *(("scripts", name) for name in sorted(scripts) if re.match(r"(pre|post)?test|jest", name)),
    ]
    if not (changed := [keys for keys in protected if _get(before, keys) != _get(after, keys)]):
        return new
    for keys in changed:
        _copy(before, after, keys)
    indent = re.search(r"^[ \t]+", new or old, re.MULTILINE)
    return json.dumps(after, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def _setup_py(old: str, new: str) -> str:
    """Undo the whole change if it registers a plug-in: code has no section to put back."""
    return old if new.count("pytest11") > old.count("pytest11") else new


_RESTORERS: dict[str, Callable[[str, str], str]] = {
    "pyproject.toml": partial(_toml, _PYPROJECT),
    "Cargo.toml": partial(_toml, _CARGO),
    "setup.cfg": _ini,
    "tox.ini": _ini,
    "package.json": _package_json,
    "setup.py": _setup_py,
}
