"""Loading the check files that several benchmarks run."""

import os
from pathlib import Path

import jax

from oracle.declare.arguments import FunctionOfInputs
from oracle.declare.languages import Languages
from oracle.declare.targets import Check, find_ops

KERNELS = Path(__file__).with_name("right_kernels")
DEEP_KERNELS = KERNELS.with_name("deep_kernels")


def checks_by_op(target: Path = KERNELS) -> dict[str, list[Check]]:
    jax.config.update("jax_platforms", "cpu")
    found = find_ops([str(target)])
    if os.environ.get("TORCH_REFERENCES") and Path(target) in (KERNELS, DEEP_KERNELS):
        from .torch_references import REFERENCES

        for op in (op for op in found if op.name in REFERENCES):
            op.reference = FunctionOfInputs(REFERENCES[op.name], op.reference.inputs, op.lists)
            op.languages = Languages(("torch",))
    return {op.name: checks for op, checks in found.items()}
