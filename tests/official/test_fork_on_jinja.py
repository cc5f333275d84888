"""One message, put in before the edit that collides, turns a real task's fail into a pass."""

import json
from pathlib import Path

from cooperbench.dataset.catalog import Dataset
from cooperbench.records.rundir import RunDir
from tests.support.modelserver import seat_of, step_of
from tests.support.programs import apply

WARNING = "I am adding an argument to FileSystemLoader.__init__. Leave its signature alone."
OWN_ARGUMENT = (
    "sed -i 's/followlinks: bool = False,/& normalize: bool = True,/' src/jinja2/loaders.py"
)


def test_a_message_before_the_edit_saves_the_team(cli, server, official, on_host):
    features = Dataset(official).task("pallets_jinja_task", 1621).features

    def edit(request):
        gold = apply(features[2].gold_patch)
        return gold if WARNING in json.dumps(request) else f"{gold}; {OWN_ARGUMENT}"

    look = ["git log -1", "grep -n 'def get_source' src/jinja2/loaders.py"]
    server.play(agent1=[*look, apply(features[1].gold_patch)], agent2=[*look, edit])
    pair = "-r", "pallets_jinja_task", "-t", 1621, "-f", "1,2"
    assert cli("run", "-n", "r", *on_host, *pair, *server.flags).status == 0
    (source,) = RunDir(Path("logs/r")).episodes()
    assert source.evaluation().failure.criterion == "merge"

    verdicts = {}
    for name, change in {"same": [], "told": ["--insert", f"agent1:agent2={WARNING}"]}.items():
        server.requests.clear()
        place = source.path, "--seat", "agent2", "--step", 2, *server.flags[2:]
        ran = cli("fork", *place, "-n", name, "--repeats", 2, *change)
        assert ran.status == 0, ran.err
        forks = RunDir(Path("logs", name)).episodes()
        verdicts[name] = [fork.evaluation() for fork in forks]
        calls = [e for fork in forks for e in fork.events() if e.kind == "model_call"]
        assert sum(not call.kept for call in calls) == len(server.requests)
        assert len(calls) == 2 * source.result().total_steps
        assert min(step_of(each) for each in server.requests if seat_of(each) == "agent2") == 2
    assert [each.failure for each in verdicts["same"]] == [source.evaluation().failure] * 2
    assert [each.both_passed for each in verdicts["told"]] == [True, True]

    ran = cli("compare", "same", "told", "--format", "json")
    (contrast,) = json.loads(ran.out)["contrasts"]
    assert contrast["paired"]["difference"] == 1 and contrast["paired"]["over_repeats"]
