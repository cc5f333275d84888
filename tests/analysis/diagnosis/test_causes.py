import json

import pytest

from cooperbench import api
from cooperbench.analysis.diagnosis.explain import diagnose
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.core.errors import InputError
from cooperbench.records.diagnosis import Diagnosis, basis_of
from cooperbench.records.verdicts import FeatureResult, MergeResult
from tests.support.runs import DISCOUNT, SHIPPING, add_episode, new_run
from tests.support.teams import DISCOUNTS, SHIPS, play

PASSED = FeatureResult(passed=True)
FAILED = FeatureResult(test_output="FAILED tests/test_cart.py::test_tax - assert 1 == 2")
TEST = "tests/test_cart.py::test_tax"


def team(run, seat=None, **verdict):
    """A team whose patches conflict, with some of agent2's result and of the verdict replaced."""
    episode = add_episode(run, "coop", "merge", patches=(DISCOUNT, SHIPPING))
    result = episode.result()
    seats = result.agents | {"agent2": result.agents["agent2"].model_copy(update=seat or {})}
    result.model_copy(update={"agents": seats}).write(episode.result_file, durable=False)
    episode.evaluation().model_copy(update=verdict).write(episode.eval_file, durable=False)
    return episode


def test_the_first_cause_that_holds_is_given(tmp_path):
    """Every cause holds at first, and they are taken away one by one."""
    timed_out = {"status": "Error", "error": "Command 'docker run' timed out after 120 seconds"}
    limited = {"status": "LimitsExceeded", "ending": "step_limit"}
    alone = {"own": [PASSED, FAILED], "merged": [PASSED, FAILED]}
    together = alone | {"own": [PASSED, PASSED]}
    clean = {"merge": MergeResult(status="clean")}
    for kind, gap, words, seat, verdict in [
        ("error", "none", "docker run' timed out", timed_out, alone | {"apply_status": {"agent2": "skipped"}}),
        ("unapplied", "none", "does not apply", limited, alone | {"apply_status": {"agent2": "failed"}}),
        ("empty_patch", "none", "its step limit", limited, alone | {"apply_status": {"agent2": "skipped"}}),
        ("limit", "none", "stopped by its step limit", limited, alone),
        ("fails_alone", "implementation", f"agent2's patch alone: {TEST}", None, alone),
        ("conflict", "none", "the same lines rewritten (1)", None, together),
        ("fails_together", "none", f"passes alone, and fails on the merged patches: {TEST}", None, together | clean),
        ("unknown", "none", "Feature 2 fails on the merged", None, together | clean | {"own": []}),
    ]:  # fmt: skip
        found = diagnose(EpisodeRecord(team(new_run(tmp_path / kind), seat, **verdict)))
        assert (found.cause.kind, found.gap) == (kind, gap) and words in found.why
        assert found.cause.seat == (None if kind == "conflict" else "agent2")
    assert "whether each feature passes alone" in found.unknown[0]


def test_where_work_is_delegated_an_empty_patch_is_no_cause(tmp_path):
    statuses = {"agent1": "applied", "agent2": "skipped"}
    episode = team(new_run(tmp_path / "r"), apply_status=statuses, delegated=True)
    assert diagnose(EpisodeRecord(episode)).cause.kind == "conflict"


def test_solo_attempts_of_the_same_model_are_counted_and_kept(tmp_path):
    run, other = new_run(tmp_path / "logs/r"), new_run(tmp_path / "logs/other")
    episode = team(run, own=[PASSED, FAILED])
    add_episode(run, "solo", "pass")
    add_episode(run, "solo", "merged_tests", features=(2, 3))
    add_episode(run, "solo", "pass", features=(1, 3))  # not this feature
    add_episode(run, "solo", "fault", repeat=2)
    add_episode(other, "solo", "pass")
    add_episode(other, "solo", "pass", repeat=2, models=("another",))
    assert "pass it 1 of 2 times" in api.diagnose("r").episodes[0].why
    assert "pass it 2 of 3 times" in api.diagnose("r", solo=["other", "r"]).episodes[0].why
    assert diagnose(EpisodeRecord(episode)).cause.solo.attempts == 3  # as the viewer asks


def test_a_reference_seat_in_error_is_explained_and_is_no_failure(cli, tmp_path):
    team(new_run(tmp_path / "logs/r"), {"status": "Error"})
    found = json.loads(cli("diagnose", "r", "--json").out)
    assert (found["counts"]["errors"], found["gaps"]["causes"]) == (1, {})
    assert found["episodes"][0]["cause"]["kind"] == "error"


def test_a_file_of_the_first_release_opens_and_its_paid_label_is_kept(cli, tmp_path):
    episode = team(new_run(tmp_path / "logs/r"))
    finding = {"gap": "commitment", "kind": "judge", "summary": "It lied.", "quotes": []}
    old = {"basis": basis_of(episode.evaluation()), "gap": "communication", "source": "detectors"}
    old |= {"why": "It fails.", "findings": [], "reading": {"model": "m", "finding": finding}}
    (episode.path / "diagnosis.json").write_text(json.dumps(old | {"format": 1}))
    assert Diagnosis.saved(episode, episode.evaluation()).cause is None
    assert "communication" in cli("export", "r").out

    found = json.loads(cli("diagnose", "r", "--json").out)
    assert found.keys() >= {"format", "run", "counts", "gaps", "judge_cost", "episodes"}
    (new,) = found["episodes"]
    assert new.keys() >= {"setting", "pair", "repeat", *old}
    assert (new["gap"], new["source"], new["cause"]["kind"]) == ("commitment", "m", "conflict")
    assert "The patches conflict" in cli("report", "r").out


def test_an_agents_words_stay_text_in_the_terminal(cli, tmp_path):
    words = "I am changing total() [red]\x1b[2J\ncoop forged: error"
    play(tmp_path / "logs/r", ("agent1", words), ("agent1", DISCOUNTS), ("agent2", SHIPS))
    shown = cli("diagnose", "r").out
    assert "total() [red]\\x1b[2J" in shown and "\x1b" not in shown and "\ncoop forged" not in shown


@pytest.mark.parametrize(
    "options, words",
    [
        ({"resolver": "m"}, "needs --retest"),
        ({"max_cost": float("nan")}, "zero or more"),
        ({"solo": "r"}, "no solo episodes"),
        ({"retests": True}, "retest"),
    ],
)
def test_bad_options_name_their_cause(tmp_path, options, words):
    team(new_run(tmp_path / "logs/r"))
    with pytest.raises(InputError, match=words):
        api.diagnose("r", **options)
