"""Every command, and its shell completion. A command's code is imported only if it is used."""

import argparse
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cooperbench import __version__

_GROUPS = {
    "env": "build, list and prune task environments",
    "task": "make new tasks from a repository's history",
    "subset": "draw a subset of a dataset's pairs",
}


class _Once(argparse.Action):
    """A flag that has one value. argparse's own action would keep the last of two."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        value = self.const if self.nargs == 0 else value
        if vars(args).setdefault(f"_first_{self.dest}", value) != value:
            # Without the values, which may be keys.
            raise argparse.ArgumentError(self, "it takes one value, and is given twice")
        setattr(args, self.dest, value)


def build_parser(argv: Sequence[str] | None = None) -> argparse.ArgumentParser:
    """Given `argv`, only the command that it names gets its spec's flags."""
    parser = argparse.ArgumentParser(
        prog="cooperbench", description="Measure how well coding agents work as teammates."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}

    def command(words: str, summary: str, handler: str, *specs: str) -> Any:
        """Add a command, and give the function that adds the flags that only it has."""
        group, _, name = words.rpartition(" ")
        if group not in groups:
            parent = groups[""].add_parser(group, help=_GROUPS[group])
            groups[group] = parent.add_subparsers(required=True, metavar="ACTION")
        description = f"{summary[0].upper()}{summary[1:]}."
        own = groups[group].add_parser(name, help=summary, description=description)
        own.register("action", None, _Once)
        own.set_defaults(_handler=f"cooperbench.cli.{handler}")
        for spec in specs if argv is None or (group or name) in argv[:2] else ():
            from cooperbench.cli.flags import add_options

            add_options(own, pkgutil.resolve_name(f"cooperbench.{spec}"))
        return own.add_argument

    as_json = {"dest": "as_json", "action": "store_true", "help": "print it as JSON"}
    json_format = {"dest": "format", "action": _Once, "nargs": 0, "const": "json"}
    json_format["help"] = "short for --format json"

    summary = "run scripted teams on a bundled task, with no key or network"
    command("demo", summary, "running:demo", "records.spec.groups:LogOptions")

    summary = "download the official dataset"
    flag = command("prepare", summary, "datasets:prepare", "records.spec.groups:DatasetOptions")
    flag("--revision", help="a full commit hash, a tag, or main (default: the checked one)")
    flag("--force", action="store_true", help="replace the dataset that is there")

    flag = command("tasks", "list the selected tasks", "datasets:tasks", "api.tasks:TasksSpec")
    flag("--json", **as_json)

    summary = "check this machine, and say how to fix it"
    command("doctor", summary, "machine:doctor", "api.doctor:DoctorSpec")

    summary = "run agents on the selected pairs, and grade them"
    flag = command("run", summary, "running:run", "records.spec.run:RunSpec")
    flag("--study", type=Path, metavar="FILE", help="a file of arms; flags replace its shared keys")
    flag("--dry-run", action="store_true", help="say what would run, can be detected and may cost")
    flag("--pilot", action="append", default=[], metavar="RUN", help="what --dry-run goes by")

    summary = "grade a run's episodes, ours or the reference's"
    flag = command("eval", summary, "grading:evaluate", "api.grading:EvalSpec")
    flag("-n", "--name", help="the run: its name under --log-dir, or its path")
    flag("--check", action="store_true", help="recompute its verdicts, and change nothing")

    specs = "cli.grading:PatchSelection", "api.grading:GradeSpec"
    flag = command("grade", "grade patch files from any system", "grading:grade", *specs)
    flag("--json", **as_json)

    summary = "measure the coordination deficit of runs, and compare their arms"
    flag = command("report", summary, "results:report", "api.reporting:ReportSpec")
    flag("--json", **json_format)

    summary = "compare two runs, or two sets of runs, pair by pair"
    flag = command("compare", summary, "results:compare", "api.reporting:CompareSpec")
    flag("--json", **json_format)

    summary = "say why each team failed, with evidence"
    flag = command("diagnose", summary, "diagnose:diagnose", "api.diagnosing:DiagnoseSpec")
    flag("--summary", action="store_true", help="print only the sums")
    flag("--json", **as_json)

    summary = "grade each seat with its partner from other repeats"
    command("swap", summary, "grading:swap", "api.swapping:SwapSpec")

    command("view", "open runs in a browser", "results:view", "cli.results:ViewSpec")

    summary = "open a sandbox on an episode's tree"
    flag = command("shell", summary, "running:shell", "api.shells:ShellSpec")
    # With any other `nargs`, argparse takes a `--` out of the command, or no flag may precede it.
    words = flag("command", nargs=argparse.PARSER, default=(), metavar="[-- COMMAND]")
    words.help, words.required = "run this in place of a shell, and exit with its status", False

    summary = "play an episode on from a step, changed"
    command("fork", summary, "running:fork", "api.forking:ForkSpec")

    summary = "write runs as a table of episodes, as trajectories, or as a bundle"
    command("export", summary, "results:export", "api.exporting:ExportSpec")

    summary = "find defects in tasks by running them"
    flag = command("validate", summary, "datasets:validate", "api.tasks:ValidateSpec")
    flag("--json", **as_json)

    summary = "build environments, and run their gold patches"
    command("env build", summary, "machine:build", "api.tasks:BuildSpec")

    flag = command("env list", "list the environments on this machine", "machine:list_all")
    flag("--json", **as_json)

    flag = command("env prune", "remove the environments that are not in use", "machine:prune")
    flag("-r", "--repo", action="append", help="only this repository's")
    flag("-t", "--task", type=int, action="append", help="only this task's")

    summary = "make a task from pull requests or commits"
    command("task new", summary, "authoring:new", "authoring.spec:NewTaskSpec")

    command("task mine", "search a history for tasks", "authoring:mine", "authoring.spec:MineSpec")

    summary = "have a model add a feature to a task"
    command("task grow", summary, "authoring:grow", "authoring.spec:GrowSpec")

    summary = "draw a seeded subset: stratified, or the most precise"
    command("subset new", summary, "datasets:new_subset", "api.subsets:SubsetSpec")

    flag = command("install", "install agent programs ahead of a run", "machine:install")
    flag("agents", nargs="+", metavar="AGENT", help="such as claude_code or codex")

    flag = command("config", "say how to run on Google Cloud", "machine:config")
    flag("cloud", choices=["gcp"])
    flag("--skip-tests", action="store_true", help=argparse.SUPPRESS)

    flag = command("completion", "print a shell's completion script", "parser:completion")
    flag("shell", choices=("bash", "zsh", "fish", "tcsh"))
    return parser


def completion(shell: str) -> int:
    import shtab

    def offer_paths(parser: argparse.ArgumentParser) -> None:
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for command in action.choices.values():
                    offer_paths(command)
            elif action.type is Path:
                vars(action)["complete"] = shtab.DIR if action.dest.endswith("_dir") else shtab.FILE

    offer_paths(parser := build_parser())
    print(shtab.complete(parser, shell))
    return 0
