"""The examples in README.md and docs/ work.

A page's blocks run in order, in one empty folder. There `./dataset` holds the sample's Python task,
and the scripted server answers for every OpenAI model.

- A `python` block is run. A page's blocks share their variables, and may `await`.
- A block whose first line is a comment such as `# agent.yaml` is saved as that file. So is one
  that defines the class in a `file.py:Class` of its page.
- Each `cooperbench …` line of a shell block must parse. It is then run, with the sample in place of
  its tasks and the scripted server in place of its model, unless `_needs` finds that it cannot be.
  A command is repeated at most twice, and a study once.
- `<!-- not run: why -->` before a block leaves it at compiling or parsing.
"""

import ast
import inspect
import os
import pkgutil
import re
import shutil
import sys
import types
from pathlib import Path

import pytest

from cooperbench import api
from cooperbench.api.calling import wait_for
from cooperbench.cli.parser import build_parser
from cooperbench.dataset.catalog import SAMPLE, write_subset
from cooperbench.sandbox.environments.environment import Recipe
from tests.release.surface import commands
from tests.support.examples import blocks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OFFLINE = {
    *("demo", "tasks", "run", "eval", "grade", "validate", "completion", "subset"),
    *("report", "compare", "diagnose", "export", "view", "swap", "env build", "env list"),
}
FLAGS = commands()
OUTPUTS = {"log_dir", "output", "export", "write_subset", "figures"}


@pytest.fixture
def reader(server, tmp_path, monkeypatch):
    """The reader's folder, and the module in which their Python runs."""
    shutil.copytree(SAMPLE / "shop_task", "dataset/shop_task")
    for name in ("flash", "lite"):
        write_subset(Path(f"dataset/subsets/{name}.json"), api.select(features=[1, 3]))
    monkeypatch.setattr(Recipe, "source_for", lambda *_: "host")
    os.environ |= {"OPENAI_API_KEY": "sk-dummy-key", "OPENAI_BASE_URL": server.url}
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "reader", module := types.ModuleType("reader"))
    return module


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, reader, server, one_attempt):
    found = blocks(text := page.read_text())
    if "workload: 4" in text:
        shutil.copytree("dataset/shop_task/task1/feature3", "dataset/shop_task/task1/feature4")
    for block in found:
        if block.file:
            Path(block.file).write_text(re.sub(r"(?m)^repeats: \d+", "repeats: 1", block.code))
        for file, name in re.findall(r"([\w-]+\.py):(\w+)", text):
            if re.search(rf"^class {name}\b", block.code, re.M):
                Path(file).write_text(block.code)
    for block in found:
        if block.kind == "python":
            source = "\n" * (block.line - 1) + block.code
            code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if block.runs and inspect.iscoroutine(result := eval(code, vars(reader))):
                wait_for(result)
        for words in block.commands():
            place = f"{page.name}:{block.line}: cooperbench {' '.join(words)}"
            try:
                args = build_parser().parse_args(words)
            except SystemExit as ended:
                assert not ended.code, place
                continue
            need = _needs(words, args) if block.runs else "what its page says"
            print(f"PARSED {place} (it needs {need})" if need else f"RUN {place}")
            assert need or _run(words, args, server) == 0, place


def _options(args):
    return {name: value for name, value in vars(args).items() if not name.startswith("_")}


def _needs(words, args):
    """What a command needs that is not here, if anything."""
    given = _options(args)
    if not {words[0], " ".join(words[:2])} & OFFLINE:
        return "the network, or more of the machine"
    if words[0] == "view" and not given.get("export"):
        return "a person"
    if given.get("backend") not in (None, "local") or given.get("executor") == "ray":
        return "an engine or a cluster"
    if any(given.get(name) for name in ("redis", "seat", "judge")):
        return "other servers"
    agent = given.get("agent", "builtin")
    if agent not in ("builtin", "mini_swe_agent_v2", "oracle", "noop") and not _is_here(agent):
        return f"the agent {agent}"
    for protocol in given.get("protocol", ()):
        if ":" in protocol and not _is_here(protocol):
            return f"the protocol {protocol}"
    inputs = [each for name, each in given.items() if name not in OUTPUTS]
    inputs += given.get("patches", [])
    return next((each for each in inputs if isinstance(each, Path) and not each.exists()), None)


def _is_here(plugin):
    return Path(plugin.partition(":")[0]).with_suffix(".py").exists()


def _feature_count(given):
    features = given.get("features") or ()
    return len(features.split(",") if isinstance(features, str) else features)


def _run(words, args, server):
    given = _options(args)
    subset, size = given.get("subset"), int(given.get("agents") or 0) or _feature_count(given)
    stand_ins = {
        "subset": subset if subset and Path(subset).is_file() else None,
        "repo": "shop_task",
        "task": 1,
        "features": [1, 2, 3] if size > 2 else [1, 3],
        "agents": given.get("agents") and min(size, 3),
        "pairs": 1,
        "repeats": given.get("repeats") and min(int(given["repeats"]), 2),
        "model": "gpt-4o",
        "resolver": given.get("resolver") and "gpt-4o",
        "base_url": server.url,
    }
    flags = FLAGS.get(" ".join(words[:2])) or FLAGS[words[0]]
    if not given.get("study") and given.get("format") != "bundle":  # those are taken whole
        given |= {k: v for k, v in stand_ins.items() if f"--{k.replace('_', '-')}" in flags}
    read = [*given.get("runs", []), *map(given.get, ("run", "a", "b"))]
    for name in filter(None, [*read, args.name if words[0] == "eval" else None]):
        folder = Path(name) if "/" in name else given.get("log_dir", Path("logs")) / name
        if not folder.exists():  # a run that the reader is taken to have
            where = {"name": folder.name, "log_dir": folder.parent}
            api.run(features=[1, 3], setting="both", model="gpt-4o", quiet=True, **where)
    return pkgutil.resolve_name(args._handler)(**given)


def test_every_way_of_writing_a_command_is_found():
    page = """\
```sh
KEY=x cooperbench run -m a \\
    -n 'b c'   # cooperbench not this
pip install cooperbench
source <(cooperbench completion bash) && .venv/bin/coop tasks | head
```

<!-- not run: it needs a cluster -->
```python
# mine.py
```
"""
    shell, python = blocks(page)
    expected = [["run", "-m", "a", "-n", "b c"], ["completion", "bash"], ["tasks"]]
    assert list(shell.commands()) == expected and shell.runs
    assert (python.runs, python.file, python.line) == (False, "mine.py", 10)
