from pathlib import Path

from cooperbench.records.rundir import RunDir


def test_demo_shows_the_deficit_and_says_that_it_is_scripted(demo, tmp_path):
    assert "scripted" in demo.out
    assert "100.0% (3 of 3)" in demo.out and "66.7% (2 of 3)" in demo.out
    assert "Coordination deficit: 33.3 points" in demo.out
    assert "95% interval: -100.0 to 100.0, over the pairs of one task" in demo.out

    teams = {
        e.features: e for e in RunDir(tmp_path / "logs/demo").episodes() if e.setting == "coop"
    }
    (won_back,) = Path("logs/demo/integrator").glob("*/*/*/stages/integrate")
    assert won_back.parents[1].name == "f1_f2"
    assert "an integrator resolves the merge.\n  pass" in demo.out
    assert teams[1, 2].evaluation().failure.criterion == "merge"
    assert teams[1, 3].evaluation().merge.status == "clean" and teams[1, 3].conversation()
    resolver = teams[2, 3].trajectory("agent2").messages
    assert any("CONFLICT" in (message.get("content") or "") for message in resolver)
    assert teams[2, 3].evaluation().merge.history and teams[2, 3].evaluation().both_passed
