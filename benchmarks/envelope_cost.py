"""The time and memory that one large envelope takes, and how they grow with its size.

    python -m benchmarks.envelope_cost

Each is measured in a process of its own, so the memory is that process's peak, inputs included.
"""

import multiprocessing
import resource
import time

import jax

from oracle import suite
from oracle.cases.fill import fill_inputs, with_cotangents
from oracle.declare.tolerances import Tolerance
from oracle.envelope.expected import Expected
from oracle.envelope.reference import graph_of
from oracle.model.case import Recipe

from .right_kernels import elementwise, norms, softmaxes

COLS = 2048
ROWS = (1024, 4096, 16384)
OPS = {
    "swiglu_qdq": suite.swiglu_qdq,
    "softmax": softmaxes.softmax,
    "rms_norm": norms.rms_norm,
    "layer_norm": norms.layer_norm,
    "gelu": elementwise.gelu,
}


def measure(name: str, rows: int, grad: tuple[str, ...]) -> tuple[float, float]:
    jax.config.update("jax_platforms", "cpu")
    op = OPS[name]
    scalars = {key: values[0] for key, values in op.choices.items()}
    dims = dict(zip(op.dims, (rows, COLS), strict=True))
    case = fill_inputs(op, Recipe(dims, scalars, dict.fromkeys(op.dtype_choices, "bfloat16")))
    graph = graph_of(op, grad, case)
    case = with_cotangents(graph, case)
    tolerances = dict.fromkeys(graph.outputs, Tolerance())
    start = time.perf_counter()
    _ = Expected(graph, case.arrays, case.cotangents, tolerances).allowed
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    print("| op |", " | ".join(f"{rows} x {COLS}" for rows in ROWS), "|")
    print("|---" * (1 + len(ROWS)) + "|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, op in OPS.items():
            for grad in [(), op.grad] if op.grad else [()]:
                costs = [pool.apply(measure, (name, rows, grad)) for rows in ROWS]
                cells = " | ".join(f"{seconds:.1f} s, {size:.1f} GB" for seconds, size in costs)
                print(f"| {name}{', with gradients' if grad else ''} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
