import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from cooperbench import api
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.dataset.download import CHECKED_REVISION
from tests.support import UNCOLLECTED


@pytest.fixture(autouse=True)
def dataset(apart_from_the_machine):
    for name in ("alpha_task/task2", "alpha_task/task10", "beta_task/task2"):
        shutil.copytree(SAMPLE / "shop_task/task1", f"dataset/{name}")
    shutil.rmtree("dataset/beta_task/task2/feature3")
    tasks = [
        {"repo": "alpha_task", "task_id": 2, "pairs": [[3, 1], [1, 3]]},
        {"repo": "alpha_task", "task_id": 10, "pairs": []},
        {"repo": "beta_task", "task_id": 2},
    ]
    Path("dataset/subsets").mkdir()
    Path("dataset/subsets/small.json").write_text("\ufeff" + json.dumps({"x": 1, "tasks": tasks}))
    Path("MINE.JSON").write_text(json.dumps({"tasks": tasks[2:]}))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "a2:12 a2:13 a2:23 a10:12 a10:13 a10:23 b2:12"),
        ("-s small", "a2:13 b2:12"),
        ("-s MINE.JSON", "b2:12"),
        ("-s small -f 2,3", "a2:23 a10:23"),
        ("-t 2 -f 2,1", "a2:12 b2:12"),
        ("-r beta_task", "b2:12"),
        ("-r beta_task -r alpha_task -f 1,2", "a2:12 a10:12 b2:12"),
        ("-r alpha_task -t 10 -t 2 -f 1,2", "a2:12 a10:12"),
    ],
)
def test_selection(cli, flags, expected):
    pairs = map(json.loads, cli("tasks", "--json", *flags.split()).out.splitlines())
    found = [f"{p['repo'][0]}{p['task_id']}:{''.join(map(str, p['features']))}" for p in pairs]
    assert found == expected.split()
    assert f"{len(found)} pair" in cli("tasks", *flags.split()).out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-r alhpa_task", "Did you mean alpha_task"),
        ("-r beta", "Did you mean beta_task"),
        ("-s smal", "Did you mean small?"),
        ("-t 77", "Choose from: 10, 2"),
        ("-r beta_task -f 1,3", "has no feature 3. It has 1, 2"),
        ("-t 2 -t 77", "Unknown task '77'"),
        ("-r alpha_task -r beta_task -t 10", "No task of beta_task matches"),
        ("-f 1,1", "named twice"),
        ("-f 1", "two features"),
        ("-f one", "not a list of feature ids"),
        ("--dataset-dir nowhere", "cooperbench prepare"),
    ],
)
def test_a_mistake_gets_its_cause(cli, flags, words):
    ran = cli("tasks", *flags.split())
    assert ran.status != 0 and words in ran.err


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("beta_task/task2/feature2/tests.patch", None),
        ("beta_task/task2/runner.sh", b""),
        ("beta_task/task2/feature1/feature.md", b"caf\xe9"),
        ("subsets/small.json", b'{"tasks": [{"repo": "beta_task"}]}'),
    ],
)
def test_a_broken_file_is_named(cli, file, content):
    Path("dataset", file).unlink()
    if content is not None:
        Path("dataset", file).write_bytes(content)
    ran = cli("tasks", "-s", "small")
    assert ran.status == 1 and file in ran.err
    assert cli("tasks", "-r", "alpha_task").status == 0


def test_what_tasks_prints_is_a_subset(cli):
    printed = cli("tasks", "--json", "-f", "1,3").out
    Path("lines.jsonl").write_text(printed)
    Path("whole.json").write_text(json.dumps({"tasks": [*map(json.loads, printed.splitlines())]}))
    Path("list.json").write_text(json.dumps([*map(json.loads, printed.splitlines())], indent=1))
    for name in ("lines.jsonl", "whole.json", "list.json"):
        assert cli("tasks", "--json", "-s", name).out == printed != ""
    Path("slip.json").write_text(Path("whole.json").read_text().replace("features", "feature"))
    assert "Did you mean features?" in cli("tasks", "-s", "slip.json").err


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('"feature_pairs": [[1, 2]]', "tasks.0: Unknown key 'feature_pairs'"),
        ('"only": [1, 2]', "Unknown key 'only'"),
        ('"pairs": [[1, 2]], "features": [1, 3]', "either pairs or features"),
        ('"pairs": [[1, 2]], "pairs": [[1, 3]]', "the key 'pairs' is there twice"),
        ('"pairs": [[1, 2]]}\n\n{oops', "line 3"),
    ],
)
def test_a_subset_entry_that_could_be_misread_is_refused(cli, keys, said):
    Path("mine.json").write_text(f'{{"repo": "alpha_task", "task_id": 2, {keys}}}')
    ran = cli("tasks", "-s", "mine.json")
    assert ran.status == 1 and "mine.json" in ran.err and said in ran.err


def test_a_subset_may_call_larger_sets_groups():
    entry = {"repo": "alpha_task", "task_id": 2, "groups": [[1, 2, 3]]}
    Path("mine.json").write_text(json.dumps({"tasks": [entry]}))
    assert [pair.label for pair in api.select(subset="mine.json")] == ["alpha_task/2/1,2,3"]


@pytest.mark.parametrize(
    "name",
    ["task2/Feature3", "task2/feature_3", "task2/feature3 copy", "task2/feature01", "Task-3"],
)
def test_a_folder_that_would_be_left_out_is_named(cli, name):
    Path("dataset/beta_task", name).mkdir()
    ran = cli("tasks")
    assert ran.status == 1 and name in ran.err


def test_python_and_study_files_take_several_repositories_and_tasks(cli):
    both = ["beta_task", "alpha_task"]
    pairs = api.select(repo=both, task=[2], features=[1, 2])
    assert [pair.label for pair in pairs] == ["alpha_task/2/1,2", "beta_task/2/1,2"]
    with pytest.raises(api.InputError, match="repo: it is empty"):
        api.select(repo=[])
    Path("s.yaml").write_text(f"repo: {both}\ntask: [2, 10]\nagent: noop")
    assert "7 episodes would run" in cli("run", "--study", "s.yaml", "--dry-run").out
    named = cli("run", "-r", both[0], "-r", both[1], "-t", 2, "-a", "noop", "--dry-run").out
    assert "coop-no-alpha-beta-2" in named


def test_a_subset_past_the_limits_is_refused(cli):
    with open("huge.json", "wb") as file:
        file.truncate(4 << 30)
    assert "huge.json is larger than the limit of 64 MB" in cli("tasks", "-s", "huge.json").err
    Path("deep.json").write_text('{"tasks": ' + "[" * 5000)
    assert "deep.json is not a subset" in cli("tasks", "-s", "deep.json").err


NEWEST = "ab" * 20


@pytest.fixture
def hub():
    """The part of the Hugging Face Hub that a download uses, serving ./dataset."""
    root = Path("dataset").resolve()
    files = {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            commit = CHECKED_REVISION if CHECKED_REVISION in path else NEWEST
            if "/CooperBench/cooperbench-dataset" not in path:
                body = None
            elif "/resolve/" in path:
                body = files.get(path.partition(f"/{commit}/")[2])
            elif "/tree/" in path:
                listed = [
                    {
                        "type": "file",
                        "path": name,
                        "size": len(data),
                        "oid": hashlib.sha1(data).hexdigest(),
                    }
                    for name, data in files.items()
                ]
                body = json.dumps(listed).encode()
            else:
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "x/y", "sha": commit, "siblings": siblings}).encode()
            self.send_response(404 if body is None or "missing" in path else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        os.environ |= {"HF_HOME": os.path.abspath("hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        yield
        server.shutdown()


def test_prepare_takes_the_checked_revision_and_never_loses_a_folder(hub, spawn, cli):
    os.environ |= UNCOLLECTED

    def prepare(*flags):
        process = spawn("prepare", "--dataset-dir", *flags)
        return process.communicate()[0], process.returncode

    said, status = prepare("fetched")
    assert status == 0 and f"3 tasks, at revision {CHECKED_REVISION}" in said, said
    assert "7 pairs" in cli("tasks", "--dataset-dir", "fetched").out

    Path("fetched/mine").touch()
    said, status = prepare("fetched", "--force", "--revision", "missing")
    assert status == 1 and "Cannot download" in said and Path("fetched/mine").exists()
    (own := Path("fetched/subsets/own.json")).touch()
    said, status = prepare("fetched", "--force", "--revision", "main")
    assert status == 1 and "Move it away" in " ".join(said.split()) and own.exists()
    own.unlink()
    said, status = prepare("fetched", "--force", "--revision", "main")
    assert status == 0 and f"at revision {NEWEST}" in said and not Path("fetched/mine").exists()
    kept = cli("prepare", "--dataset-dir", "fetched")
    assert kept.status == 0 and f"at revision {NEWEST}" in kept.out
    assert f"checked with revision {CHECKED_REVISION}" in kept.out

    Path("thesis").mkdir()
    Path("thesis/draft.tex").touch()
    assert cli("prepare", "--dataset-dir", "thesis", "--force").status == 1
    assert Path("thesis/draft.tex").exists()
