"""`config gcp`."""

from argparse import Namespace

from cooperbench.core.errors import InputError
from cooperbench.sandbox.cloud import GCP_BY_RAY


def config(args: Namespace) -> int:
    raise InputError(f"There is nothing to configure here. {GCP_BY_RAY}")
