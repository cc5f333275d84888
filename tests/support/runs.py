"""Run folders written straight from records, for the commands that only read them."""

import difflib
import itertools
import json

from cooperbench.records import events
from cooperbench.records.config import Experiment, Player, RunConfig
from cooperbench.records.results import EpisodeResult, SeatResult
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.settings import SOLO
from cooperbench.records.verdicts import Criteria, Evaluation, Failure, FeatureResult, MergeResult

CART = """\
def subtotal(items):
    amounts = [price * count for price, count in items]
    return sum(amounts)


def total(items):
    amount = subtotal(items)
    return amount
"""


def edit(old, new, path="shop/cart.py", base=CART):
    """The patch that replaces `old` in a file."""
    assert old in base
    lines = (text.splitlines(keepends=True) for text in (base, base.replace(old, new, 1)))
    body = "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}"))
    return f"diff --git a/{path} b/{path}\n{body}"


DISCOUNT = edit("    return amount\n", "    return amount - discount\n")
SHIPPING = edit("    return amount\n", "    return amount + shipping\n")
CHECK = edit("    amounts =", "    assert items\n    amounts =")


def new_run(path, revision="r1", settings=("solo", "coop"), **conditions):
    run = RunDir(path)
    experiments = {s: Experiment(setting=s, **{"model": "m", **conditions}) for s in settings}
    config = RunConfig(
        agent_framework="builtin", dataset_revision=revision, experiments=experiments
    )
    config.write(run.config_file, durable=False)
    return run


def add_episode(
    run,
    setting="coop",
    outcome="pass",
    *,
    repo="shop_task",
    task=1,
    features=(1, 2),
    repeat=1,
    models=("m",),
    rule="standard",
    protocol="free",
    patches=(),
    said=(),
    turns=(),
    conflicts=("shop/cart.py",),
    why="It fails.",
    tests=None,
    status="Submitted",
):
    """`outcome` is pass, a criterion that was missed, fault, ungraded or unfinished.

    `said` holds (sender, recipient, text), with a fourth item, False, for one never read.
    """
    episode = run.episode(setting, repo, task, features, repeat)
    setting = episode.setting  # it may have been an arm's experiment
    episode.path.mkdir(parents=True, exist_ok=True)
    for seat, patch in zip(episode.seats, patches, strict=False):
        episode.patch_file(seat).write_text(patch, errors="surrogateescape")
    log = events.EventLog(episode.events_file)
    for seat, message in turns:
        log.add(events.Turn(seat=seat, message=message))
    for number, (sender, to, text, *read) in enumerate(said, 1):
        log.add(events.MessageSent(seat=sender, id=number, to=to, text=text))
        if all(read):
            log.add(events.MessageRead(seat=to, id=number))
    if outcome == "unfinished":
        return episode

    place = {"repo": repo, "task_id": task, "features": list(features), "setting": setting}
    seats = {
        seat: SeatResult(status=status, cost=0.5, steps=10, agent="builtin", model=model)
        for seat, model in zip(episode.seats, itertools.cycle(models))
    }
    EpisodeResult(
        **place,
        experiment=_experiment(run, episode, seats, protocol),
        total_cost=0.5 * len(seats),
        total_steps=10 * len(seats),
        duration_seconds=60,
        agent=seats.pop(SOLO, None),
        agents=seats,
        messages_sent=len(said),
        protocol=protocol,
        repeat=repeat,
        fault="The provider is down." if outcome == "fault" else None,
    ).write(episode.result_file, durable=False)
    if outcome in ("fault", "ungraded"):
        return episode

    passed, merge = outcome == "pass", MergeResult(status="clean")
    if outcome == "merge":
        merge = MergeResult(status="conflicts", conflicts=list(conflicts))
    suite = FeatureResult(passed=passed, exit_code=int(not passed), tests=tests or {}, reason=why)
    Evaluation(
        **place,
        rule=rule,
        both_passed=passed,
        criteria=Criteria(own_tests=None if setting == SOLO else outcome != "own_tests"),
        failure=None if passed else Failure(criterion=outcome, why=why),
        merge=None if setting == SOLO else merge,
        merged=[suite] * len(features),
    ).write(episode.eval_file, durable=False)
    return episode


def _experiment(run, episode, seats, protocol):
    """The run's own, with this episode's models and protocol."""
    config = run.config() or RunConfig()
    planned = config.experiments.get(episode.arm) or Experiment(setting=episode.setting)
    models = [seat.model for seat in seats.values()]
    update = {"model": models[0]}
    if planned.seats:
        return planned
    if len(set(models)) > 1:
        update["seats"] = [Player(agent="builtin", model=model) for model in models]
    if protocol != "free":
        update["protocol"] = protocol
    return planned.model_copy(update=update)


def calls(*named, text=None):
    """An assistant message, from (id, tool, arguments)."""
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for id, name, given in named
    ]
    return {"role": "assistant", "content": text, "tool_calls": made}


def small_study(path):
    """Solo passes 5 of 6 pairs and coop 2 of 6, on three tasks of two repositories."""
    run = new_run(path)
    teams = iter(["pass", "merge", "pass", "own_tests", "merged_tests", "merge"])
    for (repo, task), features in itertools.product(
        [("a_task", 1), ("a_task", 2), ("b_task", 1)], [(1, 2), (1, 3)]
    ):
        place = {"repo": repo, "task": task, "features": features}
        add_episode(
            run, "solo", "merged_tests" if (repo, features[1]) == ("b_task", 3) else "pass", **place
        )
        said = [("agent1", "agent2", "I am changing total()."), ("agent2", "agent1", "Fine.")]
        add_episode(run, "coop", next(teams), patches=(DISCOUNT, SHIPPING), said=said, **place)
    return run


def amend(file, **fields):
    """Change fields of an episode's `result.json` or `eval.json`."""
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def make_suspect(episode, why="`Anything.__eq__` is always true"):
    suspicion = {"seat": episode.seats[0], "path": "shop/cart.py", "line": 3, "why": why}
    amend(episode.eval_file, suspect=[suspicion])
