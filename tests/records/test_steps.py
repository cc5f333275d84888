import pytest

from cooperbench.core.errors import InputError
from cooperbench.records.journal import JOURNAL_FILE
from cooperbench.records.rundir import RunDir
from cooperbench.records.steps import EpisodeSteps
from tests.support.journals import add_step


@pytest.fixture
def episode(tmp_path):
    episode = RunDir(tmp_path).episode("coop", "shop_task", 1, (1, 2))
    add_step(episode, "agent1", {"a.py": ("one\n", "two\n")})
    add_step(episode, "agent2", {"b.py": (None, "theirs\n")})
    add_step(episode, "agent1")
    add_step(episode, "agent1", {"a.py": ("two\n", "three\n")})
    add_step(episode, "agent2", {"b.py": ("theirs\n", None)})
    return episode


def test_each_step_has_its_diff_and_its_cost(episode):
    steps = EpisodeSteps.read(episode).steps("agent1")
    assert [(step.number, step.paths, step.cost) for step in steps] == [
        (1, ["a.py"], 0.01),
        (2, [], 0.01),
        (3, ["a.py"], 0.01),
    ]
    assert steps[2].diff.endswith(b"-two\n+three\n")


def test_any_seats_patch_as_of_any_step(episode):
    whole = EpisodeSteps.read(episode)
    assert whole.patch("agent1").endswith(b"-one\n+three\n") and whole.patch("agent2") == b""
    assert whole.after("agent1", 2).patch("agent1").endswith(b"-one\n+two\n")
    assert whole.after("agent1", 2).patch("agent2").endswith(b"+theirs\n")
    assert whole.after("agent1", 0).patch("agent1") == b""
    assert whole.base_file("a.py") == b"one\n" and whole.base_file("b.py") is None
    with pytest.raises(InputError, match=r"agent1 has no step 4\. Choose from 0 to 3"):
        whole.after("agent1", 4)


def test_a_journal_that_is_cut_short_is_read_as_far_as_it_goes(episode):
    file = episode.path / JOURNAL_FILE
    file.write_bytes(file.read_bytes()[:-20])
    assert EpisodeSteps.read(episode).patch("agent2").endswith(b"+theirs\n")
    file.unlink()
    assert EpisodeSteps.read(episode) is None
