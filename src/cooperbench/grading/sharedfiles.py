"""Files that hold both a project's settings and its test runner's.

The runner's settings go back to what the base has. Every other change in the file stays.
"""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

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


def is_shared(path: str) -> bool:
    return posixpath.basename(path) in _RESTORERS


def restore(path: str, old: bytes, new: bytes) -> bytes:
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
