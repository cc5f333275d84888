import json
import re
from pathlib import Path

import pytest

from cooperbench.authoring import layout, staging
from cooperbench.authoring.layout import TaskSource, source_of
from cooperbench.dataset import patchfile
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.patchfile import added_lines
from tests.support.histories import OFFLINE, TEXT, URL, Repo, function, step, suite

FOLDER = Path("dataset/text_mined_task")


def twice(name, check):
    """Two tests, so that a draft can show one."""
    return suite(**{name: check, f"{name}_again": f"bool({check})"})


def note(text):
    return "# Changes\n", f"# Changes\n- {text}\n"


@pytest.fixture
def planted(repo):
    """Three features, among changes that only look like one."""
    lower = {"text.py": step("text.lower()"), "CHANGES.md": note("Case is folded.")}
    commits = {
        "lower": repo.pull_request(
            7,
            "Fold case\n\nIt runs\n\n    text = text.lower()\n\nat the end.",
            ("Fold case", lower),
            ("Test it", {"tests/test_lower.py": twice("lower", "text.clean('A') == 'a'")}),
        ),
        "docs": repo.commit("Explain", {"docs/index.md": "Text.\n"}),
    }
    for name, source, check in [
        ("tabs", step("text.replace('\\t', ' ')"), "text.clean('a\\tb') == 'a b'"),
        ("shout", function("shout", "text.upper()"), "text.shout('a') == 'A'"),
        ("tidy", ('"""Text."""', '"""All about text."""'), "text.width('ab') == 2"),
        ("louder", ("text.upper()", "text.upper().strip()"), "text.shout(' a') == 'A'"),
    ]:
        files = {"text.py": source, f"tests/test_{name}.py": twice(name, check)}
        commits[name] = repo.commit(f"Add {name}", {**files, "CHANGES.md": note(f"Has {name}.")})
    apart = {"far.py": "FAR = 1\n", "tests/test_far.py": twice("far", "__import__('far').FAR")}
    return commits | {"far": repo.commit("Add far", apart)}


def test_mining_finds_exactly_the_planted_features(make, cli, repo, planted):
    ran = make("mine")
    (task,) = Dataset(Path("dataset")).tasks(Selection())
    sources = [source_of(feature) for feature in task.features.values()]
    assert task.label == "text_mined_task/7"
    assert [each.commits[-1].id for each in sources] == [
        planted[name] for name in ("lower", "tabs", "shout")
    ]
    assert added_lines(task.features[2].gold_patch) == ["    text = text.replace('\\t', ' ')"]
    # All three wrote the same line of the changelog, which does not count.
    assert [each.conflicts_with for each in sources] == [[], [1], []]
    assert patchfile.paths(task.combined_patch) == ["text.py"]
    assert "New tasks: 1. Pairs: 3, of which 1 conflict." in ran.out

    fates = json.loads((FOLDER / "mining.json").read_text())["candidates"]
    why = {name: f["dropped"] for name in planted for f in fates if f["commit"] == planted[name]}
    assert why == {
        **dict.fromkeys(("lower", "tabs", "shout")),
        "docs": "It brings no tests.",
        "tidy": "Its tests pass on the untouched base.",
        "louder": "The rest of its pool was taken or dropped.",
        "far": "No nearby candidate touches the same source.",
    }

    record = TaskSource.read(task.path / "source.json")
    assert (record.base.id, record.base.committed_at[:10]) == (repo.root, "2024-01-02")
    assert (record.licence.declared, record.licence.files) == ("MIT", ["LICENSE"])
    assert (task.path / "LICENSE").read_text() == "Anyone may use this.\n"
    assert (sources[0].pull_request, sources[0].description) == (7, "draft")
    first, third = task.features[1].description, task.features[3].description
    assert first.startswith("**Title**: Fold case\n\n> Draft")
    assert "Case is folded." in first
    assert "lower()" not in first
    assert "**New names that the tests use**: `shout`" in third
    assert third.endswith("- `shout`, as in `def shout(text)`\n")
    # Keeping both lines of `clean` works, so that conflict needs no coordination.
    assert [each.needs_coordination_with for each in sources] == [[], [], []]
    refused = cli("subset", "new", "hard", "--pairs", 1, "--needs-coordination")
    assert "None of the selected pairs needs" in refused.err

    assert cli("validate", "--env", "host").status == 0
    for agent, passed in (("oracle", True), ("noop", False)):
        cli("run", "-n", agent, "-a", agent, "--setting", "solo", "-f", "1,2", "--env", "host")
        (verdict,) = Path("logs", agent).rglob("eval.json")
        assert json.loads(verdict.read_text())["both_passed"] is passed

    before = layout.contents(task.path)
    again = make("mine")
    assert "New tasks: 0." in again.out
    assert "Its tests pass on the untouched base." in (FOLDER / "mining.json").read_text()
    assert layout.contents(task.path) == before
    assert sorted(path.name for path in FOLDER.iterdir()) == ["mining.json", "task7"]


def test_a_dry_run_ranks_by_conflicts_and_heeds_dates(make, planted, repo):
    rows = [line.split() for line in make("mine", "--dry-run").out.splitlines()]
    assert rows[3] == [repo.root[:8], "2024-01-03", "4", "1"]
    # The pull request was merged on the 5th, but begun on the 3rd.
    assert repo.root[:8] not in make("mine", "--dry-run", "--since", "2024-01-04").out
    assert "between those dates" in make("mine", "--since", "2025-01-01", status=1).err
    assert not Path("dataset").exists()


def test_several_repositories_are_mined_past_one_that_fails(make, cli, repo):
    # Kept side by side, the first `return` hides the second.
    for number, name, change, check in [
        (7, "case", ("return text\n", "return text.lower()\n"), "text.clean('A')[-1] == 'a'"),
        (8, "pad", ("return text.", "return '>' + text."), "text.clean('a') == '>a'"),
    ]:
        files = {"text.py": change, f"tests/test_{name}.py": twice(name, check)}
        repo.commit(f"{name} (#{number})", files)
    ran = cli("task", "mine", "nowhere", URL, *OFFLINE)
    assert ran.status == 1 and "nowhere failed: nowhere is neither" in ran.err
    assert "In 1 the gold patches fail when merged" in ran.out
    assert cli("subset", "new", "hard", "--pairs", 1, "--needs-coordination").status == 0


def add_features(repo, *features):
    for name, source, check in features:
        tests = {f"tests/test_{name}.py": twice(name, check)}
        repo.commit(f"Add {name}", {"text.py": source, **tests})


def replacing(letter):
    check = f"text.clean('{letter}') == '{letter.upper()}'"
    return letter * 3, step(f"text.replace('{letter}', '{letter.upper()}')"), check


def test_past_three_features_a_task_takes_only_those_that_collide(make, repo):
    apart = "shout", function("shout", "text.upper()"), "text.shout('a') == 'A'"
    add_features(repo, *map(replacing, "abcd"), apart)
    assert "Pairs: 6, of which 6 conflict." in make("mine", "--max-tasks", 1).out


def test_a_feature_that_clashes_with_one_task_can_join_another(make, repo):
    undoing = "undo", step("text.replace('C', 'z')"), "text.clean('C') == 'z'"
    add_features(repo, *map(replacing, "abc"), undoing)
    ran = make("mine", "--max-features", 2)
    assert "combined.patch fails" in ran.err
    assert "New tasks: 2." in ran.out


def test_a_search_ends_at_the_limit_on_bases(make, repo):
    add_features(repo, *map(replacing, "abcd"))
    assert "New tasks: 1." in make("mine", "--max-features", 2, "--max-bases", 1).out
    assert "The search ended before" in (FOLDER / "mining.json").read_text()
    assert "New tasks: 1." in make("mine", "--max-features", 2, "--max-bases", 1).out


def test_a_search_that_is_given_up_shows_the_tasks_that_it_wrote(make, repo):
    add_features(repo, *map(replacing, "abcdefgh"))
    repo.commit("Make it build", {"builds": ""})
    add_features(repo, *map(replacing, "ij"))
    flags = "--install", "test -e builds", "--window", 1, "--max-features", 2
    ran = make("mine", *flags, status=1)
    assert "3 bases in a row could not be built" in ran.err
    assert "New tasks: 1." in ran.out


def test_a_search_can_ask_for_hard_conflicts(make, repo):
    add_features(repo, *map(replacing, "ab"))
    assert "Trying" not in make("mine", "--min-hard-conflicts", 1, status=1).err
    add_features(
        repo,
        ("twice", ("len(text)", "2 * len(text)"), "text.width('a') > 1"),
        ("ends", ("len(text)", "len(text.strip())"), "text.width(' a') == text.width('a')"),
    )
    assert "In 1 the gold patches fail" in make("mine", "--min-hard-conflicts", 1).out


def test_a_test_that_never_ends_on_the_base_is_cut(make, repo, monkeypatch):
    monkeypatch.setattr(staging, "_LEAST_SECONDS", 2)
    hangs = "text.clean('b') == 'B' or __import__('signal').pause()"
    add_features(repo, replacing("a"), (*replacing("b")[:2], hangs))
    ran = make("mine", "--allow-shown-tests")
    assert "New tasks: 1. Pairs: 1" in ran.out
    (seconds,) = re.findall(r"had not ended on the base after (\d+) s", " ".join(ran.err.split()))
    assert int(seconds) < 600


def test_a_feature_is_dropped_unless_a_failing_test_stays_hidden(make, repo):
    add_features(repo, replacing("a"))
    story = "\n\n" + "It is so. " * 40
    for letter, text in (
        ("b", ""),
        ("c", story),
        ("d", f"{story}\n\n    assert {replacing('d')[2]}"),
    ):
        name, source, check = replacing(letter)
        tests = suite(**{name: check, "unchanged": "text.width('abc') == 3"})
        tests = suite(**{name: check}) if letter == "d" else tests
        repo.commit(f"Add {name}{text}", {"text.py": source, f"tests/test_{name}.py": tests})
    ran = make("mine")
    assert "No test would stay hidden" in ran.out
    assert "Add bbb" in ran.err and "Add ddd" not in ran.err  # git alone could tell

    fates = json.loads((FOLDER / "mining.json").read_text())["candidates"]
    why = {each["subject"]: each["dropped"] for each in fates}
    assert "its draft needs one" in why["Add bbb"] and "text quotes all" in why["Add ddd"]
    (task,) = Dataset(Path("dataset")).tasks(Selection())
    assert [each.description.count("assert") for each in task.features.values()] == [1, 0]


def test_a_search_that_the_rule_leaves_empty_names_the_remedy(make, repo):
    for name, source, check in map(replacing, "ab"):
        repo.commit(name, {"text.py": source, f"tests/test_{name}.py": suite(**{name: check})})
    assert "With -m, no change is dropped" in " ".join(make("mine", status=1).err.split())


def test_a_second_try_at_one_fix_is_no_second_feature(make, repo):
    add_features(repo, replacing("a"), ("upper", step("text.upper()"), "text.clean('a') == 'A'"))
    assert "It overlaps another" in make("mine", status=1).err
    assert not list(FOLDER.glob("task*"))


def test_a_base_that_cannot_be_built_is_reported(make, planted):
    ran = make("mine", "--install", "echo no such package; false", "--window", "5", status=1)
    assert "no such package" in ran.err
    assert "Its base cannot be built" in (FOLDER / "mining.json").read_text()


@pytest.mark.parametrize("command", [["mine"], ["new", "--pr", "7"]])
def test_a_shallow_clone_is_refused_until_it_is_deepened(make, repo, planted, tmp_path, command):
    repo.git("clone", "--depth=1", repo.path.as_uri(), "../shallow")
    assert "git fetch --unshallow" in make(*command, source="shallow", status=1).err
    assert not Path("dataset").exists()
    repo.git("-C", "../shallow", "fetch", "--unshallow")
    assert repo.root[:8] in make("mine", "--dry-run", source="shallow").out


def test_a_history_without_tests_is_explained(make, repo):
    repo.commit("Fold case", {"text.py": step("text.lower()")})
    assert "None of the 1 changes" in make("mine", status=1).err
    assert "It brings no tests." in make("new", "--commits", "HEAD", status=1).err
    assert not Path("dataset").exists()


@pytest.mark.parametrize("command", [["mine"], ["new", "--commits", "HEAD"]])
def test_an_unknown_toolchain_is_explained(cli, tmp_path, command):
    ruby = Repo(tmp_path / "ruby", {"Gemfile": "\n"})
    ruby.commit("Add", {"lib/a.rb": "A = 1\n", "spec/a_spec.rb": "A\n"})
    ran = cli("task", command[0], ruby.path, *command[1:], "--env", "host")
    assert ran.status == 1
    assert "The toolchain is unknown" in ran.err
    assert "--image, --install and --test" in ran.err
    assert not Path("dataset").exists()


def test_a_base_older_than_the_manifest_is_never_tried(cli, tmp_path):
    repo = Repo(tmp_path / "text", {"text.py": TEXT})
    add_features(repo, *map(replacing, "ab"))
    repo.commit("Package it", {"setup.py": ""})
    add_features(repo, *map(replacing, "cd"))
    ran = cli("task", "mine", repo.path, *OFFLINE)
    assert ran.err.count("Trying") == 1 and "New tasks: 1." in ran.out
    assert (FOLDER / "mining.json").read_text().count("The toolchain is unknown") == 2


def test_an_existing_folder_is_left_alone(make, planted):
    layout.write_files(FOLDER, {"task7/notes.txt": b"mine"})
    assert "task7 exists, and is left as it is" in make("new", "--pr", "7", status=1).err
    ran = make("mine", "--until", "2024-01-08", status=1)
    assert "task7 exists, and is left as it is" in ran.err
    assert layout.contents(FOLDER / "task7") == {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "--pr", "1"], "neither a git URL nor"),
        (["https://me:secret@host.invalid/a/b.git", "--pr", "1"], "holds a user name or a token"),
        (["text"], "--pr, --range or --commits"),
        (["text", "--commits", "nonsense"], "has no commit 'nonsense'"),
        (["text", "--commits", "HEAD"], "is the first commit"),
        (["text", "--range", "main"], "not a range"),
        (["text", "--range", "main..main"], "No commits lead"),
        (["text", "--pr", "9"], "No commit names pull request 9"),
        (["empty", "--pr", "9"], "has no commits"),
    ],
)
def test_bad_input_names_its_cause(cli, repo, arguments, message):
    repo.git("init", "../empty")
    ran = cli("task", "new", *arguments, *OFFLINE)
    assert ran.status == 1
    assert message in ran.err
    assert "secret" not in ran.err
