"""`fork`."""

from argparse import Namespace

from cooperbench.cli.run import play
from cooperbench.cli.specs import spec_of
from cooperbench.operations.fork import prepare_fork
from cooperbench.records.spec.fork import ForkSpec


def fork(args: Namespace) -> int:
    return play(prepare_fork(spec_of(args, ForkSpec)))
