"""Writing a bundle, and reading one that a stranger wrote."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import zipfile
from pathlib import Path

import pytest

from cooperbench import __version__, api
from cooperbench.core.errors import InputError
from cooperbench.records import bundle
from cooperbench.records.events import EpisodeEnded, EventLog, ModelCall, TokenIds
from cooperbench.records.results import Usage
from tests.support.runs import DISCOUNT, SHIPPING, add_episode, new_run, small_study
from tests.support.studies import MODELS, model_study

KEY = "a-key-of-this-account"


def contents(archive="r.zip"):
    with zipfile.ZipFile(archive) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


def repack(files, archive="r.zip", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(archive, "w", method) as packed:
        for name, data in files.items():
            packed.writestr(name, data)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def exported(tmp_path):
    add_episode(new_run(tmp_path / "logs/r"), patches=(DISCOUNT, ""))
    api.export("r", format="bundle")
    return contents()


def test_a_bundle_gives_the_report_of_its_run(cli, tmp_path):
    run = small_study(tmp_path / "logs/r")
    add_episode(run, "coop", "unfinished", task=7)
    paid = add_episode(run, "coop", "unfinished", task=8)
    for file in (paid.events_file, run.episodes()[0].resolver_file):
        EventLog(file).add(ModelCall(model="m", purpose="step", usage=Usage(), cost=2, seconds=1))
    cli("diagnose", "r")
    ran = cli("export", "r", "--format", "bundle")
    assert ran.status == 0 and "2 of 14 episodes have no verdict" in ran.err
    assert hashlib.sha256(Path("r.zip").read_bytes()).hexdigest() in ran.out
    expected = api.report("r")
    shutil.rmtree("logs")
    assert api.report("r.zip") == expected and expected.arms[1].gaps


def test_the_same_run_gives_the_same_bytes_and_says_what_made_it(exported, tmp_path):
    first = Path("r.zip").read_bytes()
    for file in tmp_path.glob("logs/**/*"):
        os.utime(file, (0, 0))
    assert api.export("r", output="again.zip").sha256 == hashlib.sha256(first).hexdigest()
    manifest = json.loads(exported["bundle.json"])
    assert (manifest["harness_version"], manifest["format"]) == (__version__, 1)
    assert manifest["runs"][0]["dataset_revisions"] == ["r1"]


def test_bundles_of_several_models_make_a_leaderboard(tmp_path):
    for number, run in enumerate(model_study(tmp_path / "logs", MODELS[2:], tasks=6)):
        (tmp_path / str(number)).mkdir()
        api.export(run.path.rename(tmp_path / f"{number}/exp"), output=f"{number}.zip")
    found = api.report("0.zip", "1.zip")
    assert found.runs == ["0.zip/exp", "1.zip/exp"]
    best, other = found.leaderboards[0].entries
    assert "gpt-5" in best.arm and best.beats == [other.arm]


def test_transcripts_go_in_only_when_asked(tmp_path):
    said = [("agent1", "agent2", "I am changing total(), in private."), ("agent2", "agent1", "Ok")]
    episode = add_episode(new_run(tmp_path / "logs/r"), "coop", "merge", said=said)
    edit_json(episode.eval_file, feature1={"passed": False, "test_output": "printed in private"})
    call = {"model": "m", "purpose": "step", "usage": Usage(), "cost": 1, "seconds": 1}
    ids = TokenIds(prompt=[424242424242], completion=[])
    EventLog(episode.events_file).add(ModelCall(**call, token_ids=ids))
    api.export("r", format="bundle")
    assert b"in private" not in b"".join(contents().values())
    api.export("r", format="bundle", transcripts=True)
    everything = b"".join(contents().values())
    assert everything.count(b"in private") == 2 and b"424242424242" not in everything


def test_no_secret_goes_in(tmp_path):
    """One key is in the environment, one in ./.env, one in old options, and one is long gone."""
    os.environ["OPENAI_API_KEY"] = KEY
    Path(".env").write_text("ACME_TOKEN=from-the-dotenv-file\n")
    secrets = [KEY, "from-the-dotenv-file", "in-the-run-options", "sk-ant-" + "x" * 30]
    run = new_run(tmp_path / "logs/r")
    options = {"model_options": {"extra_body": {"api_key": secrets[2]}}}
    edit_json(run.config_file, experiments={"coop": options})
    (run.path / "study.yaml").write_text(
        f"name: r\nauth_token: short\nnote: {KEY}\nlog_dir: {tmp_path}\n"
    )
    echo = " ".join(secrets)
    episode = add_episode(run, "coop", "merge", said=[("agent1", "agent2", echo)], why=echo)
    edit_json(episode.result_file, log_dir=str(episode.path))
    for folder in (run.path, episode.path):
        (folder / ".env").write_text("OTHER=never-known-to-us")
    api.export("r", format="bundle", transcripts=True)
    everything = b"".join(contents().values()).decode()
    for secret in (*secrets, "short", "never-known-to-us", str(tmp_path)):
        assert secret not in everything
    assert "[key] [key] [key] [key]" in everything and "name: r" in everything


def test_no_fault_names_a_folder_of_the_author(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/author")
    episode = add_episode(new_run(tmp_path / "logs/r"))
    cache = os.environ["COOPERBENCH_CACHE"]
    fault = f"See {cache}/build.log, /home/author/mine.py and {episode.path.parents[3]}/x."
    edit_json(episode.result_file, fault=fault)
    edit_json(episode.eval_file, error=fault)
    EventLog(episode.events_file).add(EpisodeEnded(fault=fault))
    api.export("r", format="bundle", transcripts=True)
    packed = b"".join(contents().values()).decode()
    assert packed.count("See [cache]/build.log, ~/mine.py and [logs]/r/x.") == 3
    assert "/home/author" not in packed and str(tmp_path) not in packed


def test_a_patch_that_holds_a_key_stops_the_export(cli, tmp_path):
    os.environ["OPENAI_API_KEY"] = KEY
    add_episode(new_run(tmp_path / "logs/r"), patches=(DISCOUNT.replace("discount", KEY), ""))
    ran = cli("export", "r", "-o", "r.zip")
    assert ran.status == 1 and "agent1.patch holds the value of $OPENAI_API_KEY" in ran.err
    assert KEY not in ran.err and not Path("r.zip").exists()


@pytest.mark.parametrize("deltas", [[], ["--delta-base-offset"]])
def test_so_does_a_key_in_a_commit_that_the_agent_undid(tmp_path, deltas):
    def git(*words, **options):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
        return subprocess.run(command, check=True, capture_output=True, **options).stdout

    git("init", "-q")
    lines = "".join(f"line {n}\n" for n in range(500))
    for text in (lines + "a" * 90, lines + "b" * 60, lines + KEY, lines):
        Path("file").write_text(text)
        git("add", "file")
        git("commit", "-qm", "Change")
    episode = add_episode(new_run(tmp_path / "logs/r"), patches=(DISCOUNT, ""))
    pack = git("pack-objects", "--revs", "--stdout", *deltas, input=b"HEAD")
    episode.history_file("agent1").write_bytes(pack)
    assert api.export("r", format="bundle").warnings == []
    os.environ["OPENAI_API_KEY"] = KEY
    with pytest.raises(InputError, match=r"history\.pack holds the value of"):
        api.export("r", format="bundle")


def test_a_bundle_that_was_unzipped_and_zipped_again_still_reads(exported):
    files = {f"r copy/{name}": data for name, data in exported.items()}
    files |= {"r copy/": b"", "r copy/.DS_Store": b"\0", "__MACOSX/r copy/._bundle.json": b"\0"}
    repack(files | {"r copy/r/agent.py": b"raise SystemExit"})
    (run,) = bundle.read_bundle(Path("r.zip"))
    assert len(run.episodes()) == 1 and not list(run.path.rglob("*.py"))


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def with_run(name):
    manifest = {"harness_version": "1", "harness_digest": "", "transcripts": False}
    return json.dumps(manifest | {"runs": [{"name": name, "episodes": 1}]})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r/../../out.json": "{}"}, "leaves it"),
        ({"r\\..\\..\\out.json": "{}"}, "leaves it"),
        ({link("r/study.yaml"): "../.."}, "is a link"),
        ({"r/./config.json": "{}"}, "twice"),
        ({"r/config.json/x.json": "{}"}, "cannot be unpacked"),
        ({"r/bundle.json": "{}"}, "must hold one bundle.json"),
        ({"bundle.json": with_run("../logs/r")}, "cannot name a run"),
        ({"bundle.json": with_run("other")}, "holds no episode"),
        ({"bundle.json": '{"format": 2}'}, "Upgrade"),
        ({"r/config.json": '{"experiments": {"../../x": {}}}'}, "cannot name an arm"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(cli, exported, files, message):
    repack(exported | files)
    ran = cli("report", "r.zip")
    assert ran.status == 1 and message in ran.err and "r.zip" in ran.err


def test_an_absolute_path_is_refused(exported, tmp_path):
    repack(exported | {zipfile.ZipInfo(f"{tmp_path}/out.json"): "{}"})
    with pytest.raises(InputError, match="leaves it"):
        api.report("r.zip")
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_FILE_BYTES", "MAX_TOTAL_BYTES"])
def test_the_limits_hold_for_readers_and_writers(exported, monkeypatch, limit):
    monkeypatch.setattr(bundle, limit, 3)
    for call in (lambda: api.report("r.zip"), lambda: api.export("r", output="new.zip")):
        with pytest.raises(InputError, match=r"at most|the limit"):
            call()


def test_a_cut_download_or_a_missing_file_is_named(cli, exported):
    Path("r.zip").write_bytes(Path("r.zip").read_bytes()[:-200])
    assert "not a whole ZIP archive" in cli("report", "r.zip").err
    assert "no bundle at gone.zip" in cli("report", "gone.zip").err


def test_plugins_are_named_by_their_digests(tmp_path):
    digests = {"agent_digests": {"mine.py:Agent": "aaa"}, "protocol_digest": "bbb"}
    add_episode(new_run(tmp_path / "logs/r", protocol="mine.py:Talk", **digests))
    api.export("r", format="bundle")
    (run,) = json.loads(contents()["bundle.json"])["runs"]
    assert run["plugin_digests"] == {"mine.py:Agent": ["aaa"], "mine.py:Talk": ["bbb"]}


@pytest.mark.parametrize("transcripts", [True, False])
def test_a_bundle_is_diagnosed_as_its_run_is(cli, tmp_path, transcripts):
    run = small_study(tmp_path / "logs/r")
    said = [("agent1", "agent2", "I won't touch shop/cart.py.")]
    add_episode(run, "coop", "merge", patches=(DISCOUNT, SHIPPING), said=said)
    expected = [(each.cause, each.gap) for each in api.diagnose("r").episodes]
    assert expected[-1][1] == "commitment"
    api.export("r", output="r.zip", transcripts=transcripts)
    found = api.diagnose("r.zip").episodes
    assert [(each.cause, each.gap) for each in found] == expected
    assert ("lacks the messages" in " ".join(found[-1].unknown)) != transcripts
    ran = cli("diagnose", "r.zip")
    assert ran.status == 0 and "a bundle is never changed" in ran.err


def test_one_run_of_a_bundle_can_be_named(cli, tmp_path):
    for name in "ab":
        small_study(tmp_path / "logs" / name)
    api.export("a", "b", output="both.zip")
    assert "Name one of: both.zip/a, both.zip/b" in cli("diagnose", "both.zip").err
    assert api.diagnose("both.zip/b").run == "b" and api.report("both.zip/a").runs == ["a"]
    assert "Choose from: a, b" in cli("diagnose", "both.zip/c").err
