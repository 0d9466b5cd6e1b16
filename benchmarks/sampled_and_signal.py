"""False alarms and catches of `rule: sampled` and `rule: signal`.

The right kernel is the reference, jitted in float32. A wrong one is given one changed input, or
has its result changed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from oracle.cases.fill import fill_inputs
from oracle.declare.op import DeclaredOp
from oracle.declare.tolerances import Tolerance
from oracle.envelope.compare import first_miss
from oracle.envelope.expected import Expected
from oracle.graph.tracing import trace
from oracle.model.case import Recipe, Sample
from oracle.model.names import flatten_result
from oracle.suite.shell import shell_sound, shell_steps

Arrays = dict[str, Any]
Kernel = Callable[[Arrays], Arrays]
Fault = Callable[[Kernel, Arrays], Arrays]


def scaled(name: str, factor: float) -> Fault:
    return lambda right, arrays: right(arrays | {name: arrays[name] * np.float32(factor)})


def changed(change: Callable[[np.ndarray], np.ndarray]) -> Fault:
    return lambda right, arrays: {"out": change(np.asarray(right(arrays)["out"]))}


SIGNAL_FAULTS = {
    "silence": changed(np.zeros_like),
    "3 dB more": changed(lambda x: x * np.float32(2**0.5)),
    "stops half way": changed(lambda x: x * (np.arange(len(x)) < len(x) // 2)),
}


def measure(
    title: str,
    reference: Kernel,
    cases: Iterable[Arrays],
    tolerance: Tolerance,
    faults: Mapping[str, Fault],
) -> None:
    right, graph, counts = jax.jit(reference), None, Counter[str]()
    for arrays in cases:
        types = {name: (x.shape, x.dtype) for name, x in arrays.items()}
        graph = graph or trace(reference, types)
        expected = Expected(graph, arrays, {}, dict.fromkeys(graph.outputs, tolerance))
        results = {"false alarms": right(arrays)} | {n: f(right, arrays) for n, f in faults.items()}
        counts["cases"] += 1
        for name, result in results.items():
            samples = {output: Sample(np.asarray(x)) for output, x in result.items()}
            counts[name] += first_miss(expected, samples) is not None
    print(f"{title}: {dict(counts)}", flush=True)


def measure_op(
    op: DeclaredOp, count: int, rule: str, faults: Mapping[str, Fault], **dims: int
) -> None:
    cases = [fill_inputs(op, Recipe(dims, {}, {}, seed=seed)) for seed in range(count)]
    measure(
        f"{op.name} {dims}",
        lambda arrays: flatten_result(op.reference({**arrays, **cases[0].scalars})),
        (dict(case.arrays) for case in cases),
        Tolerance(rule=rule),
        faults,
    )


def cancelling(x: Arrays) -> Arrays:
    return {"out": (x["a"] * x["b"] - x["c"] * x["d"]) * x["a"]}


def logistic_map(x: Arrays) -> Arrays:
    return {"out": jax.lax.scan(lambda y, _: (3.9 * y * (1 - y), y - 0.6), x["y"], length=8192)[1]}


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    rng = np.random.default_rng(0)
    starts = ({"y": np.array(rng.uniform(0.1, 0.9), np.float32)} for _ in range(100))
    measure("logistic map", logistic_map, starts, Tolerance(rule="signal"), SIGNAL_FAULTS)
    faults = SIGNAL_FAULTS | {"no angular_first": scaled("angular_first", 0)}
    measure_op(shell_sound, 12, "signal", faults, rows=10, angles=8, steps=1024)

    factors = ({n: rng.normal(1, 0.01, 10**6).astype(np.float32) for n in "abcd"} for _ in range(8))
    measure("(ab - cd)a", cancelling, factors, Tolerance(rule="sampled", as_written=True), {})
    faults = {
        "no angular_first": scaled("angular_first", 0),
        "1% less stretch_stiffness": scaled("stretch_stiffness", 0.99),
    }
    for rows, angles, steps, count in (8, 3, 1, 30), (12, 9, 4, 20), (32, 50, 8, 6):
        sizes = {"rows": rows, "angles": angles, "steps": steps, "elements": 8, "strokes": 2}
        measure_op(shell_steps, count, "sampled", faults, **sizes, chunk=1)


if __name__ == "__main__":
    main()
