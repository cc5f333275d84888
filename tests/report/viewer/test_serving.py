"""The viewer's server and data, without a browser."""

import json
import os
import random
import re
import shlex
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from cooperbench.core.files import cache_dir, remove_tree
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.records.rundir import RunDir
from cooperbench.records.verdicts import Evaluation, Failure, FeatureResult
from cooperbench.report.viewer.catalog import Catalog
from cooperbench.report.viewer.detail import Commands, detail_of, suites_of
from cooperbench.report.viewer.search import EpisodeText
from cooperbench.report.viewer.timeline import markdown_tree
from tests.conftest import ON_SAMPLE
from tests.support import eventually
from tests.support.modelserver import SUBMIT
from tests.support.runs import DISCOUNT, SHIPPING, add_episode, amend, new_run, small_study
from tests.support.viewer import data, get, offered, reference_episode, served, take_step


def read_whole(run):
    catalog = Catalog([run])
    catalog.read_all()
    return catalog


def text_of(node):
    return node if isinstance(node, str) else "".join(map(text_of, node[2:]))


def test_the_command_serves_the_viewer_and_no_other_file(spawn, tmp_path):
    small_study(tmp_path / "r")
    url = spawn("view", "r", "--no-browser").stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:")
    assert b"a_task/1/1,2" in get(f"{url}data/index.js").read()
    for other in (
        f"{url}config.json",
        f"{url}data/none.js",
        f"{url.rsplit('/', 2)[0]}/data/index.js",
    ):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(other)


def test_a_run_that_cannot_be_read_for_a_while_is_said_to_be_and_is_followed_on(tmp_path):
    run = new_run(tmp_path / "r")
    add_episode(run)
    with served(run) as url:
        config = run.config_file.read_text()
        run.config_file.write_text("{")
        eventually(
            lambda: "config.json is damaged" in (data(f"{url}data/index.js")["problem"] or "")
        )
        run.config_file.write_text(config)
        add_episode(run, task=2)
        eventually(lambda: len(data(f"{url}data/index.js")["rows"]) == 2)
        assert data(f"{url}data/index.js")["problem"] is None


def test_a_search_says_what_it_has_not_read_and_survives_its_cache(tmp_path):
    os.environ["COOPERBENCH_CACHE"] = str(tmp_path / "cache")
    run = small_study(tmp_path / "r")
    assert Catalog([run]).search("changing", "") == {"hits": {}, "unread": 12}
    found = read_whole(run).search("CHANGING total", "")
    assert list(found["hits"].values()) == [("messages", "I am changing total().")] * 6

    for file in cache_dir().glob("viewer/*/*"):
        file.write_bytes(file.read_bytes()[:-1])
    catalog = read_whole(run)
    assert catalog.search("CHANGING total", "") == found
    remove_tree(cache_dir())
    assert catalog.search("changing", "")["unread"] == 12
    catalog.read_all()
    assert catalog.search("CHANGING total", "") == found


def test_a_played_conflict_names_a_step_whose_command_opens_its_tree(cli, demo, tmp_path):
    episode = RunDir(tmp_path / "logs/demo").episode("coop", "shop_task", 1, (1, 2))
    detail = detail_of(episode, Commands(episode.path))
    side = detail["collisions"][0]["sides"][1]
    line = side["text"].split("\n")[-1]
    (step,) = (
        item for item in detail["stages"][0]["timeline"] if item["key"] == side["written_in"][-1]
    )
    assert line in step["diff"]["text"] and "sed" in step["calls"][0]["input"]

    _, *words, number = shlex.split(step["commands"][0]["line"])
    grep = ["--dataset-dir", SAMPLE, "--", "grep", "-qF", line.removeprefix("+"), "shop/cart.py"]
    assert cli(*words, number, *grep).status == 0
    before = cli(*words, int(number) - 1, *grep)
    assert before.status == 1 and "rror" not in before.err


@pytest.mark.parametrize("made", ["demo", "own dataset", "stages"])
def test_every_command_that_is_offered_works_as_it_is_copied(
    cli, server, monkeypatch, request, one_attempt, made
):
    if made == "demo":
        request.getfixturevalue("demo")
    elif made == "stages":
        server.play()
        flags = "--design", "sequential", *ON_SAMPLE, "-f", "1,3"
        assert cli("run", "-n", "r", *flags, *server.flags).status == 0
    else:
        shutil.copytree(SAMPLE / "shop_task", "my tasks/own_task")
        server.play(agent1=["echo 1 >>shop/cart.py"], agent2=[f"echo 2 >>shop/cart.py; {SUBMIT}"])
        flags = "--dataset-dir", "my tasks", "-f", "1,3", "--backend", "local", "--env", "host"
        assert cli("run", "-n", "my run", *flags, *server.flags).status == 0
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-key")
    (run,) = map(RunDir, Path("logs").resolve().iterdir())
    commands = offered(run)
    forks = [each for each in commands if each.startswith("cooperbench fork")]
    assert any("--merged" in each for each in commands)
    assert len({re.search("--name=.*", each)[0] for each in forks}) == len(forks)
    assert bool(forks) == run.study_file.exists()

    if made == "demo":  # of its many steps, each seat's last
        commands = {re.sub(r"--step \d+", "", each): each for each in commands}.values()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for command in commands:
        words = shlex.split(command)[1:]
        ran = cli(*words, *([] if command in forks else ["--", "true"]))
        assert ran.status == 0, (command, ran.err)
    assert len(list(Path().glob("logs/*/config.json"))) == len(forks)


def test_no_command_is_offered_that_would_fail(tmp_path):
    run = new_run(tmp_path / "r")
    add_episode(run, repo="absent_task", patches=(DISCOUNT, SHIPPING))
    assert offered(run) == []
    broken = add_episode(run := new_run(tmp_path / "s"), patches=(DISCOUNT, "no patch"))
    amend(broken.eval_file, apply_status={"agent1": "applied", "agent2": "failed"})
    assert [each.rpartition("f1_f2 ")[2] for each in offered(run)] == ["--seat agent1"]


def test_a_reference_logs_messages_are_in_the_order_of_their_own_times(tmp_path):
    """agent1 sends, waits and sends again in one step. agent2 writes in between."""
    texts = ["The first words.", "The second words.", "The third words."]
    command = {"command": f"coop-send '{texts[0]}'; coop-recv; coop-send '{texts[2]}'"}
    turns = [("assistant", f"[tool_use Bash] {json.dumps(command)}")]
    turns += [("user", f"[tool_result] {texts[1]}"), ("assistant", "Done.")]
    episode = reference_episode(tmp_path / "r", turns)
    said = zip(["agent1", "agent2", "agent1"], texts, [10, 20, 30], strict=True)
    entries = [{"from": seat, "message": text, "timestamp": time} for seat, text, time in said]
    episode.conversation_file.write_text(json.dumps(entries))
    keys = [
        item["key"] for item in detail_of(episode, Commands(episode.path))["stages"][0]["timeline"]
    ]
    assert keys == [
        "agent1-step-1",
        "message-1",
        "message-2",
        "read-2",
        "message-3",
        "agent1-step-2",
    ]


def test_a_suite_that_timed_out_failed_and_one_after_a_conflict_was_not_run():
    def outcomes(failure):
        suites = [FeatureResult(reason="Why."), FeatureResult(reason="Why.", test_output="..")]
        merged = suites if failure.criterion == "merged_tests" else suites[:1] * 2
        verdict = Evaluation(repo="r", task_id=1, features=[3, 5], failure=failure, merged=merged)
        return [suite["outcome"] for suite in suites_of(verdict)]

    assert outcomes(Failure(criterion="merged_tests", why="", feature_id=3)) == ["fail"] * 2
    assert outcomes(Failure(criterion="merge", why="")) == ["not run"] * 2


def test_a_large_run_opens_with_its_first_rows_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("cooperbench.report.viewer.catalog._FIRST_ROWS", 5)
    run = small_study(tmp_path / "r")
    first = Catalog([run]).index()
    assert (len(first["rows"]), first["unlisted"]) == (5, 7)
    with served(run) as url:
        eventually(lambda: not data(f"{url}data/index.js")["unlisted"])
        assert len(data(f"{url}data/index.js")["rows"]) == 12


def test_a_phrase_is_found_exactly_where_a_plain_search_finds_it(tmp_path):
    chance = random.Random(0)
    line = "".join(chance.choices("abAB_ .1é", k=200)).strip()
    text = EpisodeText.save(tmp_path / "text", "", {"output": [line]}, {})
    for _ in range(500):
        phrase = "".join(chance.choices("abAB_ .1é", k=chance.randint(1, 5)))
        assert bool(text.find(phrase)) == (phrase.lower() in line.lower()), phrase


def test_cached_text_is_never_older_than_its_episode(tmp_path):
    run = new_run(tmp_path / "r")
    episode = add_episode(run, said=[("agent1", "agent2", "apples")])
    following = read_whole(run)
    assert following.search("apples", "")["hits"]
    episode.events_file.write_text(episode.events_file.read_text().replace("apples", "pears"))
    assert not read_whole(run).search("apples", "")["hits"]
    following.read_all()
    assert not following.search("apples", "")["hits"]


@pytest.mark.parametrize(
    "typed",
    [
        "Cart.__init__ and __init__",
        "src/*.py and tests/*.py",
        "2*3*4",
        r"a\.b &amp; \*",
        "table[key](x)",
        "table[key]()",
        "f(*args, **kwargs)",
        "[a]: b",
        "<b>a</b>",
    ],
)
def test_code_in_prose_stays_as_it_was_typed(typed):
    assert markdown_tree(typed)[2][0] == "p" and text_of(markdown_tree(typed)) == typed


def test_markdown_loses_no_word_and_makes_only_plain_tags():
    chance = random.Random(0)
    signs = [
        "*",
        "**",
        "_",
        "`",
        "\n",
        "\n\n",
        " ",
        " ",
        "- ",
        "> ",
        "# ",
        "[",
        "](",
        ")",
        "<",
        "!",
        "\n    ",
        "|",
        "\n-|-\n",
    ]
    texts = [">" * 500 + " w0x", "*a " * 2000 + "w0x" + " b*" * 2000, "a|b\n-|-\nw1x|w2x|w3x"]
    for _ in range(300):
        texts.append("".join(chance.choice([*signs, *[f"w{n}x"] * 6]) for n in range(30)))
    plain = "div p pre code br em strong ul ol li blockquote h4 hr table thead tbody tr th td"
    for text in texts:
        tree = markdown_tree(text)
        assert re.findall(r"w\d+x", text_of(tree)) == re.findall(r"w\d+x", text), text
        tags = set(re.findall(r'\["(\w+)", \{', json.dumps(tree)))
        assert tags <= set(plain.split())


@pytest.mark.parametrize(
    ("logged", "output", "status"),
    [
        ('{"returncode": 1, "output": "a\\nb"}', "a\nb", 1),
        ("<returncode>1</returncode>\n<output>\na\n</output>b</output>", "a\n</output>b", 1),
        ("<returncode>-1</returncode>\n<output>\na</output>\n<warning>W</warning>", "a\nW", -1),
        (
            '{"returncode": 0, "output_head": "a", "output_tail": "b", "elided_chars": 9}',
            "a\n[9 characters are left out]\nb",
            0,
        ),
        ('["output"]', '["output"]', None),
        ("anything else", "anything else", None),
    ],
)
def test_a_commands_output_is_read_in_either_form(tmp_path, logged, output, status):
    episode = add_episode(new_run(tmp_path / "r"))
    take_step(episode, "agent1", "ls", logged)
    (step,) = detail_of(episode, Commands(episode.path))["stages"][0]["timeline"]
    assert [(call["output"], call["status"]) for call in step["calls"]] == [(output, status)]
