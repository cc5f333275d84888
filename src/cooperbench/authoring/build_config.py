"""How a repository is installed and tested, as of its base commit's date."""

import contextlib
import dataclasses
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from cooperbench.authoring import paths
from cooperbench.authoring.drafts import BaseCommit
from cooperbench.authoring.spec import ToolchainOptions
from cooperbench.core.errors import InputError

_MANIFESTS = {
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"),
    "go": ("go.mod",),
    "node": ("package.json",),
    "rust": ("Cargo.toml",),
}
_TEST_REQUIREMENTS = (
    *("requirements/tests.txt", "requirements/test.txt", "requirements-test.txt"),
    *("test-requirements.txt", "tests/requirements.txt", "requirements-dev.txt"),
    "dev-requirements.txt",
)
# Projects often name these only in their CI's settings. Each has a pattern, and where to seek it.
_TEST_TOOLS = {
    "mock": (r"^(import|from) mock\b", "*test*.py"),
    "pytest-mock": (r"def test.*\bmocker\b", "*test*.py"),
    "pytest-cov": (r"^(addopts.*|\s+\"?)--cov", "*.ini", "setup.cfg", "pyproject.toml"),
}
_BUILD_BACKENDS = ("setuptools", "wheel", "poetry-core", "flit-core")
_EDITABLE_BACKENDS = datetime(2022, 11, 1, tzinfo=UTC)  # older ones cannot serve `uv … -e`
_PACKAGES_FOR_OLDEST_PYTHON = datetime(2020, 1, 1, tzinfo=UTC)  # old pytests fail on 3.8
_GO_TEST = """\
names=$(sed -nE 's/^func ((Test|Example|Fuzz)[^(]*)\\(.*/\\1/p' "$@" | paste -sd '|' -)
mapfile -t packages < <(dirname "${@/#/./}" | sort -u)
go test -v -vet=off -count=1 -run "^($names)\\$" "${packages[@]}\""""


@dataclass(frozen=True)
class BuildConfig:
    language: str | None
    image: str
    install: Sequence[str]
    test: str
    runnable: str = "."  # a POSIX pattern for the test files that `test` takes
    env: Sequence[str] = ()
    rebuild: str = ""  # after the patches are applied
    licence: str | None = None


@dataclass(frozen=True)
class _ProjectFiles:
    files: Sequence[str]
    manifests: Mapping[str, str]
    date: datetime
    test_tools: Sequence[str]

    @property
    def moment(self) -> str:
        return f"{self.date:%Y-%m-%dT%H:%M:%SZ}"

    def manifest(self, name: str) -> dict[str, Any]:
        """Parse a manifest. A broken one is for the package manager to report."""
        with contextlib.suppress(ValueError):
            text = self.manifests.get(name, "")
            return dict(json.loads(text) if name.endswith(".json") else tomllib.loads(text))
        return {}

    def least_minor(self, pattern: str) -> int:
        """The least version that the manifests ask for, or 0."""
        found = re.search(pattern, "\n".join(self.manifests.values()), re.MULTILINE)
        return int(found[1]) if found else 0

    def releases_since(self, since: str, every: float) -> int:
        """How many releases, one in `every` days, came between a day and the base commit."""
        first = datetime.fromisoformat(since).replace(tzinfo=UTC)
        return (self.date - first) // timedelta(days=every)


async def build_config_for(base: BaseCommit, overrides: ToolchainOptions) -> BuildConfig:
    commit = await base.history.commit(base.repository.base)
    language = overrides.language or _language(list(base.files))
    if language:
        manifests = {
            name: (await base.repository.read(base.files[name][1])).decode("utf-8-sig", "replace")
            for name in _MANIFESTS[language]
            if name in base.files
        }
        tools = await _test_tools(base) if language == "python" else []
        project = _ProjectFiles(list(base.files), manifests, commit.committed, tools)
        config = _TEMPLATES[language](project)
    elif overrides.image and overrides.test:
        config = BuildConfig(None, overrides.image, [], overrides.test)
    else:
        known = ", ".join(name for names in _MANIFESTS.values() for name in names)
        raise InputError(
            f"The toolchain is unknown: the top folder of commit {commit.id[:8]} has none of "
            f"{known}. Give --language, or give --image, --install and --test."
        )
    if lines := [line for each in overrides.install for line in each.splitlines() if line.strip()]:
        config = dataclasses.replace(config, install=lines, rebuild="")
    if not (test := overrides.test or config.test):
        raise InputError("The test runner is unknown: package.json names no Jest. Give --test.")
    return dataclasses.replace(config, image=overrides.image or config.image, test=test)


async def _test_tools(base: BaseCommit) -> list[str]:
    found = []
    for tool, (pattern, *files) in _TEST_TOOLS.items():
        search = "grep", "-q", "-E", pattern, base.repository.base, "--", *files
        if not (await base.repository.attempt(*search)).returncode:
            found.append(tool)
    return found


def _language(files: Sequence[str]) -> str | None:
    """Of the languages that have a manifest, the one that most tests are written in."""
    tests = Counter(paths.language(path) for path in files if paths.kind(path) == "test")
    found = [name for name, manifests in _MANIFESTS.items() if set(manifests) & set(files)]
    return max(found, key=tests.__getitem__, default=None)


def _python(project: _ProjectFiles) -> BuildConfig:
    pyproject = project.manifest("pyproject.toml")
    # A release that is half a year old has wheels. 3.8 is the oldest that uv installs for.
    wanted = project.least_minor(r"(?:requires-python|python_requires)\s*=\s*[\"']?>=\s*3\.(\d+)")
    minor = max(8 + project.releases_since("2020-04-15", 365.25), wanted, 8)
    project = dataclasses.replace(project, date=max(project.date, _PACKAGES_FOR_OLDEST_PYTHON))
    uv = f"uv pip install --system --exclude-newer {project.moment}"
    if project.date < _EDITABLE_BACKENDS:
        for name in _BUILD_BACKENDS:
            uv += f" --exclude-newer-package {name}={_EDITABLE_BACKENDS:%Y-%m-%d}"
    packaged = "setup.py" in project.files or bool({"project", "build-system"} & set(pyproject))
    wants = ['-e ".[test,tests,testing]"'] if packaged else []
    groups = pyproject.get("dependency-groups", {})
    wants += [f"--group {name}" for name in ("test", "tests", "testing") if name in groups]
    lists = [name for name in _TEST_REQUIREMENTS if name in project.files][:1]
    if "requirements.txt" in project.files and not packaged:
        lists.append("requirements.txt")
    wants += [*(f"-r {name}" for name in lists), "pytest", *project.test_tools]
    native = any(
        path.endswith((".c", ".cpp", ".pyx", ".rs")) and paths.kind(path) == "source"
        for path in project.files
    )
    licence = pyproject.get("project", {}).get("license")
    return BuildConfig(
        "python",
        f"python:3.{minor}",
        ["pip install uv", " ".join([uv, *wants])],
        'python -m pytest -v "$@"',
        runnable=r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$",
        rebuild=f"{uv} --no-deps --reinstall -e ." if packaged and native else "",
        licence=licence if isinstance(licence, str) else None,
    )


def _go(project: _ProjectFiles) -> BuildConfig:
    minor = max(
        16 + project.releases_since("2021-03-01", 182.6), project.least_minor(r"^go 1\.(\d+)"), 16
    )
    # Compiling once fills the build cache, which saves every later run most of its time.
    install = ["go mod download", "go test -vet=off -run '^$' ./... || true"]
    return BuildConfig("go", f"golang:1.{minor}", install, _GO_TEST, runnable=r"_test\.go$")


def _node(project: _ProjectFiles) -> BuildConfig:
    package = project.manifest("package.json")
    manager = str(package.get("packageManager")).partition("+")[0]
    npx = f"npx --yes --before {project.moment}"
    if re.fullmatch(r"yarn@[2-9][\d.]*", manager):
        install = "corepack yarn install --immutable"
    elif "pnpm-lock.yaml" in project.files:
        pnpm = manager if re.fullmatch(r"pnpm@[\d.]+", manager) else "pnpm"
        install = f"{npx} {pnpm} install --frozen-lockfile"
    elif "yarn.lock" in project.files:
        install = f"{npx} yarn@1 install --frozen-lockfile"
    elif "package-lock.json" in project.files:
        install = "npm ci"
    else:
        install = f"npm install --no-package-lock --before {project.moment}"
    script = str(package.get("scripts", {}).get("test"))
    arguments = '--ci --coverage=false --verbose --runTestsByPath "$@"'
    # The project's own script knows its configuration, but only a lone command takes arguments.
    if re.fullmatch(r"[^&|;]*\bjest\b[^&|;]*", script):
        test = f"npm test -- {arguments}"
    elif "jest" in package.get("devDependencies", {}):
        test = f"node_modules/.bin/jest {arguments}"
    else:
        test = ""
    licence = package.get("license")
    return BuildConfig(
        "node",
        f"node:{max(14 + 2 * project.releases_since('2020-11-01', 365.25), 14)}",
        [install],
        test,
        runnable=r"(\.(test|spec)|(^|/)__tests__/.*)\.[cm]?[jt]sx?$",
        licence=licence if isinstance(licence, str) else None,
    )


def _rust(project: _ProjectFiles) -> BuildConfig:
    wanted = project.least_minor(r'^rust-version\s*=\s*"1\.(\d+)')
    licence = project.manifest("Cargo.toml").get("package", {}).get("license")
    fetch = "cargo fetch --locked" if "Cargo.lock" in project.files else "cargo fetch"
    return BuildConfig(
        "rust",
        f"rust:1.{max(70 + project.releases_since('2023-06-02', 42), wanted, 70)}",
        [fetch, "cargo test --workspace --tests --no-run || true"],
        "cargo test --offline --workspace --tests --no-fail-fast",
        env=["CARGO_TARGET_DIR=/opt/target"],
        licence=licence if isinstance(licence, str) else None,
    )


_TEMPLATES: dict[str, Callable[[_ProjectFiles], BuildConfig]] = {
    "python": _python,
    "go": _go,
    "node": _node,
    "rust": _rust,
}
