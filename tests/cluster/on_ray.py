"""Runs on a real cluster of two nodes. `test_cluster.py` starts these, in order, out of reach."""

import asyncio
import dataclasses
import json
import os
import random
import shutil
import urllib.request
from pathlib import Path

import pytest

from cooperbench.agents.models.protocol import Completion, RateLimited
from cooperbench.api import Design
from cooperbench.core.errors import FatalFault
from cooperbench.dataset.catalog import SAMPLE, Dataset, Selection
from cooperbench.grading.collector import Grading
from cooperbench.records.config import Experiment, Limits
from cooperbench.records.results import Usage
from cooperbench.records.rundir import RunDir, logged_cost
from cooperbench.records.spec.groups import ClusterOptions
from cooperbench.runner import evaluation, scheduler
from cooperbench.runner.plan import ArmPlan, Plan
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.environments.environment import Recipe, stored
from tests.support import own_cache
from tests.support.drill import LOG, CarefulTeam, calls_acted_on
from tests.support.modelserver import SUBMIT, bash
from tests.support.raycluster import RayCluster


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The driver's own folder, with a dataset that no node has."""
    folder = tmp_path_factory.mktemp("driver")
    shutil.copytree(SAMPLE / "shop_task", folder / "dataset/shop_task")
    return folder


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return {name: own_cache(tmp_path_factory.mktemp(name)) for name in ("left", "right")}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The driver's cache too starts with nothing but the list of the host's files."""
    return own_cache(tmp_path_factory.mktemp("shared") / "cache").parent


@pytest.fixture(scope="module")
def cluster(driver, caches):
    with RayCluster(driver) as running:
        for name, cache in caches.items():
            running.add(name, cache)
        yield running


@pytest.fixture
def site(cluster, driver):
    places = driver / "dataset", driver / "logs"
    on_ray = ClusterOptions(ray_address=cluster.address, episodes_per_cpu=1)
    return Runtime(*places, "local", Recipe("host"), 0, driver / "cache", on_ray)


def paid(*commands):
    """Models that play these commands at a dollar a call. A local class travels by value."""
    replies = [bash(command, n).message for n, command in enumerate([*commands, SUBMIT])]

    class Model:
        name = "paid"

        def __init__(self, *_):
            self._replies = iter(replies)

        async def complete(self, messages, tools):
            return Completion(next(self._replies), Usage(), 1.0)

    return Model


def plan_for(site, name, repeats, **options):
    pair = Dataset(site.dataset_dir).task("shop_task", 1).pair([1, 2])
    experiment = Experiment(setting="solo", model="paid", limits=Limits(cost=0))
    return Plan(
        RunDir(site.log_dir / name),
        [ArmPlan(experiment, [pair], repeats)],
        concurrency=2,
        **options,
    )


async def until(condition, running):
    while not condition():
        assert not running.done(), running.result()
        await asyncio.sleep(0.05)


def paying(plan, dollars):
    return sum(logged_cost(job.folder.events_file) == dollars for job in plan.jobs()) == 2


def test_verdicts_are_those_of_a_local_run(cli, cluster, driver, caches):
    flags = ["run", "-a", "oracle", "--setting", "both", "--dataset-dir", driver / "dataset"]
    flags += ["-f", "1,2", "--backend", "local", "--env", "host", "--log-dir", driver / "logs"]
    on_ray = ["--executor", "ray", "--ray-address", cluster.address, "--episodes-per-cpu", 1]
    for name, more in {"here": [], "there": on_ray}.items():
        ran = cli(*flags, "-n", name, *more)
        assert ran.status == 0, ran.err
    here, there = (RunDir(driver / "logs" / name).episodes() for name in ("here", "there"))
    assert sorted(each.evaluation().outcome for each in here) == ["fail", "pass"]
    for ours, theirs in zip(here, there, strict=True):
        assert ours.evaluation().outcome == theirs.evaluation().outcome
        assert ours.evaluation().submission == theirs.evaluation().submission
        assert sorted(os.listdir(ours.path)) == sorted(os.listdir(theirs.path))
        assert theirs.result().log_dir == str(theirs.path)
    ran = cli("eval", "-n", "here", "--rule", "strict", *flags[5:], *on_ray)
    assert ran.status == 0 and {each.evaluation().rule for each in here} == {"strict"}, ran.err
    assert max(len(stored(cache)) for cache in caches.values()) == 1


async def test_a_resolver_stays_on_the_driver(site):
    class Resolver:
        name, process = "resolver", None

        async def complete(self, messages, tools):
            self.process = os.getpid()
            return Completion({"role": "assistant", "content": "```\npass\n```"}, Usage(), 0.25)

    run, model, progress = RunDir(site.log_dir / "there"), Resolver(), Progress()
    episode = run.episode("coop", "shop_task", 1, [1, 2])
    for seat in episode.seats:  # two files of one name, whose union is no program
        lines = ["diff --git a/shop/new.py b/shop/new.py", "new file mode 100644", "--- /dev/null"]
        lines += ["+++ b/shop/new.py", "@@ -0,0 +1 @@", f"+{seat} = (", ""]
        patch = episode.patch_file(seat)
        patch.write_text(patch.read_text() + "\n".join(lines))
    selection, grading = Selection(features=[1, 2]), Grading("paper", workers=1)
    chosen = evaluation.select(run, Dataset(site.dataset_dir), selection)
    arms = dict.fromkeys(("solo", "coop"), evaluation.ArmGrading(grading, model))
    await evaluation.evaluate(run, chosen, arms, site, progress)
    assert model.process == os.getpid()
    assert episode.evaluation().resolver_cost == progress.account.spent > 0


async def test_the_cap_holds_across_nodes(site):
    plan, progress = plan_for(site, "capped", 6, max_cost=5), Progress()
    model = paid("grep SigBlk /proc/self/status")
    ended = await scheduler.run(plan, site, progress, grading=None, model_for=model)
    assert "--max-cost" in ended.stopped and ended.remaining
    # Two episodes of two calls each may be under way when the cap is reached.
    assert 5 <= ended.summary.cost == progress.account.spent <= 8
    seen = plan.jobs()[0].folder.trajectory("solo").model_dump_json()
    assert "0" * 16 in seen  # a worker's signal mask is not inherited


async def test_a_stop_saves_patches(site):
    plan, stop = plan_for(site, "stopped", 3), asyncio.Event()
    model = paid("echo work >new", "sleep 600")
    work = scheduler.run(plan, site, Progress(), grading=None, model_for=model, stop=stop)
    running = asyncio.create_task(work)
    await until(lambda: paying(plan, 2), running)
    stop.set()
    ended = await running
    assert (ended.stopped, ended.remaining) == (scheduler.INTERRUPTED, 3)
    assert [b"+work" in each.patch("solo") for each in plan.run.episodes()] == [True, True]


async def test_stages_reach_the_driver_as_they_go_and_resume_from_there(site):
    pair = Dataset(site.dataset_dir).task("shop_task", 1).pair([1, 2])
    relay = Experiment(
        setting="sequential",
        shape=Design.shape,
        rule="standard",
        model="paid",
        limits=Limits(cost=0),
    )
    plan, stop = Plan(RunDir(site.log_dir / "relay"), [ArmPlan(relay, [pair])]), asyncio.Event()
    (job,) = plan.jobs()

    class Stalls(paid("echo work >>log")):
        async def complete(self, messages, tools):
            if "left no note" in str(messages):
                await asyncio.sleep(600 * (len(messages) > 2))
            return await super().complete(messages, tools)

    work = scheduler.run(plan, site, Progress(), grading=None, model_for=Stalls, stop=stop)
    running = asyncio.create_task(work)
    await until(lambda: job.folder.cost() == 3, running)
    assert [bool(each.result()) for each in job.folder.stages()] == [True, False]
    stop.set()
    await running

    ended = await scheduler.run(plan, site, Progress(), grading=None, model_for=paid())
    (episode,) = ended.summary.rows
    assert episode.cost == 4 and episode.patches()["agent2"].endswith(b"+work\n+work\n")


ASKS = """\
import os
from cooperbench.api import Design

class Asks(Design):
    def models(self):
        return ["helper"]

    async def run(self, episode):
        raise ValueError(f"The worker has {os.environ.get('XAI_REGION')}.")
"""


async def test_a_providers_settings_reach_workers_where_only_a_helper_calls_it(site):
    (file := Path.home() / "asks.py").write_text(ASKS)
    os.environ["XAI_REGION"] = "the driver's setting"
    pair = Dataset(site.dataset_dir).task("shop_task", 1).pair([1, 2])
    arm = Experiment(arm="asks", setting=f"{file}:Asks", shape=Design.shape, agent="noop")
    plan = Plan(RunDir(site.log_dir / "asks"), [ArmPlan(arm, [pair])])
    (row,) = (await scheduler.run(plan, site, Progress(), grading=None)).summary.rows
    assert "The worker has the driver's setting." in row.why


async def test_workers_wait_out_an_outage_together_and_then_give_up(site):
    gate, said = Path.home() / "provider-is-back", []

    class Model(paid()):
        async def complete(self, messages, tools):
            if not gate.exists():
                raise RateLimited("Overloaded.", 0.5)
            return await super().complete(messages, tools)

    plan, impatient = plan_for(site, "waited", 2), dataclasses.replace(site, provider_wait=2)
    ended = await scheduler.run(plan, impatient, Progress(), grading=None, model_for=Model)
    assert "has answered no call" in ended.stopped and ended.remaining == 2

    progress = Progress(said.append)
    running = asyncio.create_task(
        scheduler.run(plan, site, progress, grading=None, model_for=Model)
    )
    await until(lambda: progress.waits and progress.account.has_backlog, running)
    gate.touch()
    ended = await running
    assert (ended.stopped, ended.remaining, ended.summary.cost) == (None, 0, 2)
    assert any("for the rate limit of paid" in line for line in said)


async def test_a_worker_checks_the_gold_patches_before_an_agent_is_paid(site, driver):
    shutil.copytree(site.dataset_dir, broken := driver / "broken")
    task = broken / "shop_task/task1"
    shutil.copy(task / "feature3/feature.patch", task / "feature2/feature.patch")
    site = dataclasses.replace(site, dataset_dir=broken)
    plan, grading = plan_for(site, "unplayed", 1), Grading(workers=1)
    ended = await scheduler.run(plan, site, Progress(), grading=grading, model_for=paid())
    (row,) = ended.summary.rows
    assert (row.outcome, row.cost) == ("error", 0) and "gold patch of feature 2" in row.why


async def test_a_node_that_cannot_start_is_named(site):
    site = dataclasses.replace(site, backend="nonesuch")
    plan = plan_for(site, "refused", 1)
    with pytest.raises(FatalFault, match=r"On .+: Unknown backend"):
        await scheduler.run(plan, site, Progress(), grading=None)
    assert not plan.run.path.exists()


async def test_a_lost_nodes_teams_resume_elsewhere(site, cluster, server, caches):
    """COOPERBENCH_NODE_KILLS makes a longer drill of it. A new node replaces each but the last."""
    kills, rng, url = int(os.environ.get("COOPERBENCH_NODE_KILLS", 1)), random.Random(0), server.url
    os.environ["OPENAI_API_KEY"] = "sk-dummy"
    server.respond = CarefulTeam()

    class Model:
        name = "paid"

        def __init__(self, *_):
            assert os.environ["OPENAI_API_KEY"] == "sk-dummy"

        async def complete(self, messages, tools):
            body = json.dumps({"model": self.name, "messages": messages}).encode()
            with await asyncio.to_thread(urllib.request.urlopen, url, body) as answer:
                return Completion(json.load(answer)["choices"][0]["message"], Usage(), 1.0)

    pair = Dataset(site.dataset_dir).task("shop_task", 1).pair([1, 3])
    experiment = Experiment(model="paid", git=True, limits=Limits(cost=0))
    repeats = 2 + 4 * (kills - 1)  # the other node plays on while a lost one is replaced
    arm, progress = ArmPlan(experiment, [pair], repeats), Progress()
    plan = Plan(RunDir(site.log_dir / "lost"), [arm], concurrency=2)
    work = scheduler.run(plan, site, progress, grading=Grading(workers=2), model_for=Model)
    running, acted_on = asyncio.create_task(work), set()

    def both_nodes_are_in_mid_episode():
        under_way = [each for each in plan.run.episodes() if not each.result()]
        return (
            len(server.requests) >= due and sum(bool(calls_acted_on([e])) for e in under_way) == 2
        )

    for left in reversed(range(kills)):
        due = len(server.requests) + rng.randrange(4, 12)
        await until(both_nodes_are_in_mid_episode, running)
        cluster.kill("right")
        acted_on |= calls_acted_on(plan.run.episodes())
        if left:
            await asyncio.to_thread(cluster.add, "right", caches["right"])
    ended = await running
    assert (ended.stopped, ended.remaining) == (None, 0)  # with no retries allowed
    episodes = plan.run.episodes()
    results = [episode.result() for episode in episodes]
    resumed, steps = sum(r.resumed for r in results), sum(r.total_steps for r in results)
    print(f"{kills} kills, {resumed} resumes, {len(server.requests) - steps} calls paid twice")
    assert resumed and not any(result.restarted for result in results)
    assert all(episode.evaluation().both_passed for episode in episodes)
    assert len({tuple(map(episode.patch, episode.seats)) for episode in episodes}) == 1
    assert all(LOG in episodes[0].patch(seat) for seat in episodes[0].seats)
    assert acted_on <= calls_acted_on(episodes) and len(server.requests) - steps <= 2 * kills
    assert steps <= ended.summary.cost <= len(server.requests)
