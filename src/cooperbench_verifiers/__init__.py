"""CooperBench for the `verifiers` library, which finds a plug-in by the name of its package."""

from cooperbench_verifiers.env import CooperBenchEnv, CooperBenchEnvConfig
from cooperbench_verifiers.harness import SeatHarness
from cooperbench_verifiers.taskset import CooperBenchConfig, CooperBenchTaskset

__all__ = [
    "CooperBenchConfig",
    "CooperBenchEnv",
    "CooperBenchEnvConfig",
    "CooperBenchTaskset",
    "SeatHarness",
]
