"""Kill a run of teams at random moments, resume it, and compare it with a run left alone."""

import contextlib
import itertools
import json
import multiprocessing.forkserver
import os
import random
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from cooperbench.dataset.catalog import SAMPLE, Dataset
from cooperbench.records.rundir import RunDir
from tests.support import eventually, need, own_cache
from tests.support.modelserver import SUBMIT, ModelServer, bash, seat_of, step_of

MARK = "DRILL_MARK"
AT_ONCE = 2  # episodes
_CALL_ID = re.compile(r"call_\d+_\d+")


@dataclass
class Report:
    kills: int = 0
    episodes: int = 0
    resumed: int = 0  # times that an episode was carried on
    calls: int = 0  # that the server received
    paid_twice: int = 0
    problems: list = field(default_factory=list)


class CarefulTeam:
    """A scripted model whose final tree shows any step that was lost, or was taken twice.

    Each seat leaves a random value in its tree and a file outside it, commits, pushes, and tells
    its teammate. It then copies the teammate's work, and checks what it had left.
    """

    def __init__(self, mark=MARK):
        self.features = Dataset(SAMPLE).task("shop_task", 1).features.values()
        self.mark = mark
        self.numbers = itertools.count()

    def __call__(self, request):
        reply = bash(self.command(request), step_of(request))
        reply.message["tool_calls"][0]["id"] += f"_{next(self.numbers)}"
        return reply

    def command(self, request):
        me, task = seat_of(request), request["messages"][1]["content"]
        other = "agent2" if me == "agent1" else "agent1"
        (feature,) = (each for each in self.features if each.description.strip() in task)
        opening = [
            f"echo outside >>~/note; date +%s%N >{me}.random; echo RANDOM=$(<{me}.random)",
            f"printf %s {shlex.quote(feature.gold_patch.decode())} | git apply; echo edited >>{me}.log",
            "git add -A; git commit -qm work; git push -q; echo COMMIT=$(git rev-parse HEAD)",
            f"(exec -a {self.mark} sleep 600) & send_message {other} pushed; echo told >>{me}.log",
        ]
        if (step := step_of(request)) < len(opening):
            return opening[step]
        seen = json.dumps([each for each in request["messages"][2:] if each["role"] != "assistant"])
        if not (heard := seen.count("]: pushed")):
            return f"send_message --wait {other} waiting"
        if "FETCHED" not in seen:
            return f"git fetch -q; git show origin/{other}:{other}.log >>{me}.log; echo FETCHED"
        if "CHECKED" in seen:
            return SUBMIT
        value, commit = (re.search(rf"{name}=(\w+)", seen)[1] for name in ("RANDOM", "COMMIT"))
        return (
            f"{{ cat ~/note; echo heard {heard}; [[ $(<{me}.random) == {value} ]] && echo same value; "
            f"[[ $(git rev-parse HEAD origin/{me} | uniq) == {commit} ]] && echo same commit; }} >>{me}.log; "
            f"rm {me}.random; echo CHECKED"
        )


LOG = b"+edited\n+told\n+edited\n+outside\n+heard 1\n+same value\n+same commit\n"


def calls_acted_on(episodes):
    """The ids of the replies that agents have been given."""
    logs = (episode.events_file for episode in episodes if episode.events_file.exists())
    return {id for log in logs for id in _CALL_ID.findall(log.read_text())}


def outcomes(run):
    """Each episode's verdict and patches, by its pair and its repeat."""
    return {
        (episode.label, episode.repeat): (
            episode.evaluation().outcome,
            [episode.patch(seat) for seat in episode.seats],
        )
        for episode in run.episodes()
    }


def _running(mark):
    found = subprocess.run(["pgrep", "-f", f"^{mark}"], capture_output=True, text=True)
    return found.stdout.split()


def _main(arguments, variables, output):
    assert "litellm" in sys.modules, "the fork server has not done the slow imports"
    from cooperbench.cli.main import main

    os.environ.clear()
    os.environ.update(variables)
    with open(output, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(main(arguments))


def start_run(flags, output, **variables):
    """`cooperbench run` in a new process, forked from one that has done the slow imports."""
    need("unshare")
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "tests.support.preloaded"])
    # From any other folder it finds neither, and says nothing.
    with contextlib.chdir(Path(__file__).parents[2]):
        multiprocessing.forkserver.ensure_running()
    arguments = ["run", *map(str, flags)], {**os.environ, **variables}, output
    process = processes.Process(target=_main, args=arguments)
    process.start()
    return process


class _Drill:
    def __init__(self, folder, server, seed, flags):
        self.folder, self.server, self.rng = Path(folder), server, random.Random(seed)
        self.run, self.cache = RunDir(self.folder / "killed"), own_cache(self.folder / "cache")
        self.mark, self.report = f"{MARK}{os.getpid()}", Report()
        self.flags = flags
        self.finished = {}  # each episode's result, as it first appeared
        self.acted_on = set()
        server.respond = CarefulTeam(self.mark)

    def start(self, name, repeats):
        flags = ["--dataset-dir", SAMPLE, "-r", "shop_task", "--backend", "local", "--git"]
        flags += ["-c", AT_ONCE, "--log-dir", self.folder, "-n", name, "--repeats", repeats]
        flags += [*self.server.flags, *self.flags]
        return start_run(flags, self.folder / f"{name}.txt", COOPERBENCH_CACHE=str(self.cache))

    def finish(self, name, repeats):
        process = self.start(name, repeats)
        process.join()
        if process.exitcode:
            self.report.problems.append(f"the {name} run did not end well")

    def kill_once(self, repeats):
        """Kills are timed by model calls, so on a slow machine too they fall in every part of an
        episode. With no call to wait for, one falls while episodes are being restored."""

        def written():
            return self.run.config_file.exists() and self.run.config_file.stat().st_mtime_ns

        before, process = written(), self.start("killed", repeats)
        eventually(lambda: written() != before or not process.is_alive(), 300)
        more = self.rng.randrange(12)
        calls = len(self.server.requests) + more
        while len(self.server.requests) < calls and process.is_alive():
            time.sleep(0.01)
        time.sleep(self.rng.uniform(0, 0.3 if more else 2))
        if not process.is_alive():
            assert not process.exitcode, f"The run failed by itself. See {self.folder}/killed.txt"
            return
        process.kill()
        process.join()
        self.report.kills += 1
        eventually(lambda: not _running(self.mark))
        self.audit()

    def audit(self):
        episodes = [each for each in self.run.episodes() if each not in self.finished]
        self.acted_on |= calls_acted_on(episodes)
        for episode in episodes:
            if episode.result():
                self.finished[episode] = episode.result_file.read_bytes()
        for episode, content in self.finished.items():
            if not episode.result_file.exists() or episode.result_file.read_bytes() != content:
                self.report.problems.append(f"{episode.path} was lost or played again")

    def compare(self):
        report, episodes = self.report, self.run.episodes()
        results = [episode.result() for episode in episodes]
        report.episodes, report.calls = len(episodes), len(self.server.requests)
        report.resumed = sum(result.resumed for result in results)
        report.paid_twice = report.calls - sum(result.total_steps for result in results)
        if lost := self.acted_on - calls_acted_on(episodes):
            report.problems.append(f"replies were acted on, and then paid for again: {lost}")
        if report.paid_twice > report.kills * AT_ONCE * 2:
            report.problems.append("more calls were paid for twice than can have been under way")
        report.problems += [f"restarted: {each.restarted}" for each in results if each.restarted]

        self.finish("calm", 1)
        calm = outcomes(RunDir(self.folder / "calm"))
        if not all(LOG in patch for _, patches in calm.values() for patch in patches):
            report.problems.append("the team that was left alone did not do as it should")
        for (label, repeat), outcome in outcomes(self.run).items():
            if outcome != calm[label, 1]:
                report.problems.append(f"{label}, repeat {repeat}, has another verdict or tree")
        if left := [*self.cache.glob("live/*/*/*/"), *_running(self.mark)]:
            report.problems.append(f"left behind: {left}")


def drill(folder, *, kills, seed, flags=()):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with ModelServer() as server:
        state, repeats = _Drill(folder, server, seed, flags), AT_ONCE
        while state.report.kills < kills:
            begun = max((episode.repeat for episode in state.run.episodes()), default=0)
            repeats = max(repeats, begun + 1)  # there is always work left to kill
            state.kill_once(repeats)
        state.finish("killed", max(episode.repeat for episode in state.run.episodes()))
        state.audit()
        state.compare()
    return state.report
