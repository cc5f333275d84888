"""`shell`."""

import sys
from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.operations.shell import shell as open_shell
from cooperbench.records.spec.shell import ShellSpec
from cooperbench.report.console import say
from cooperbench.sandbox.terminal import has_terminal


def shell(args: Namespace) -> int:
    if args.command and args.command[0] == "--":
        del args.command[0]
    spec, on_terminal = spec_of(args, ShellSpec), has_terminal()
    # Without a command, what is piped in is bash's script. A command reads nothing from a pipe,
    # which a scheduler or a test runner may hold open for ever.
    script = b"" if on_terminal or spec.command else sys.stdin.buffer.read()
    result = drive(open_shell(spec, say, on_terminal=on_terminal, stdin=script))
    for stream, output in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        stream.buffer.write(output)
        stream.flush()
    return result.exit_code
