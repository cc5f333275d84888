"""`--setting independent`: each feature is built once."""

import json

import pytest

from cooperbench import api
from tests.conftest import ON_SAMPLE
from tests.support.gold import applying
from tests.support.modelserver import CALL_COST, Refuse


@pytest.fixture
def builder(server, shop):
    def build(request):
        task = request["messages"][1]["content"]
        (feature,) = [f for f in shop.features.values() if f.description.strip() in task]
        return Refuse(418) if feature.id in build.broken else applying(feature.gold_patch)

    build.broken = ()
    server.play(solo=[build])
    return build


def test_each_feature_is_paid_for_once(cli, server, builder):
    flags = ("run", "-n", "r", *ON_SAMPLE, *server.flags, "--setting", "independent")
    planned = cli(*flags, "--dry-run").out
    assert "3 episodes" in planned and "3 builds" in planned and "$9.00" in planned

    assert cli(*flags, "-f", "1,3").status == 0
    assert len(server.requests) == 4
    assert cli(*flags).status == 0
    assert len(server.requests) == 6 and "agent2" not in json.dumps(server.requests)

    run = api.load("r")
    outcomes = {each.features: each.outcome for each in run.episodes}
    assert outcomes == {(1, 2): "fail", (1, 3): "pass", (2, 3): "pass"}
    assert run.cost == pytest.approx(6 * CALL_COST)
    assert [each.cost for each in run.episodes] == pytest.approx([2 * CALL_COST] * 3)
    assert api.report("r").arms[0].effort.total_cost == pytest.approx(run.cost)
    assert run.episodes[0].messages()["agent2"]
    assert "cannot go on" in cli(*flags, "--step-limit", 9).err


def test_a_build_that_faults_makes_errors_of_its_pairs_until_it_is_resumed(cli, server, builder):
    flags = ("run", "-n", "r", *ON_SAMPLE, *server.flags, "--setting", "independent")
    builder.broken = (2,)
    cli(*flags, "--retries", 0)
    first, both, last = api.load("r").episodes
    assert (first.outcome, both.outcome, last.outcome) == ("error", "pass", "error")
    assert "Feature 2 was not built" in first.why

    builder.broken, before = (), len(server.requests)
    assert cli(*flags).status == 0 and len(server.requests) == before + 2
    assert [each.outcome for each in api.load("r").episodes] == ["fail", "pass", "pass"]


def test_the_cost_cap_counts_builds_across_resumes(cli, server, builder):
    flags = ("run", "-n", "r", *ON_SAMPLE, *server.flags, "--setting", "independent")
    assert cli(*flags, "-f", "1,3").status == 0
    assert cli(*flags, "--max-cost", 3 * CALL_COST).status == 1
    assert len(server.requests) == 4
