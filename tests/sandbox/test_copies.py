"""`--env host` shows no other copy of the task's own code."""

import dataclasses
import os
import subprocess
import sys
import zipfile

import pytest

from cooperbench.records.config import Resources
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox import hostimage
from cooperbench.sandbox.environments.environment import Recipe
from tests.support import need
from tests.support.tasks import make_task, write_files

MODULES = ("__init__", "lexing", "parsing", "nodes", "filters")
ANSWER = "the later release"


def package(folder, text=ANSWER, suffix=".py"):
    return {f"{folder}/{name}{suffix}": text for name in MODULES}


@pytest.fixture
def machine(tmp_path_factory, monkeypatch):
    """A folder that is shown as part of the toolchain, since a test cannot write to /usr."""
    folder, find = tmp_path_factory.mktemp("machine"), hostimage.find_toolchain

    def find_with_folder(*args, **options):
        tools = find(*args, **options)
        return dataclasses.replace(tools, paths=[*tools.paths, str(folder)])

    monkeypatch.setattr(hostimage, "find_toolchain", find_with_folder)
    return folder


async def printed(task, command):
    async with Runtime(backend="local", recipe=Recipe("host")).environments(print) as environments:
        environment = await environments.get(task)
        async with environment.sandbox(Resources()) as sandbox:
            return (await sandbox.run(command)).text


def task_of(tmp_path, files, base):
    features = [({"a": "a"}, {"tests/a": "a"}), ({"b": "b"}, {"tests/b": "b"})]
    return make_task(tmp_path, f"{tmp_path.name[-12:]}_task", files, features, "true", base=base)


async def test_copies_of_every_kind_are_hidden_and_nothing_else(machine, tmp_path):
    own = package("src/quill", "") | package("codec", "", ".go")
    own |= {
        "pyproject.toml": '[project]\nname = "Py_Quill"\n',
        "go.mod": "module example.org/them/inkwell/v5\n",
        "web/package.json": '{\n  "name": "@them/quill-form"\n}\n',
        "core/Cargo.toml": '[package]\nname = "quill-core"\n',
    }
    copies = package("sdk/lib/third_party/quill") | package("app/_vendored_templates")
    copies |= package("gocode/src/example.org/fork/encoding", suffix=".go")
    copies |= dict.fromkeys(
        [
            "sdk/lib/third_party/quill/extra/deep.py",
            "app/py_quill.py",
            "app/venv/lib/python3.13/site-packages/anything.py",
            "go/pkg/mod/example.org/them/inkwell/v5@v5.2.0/mux.go",
            "node_modules/tool/node_modules/@them/quill-form/dist/index.cjs",
            "cargo/registry/src/index/quill-core-0.9.0/src/lib.rs",
            "cargo/registry/cache/index/quill-core-0.9.0.crate",
            "downloads/py_quill-9.0.tar.gz",
            "npm/_cacache/content-v2/0a/1b",
            "src/checkout/.git/objects/pack/all.pack",
            "share/doc/python3-quill/changelog",
        ],
        ANSWER,
    )
    others = ["app/main.py", "app/other/nodes.py", "node_modules/tool/index.js", "quill/lib.so"]
    write_files(machine, copies | dict.fromkeys(others, "kept"))
    for name, files in {
        "tool.pyz": package("_vendor/quill"),
        "other.zip": {"a.py": "kept"},
    }.items():
        with zipfile.ZipFile(machine / name, "w") as archive:
            for member, text in files.items():
                archive.writestr(member, text)
    task = task_of(tmp_path, own, "python:3-slim")
    search = f"cd {machine}; grep -rl -e '{ANSWER}' -e kept *"
    assert sorted((await printed(task, search)).split()) == sorted([*others, "other.zip"])

    # Another process uses the same environment, after something was installed on the machine.
    write_files(machine, package("app/other/late/quill"))
    program = (
        "import asyncio, sys; from pathlib import Path; from tests.sandbox.test_copies import printed\n"
        "from cooperbench.dataset.catalog import Dataset\n"
        "task = Dataset(Path(sys.argv[1])).task(sys.argv[2], 1)\n"
        "print(asyncio.run(printed(task, sys.argv[3])))"
    )
    command = [sys.executable, "-c", program, tmp_path, task.repo, search]
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    later = subprocess.check_output(command, text=True, cwd=root)
    assert sorted(later.split()) == sorted([*others, "other.zip"])


@pytest.mark.parametrize(
    ("base", "files", "command"),
    [
        (
            "python:3-slim",
            {"setup.cfg": "name = json\n", "json/decoder.py": ""},
            "python -c 'import json.decoder'",
        ),
        ("node:22", {"package.json": '{\n"name": "semver"}\n'}, "npm --version"),
        ("golang:1", {"go.mod": "module example.org/fmt\n"}, "go doc fmt.Println"),
    ],
    ids=["python", "node", "go"],
)
async def test_a_toolchain_keeps_the_copy_that_it_runs_on(tmp_path, base, files, command):
    need(command.split()[0].replace("python", "python3"))
    said = await printed(task_of(tmp_path, files, base), f"cd /; {command} && echo works")
    assert said.endswith("works\n"), said
