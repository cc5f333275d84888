"""`--executor`, and `config gcp`."""

import dataclasses
from argparse import Namespace

from cooperbench.cli import options
from cooperbench.errors import InputError
from cooperbench.runner.runtime import Cluster, Runtime
from cooperbench.sandbox.cloud import GCP_BY_RAY


def runtime(args: Namespace, usual_env: str | None = None) -> Runtime:
    """As `options.runtime`, for a command that has the cluster flags."""
    here = options.runtime(args, usual_env)
    if args.executor == "ray":
        room = args.episodes_per_cpu or Cluster.episodes_per_cpu
        return dataclasses.replace(here, cluster=Cluster(args.ray_address, room, args.forward_env))
    if args.ray_address or args.episodes_per_cpu or args.forward_env:
        raise InputError("--ray-address, --episodes-per-cpu and --forward-env need --executor ray.")
    return here


def config(args: Namespace) -> int:
    raise InputError(f"There is nothing to configure here. {GCP_BY_RAY}")
