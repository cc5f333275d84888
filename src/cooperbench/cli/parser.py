"""Every command. Its flags come from its spec, which is imported only if the command is used."""

import argparse
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cooperbench import __version__
from cooperbench.cli import extra_flags as extra


@dataclass(frozen=True)
class _Command:
    name: str
    summary: str
    handler: str  # `module:function`, in this package
    specs: str = ""  # `module:Class`, in `cooperbench.records.spec`, with spaces between them
    extra_flags: Callable[[argparse.ArgumentParser], None] | None = None


_GROUPS = {
    "env": "build, list and prune task environments",
    "task": "make new tasks from a repository's history",
    "subset": "draw a subset of a dataset's pairs",
}
_COMMANDS = (
    _Command(
        "demo",
        "run scripted teams on a bundled task, with no key or network",
        "demo:demo",
        "groups:LogOptions",
    ),
    _Command(
        "prepare",
        "download the official dataset",
        "dataset:prepare",
        "groups:DatasetOptions",
        extra.prepare,
    ),
    _Command(
        "tasks", "list the selected tasks", "dataset:tasks", "grading:TasksSpec", extra.json_lines
    ),
    _Command(
        "doctor", "check this machine, and say how to fix it", "doctor:doctor", "doctor:DoctorSpec"
    ),
    _Command(
        "run",
        "run agents on the selected pairs, and grade them",
        "run:run",
        "run:RunSpec",
        extra.run,
    ),
    _Command(
        "eval",
        "grade a run's episodes, ours or the reference's",
        "grading:evaluate",
        "grading:EvalSpec",
        extra.evaluate,
    ),
    _Command(
        "grade",
        "grade patch files from any system",
        "grading:grade",
        "grading:PatchSelection grading:GradeSpec",
        extra.json_lines,
    ),
    _Command(
        "report",
        "measure the coordination deficit of runs, and compare their arms",
        "report:report",
        "reports:ReportSpec",
        extra.json_format,
    ),
    _Command(
        "compare",
        "compare two runs, or two sets of runs, pair by pair",
        "report:compare",
        "reports:CompareSpec",
        extra.json_format,
    ),
    _Command(
        "diagnose",
        "say why each team failed, with evidence",
        "diagnose:diagnose",
        "diagnose:DiagnoseSpec",
        extra.diagnose,
    ),
    _Command(
        "swap", "grade each seat with its partner from other repeats", "swap:swap", "swap:SwapSpec"
    ),
    _Command("view", "open runs in a browser", "view:view", "view:ViewSpec"),
    _Command(
        "shell",
        "open a sandbox on an episode's tree",
        "shell:shell",
        "shell:ShellSpec",
        extra.shell,
    ),
    _Command("fork", "play an episode on from a step, changed", "fork:fork", "fork:ForkSpec"),
    _Command(
        "export",
        "write runs as a table of episodes, as trajectories, or as a bundle",
        "export:export",
        "export:ExportSpec",
    ),
    _Command(
        "validate",
        "find defects in tasks by running them",
        "validate:validate",
        "grading:ValidateSpec",
        extra.validate,
    ),
    _Command(
        "env build",
        "build environments, and run their gold patches",
        "env:build",
        "grading:BuildSpec",
    ),
    _Command(
        "env list", "list the environments on this machine", "env:list_all", "", extra.json_lines
    ),
    _Command(
        "env prune", "remove the environments that are not in use", "env:prune", "", extra.prune
    ),
    _Command(
        "task new",
        "make a task from pull requests or commits",
        "authoring:new",
        "authoring:NewTaskSpec",
    ),
    _Command("task mine", "search a history for tasks", "authoring:mine", "authoring:MineSpec"),
    _Command(
        "task grow", "have a model add a feature to a task", "authoring:grow", "authoring:GrowSpec"
    ),
    _Command(
        "subset new",
        "draw a seeded subset: stratified, or the most precise",
        "subset:new",
        "subset:SubsetSpec",
    ),
    _Command("install", "install agent programs ahead of a run", "run:install", "", extra.install),
    _Command("config", "say how to run on Google Cloud", "config:config", "", extra.config),
    _Command(
        "completion",
        "print a shell's completion script",
        "completion:completion",
        "",
        extra.completion,
    ),
)


def build_parser(argv: Sequence[str] | None = None) -> argparse.ArgumentParser:
    """Given `argv`, only the command that it names gets its flags."""
    parser = argparse.ArgumentParser(
        prog="cooperbench", description="Measure how well coding agents work as teammates."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for command in _COMMANDS:
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            parent = groups[""].add_parser(group, help=_GROUPS[group])
            groups[group] = parent.add_subparsers(required=True, metavar="ACTION")
        summary = command.summary
        description = f"{summary[0].upper()}{summary[1:]}."
        own = groups[group].add_parser(name, help=summary, description=description)
        own.register("action", None, extra.Once)
        own.set_defaults(handler=command.handler)
        if argv is None or (group or name) in argv[:2]:
            _add_flags(own, command)
    return parser


def _add_flags(parser: argparse.ArgumentParser, command: _Command) -> None:
    from cooperbench.cli.specs import add_options

    for spec in command.specs.split():
        add_options(parser, pkgutil.resolve_name(f"cooperbench.records.spec.{spec}"))
    if command.extra_flags:
        command.extra_flags(parser)
