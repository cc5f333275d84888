"""Files that are damaged, oddly saved or too large, and work that a patch cannot hold."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cooperbench.dataset.catalog import SAMPLE
from tests.conftest import ON_SAMPLE
from tests.support import eventually


def test_a_dotenv_is_read_as_any_text_file_is(cli):
    Path(".env").write_text("COOPERBENCH_TEST=ü\r\n", encoding="utf-16")
    ran = cli("tasks", "--dataset-dir", SAMPLE)
    assert ran.status == 1 and ".env is not UTF-8 text" in ran.err
    Path(".env").write_text("COOPERBENCH_TEST=ü\r\n", encoding="utf-8-sig")
    assert cli("tasks", "--dataset-dir", SAMPLE).status == 0
    assert os.environ["COOPERBENCH_TEST"] == "ü"


def test_work_is_kept_beside_bulk_and_what_is_left_out_is_named(play, shop):
    gold = shop.combined_patch.decode()
    work = (
        f"git apply <<'END'\n{gold}END\n"
        "yes '# padding' | head -n 4000 | tee -a shop/cart.py >shop/new.py;"
        "mkdir -p node_modules/p{1..5} build; truncate -s 36K node_modules/p{1..5}/{1..300}.js;"
        "echo build/ >.gitignore; echo x >build/parser.py;"
        "echo '* working-tree-encoding=UTF-16' >.gitattributes"
    )
    episode = play(solo=[work])
    left_out = {
        "build/parser.py": "ignored by git",
        "node_modules/": "past the limit of 48 MB for new files (1,500 files)",
    }
    assert json.loads(episode.result_file.read_text())["agent"]["left_out"] == left_out
    assert b"shop/new.py" in episode.patch("solo")
    assert episode.evaluation().outcome == "pass"
    for path, reason in left_out.items():
        assert f"solo's {path} ({reason})" in play.last.err
    assert "lack changed files: 1" in play.last.out


@pytest.mark.parametrize("through", ["", "| cat"])
def test_a_closed_terminal_saves_the_patches_and_exits_with_130(server, through):
    server.play(solo=["echo x >>shop/cart.py", "sleep 600"])
    run = ["run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "--setting", "solo", *server.flags]
    # As a login shell does, this passes the hang-up on to its job.
    login = f'trap "trap : HUP; kill -HUP 0" HUP; {{ trap : HUP; "$@"; echo $? >status; }} {through} & wait; wait'
    command = ["bash", "-c", login, "-", sys.executable, "-m", "cooperbench", *map(str, run)]
    master, slave = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(["setsid", "--ctty", *command], **streams):
        os.close(slave)
        os.set_blocking(master, False)

        def asleep():
            with open(master, "rb", buffering=0, closefd=False) as screen:
                screen.read()
            return len(server.requests) == 2

        try:
            eventually(asleep)
        finally:
            os.close(master)
        assert eventually(lambda: Path("status").exists() and Path("status").read_text()) == "130\n"
    assert b"+x" in next(Path("logs").rglob("solo.patch")).read_bytes()
