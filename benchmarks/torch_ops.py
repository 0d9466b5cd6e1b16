"""Judges torch's own ops, each as its own reference, on the samples of torch's OpInfo list.

    python -m benchmarks.torch_ops [--device cuda] [--op NAME] [--jobs N] [--samples N]

An op is judged if the oracle bounds every sample taken, with its gradients. Each alarm is shown
beside torch's own float64 result.
"""

import argparse
import multiprocessing
import os
import re
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import torch
from torch.utils import _pytree

from oracle.declare.languages import Languages
from oracle.declare.tolerances import Tolerance
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.envelope.languages import Reader
from oracle.envelope.reference import ReferenceTracer
from oracle.errors import Undecided
from oracle.graph.arrays import as_numpy
from oracle.model.case import Sample

DTYPES = torch.float32, torch.bfloat16
LEFT_OUT = {
    "linear algebra": r"linalg\.|cholesky|lu$|lu_|qr|svd|pca_|geqrf|ormqr|triangular_solve|logdet"
    r"|matrix_exp|pinverse",
    "FFTs": r"fft\.|i?stft",
    "sparse": r"sparse\.|to_sparse",
    "complex": r"complex|polar|view_as_|c(float|double|half)$",
    "random": r"rand|normal$|bernoulli|multinomial|cauchy|exponential|geometric|log_normal|uniform"
    r"|nn\.functional\.(.*dropout|rrelu|fractional_max)|(new_)?empty",
    "special functions": r"special\.|i0|igamma|polygamma|mvlgamma",
}


@cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    kept = (x for x in op_db if not re.match("|".join(LEFT_OUT.values()), x.name))
    return {f"{x.name}.{x.variant_test_name}".rstrip("."): x for x in kept}


def judge(name, dtype, device, most):
    """Return the op's verdict, and a line on its first sample that is not a pass."""
    warnings.simplefilter("ignore")
    entry = entries()[name]
    has_backward = entry.supports_autograd and dtype in entry.supported_backward_dtypes(device)
    torch.manual_seed(0)
    samples = list(entry.sample_inputs(device, dtype, requires_grad=has_backward))
    samples = [x for x in samples if not x.kwargs.get("dropout_p")]
    verdict = "judged", ""
    for sample in samples[:: -(-len(samples) // most) or 1]:
        try:
            alarm = judge_sample(entry, sample)
        except Undecided:
            continue
        except Exception as error:
            return "not judged", f"{type(error).__name__}: {error}"
        if alarm and not verdict[1]:
            verdict = "alarm", alarm
    return verdict


def judge_sample(entry, sample):
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = {f"x{n}": x for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)}

    def call(given):
        own = [given.get(f"x{n}", x) for n, x in enumerate(leaves)]
        first, args, kwargs = _pytree.tree_unflatten(own, structure)
        return _pytree.tree_leaves(entry.op(first, *args, **kwargs))

    result, cotangents, grad = run(call, tensors)
    arrays = {name: as_numpy(x) for name, x in tensors.items()}
    types = {name: (x.shape, x.dtype) for name, x in arrays.items()}
    tracer = ReferenceTracer(Reader(Languages(("torch",))))
    graph = tracer.graph(
        lambda _, given: call(given), types, {}, grad, values=arrays or {"": np.zeros(0)}
    )
    given = {
        n: as_numpy(cotangents[n]) if n in cotangents else np.zeros(*x)
        for n, x in graph.cotangents.items()
    }
    expected = Expected(graph, arrays, given, dict.fromkeys(graph.outputs, Tolerance()))
    got = {name: Sample(as_numpy(result[name])) for name in graph.outputs}
    for name, node in graph.outputs.items():
        assert (node.shape, node.dtype) == (got[name].values.shape, got[name].values.dtype), name
    if not (miss := first_miss(expected, got)):
        return None
    leaves = [torch.float64 if x is torch.bfloat16 else x for x in leaves]
    wide = {n: x.double() if x.is_floating_point() else x for n, x in tensors.items()}
    true = run(call, wide, cotangents)[0][miss.output][miss.index].item()
    coarse = dict.fromkeys(graph.outputs, Tolerance(compute="bfloat16", accumulate="bfloat16"))
    is_rounding = graph.half and not first_miss(replace(expected, tolerances=coarse), got)
    why = "it rounds to bfloat16 on the way" if is_rounding else "another cause"
    return f"{miss.output} has {miss.got}, and float64 {true:.9g}; allowed {miss.allowed}; {why}"


def run(call, tensors, cotangents=None):
    """torch's results and gradients, its cotangents, and the names of the inputs that vary."""
    own = {n: x.detach().clone().requires_grad_(x.requires_grad) for n, x in tensors.items()}
    results = {f"out{n}": x if x is None else torch.as_tensor(x) for n, x in enumerate(call(own))}
    tracked = {name: x for name, x in results.items() if x is not None and x.requires_grad}
    grad = [name for name, x in own.items() if x.requires_grad and tracked]
    cotangents = cotangents or {name: torch.randn_like(x) for name, x in tracked.items()}
    if grad:
        given = [cotangents[name].to(x.dtype) for name, x in tracked.items()]
        varied = [own[name] for name in grad]
        found = torch.autograd.grad([*tracked.values()], varied, given, materialize_grads=True)
        results |= {
            f"grad:{name}": x.to_dense().clone() for name, x in zip(grad, found, strict=True)
        }
    return results, cotangents, grad


def start():
    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False


def _job(options, task):
    return judge(*task, options.device, options.samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--op", action="append")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--samples", type=int, default=24, help="for each op, evenly spread")
    options = parser.parse_args()
    tasks = [
        (name, dtype)
        for name in options.op or entries()
        for dtype in DTYPES
        if dtype in entries()[name].supported_dtypes(options.device)
    ]
    counts, context = Counter(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, start) as pool:
        for (name, dtype), (verdict, why) in zip(
            tasks, pool.map(partial(_job, options), tasks), strict=True
        ):
            counts[dtype, verdict] += 1
            if why:
                print(
                    f"{verdict}: {name} {str(dtype)[6:]}: {' '.join(why.split())[:480]}", flush=True
                )
    print("| dtype | ops | judged | of those, with an alarm |\n|---|---|---|---|")
    for dtype in DTYPES:
        alarms, judged = counts[dtype, "alarm"], counts[dtype, "judged"] + counts[dtype, "alarm"]
        total = judged + counts[dtype, "not judged"]
        print(
            f"| {str(dtype)[6:]} | {total} | {judged} ({judged / max(total, 1):.1%}) | {alarms} |"
        )


if __name__ == "__main__":
    main()
