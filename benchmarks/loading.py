"""Loading the check files that several benchmarks run."""

from pathlib import Path

import jax

from oracle.declare.targets import Check, find_ops

KERNELS = Path(__file__).with_name("right_kernels")
DEEP_KERNELS = KERNELS.with_name("deep_kernels")


def checks_by_op(target: Path = KERNELS) -> dict[str, list[Check]]:
    jax.config.update("jax_platforms", "cpu")
    return {op.name: checks for op, checks in find_ops([str(target)]).items()}
