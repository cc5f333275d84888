"""Every command and flag. This imports nothing heavy, so `--help` is quick."""

import argparse
from pathlib import Path

from cooperbench import __version__
from cooperbench.cli import analysis_parser, authoring_parser, cluster_parser, flags


def build_parser(
    kind: type[argparse.ArgumentParser] = argparse.ArgumentParser,
) -> argparse.ArgumentParser:
    parser = kind(
        prog="cooperbench", description="Measure how well coding agents work as teammates."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.set_defaults(handler=handler)
        return sub

    demo = command(
        "demo", "demo:demo", "run scripted teams on a bundled task, with no key or network"
    )
    flags.log_dir(demo)

    prepare = command("prepare", "dataset:prepare", "download the official dataset")
    flags.dataset_dir(prepare)
    prepare.add_argument("--revision", help="a commit, tag or branch (default: the newest)")
    prepare.add_argument("--force", action="store_true", help="replace the dataset that is there")

    tasks = command("tasks", "dataset:tasks", "list the selected tasks")
    flags.selection(tasks)
    flags.json(tasks, "one JSON object for each pair, a line each")

    _run(command("run", "run:run", "run agents on the selected pairs, and grade them"))

    evaluate = command(
        "eval", "grading:evaluate", "grade a run's episodes, ours or the reference's"
    )
    evaluate.add_argument("-n", "--name", help="the run: its name under --log-dir, or its path")
    evaluate.add_argument("--force", action="store_true", help="redo verdicts that are current")
    flags.selection(evaluate)
    flags.log_dir(evaluate)
    flags.grading(evaluate, "-c", "--concurrency")
    flags.provider(evaluate)
    flags.runtime(evaluate)

    grade = command("grade", "grading:grade", "grade patch files from any system")
    grade.add_argument(
        "patches", nargs="*", type=Path, help="one for all features, or one for each, in -f's order"
    )
    grade.add_argument("--batch", type=Path, metavar="FILE", help="a JSONL file of many pairs")
    flags.json(grade, "each evaluation as a line of JSON")
    flags.selection(grade, subset=False)
    flags.grading(grade, "-c", "--concurrency")
    flags.provider(grade)
    flags.runtime(grade)

    validate = command("validate", "validate:validate", "find defects in tasks by running them")
    validate.add_argument(
        "--repeats", type=flags.positive, default=2, help="runs of each gold patch (default: 2)"
    )
    validate.add_argument("--write-subset", type=Path, metavar="FILE", help="save the sound pairs")
    flags.json(validate, "the findings as JSON")
    flags.selection(validate)
    flags.suites(validate, "-c", "--concurrency")
    flags.runtime(validate)

    doctor = command("doctor", "doctor:doctor", "check this machine, and say how to fix it")
    doctor.add_argument("-m", "--model", help="check that this model is known and has its key")
    doctor.add_argument("--redis", metavar="URL", help="check that this Redis answers")
    doctor.add_argument("--backend", help="check only this backend")
    flags.dataset_dir(doctor)
    flags.provider(doctor)

    _env(commands.add_parser("env", help="build, list and prune task environments"))
    install = command("install", "run:install", "install agent programs ahead of a run")
    install.add_argument("agents", nargs="+", metavar="AGENT", help="such as claude_code or codex")
    cluster_parser.add_commands(commands)
    analysis_parser.add_commands(commands)
    authoring_parser.add_commands(commands)
    completion = command("completion", "completion:completion", "print a shell's completion script")
    completion.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))
    return parser


def _run(run: argparse.ArgumentParser) -> None:
    add = run.add_argument
    add("-n", "--name", help="the run's folder under --log-dir (default: made from the flags)")
    add(
        "-c",
        "--concurrency",
        type=flags.positive,
        default=30,
        help="episodes at once (default: 30)",
    )
    add("--repeats", type=flags.positive, default=1, help="attempts at each pair (default: 1)")
    add("--force", action="store_true", help="run finished episodes again; the old ones are kept")
    add("--dry-run", action="store_true", help="print what would run and the most it can cost")
    add("--no-auto-eval", action="store_true", help="do not grade episodes as they end")
    flags.log_dir(run)
    flags.selection(run)

    add = run.add_argument_group("agents").add_argument
    add(
        "-a",
        "--agent",
        default="builtin",
        help="builtin (default), claude_code, codex, mini_swe_agent, openhands_sdk, command, "
        "oracle, noop, or a plug-in",
    )
    add("-m", "--model", default=flags.DEFAULT_MODEL, help="a LiteLLM name (default: %(default)s)")
    add("--agent-config", type=Path, metavar="FILE", help="a YAML file of options")
    flags.provider(run)
    _teams(run)

    add = run.add_argument_group("limits (0 turns one off)").add_argument
    add("--step-limit", type=flags.count, metavar="N", help="model calls (default: 100)")
    add("--cost-limit", type=flags.amount, metavar="USD", help="(default: 3)")
    add("--time-limit", type=flags.amount, metavar="SECONDS", help="for each agent (default: 7200)")
    add("--command-timeout", type=flags.amount, metavar="SECONDS", help="(default: 300)")
    add(
        "--budget",
        choices=("agent", "team"),
        default="agent",
        help="whether the step and cost limits hold for each agent (default) or a whole team",
    )
    add("--max-cost", type=flags.amount, metavar="USD", help="for the whole run, resumes included")
    add("--memory", type=flags.count, metavar="MB", help="for each sandbox (default: 8192)")
    add("--processes", type=flags.count, metavar="N", help="and threads, likewise (default: 2048)")
    add("--disk", type=flags.count, metavar="MB", help="likewise (default: 16384)")
    flags.grading(run, "--eval-concurrency")
    flags.runtime(run)


def _teams(run: argparse.ArgumentParser) -> None:
    add = run.add_argument_group("teams").add_argument
    add(
        "--setting",
        choices=("coop", "solo", "team", "both"),
        default="coop",
        help="both is solo and coop (default: coop)",
    )
    add("--git", action="store_true", help="give each team a shared git remote")
    add("--no-messaging", action="store_true", help="take send_message away")
    add("--redis", metavar="URL", help="carry messages in this Redis (default: embedded)")
    add("--agents", type=flags.positive, metavar="N", help="features in an episode (default: 2)")
    add(
        "--sample",
        type=flags.count,
        metavar="N",
        help="sets of features from each task; 0 is all (default: all pairs, or 20 larger sets)",
    )
    add("--seed", type=int, default=0, help="of that sample (default: 0)")
    add(
        "--seat",
        action="append",
        default=[],
        metavar="AGENT[,MODEL[,CONFIG]]",
        help="once for each seat of a mixed team",
    )
    add("--both-orders", action="store_true", help="also play each pair with the seats reversed")
    add(
        "--protocol",
        default="free",
        help="free (default), plan-first, claims, early-warning, or a plug-in",
    )
    add("--protocol-option", action="append", default=[], metavar="NAME=VALUE")
    add("--message-budget", type=flags.count, default=0, metavar="N", help="for each agent")
    add(
        "--message-delay", type=flags.amount, default=0, metavar="SECONDS", help="until one arrives"
    )
    for part, what in {
        "task-list": "the task board",
        "scratchpad": "the shared folder",
        "mcp": "the MCP tool",
        "auto-refresh": "the board's digest before each step",
        "protocol": "requests and responses",
    }.items():
        add(f"--team-no-{part}", action="store_true", help=f"--setting team without {what}")


def _env(env: argparse.ArgumentParser) -> None:
    actions = env.add_subparsers(required=True, metavar="ACTION")
    build = actions.add_parser("build", help="build environments, and run their gold patches")
    build.set_defaults(handler="env:build")
    flags.selection(build)
    flags.suites(build, "-c", "--concurrency")
    flags.runtime(build)

    listing = actions.add_parser("list", help="list the environments on this machine")
    listing.set_defaults(handler="env:list_all")
    flags.json(listing, "one JSON object for each, a line each")

    prune = actions.add_parser("prune", help="remove the environments that are not in use")
    prune.set_defaults(handler="env:prune")
    prune.add_argument("-r", "--repo", help="only this repository's")
    prune.add_argument("-t", "--task", type=int, help="only this task's")
