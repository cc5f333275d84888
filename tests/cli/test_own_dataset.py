"""A command that reads a run finds the dataset that the run was made with."""

import json
import shutil
from pathlib import Path

import pytest

from cooperbench.dataset.catalog import SAMPLE

EPISODE = "solo/own_task/1/f1_f3"


@pytest.fixture
def run(cli):
    """An ungraded run on `mine/`, whose task the sample does not have."""
    shutil.copytree(SAMPLE / "shop_task", "mine/own_task")
    flags = ("--dataset-dir", "mine", "-f", "1,3", "--backend", "local", "--env", "host")
    ran = cli("run", "-n", "r", "-a", "oracle", "--setting", "solo", "--no-auto-eval", *flags)
    assert ran.status == 0, ran.err
    return Path("logs/r").resolve()


def test_shell_finds_it_from_any_folder_and_a_flag_overrides_it(cli, run, monkeypatch):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    ran = cli("shell", run / EPISODE, "--tests", 1, "--", "git", "diff", "--name-only")
    assert ran.status == 0 and "shop/cart.py" in ran.out, ran.err
    assert "no dataset in none" in cli("shell", run / EPISODE, "--dataset-dir", "none", "true").err

    Path("../mine").rename("dataset")
    assert cli("shell", run / EPISODE, "--", "true").status == 0


def test_eval_finds_it(cli, run):
    for flags in (["--force"], ["--check", "--env", "host"]):
        ran = cli("eval", "-n", "r", "--backend", "local", *flags)
        assert ran.status == 0 and "1 of 1" in ran.out, ran.err


def test_a_run_of_an_earlier_release_has_it_in_its_study_file(cli, run):
    config = json.loads((run / "config.json").read_text())
    del config["dataset_dir"]
    (run / "config.json").write_text(json.dumps(config))
    assert cli("shell", run / EPISODE, "--", "true").status == 0
