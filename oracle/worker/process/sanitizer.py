"""A worker under NVIDIA's compute-sanitizer, which checks every access of compiled CUDA code."""

import os
import re
import shutil
from collections.abc import Sequence

from oracle.errors import OracleError
from oracle.machine import SANITIZED
from oracle.model.problem import Kind, Problem

from ..mistakes import line_named_in

NEEDS = "needs compute-sanitizer, from the CUDA toolkit, on PATH or in CUDA_HOME"
_PREFIX = "========= "

# The sanitizer knows only whole allocations, so each array gets its own: no pool, no guard bands.
VARIABLES = {
    SANITIZED: "1",
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    "XLA_PYTHON_CLIENT_ALLOCATOR": "platform",
}


def applies_to(framework: str, device: str | None) -> bool:
    is_cuda = (device or "cuda").startswith(("cuda", "gpu"))
    return framework in ("torch", "jax", "cupy") and is_cuda


def find() -> str | None:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")


def command() -> list[str]:
    if (program := find()) is None:
        raise OracleError(f"--sanitize {NEEDS}")
    options = "--padding 1024 --print-limit 1 --show-backtrace no --report-api-errors no"
    return [program, "--tool", "memcheck", *options.split()]


def first_error(printed: Sequence[str]) -> Problem | None:
    """The first error among what a worker and its sanitizer printed."""
    lines = [line.removeprefix(_PREFIX).rstrip() for line in printed if line.startswith(_PREFIX)]
    if refusal := next((line for line in lines if "not supported" in line), None):
        return Problem(Kind.MISSING, f"compute-sanitizer cannot run here: {refusal}")
    report = re.search(r"^(\S.*)\n +(at .*)((?:\n +.*)*)", "\n".join(lines), re.MULTILINE)
    if report is None:
        return None
    what, where, details = report.groups()
    kind = Kind.OUT_OF_BOUNDS if "out of bounds" in details else Kind.CRASH
    details = re.sub(r"\n +", "\n  ", re.sub(r" (to|at) 0x\w+", "", details))
    message = f"compute-sanitizer: {what} {re.sub(r'[+]0x[0-9a-f]+', '', where)}{details}"
    return Problem(kind, message, line=line_named_in(report[0]))
