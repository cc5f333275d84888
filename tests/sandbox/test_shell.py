"""`cooperbench shell`, on a real pseudo-terminal and off it."""

import os
import re
import select
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from cooperbench.api import shell
from cooperbench.core.errors import InputError
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from cooperbench.runner.shell import command_for
from tests.sandbox.conftest import FILES
from tests.support import eventually
from tests.support.journals import add_step
from tests.support.runs import add_episode, amend
from tests.support.tasks import diff

# After a line end or the code for bracketed paste. Bash also redraws a prompt when it is resized.
NEW_PROMPT = r"(\n|\?2004h)merged /workspace/repo # "


class Terminal:
    """The command on a pseudo-terminal that controls its session, as a terminal window has it."""

    def __init__(self, *args):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (30, 200))
        self.settings = termios.tcgetattr(self.slave)
        command = ["setsid", "--ctty", sys.executable, "-m", "cooperbench", *map(str, args)]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process, self.unread = subprocess.Popen(command, **streams), ""

    def expect(self, pattern):
        deadline = time.monotonic() + 120
        while not (found := re.search(pattern, self.unread)):
            assert time.monotonic() < deadline, f"{pattern!r} is not in {self.unread!r}"
            if select.select([self.master], [], [], 0.1)[0]:
                self.unread += os.read(self.master, 1 << 16).decode(errors="replace")
            else:
                assert self.process.poll() is None, f"{pattern!r} is not in {self.unread!r}"
        seen, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return seen

    def type(self, keys, then=NEW_PROMPT):
        os.write(self.master, keys.encode())
        return self.expect(then)


@pytest.fixture
def terminal():
    opened = []
    yield lambda *args: opened.append(Terminal(*args)) or opened[-1]
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.master)
        os.close(each.slave)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def episode_of(*changes, features=(1, 2), **options):
    patches = [diff(FILES, each).decode() for each in changes]
    run = RunDir(Path("logs/r"))
    add_episode(run, repo="tiny_task", features=features, patches=patches, **options)
    return run.episodes()[0]


ONE = {"lib.sh": "one() { echo A; }\n", "two.sh": "two() { false; }\n", "tests/check.sh": "mine\n"}
OTHER = {"lib.sh": "one() { echo B; }\n", "three.sh": "three() { :; }\n"}


@pytest.mark.parametrize("site", ["local on the host", "docker"], indirect=True)
def test_a_real_terminal_on_the_merged_tree(site, terminal):
    os.environ["COOPERBENCH_CACHE"] = str(site.cache)
    episode = episode_of(ONE, OTHER)
    before = contents("logs")
    where = "--dataset-dir", site.dataset_dir, "--backend", site.backend
    tty = terminal(
        "shell", episode.path, "--merged", "--tests", 1, *where, "--env", site.recipe.source
    )
    greeting = tty.expect("merged /workspace/repo # ")
    assert "Conflicts: lib.sh." in greeting and "run-tests" in greeting
    assert re.search(r"<{7} agent2.*echo B.*echo A.*>{7} agent1", tty.type("cat lib.sh\n"), re.S)

    assert "status 1" in tty.type("run-tests; echo status $?\n")
    tty.type("sed -i s/false/true/ two.sh\n")
    assert "1 passed" in tty.type("run-tests\n")
    assert "true" in tty.type("cat two.sh\n")  # the runner's clean-up took nothing

    tty.type("""bash -c 'while read -r n; do echo "got $((n + 1))"; done'\n1\n""", then="got 2")
    assert "Stopped" in tty.type("\x1a")
    tty.type("fg\n2\n", then="got 3")
    tty.type("\x03")
    assert "status 130" in tty.type("echo status $?\n")
    assert "status 0" in tty.type("\x10\n")  # Ctrl-P recalls that line

    eventually(lambda: "30 200" in tty.type("stty size\n"))
    termios.tcsetwinsize(tty.master, (41, 133))
    eventually(lambda: "41 133" in tty.type("stty size\n"))

    tty.type("sleep 600 & disown; exit 7\n", then="exit 7")
    assert tty.process.wait(60) == 7
    assert termios.tcgetattr(tty.slave) == tty.settings
    assert contents("logs") == before


def test_the_command_that_it_shows_reruns_a_failed_test(cli, terminal, shop, one_attempt):
    run = RunDir(Path("logs/r"))
    patches = [shop.features[1].gold_patch.decode(), diff({}, {"notes": "to do\n"}).decode()]
    add_episode(run, outcome="ungraded", features=(1, 3), patches=patches)
    assert "0.0%" in cli("eval", "-n", "r", "--dataset-dir", SAMPLE, "--backend", "local").out

    tty = terminal("shell", "r", "--merged", "--tests", 3, "--backend", "local")
    command = re.search(r"Failed in grading:  ([^\x1b\r]+)", tty.expect("repo # "))[1]
    output = tty.type(f"{command}\n")
    assert "Ran 1 test" in output and "FAILED" in output
    tty.process.send_signal(signal.SIGTERM)
    assert tty.process.wait(60) == 130
    assert termios.tcgetattr(tty.slave) == tty.settings


@pytest.fixture
def where(tiny_task):
    return {"dataset_dir": tiny_task.path.parent.parent, "env": "host"}


def test_a_command_gives_its_outputs_and_its_status(cli, where):
    episode = episode_of(ONE, OTHER)
    flags = "--dataset-dir", where["dataset_dir"], "--env", "host"
    ran = cli("shell", episode.path, "--seat", "agent2", *flags, "--", "git", "diff", "--", "l*")
    assert ran.status == 0 and "agent2's tree at its end" in ran.err
    assert ran.out == diff(FILES, {"lib.sh": OTHER["lib.sh"]}).decode()
    ran = cli(
        "shell", *flags, episode.path / "agent1.patch", "--", "cat tests/*; echo no >&2; exit 3"
    )
    assert (ran.status, ran.out) == (3, "mine\n") and ran.err.endswith("no\n")
    union = shell(episode.path, "cat lib.sh - && ls", union=True, stdin=b"\xff\n", **where)
    assert union.stdout.split(b"\n")[:4] == [
        *b"one() { echo B; },one() { echo A; },\xff,lib.sh".split(b",")
    ]
    assert b"tests" not in union.stdout  # as graded


@pytest.mark.parametrize(
    "strategy, held", [("union", "one() { echo B; }\none() { echo A; }\n"), ("solo-agent1", None)]
)
def test_a_pass_after_a_conflict_opens_as_the_tree_that_was_graded(where, strategy, held):
    episode = episode_of(ONE, OTHER)
    assert b"<<<<<<<" in shell(episode.path, "cat lib.sh", merged=True, **where).stdout
    amend(episode.eval_file, both_passed=True, merge={"status": "conflicts", "strategy": strategy})
    opened = shell(episode.path, "cat lib.sh", merged=True, tests=1, **where)
    assert opened.stdout.decode() == (held or ONE["lib.sh"])


def test_any_step_and_an_episode_that_was_killed(where):
    episode = RunDir(Path("logs/r")).episode("coop", "tiny_task", 1, (1, 2))
    add_step(episode, "agent1", {"lib.sh": (FILES["lib.sh"], "first\n")})
    add_step(episode, "agent2", {"new": (None, "theirs\n")})
    add_step(episode, "agent1", {"lib.sh": ("first\n", "second\n")})

    def seen(**tree):
        return shell(episode.path, "cat lib.sh new", **tree, **where).stdout.decode()

    assert [seen(step=0), seen(step=1), seen()] == [FILES["lib.sh"], "first\n", "second\n"]
    assert seen(step=1, merged=True) == "first\ntheirs\n"
    with pytest.raises(InputError, match="Choose from 0 to 2"):
        seen(step=3)


def test_a_mistake_gets_its_cause(where):
    episode = episode_of(ONE, OTHER)
    for tree, cause in [
        ({"seat": "agent3"}, "Unknown seat 'agent3'"),
        ({"step": 1}, "has no step journal"),
        ({"tests": 9}, "has no feature 9"),
        ({"merged": True, "seat": "agent1"}, "no one seat's"),
        ({"command": ()}, "no terminal"),
        ({"episode": "logs/nothing"}, "There is no episode"),
    ]:
        with pytest.raises(InputError, match=cause):
            shell(**{"episode": episode.path, "command": "true", **tree, **where})
    add_episode(RunDir(Path("logs/r")), repo="tiny_task", repeat=2, patches=["junk\n", ""])
    with pytest.raises(InputError, match=r"holds 2 episodes\. Name one, such as logs/r/coop/"):
        shell("r", "true", **where)
    with pytest.raises(InputError, match="agent1's patch does not apply"):
        shell("r/repeats/2", "true", **where)


@pytest.mark.parametrize(
    ("test", "command"),
    [
        ("tests/t.py::A::b[x y] #2", "python -m pytest 'tests/t.py::A::b[x y]'"),
        ("tests.test_cart.T.test_a", "python -m unittest tests.test_cart.T.test_a"),
        ("x.io/chi::TestA/b.c", r"go test x.io/chi -run '^TestA$/^b\.c$'"),
        ("src/a.test.tsx::form (new)", r"npx jest src/a.test.tsx -t '^form \(new\)$'"),
        ("tests/decimal.rs::m::parses", "cargo test m::parses"),
    ],
)
def test_each_runner_has_its_command_for_one_test(test, command):
    assert command_for(test) == command


def test_a_played_team_of_three_with_shared_git(play):
    def editing(word):
        return [f"echo {word} >draft", f"sed -i '1i # {word}' shop/cart.py; git commit -qam {word}"]

    scripts = {f"agent{n}": editing(word) for n, word in enumerate(("one", "two", "three"), 1)}
    episode = play("--git", "--no-auto-eval", features="1,2,3", **scripts)
    early = shell(episode.path, "git status --short; cat draft", seat="agent2", step=1)
    assert early.stdout == b" A draft\ntwo\n"
    merged = shell(
        episode.path, "grep -c '^<<<<<<< agent2' draft; git log -1 --format=%s agent3^", merged=True
    )
    assert merged.stdout == b"1\nthree\n"
