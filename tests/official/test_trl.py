"""TRL trains on `export --format sft`. COOPERBENCH_TRL_PYTHON names a Python that has it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from cooperbench import api
from tests.support.modelserver import SUBMIT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def python():
    if not (found := os.environ.get("COOPERBENCH_TRL_PYTHON")):
        pytest.skip("COOPERBENCH_TRL_PYTHON is not set")
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_CACHE": os.getcwd()}
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
    return found


def test_the_loss_falls_and_covers_only_the_seats_own_tokens(python, play):
    commands = {
        "agent1": ["ls shop", "send_message --wait agent2 'I take apples'", SUBMIT],
        "agent2": ["send_message --wait agent1 'I take pears'", "cat README.md", SUBMIT],
    }
    play("--no-auto-eval", **commands)
    api.export("r", format="sft", keep="all", output="sft.jsonl")
    script = Path(__file__).with_name("trl_script.py")
    subprocess.run([python, script, MODEL, "sft.jsonl"], check=True)

    found = json.loads(Path("found.json").read_text())
    print(found["losses"])
    assert len(found["losses"]) == 3 and found["losses"][-1] < found["losses"][0]
    for own, seen, learnt in zip(commands.values(), found["seen"], found["learnt"], strict=True):
        calls = [json.dumps({"name": "bash", "arguments": {"command": each}}) for each in own]
        assert learnt == "".join(f"<tool_call>\n{each}\n</tool_call><|im_end|>\n" for each in calls)
        assert "I take apples" in seen and "I take pears" in seen and "<tools>\n{" in seen


def test_datasets_loads_the_references_logs_unchanged(python, published):
    runs = sorted((published / "regrade").iterdir())
    rows = api.export(*runs, format="sft", keep="all", output="sft.jsonl").rows
    load = """if True:
        import datasets, json
        rows = datasets.load_dataset("json", data_files="sft.jsonl", split="train")
        json.dump([row["messages"] for row in rows], open("loaded.json", "w"))"""
    subprocess.run([python, "-c", load], check=True)
    assert json.loads(Path("loaded.json").read_text()) == [row["messages"] for row in rows]
    assert len(rows) == 42  # not every published run has its trajectories
