"""Seeded studies of several models, with names as long as real ones."""

import itertools
import random

from tests.support.runs import add_episode, new_run

MODELS = (
    "hosted_vllm/Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8",
    "hosted_vllm/Qwen/Qwen3-Coder-30B-A3B-Instruct-FP8",
    "anthropic/claude-sonnet-4-5-20250929",
    "gpt-5",
)


def model_study(logs, models=MODELS, tasks=8, repeats=1):
    """A run of solo and coop for each model. Each model is stronger than the one before."""
    chance, runs = random.Random(1), []
    for number, model in enumerate(models):
        runs.append(run := new_run(logs / f"model-{'abcdefgh'[number]}", model=model))
        skill = 0.15 + 0.8 * number / max(1, len(models) - 1)
        places = itertools.product(range(tasks), [(1, 2), (1, 3), (2, 3)], range(1, repeats + 1))
        for task, features, repeat in places:
            place = {"repo": f"repo{task % 4}_task", "task": task, "features": features}
            place |= {"repeat": repeat, "models": (model,)}
            add_episode(run, "solo", "pass" if chance.random() < skill else "merged_tests", **place)
            outcome = chance.choices(["pass", "merge", "merged_tests", "fault"], [12, 6, 2, 1])[0]
            add_episode(run, "coop", outcome if chance.random() < skill else "own_tests", **place)
    return runs
