"""Plants small faults in deep ops, and judges each from one result of production size.

    python -m benchmarks.detection.deep [--op NAME...]

Each op is written again here in torch, as a kernel would run it: 16-bit factors and float32 sums.
That must pass. A `Kernel` with one fault set must not. It uses a GPU if torch has one.
"""

import argparse
import inspect
import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from oracle.cases.fill import fill_inputs
from oracle.declare.tolerances import Tolerance
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.envelope.reference import graph_of
from oracle.model.case import Recipe, Sample
from oracle.model.dtypes import DTYPES

from ..loading import DEEP_KERNELS, checks_by_op

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TILE, CHUNK = 32, 64  # terms that are added at once, and tokens between two leaks


def half(x):
    return x.bfloat16().float()


@dataclass(frozen=True)
class Kernel:
    """The steps in which a fault may be planted. With the defaults, each is right."""

    late_scale: float = 1
    loses_a_term: bool = False
    kept: float = 1
    sums_in_half: bool = False

    def last_dot(self, a, b):
        """The product that a lost term is planted in."""
        if self.loses_a_term:
            a = a.clone()
            a[..., a.shape[-1] // 3] = 0
        return self.dot(a, b)

    def dot(self, a, b):
        if not self.sums_in_half:
            return half(a) @ half(b)
        total = 0
        for x, y in zip(a.split(TILE, -1), b.split(TILE, -2), strict=True):
            total = half(total + half(x) @ half(y))
        return total

    def scaled(self, x, axis):
        late = torch.arange(x.shape[axis], device=x.device) >= x.shape[axis] // 2
        return (x.movedim(axis, -1) * torch.where(late, self.late_scale, 1)).movedim(-1, axis)

    def scan(self, step, state, *sequences):
        """Run step(state, *token) -> (state, output) along the second axis."""
        outputs, tokens = [], sequences[0].shape[1]
        for turn in range(tokens):
            token = [x[:, turn] for x in sequences]
            if self.loses_a_term and turn == tokens // 3:
                token[0] = 0 * token[0]
            state, output = step(state * (1 if turn % CHUNK else self.kept), *token)
            state = half(state) if self.sums_in_half else state
            outputs.append(output)
        return self.scaled(torch.stack(outputs, 1), 1)

    def attend(self, q, k, v, scaled=True):
        scores = half(q) @ half(k).mT / q.shape[-1] ** 0.5
        scores = self.scaled(scores, -2) if scaled else scores
        weights = scores.masked_fill(torch.ones_like(scores, dtype=bool).triu(1), -math.inf)
        weights = (weights - weights.amax(-1, keepdim=True)).exp()
        return self.last_dot(weights, v) / weights.sum(-1, keepdim=True)


def read(q, state):
    return (half(q)[..., None, :] @ half(state))[..., 0, :]


def linear_attention(kernel, q, k, v, gate, beta=None):
    def step(state, v, q, k, gate, *beta):
        state = state * gate.exp().reshape(*k.shape[:2], -1, 1)
        v = beta[0][..., None] * (v - read(k, state)) if beta else v
        state = state + half(k)[..., None] * half(v)[..., None, :]
        return state, read(q, state)

    state = q.new_zeros(len(q), q.shape[2], k.shape[3], v.shape[3])
    return kernel.scan(step, state, v, q, k, gate, *([] if beta is None else [beta]))


def gated_delta_rule(kernel, q, k, v, gate, beta):
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    return linear_attention(kernel, q, k, v, gate, beta) / 8


def retention(kernel, q, k, v):
    gate = torch.log1p(-(2.0 ** (-5 - torch.arange(q.shape[2], device=q.device))))
    return linear_attention(kernel, q, k, v, gate.expand(q.shape[:3])) / 8


def mlp(kernel, x, *weights):
    for w in weights[:-1]:
        x = kernel.dot(x, w).relu()
    return kernel.scaled(kernel.last_dot(x, weights[-1]), 0)


def transformer_block(kernel, x, qkv, mix, up, down):
    def norm(x):
        return F.rms_norm(x, x.shape[1:], eps=1e-6)

    q, k, v = kernel.dot(norm(x), qkv).view(len(x), 3, -1, 64).permute(1, 2, 0, 3)
    heard = kernel.attend(q, k, v, scaled=False).transpose(0, 1).reshape(x.shape)
    x = half(x + kernel.dot(heard, mix))
    return kernel.scaled(x + kernel.dot(F.gelu(kernel.dot(norm(x), up)), down), 0)


def mixture_of_experts(kernel, x, gate_up, down, chosen, shares):
    gate, up = kernel.dot(x, gate_up.mT).chunk(2, -1)
    each = kernel.last_dot(F.silu(gate) * up, down.mT).transpose(0, 1)
    picked = each.take_along_dim(chosen.long()[..., None], 1)
    return kernel.scaled((picked * shares[..., None]).sum(1), 0)


SEQUENCES = {"batch": 4, "tokens": 4096}
# Each op's sizes, its form in torch, and whether it has a state.
OPS = {
    "causal_attention": ({"batch": 1, "heads": 8, "tokens": 4096}, Kernel.attend, False),
    "delta_rule": (
        SEQUENCES, lambda own, q, k, v, beta: gated_delta_rule(own, q, k, v, 0 * beta, beta), True,
    ),
    "gated_delta_rule": (SEQUENCES, gated_delta_rule, True),
    "gated_linear_attention": (SEQUENCES, lambda *given: linear_attention(*given) / 8, True),
    "retention": (SEQUENCES, retention, True),
    "ssd": (
        SEQUENCES,
        lambda own, x, b, c, dt, a: linear_attention(own, c, b, dt[..., None] * x, dt * a), True,
    ),
    "mixture_of_experts": ({"tokens": 4096}, mixture_of_experts, False),
    "mlp": ({"tokens": 4096, "width": 1024}, mlp, False),
    "transformer_block": ({"tokens": 2048, "heads": 6}, transformer_block, False),
    "linear": (
        {"m": 4096, "k": 8192, "n": 4096},
        lambda own, a, b: own.scaled(own.last_dot(a, b), 0), False,
    ),
}  # fmt: skip
FAULTS = {
    "no fault": Kernel(),
    "a scale 1% off in the late half": Kernel(late_scale=1.01),
    "one lost key or term": Kernel(loses_a_term=True),
    "a state that leaks 3% a chunk": Kernel(kept=0.97),
    "a running sum in 16 bits": Kernel(sums_in_half=True),
}


def verdicts(op, dims, in_torch, has_state, slowing=1):
    """For each fault: whether it is caught, and the errors' largest and usual size in σ."""
    case = fill_inputs(op, Recipe(dims, {}, {n: own[0] for n, own in op.dtype_choices.items()}))
    if slowing != 1:
        case = replace(case, arrays={**case.arrays, "gate": case.arrays["gate"] / slowing})
    graph = graph_of(op, (), case)
    expected = Expected(graph, case.arrays, {}, {"out": Tolerance()})
    names = inspect.signature(op.reference.function).parameters
    inputs = [torch.tensor(case.arrays[name].astype("float32"), device=DEVICE) for name in names]
    for kernel in FAULTS.values():
        if kernel.kept != 1 and not has_state:
            yield ""
            continue
        got = in_torch(kernel, *inputs).cpu().numpy().astype(DTYPES["bfloat16"])
        sigmas = expected.noise["out"].sigmas_off(got)
        verdict = "fails" if first_miss(expected, {"out": Sample(got)}) else "passes"
        yield f"{verdict} ({abs(sigmas).max():.1f}, {(sigmas**2).mean() ** 0.5:.2f})"


def table(ops, forms) -> None:
    print("| op |", " | ".join(FAULTS), "|\n" + "|---" * (1 + len(FAULTS)) + "|")
    for name, op in ops.items():
        print(f"| {name} |", " | ".join(verdicts(op, *forms[name])), "|", flush=True)
        if "gate" in op.arrays:  # how long a state lasts decides how far it drifts
            print(f"| {name}, gates / 16 |", " | ".join(verdicts(op, *forms[name], 16)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--op", nargs="+", default=list(OPS))
    checks = checks_by_op(DEEP_KERNELS)
    table({name: checks[name][0].op for name in parser.parse_args().op}, OPS)


if __name__ == "__main__":
    main()
