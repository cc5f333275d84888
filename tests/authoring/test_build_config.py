"""What the templates choose for a repository, by its files and its date."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cooperbench.authoring.build_config import build_config_for
from cooperbench.authoring.drafts import BaseCommit
from cooperbench.authoring.history import GitHistory
from cooperbench.authoring.spec import ToolchainOptions
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import Dataset
from tests.support import need
from tests.support.histories import Repo

DATE = "2024-01-02T00:00:00Z"
JEST = json.dumps({"devDependencies": {"jest": "^29"}})


async def config_of(tmp_path, files, **overrides):
    repo = Repo(tmp_path / "repo", files)
    history = await GitHistory.open(str(repo.path), tmp_path / "cache")
    base = await BaseCommit.at(history, repo.root)
    return await build_config_for(base, ToolchainOptions.of(overrides))


@pytest.mark.parametrize(
    ("files", "image", "install"),
    [
        (
            {"setup.py": "", "requirements/tests.txt": ""},
            "python:3.11",
            "-r requirements/tests.txt",
        ),
        ({"requirements.txt": ""}, "python:3.11", f"--exclude-newer {DATE} -r requirements.txt"),
        (
            {
                "pyproject.toml": '\ufeff[project]\r\nrequires-python = ">=3.12"\r\n'
                "[dependency-groups]\r\ntests = []\r\n"
            },
            "python:3.12",
            "--group tests",
        ),
        (
            {
                "setup.py": "",
                "tox.ini": "[pytest]\naddopts = -v --cov=a\n",
                "tests/test_a.py": "import mock\ndef test_a(mocker): pass\n",
            },
            "python:3.11",
            "pytest mock pytest-mock pytest-cov",
        ),
        ({"go.mod": "module a\n\ngo 1.14\n"}, "golang:1.21", "go mod download"),
        ({"package.json": JEST}, "node:20", f"--before {DATE}"),
        ({"package.json": JEST, "package-lock.json": ""}, "node:20", "npm ci"),
        ({"package.json": JEST, "yarn.lock": ""}, "node:20", "yarn@1 install --frozen-lockfile"),
        ({"Cargo.toml": "", "Cargo.lock": ""}, "rust:1.75", "cargo fetch --locked"),
        ({"setup.py": "", "Cargo.toml": "", "tests/a.rs": ""}, "rust:1.75", "cargo fetch"),
    ],
)
async def test_dependencies_are_those_of_the_base_commits_date(tmp_path, files, image, install):
    setup = await config_of(tmp_path, files)
    assert setup.image == image
    assert install in "\n".join(setup.install)


async def test_an_old_commit_gets_packages_that_run_on_the_oldest_python(tmp_path):
    repo = Repo(tmp_path / "repo", {"setup.py": ""})
    repo.day = datetime(2015, 1, 1, tzinfo=UTC)
    old = repo.commit("Old", {"old.py": ""})
    history = await GitHistory.open(str(repo.path), tmp_path / "cache")
    base = await BaseCommit.at(history, old)
    setup = await build_config_for(base, ToolchainOptions())
    assert setup.image == "python:3.8"
    assert "--exclude-newer 2020-01-01T" in setup.install[-1]
    assert "--exclude-newer-package poetry-core=2022-11-01" in setup.install[-1]


async def test_the_users_commands_serve_any_toolchain(tmp_path):
    given = {"image": "ruby:3", "install": ["bundle install\nmake"], "test": "rake"}
    setup = await config_of(tmp_path, {"Gemfile": ""}, **given)
    assert (setup.image, setup.install, setup.test) == (
        "ruby:3",
        ["bundle install", "make"],
        "rake",
    )


async def test_a_node_project_without_jest_needs_a_test_command(tmp_path):
    with pytest.raises(InputError, match="Give --test"):
        await config_of(tmp_path, {"package.json": '{"scripts": {"test": "mocha"}}'})


def test_a_template_builds_and_tests_a_real_project(cli, tmp_path):
    need("cargo", "rustc", "cc")
    manifest = '[package]\nname = "n"\nversion = "0.1.0"\nedition = "2021"\n'
    repo = Repo(tmp_path / "n", {"Cargo.toml": manifest, "src/lib.rs": ""})
    test = "#[test]\nfn one() {\n    assert_eq!(n::ONE, 1);\n}\n"
    repo.commit("One (#2)", {"src/lib.rs": "pub const ONE: u8 = 1;\n", "tests/one.rs": test})
    ran = cli("task", "new", repo.path, "--pr", 2, "--env", "host")
    assert ran.status == 0, ran.err
    assert "no licence file" in ran.err
    assert "`ONE`" in Dataset(Path("dataset")).task("n_mined_task", 2).features[1].description
