"""What it costs to bound a deep op with its gradients, and how that grows with the op's own work.

    python -m benchmarks.deep_cost

It needs a GPU that torch can use. The memory is the peak that torch's allocator has handed out, and
the reference's work is the elements that its steps give, as a multiple of the op's first row.
"""

import time

import torch

from oracle.cases.fill import fill_inputs, with_cotangents
from oracle.declare.tolerances import Tolerance
from oracle.envelope.cost import work_of
from oracle.envelope.expected import Expected
from oracle.envelope.reference import graph_of
from oracle.model.case import Recipe

from .loading import DEEP_KERNELS, checks_by_op

SIZES = [
    ("causal_attention", {"batch": 1, "heads": 8, "tokens": 4096}),
    ("causal_attention", {"batch": 10, "heads": 8, "tokens": 4096}),
    ("causal_attention", {"batch": 1, "heads": 1, "tokens": 40960}),
    ("delta_rule", {"batch": 1, "tokens": 4096}),
    ("delta_rule", {"batch": 1, "tokens": 40960}),
    ("delta_rule", {"batch": 10, "tokens": 4096}),
]


def measure(op, dims):
    dtypes = {name: own[0] for name, own in op.dtype_choices.items()}
    case = fill_inputs(op, Recipe(dims, {}, dtypes))
    graph = graph_of(op, op.grad, case)
    case = with_cotangents(graph, case)
    tolerances = dict.fromkeys(graph.outputs, Tolerance())
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    _ = Expected(graph, case.arrays, case.cotangents, tolerances).allowed
    return time.perf_counter() - start, torch.cuda.max_memory_allocated() / 1e9, work_of(graph)


def main() -> None:
    ops = {name: checks[0].op for name, checks in checks_by_op(DEEP_KERNELS).items()}
    for name, dims in dict(SIZES).items():  # start CUDA, and load its kernels
        measure(ops[name], dict.fromkeys(dims, 1) | {"tokens": 1024})
    print(torch.cuda.get_device_name())
    print("| op | sizes | seconds | GB | the reference's work | the time |")
    print("|---" * 6 + "|")
    firsts = {}
    for name, dims in SIZES:
        seconds, memory, work = measure(ops[name], dims)
        first_seconds, first_work = firsts.setdefault(name, (seconds, work))
        sizes = " ".join(f"{dim}={size}" for dim, size in dims.items())
        growth = f"{work / first_work:.1f} × | {seconds / first_seconds:.1f} ×"
        print(f"| {name} | {sizes} | {seconds:.2f} | {memory:.1f} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
