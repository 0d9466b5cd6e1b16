"""What the oracle itself costs for one small case of a shape that it has not seen.

    python -m benchmarks.oracle_cost

Each op gets a subject that does nothing. A case is then made, traced, bounded, sent to a worker,
run three times under every guard, sent back and compared, with no two steps overlapped.
"""

import statistics
import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import torch

import oracle
from oracle import suite
from oracle.cases.repeat import make_case
from oracle.cases.sweep import gate_recipes
from oracle.declare.targets import Check
from oracle.declare.tolerance_file import policy_for
from oracle.envelope.compare import first_miss
from oracle.gate.requests import request_for
from oracle.gate.runner import Runner
from oracle.worker.client import Worker
from oracle.worker.messages import LoadRequest

CASES = 60


@oracle.op(
    inputs={"x": oracle.Array("rows cols", ["bfloat16"]), "w": oracle.Array("cols", dtype_of="x")},
    grad=["x", "w"],
)
def rms_norm_with_gradients(x, w):
    h = x.astype(jnp.float32)
    h = h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + 1e-6)
    return (h * w).astype(x.dtype)


@oracle.op(inputs=rms_norm_with_gradients.inputs, grad=["x", "w"])
def the_same_in_torch(x, w):
    h = x.float()
    h = h * torch.rsqrt(torch.mean(h * h, -1, keepdim=True) + 1e-6)
    return (h * w).to(x.dtype)


@oracle.op(inputs=rms_norm_with_gradients.inputs, grad=["x", "w"])
def as_torchs_own_function(x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


NORMS = rms_norm_with_gradients, the_same_in_torch, as_torchs_own_function
for norm in NORMS:
    norm.subject(framework="torch", name="idle")(lambda x, w: x * w)

OUTPUTS = {
    "swiglu_qdq": ["y"],
    "quantize_e4m3": ["codes", "scales"],
    "dequantize_e4m3": ["y"],
    "pad_token_groups": ["y", "starts", "padded_ends"],
    "unpad_token_groups": ["x"],
    "pad_quantize_e4m3": ["codes", "scales", "starts", "padded_ends"],
}
OPS = [*NORMS, *(getattr(suite, name) for name in OUTPUTS)]


def idle(*inputs, **out):
    for buffer in out.values():
        buffer.view(torch.uint8).zero_()


for name, out in OUTPUTS.items():
    getattr(suite, name).subject(framework="torch", out=out)(idle)


def milliseconds(op: oracle.Op, worker: Worker) -> float:
    check = Check(__file__, op, op.subjects[-1])
    runner = Runner.of(check, policy_for(op, None), worker, timeout=60)
    worker.open(LoadRequest(check.source, op.name, check.subject.name))
    (first,) = gate_recipes(runner.domain, seed=0, count=1)
    times = []
    for index in range(CASES):
        dims = {name: runner.domain.sizes(name, first.scalars)[2] for name in op.dims}
        long, wide = (name for name in op.dims if name != "groups")
        dims[long] = 2 + index % 10
        dims[wide] = runner.domain.sizes(wide, first.scalars)[2 + index // 10]

        start = time.perf_counter()
        case = make_case(runner.domain, replace(first, dims=dims))
        expected = runner.expect(case)
        assert expected.allowed
        worker.submit(request_for(check, case, warm_up=True, budget=None))
        (result,) = worker.outcome(runner.timeout).results
        first_miss(expected, result)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    worker = Worker("torch", "cpu")
    try:
        print("| op | median ms |\n|---|---|")
        for op in OPS:
            print(f"| {op.name} | {milliseconds(op, worker):.1f} |")
    finally:
        worker.stop()
