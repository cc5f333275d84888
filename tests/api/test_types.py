"""A type checker and a notebook see every keyword of every public call."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import cooperbench
from cooperbench import api, training

ROOT = Path(__file__).parents[2]
# Each call with its required arguments, and one of its options with a right value.
CALLS = {
    "api.select(": "repo=['a', 'b']",
    "api.load('r', ": "log_dir=Path('logs')",
    "api.run(": "concurrency=4",
    "api.run(arms={'solo': {'setting': 'solo'}}, grid={'model': ['a']}, ": "price=(2.5, 10)",
    "api.forecast(": "repeats=2",
    "api.evaluate('r', ": "features=[1, 2]",
    "api.check('r', ": "exact=True",
    "api.grade(pair, '', ": "rule='strict'",
    "api.grade_many([], ": "test_timeout=60",
    "api.validate(": "dataset_dir='dataset'",
    "api.report('r', ": "arm={'a': ['r']}",
    "api.compare('a', 'b', ": "endpoint='cost'",
    "api.diagnose('r', ": "retest=True",
    "api.export('r', ": "format='csv'",
    "api.fork('e', step=1, name='n', ": "edit={1: 'text'}",
    "api.shell('e', ": "step=3",
    "api.swap('r', name='n', ": "backend='local'",
    "api.new_subset('s', ": "pairs=10",
    "training.rollouts([], ": "repeats=8",
    "training.AsyncEnv(": "step_limit=5",
    "training.parallel_env(": "form='chat'",
    "training.split([], ": "seed=1",
    "cooperbench.run('r', ": "max_cost=5",
    "cooperbench.evaluate('r', ": "rule='paper'",
    "cooperbench.discover_tasks(": "task_filter=1",
    "cooperbench.discover_runs('r', ": "task_filter=1",
    "cooperbench.test_merged('r', 1, 1, 2, ": "rule='paper'",
    "cooperbench.test_solo('r', 1, 1, 2, ": "exact=True",
    "cooperbench.evaluate_merge('r', 1, 1, 2, '', '', ": "timeout=5",
}


def functions_of(module):
    found = {name: getattr(module, name) for name in module.__all__}
    return {name for name, each in found.items() if inspect.isfunction(each)}


def test_mypy_rejects_a_misspelt_and_a_mistyped_keyword_in_every_call(tmp_path):
    calls = dict(CALLS)
    for call, option in CALLS.items():
        module, name = call.partition("(")[0].split(".")
        if f"a{name}" in globals()[module].__all__:
            calls[call.replace(".", ".a", 1)] = option
    called = {call.partition("(")[0] for call in calls}
    for module in (api, training, cooperbench):
        prefix = module.__name__.rpartition(".")[2]
        assert {f"{prefix}.{name}" for name in functions_of(module)} <= called

    lines = ["from pathlib import Path", "import cooperbench"]
    lines += ["from cooperbench import api, training", "pair: api.Pair"]
    wrong = set()
    for call, option in calls.items():
        name = option.partition("=")[0]
        for text in (option, f"x{option}", f"{name}=1j"):
            lines.append(f"print({call}{text}))")
            if text != option:
                wrong.add(len(lines))
    (script := tmp_path / "calls.py").write_text("\n".join(lines))
    mypy = [sys.executable, "-m", "mypy", "--strict", script]
    output = subprocess.run(mypy, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r"calls.py:(\d+): error: .*\[(?:call-arg|arg-type)\]", output)
    assert set(map(int, errors)) == wrong, output


def test_a_notebook_sees_the_keywords():
    assert {"model", "arms", "quiet"} <= inspect.signature(api.run).parameters.keys()
    assert "against" in inspect.signature(api.report).parameters


def test_the_keywords_are_those_of_the_specs():
    subprocess.run([sys.executable, ROOT / "scripts/keywords", "--check"], check=True)
