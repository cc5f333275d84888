"""The repository that the benchmark's own first example names: a package inside a monorepo."""

import shlex
from pathlib import Path

from cooperbench.dataset.catalog import Dataset
from cooperbench.records.rundir import RunDir

TASK = ("-r", "llama_index_task", "-t", 17070)


def test_the_oracle_passes_solo(cli, on_host):
    assert "(3 of 3)" in cli("run", *TASK, "-a", "oracle", "--setting", "solo", *on_host).out


def test_a_scripted_team_is_played_and_graded(cli, official, on_host, server):
    combined = Dataset(official).task("llama_index_task", 17070).combined_patch.decode()
    tests = "python -m pytest -q llama-index-core/tests/evaluation/test_metrics.py"
    build = f"printf %s {shlex.quote(combined)} | git apply --ignore-whitespace"
    server.play(agent1=[build, "send_message agent2 'Both are built.'"], agent2=[build, tests])
    ran = cli("run", "-n", "x", *TASK, "--setting", "coop", *server.flags, *on_host)
    assert ran.status == 0 and " passed" in str(server.seen_by("agent2"))
    verdicts = [episode.evaluation() for episode in RunDir(Path("logs/x")).episodes()]
    assert [(each.both_passed, each.merge.status) for each in verdicts] == [(True, "identical")] * 3
