"""A scripted model that can take any seat of any design, on the sample."""

import itertools
import json

from cooperbench.dataset.catalog import SAMPLE, Dataset
from tests.support.modelserver import SUBMIT, Say, bash, step_of

TASK = Dataset(SAMPLE).task("shop_task", 1)
# Features 1 and 2 conflict when they are merged, and work when one is made after the other.
EDITS = {
    1: "sed -i -e 's/^def total(items/&, discount=0/' -e 's|^    return amount|& - amount * discount // 100|' shop/cart.py",
    2: "sed -i -e 's/^def total(items/&, shipping=0/' -e 's/^    return amount.*/& + (shipping if items else 0)/' shop/cart.py",
    3: """sed -i '/^    return sum/i\\    if any(quantity < 0 for _, _, quantity in items):\\n        raise ValueError("negative quantity")' shop/cart.py""",
}
# Starts one conversation on its own model and one on another, and runs what each replies.
PROGRAM = r"""python3 - <<'END'
import json, os, subprocess, urllib.request
task = open(os.environ["COOPERBENCH_PROMPT_FILE"]).read()
for number, model in ((1, os.environ["COOPERBENCH_MODEL"]), (2, "gpt-4o-mini")):
    messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": f"Build only {number}."}]
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    while True:
        body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        reply = json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]
        (call,) = reply["tool_calls"]
        command = json.loads(call["function"]["arguments"])["command"]
        if "SUBMIT" in command:
            break
        subprocess.run(command, shell=True)
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "done"}]
END"""
ARMS = {
    "planned": {"design": "planned"},
    "sequential": {"design": "sequential"},
    "integrator": {"design": "integrator"},
    "best-of": {"design": "best-of", "design_option": {"n": 2, "design": "sequential"}},
    "supervised": {"design": "supervised", "design_option": {"every": 2}},
    "shared-tree": {"design": "shared-tree"},
    "program": {
        "design": "program",
        "design_option": {"models": ["gpt-4o-mini"]},
        "agent": "command",
        "agent_config": {"agent": {"command": PROGRAM}},
    },
}


class Workers:
    """Each edit adds a line to a file of its own, which shows a step that was lost or taken twice."""

    def __init__(self):
        self.numbers = itertools.count()

    def __call__(self, request):
        if not request.get("tools"):
            return Say({"role": "assistant", "content": "agent2: Keep it small.\nBest: 2"})
        script, step = self.script(request["messages"][1]["content"]), step_of(request)
        reply = bash([*script, SUBMIT][min(step, len(script))], step)
        reply.message["tool_calls"][0]["id"] += f"_{next(self.numbers)}"
        return reply

    def script(self, task):
        if "This is the planning stage" in task:
            other = "agent2" if "You are agent1" in task else "agent1"
            return ["touch planned.txt", f"send_message {other} 'I take my feature.'"]
        if "Resolve the conflict markers" in task:
            keep_first = "sed -i -e '/^<<<<<<</,/^=======/d' -e '/^>>>>>>>/d' shop/cart.py"
            return ["grep -c '<<<<<<< agent2' shop/cart.py", keep_first, EDITS[2]]
        own = [
            number
            for number, feature in TASK.features.items()
            if feature.description.strip() in task or f"Build only {number}." in task
        ]
        steps = [f"{EDITS[number]}; echo edited >>{number}.log" for number in own]
        return ["ls", *steps, f"echo 'I built {json.dumps(own)}.' >/workspace/note.md"]


class QuickWorkers(Workers):
    """Each seat does all its work in one step."""

    def script(self, task):
        return ["; ".join(super().script(task))]
