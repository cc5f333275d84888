import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from cooperbench.dataset.catalog import SAMPLE
from tests.conftest import ON_SAMPLE
from tests.support import free_port

pytestmark = pytest.mark.usefixtures("one_attempt")


def test_grade_takes_patch_files_in_the_order_of_the_features(cli, shop):
    one, three = (shop.features[n].path / "feature.patch" for n in (1, 3))
    assert "100.0% (1 of 1)" in cli("grade", *ON_SAMPLE, "-t", 1, "-f", "3,1", three, one).out
    assert (
        "on agent1's patch alone" in cli("grade", *ON_SAMPLE, "-t", 1, "-f", "1,3", three, one).out
    )
    ran = cli("grade", *ON_SAMPLE, "-t", 1, "-f", "1,2", shop.path / "combined.patch", "--json")
    assert json.loads(ran.out)["outcome"] == "pass" and not os.listdir()
    assert "no file nope" in cli("grade", *ON_SAMPLE, "-t", 1, "-f", "1,2", "nope").err
    assert "There are 3" in cli("grade", *ON_SAMPLE, "-t", 1, "-f", "1,2", one, one, one).err


def test_a_character_that_the_terminal_lacks_is_escaped(spawn):
    line = {"id": "café", "repo": "shop_task", "task_id": 1, "features": [1, 2], "patches": [""]}
    Path("one.jsonl").write_text(json.dumps(line))
    os.environ["PYTHONIOENCODING"] = "ascii"
    process = spawn("grade", "--dataset-dir", SAMPLE, "--batch", "one.jsonl")
    assert r"caf\xe9" in process.stdout.read() and process.wait() == 0


def test_grade_takes_many_in_a_jsonl_file(cli, shop):
    Path("in").mkdir()
    Path("in/all.patch").write_bytes(shop.combined_patch)
    where = {"repo": "shop_task", "task_id": 1, "features": [1, 2]}
    lines = [
        {**where, "id": "a", "patches": [shop.features[n].gold_patch.decode() for n in (1, 2)]},
        {**where, "id": 7, "patch_files": ["all.patch"]},
        {**where, "patches": [None]},
    ]
    Path("in/many.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)))
    flags = ["grade", "--dataset-dir", SAMPLE, "--batch", "in/many.jsonl", "--json"]
    results = [json.loads(line) for line in cli(*flags).out.splitlines()]
    assert [(r["id"], r["outcome"]) for r in results] == [
        ("a", "fail"),
        (7, "pass"),
        (None, "fail"),
    ]

    Path("in/many.jsonl").write_text(f"{json.dumps(lines[0])}\n{json.dumps(where)}")
    ran = cli(*flags)
    assert (ran.status, ran.out) == (1, "") and "line 2: Give either" in ran.err


def test_doctor_says_how_to_fix_each_thing(cli):
    assert cli("doctor", "--dataset-dir", SAMPLE).status == 0
    ran = cli(
        "doctor",
        "-m",
        "gpt-4o",
        "--redis",
        f"redis://127.0.0.1:{free_port()}",
        "--backend",
        "docker",
    )
    said = " ".join(ran.out.split())
    assert ran.status == 1
    for advice in ("cooperbench prepare", "OPENAI_API_KEY", "Cannot reach Redis", "Start Docker"):
        assert advice in said


@pytest.mark.parametrize("name", ["../out", "a/b", ".."])
def test_a_run_stays_in_its_log_folder(cli, name):
    assert "plain folder name" in cli("run", "-n", name, *ON_SAMPLE, "-a", "noop").err


def test_a_terminal_gets_the_live_display():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "cooperbench", "run", *map(str, ON_SAMPLE), "-a", "noop"]
    command += ["--setting", "solo"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        shown = b""
        with open(reader, "rb", 0) as screen, pytest.raises(OSError):  # how a terminal ends
            while True:
                shown += screen.read(4096)
    assert all(word in shown.decode() for word in ("running", "$0.00", "left", "\x1b[", "(0 of 3)"))


def test_no_commands_flags_import_anything_heavy():
    code = (
        "import sys, cooperbench.cli.main as m; m.build_parser(['run', '-h']); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"rich", "litellm", "numpy", "jinja2"}


def test_help_imports_nothing_heavy():
    code = "import sys, cooperbench.cli.main as m; m.build_parser(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"pydantic", "rich", "litellm", "asyncio", "numpy"}
