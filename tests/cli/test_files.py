"""Files that are damaged, oddly saved or too large, and work that a patch cannot hold."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from tests.conftest import ON_SAMPLE
from tests.support import eventually, sleeper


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
    verdict = episode.evaluation()
    assert verdict.outcome == "pass"
    assert [each.path for each in verdict.dropped["solo"]] == [*left_out, ".gitattributes"]
    for path, reason in left_out.items():
        assert f"solo's {path} ({reason})" in play.last.err
    assert "lack changed files: 1" in play.last.out


@pytest.mark.parametrize("through", ["", "| cat"])
def test_a_closed_terminal_saves_the_patches_and_exits_with_130(through):
    run = ["run", "-n", "r", *ON_SAMPLE, "-f", "1,3", *sleeper.FLAGS]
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
            return sleeper.ASLEEP.exists()

        try:
            eventually(asleep)
        finally:
            os.close(master)
        assert eventually(lambda: Path("status").exists() and Path("status").read_text()) == "130\n"
    assert b"+# mine" in next(Path("logs").rglob("solo.patch")).read_bytes()


def test_a_patch_that_lost_lines_after_its_episode_is_an_error(cli):
    cli("run", "-n", "r", *ON_SAMPLE, "-f", "1,3", "-a", "oracle")
    (episode,) = RunDir(Path("logs/r")).episodes()
    file = episode.patch_file("agent2")
    whole = file.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], b"\0" * len(whole)):
        file.write_bytes(damaged)
        cli("eval", "-n", "r", *ON_SAMPLE)
        assert f"{file} is damaged" in episode.evaluation().error
    file.write_bytes(whole.replace(b"\n", b"\r\n").rstrip())
    cli("eval", "-n", "r", *ON_SAMPLE)
    assert episode.evaluation().outcome == "pass"


def test_a_patch_file_that_cannot_be_read_is_named_before_any_grading(cli, shop):
    text = shop.combined_patch.decode()
    Path("wide.patch").write_text(text, encoding="utf-16")
    Path("colour.patch").write_text("".join(f"\x1b[1m{line}\x1b[m\n" for line in text.splitlines()))
    for file, cause in (("wide.patch", "is not UTF-8 text"), ("colour.patch", "has colour codes")):
        ran = cli("grade", *ON_SAMPLE, "-t", 1, "-f", "1,3", file)
        assert (ran.status, ran.out) == (1, "") and f"{file} {cause}" in ran.err


def test_a_batch_line_past_the_limit_is_refused(cli):
    with open("batch.jsonl", "wb") as file:
        file.truncate(4 << 30)
    ran = cli("grade", "--dataset-dir", SAMPLE, "--batch", "batch.jsonl")
    assert "batch.jsonl, line 1 is longer than the limit of 256 MB" in ran.err


ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(10)
)


@pytest.mark.parametrize("flag", ["--agent-config", "--study"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("agent:\n  cost_limit: 1\n  cost_limit: 9\n", "line 3: the key agent.cost_limit is"),
        ("agent: {cost_limit: 1}\n'agent': {}\n", "line 2: the key agent is already on line 1"),
        (ALIASES, "more than the limit of 100,000 values"),
        ("a: &a [*a]\n", "more than the limit of 100,000 values"),
        ("a: " + "[" * 5000 + "]" * 5000, "deeper than the limit of 50 levels"),
        ("".join(f"{' ' * n}a:\n" for n in range(1000)), "deeper than the limit of 50 levels"),
        ("# padding\n" * 110_000, "larger than the limit of 1 MB"),
    ],
    ids=["twice", "twice and quoted", "aliases", "loop", "brackets", "indents", "size"],
)
def test_yaml_that_would_mislead_or_hang_is_refused(cli, flag, text, cause):
    Path("given.yaml").write_text(text)
    ran = cli("run", *ON_SAMPLE, "-a", "noop", flag, "given.yaml")
    assert ran.status == 1 and "given.yaml" in ran.err and cause in ran.err
    assert not Path("logs").exists()


def test_a_key_beside_config_is_named(cli):
    Path("given.yaml").write_text("config:\n  model: {}\nagent:\n  cost_limit: 1\n")
    ran = cli("run", *ON_SAMPLE, "--agent-config", "given.yaml", "--dry-run")
    assert ran.status == 1 and "given.yaml, line 3, agent: beside `config:`" in ran.err
