"""`rule: sampled`: bounds from a few runs in which each rounding goes a random way.

Floats are rounding samples. Integers and flags are as in the envelope: known, or an interval if a
comparison could flip. Where a float then may jump, its samples are spread over all it may be.
"""

from dataclasses import dataclass

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph, Node
from oracle.model.dtypes import is_float

from .allowances.operands import is_rounded_constant, unrounded
from .evaluate import AS_WRITTEN, Inputs, Recast, bounding, run_whole, where_defined
from .interval import Interval, Value, choose
from .rounding_samples import SAMPLES, SPREADS, RoundingSamples, root_mean_square
from .row_blocks import Apply
from .rules import RULES, indexing, moves
from .rules.logic import ranked_along, truth

UNSEEN = 1.5  # if a step's limits pass its samples' range by this factor, they missed a branch
KINK_SHARE = 1 / 3  # of the way to its limits. Samples so placed give about those limits back.

_COPIES = {*moves.RULES, *indexing.RULES, "dynamic_update_slice", "select_n", "neg"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_KINKS = {"max", "min", "clamp", "abs", "sort", "top_k", "cummax", "cummin", "scatter-max"}
_KINKS |= {"scatter-min", "reduce_max", "reduce_min", "reduce_window_max", "reduce_window_min"}


def sampled_bounds(
    graph: Graph, inputs: Inputs, tolerance: Tolerance, recast: Recast = AS_WRITTEN
) -> dict[str, Value]:
    """Bounds that each output of a right kernel is all but sure to lie in. They are seeded."""
    graph = graph.unrolled
    sampler = _Sampler(bounding(graph, inputs, tolerance), np.random.default_rng(0))
    outputs = run_whole(
        lambda node, xs: xs[0] if node in recast else sampler.apply(node, xs), graph, inputs
    )
    with np.errstate(all="ignore"):
        pooled = {name: x.pooled() for name, x in outputs.items() if isinstance(x, RoundingSamples)}
        return where_defined(outputs | pooled)


@dataclass(frozen=True)
class _Sampler:
    bounds: Apply
    rng: np.random.Generator

    def apply(self, node: Node, operands: list[Value]) -> Value:
        if not is_float(node.dtype):
            return _with_ties(node, operands, self.bounds(node, operands))
        operands = [self._sampled(*pair) for pair in zip(node.operands, operands, strict=True)]
        exact = RULES[node.primitive].exact(node)
        if exact and all(isinstance(x, np.ndarray) for x in operands):
            return self.bounds(node, operands)

        each = [_runs_of(*pair) for pair in zip(node.operands, operands, strict=True)]
        runs = _exact_runs(node, each, any(isinstance(x, RoundingSamples) for x in operands))
        if not exact and node.primitive != "convert_element_type":
            # At a sample, not the centre, which may be a round number that seems to need none.
            last = [
                Interval.of(own[-1]) if isinstance(x, RoundingSamples) else own[-1]
                for x, own in zip(operands, each, strict=True)
            ]
            self._round(runs, Interval.of(self.bounds(node, last)))

        is_steered = any(type(x) is Interval for x in operands)
        may_jump = node.primitive == "convert_element_type" or exact
        if is_steered or (may_jump and node.primitive not in _COPIES):
            return self._with_unseen(node, operands, RoundingSamples(runs))
        return RoundingSamples(runs)

    def _round(self, runs: np.ndarray, limits: Interval) -> None:
        """Move the samples by the allowance, in root mean square.

        With signs alone, two equal roundings would cancel in every sample once in 256 times.
        """
        allowance = _reach(limits, runs[-1, ...])
        if limits.nan.any():  # a NaN that a kernel may avoid, as in a convolution's padding
            runs[1] = np.where(np.isnan(runs[1]) & ~limits.must_be_nan, 0, runs[1])
        if allowance.any():
            noise = self.rng.random(runs[1:].shape) - 0.5
            noise *= allowance / root_mean_square(noise)
            runs[1:] += noise

    def _with_unseen(self, node: Node, operands: list[Value], result: RoundingSamples) -> Value:
        """Spread the samples out where a kernel may cross a threshold or kink that none crossed."""
        limits, centre = Interval.of(self.bounds(node, operands)), result.runs[0, ...]
        unseen = _reach(limits, centre) > UNSEEN * SPREADS * result.spread
        if node.primitive in ("max", "min"):  # where either may win, it is a copy of neither
            a, b = operands
            rivals = Interval.of(a).meets(Interval.of(b)) & ~_same(a, b)
            unseen = unseen | rivals & (_same(result, a) | _same(result, b))
        if not unseen.any():
            return result
        samples = self._across(limits, node.shape)
        if node.primitive in _KINKS:
            samples = centre + KINK_SHARE * (samples - centre)
        samples = np.where(unseen, samples, result.runs[1:])
        return RoundingSamples(np.concatenate([[centre], samples]))

    def _sampled(self, node: Node, value: Value) -> Value:
        """Sample a float that is a plain interval, as from a loop whose end is in doubt."""
        value = unrounded(node, value) if is_rounded_constant(node) else value
        if type(value) is not Interval or not is_float(node.dtype):
            return value
        middle = np.broadcast_to((value.low + value.high) / 2, node.shape)
        return RoundingSamples(np.concatenate([[middle], self._across(value, node.shape)]))

    def _across(self, limits: Interval, shape: tuple[int, ...]) -> np.ndarray:
        """A sample at each end, and the others anywhere between."""
        width = np.where(limits.low == limits.high, 0, limits.high - limits.low)
        samples = limits.low + width * self.rng.random((SAMPLES, *shape))
        samples[0], samples[1] = limits.low, limits.high
        samples[2] = np.where(limits.nan, np.nan, samples[2])
        return samples


def _exact_runs(node: Node, operands: list[list[np.ndarray]], differ: bool) -> np.ndarray:
    """A step's result in each run, from each operand in each run."""
    point, runs = RULES[node.primitive].point, np.empty((1 + SAMPLES, *node.shape))
    if not differ:
        runs[:] = point(node, *(x[0] for x in operands))
    elif node.primitive == "dynamic_slice":  # whose places take longer to find than to read
        source, *starts = (x[0] for x in operands)
        places = point(node, np.arange(source.size).reshape(source.shape), *starts)
        runs[:] = [np.take(x, places) for x in operands[0]]
    else:
        for index in range(1 + SAMPLES):
            runs[index] = point(node, *(x[index] for x in operands))
    return runs


def _runs_of(node: Node, value: Value) -> list[np.ndarray]:
    """A value in each run. An integer in doubt is at its least; `_with_unseen` adds the rest."""
    if isinstance(value, RoundingSamples):
        return [value.runs[index, ...] for index in range(1 + SAMPLES)]
    fixed = value if isinstance(value, np.ndarray) else value.low.astype(node.dtype)
    return [fixed] * (1 + SAMPLES)


def _reach(limits: Interval, value: np.ndarray) -> np.ndarray:
    """How far the limits go from a value: without end, if it is a number that may be NaN."""
    reach = np.fmax(np.fmax(limits.high - value, value - limits.low), 0)
    return np.where(limits.nan & ~np.isnan(value), np.inf, reach) if limits.nan.any() else reach


def _same(a: Value, b: Value) -> np.ndarray:
    """Where they are equal in every run, and so are one variable."""
    return (_runs_last(a) == _runs_last(b)).all(-1)


def _runs_last(value: Value) -> np.ndarray:
    if isinstance(value, RoundingSamples):
        return np.moveaxis(value.runs, 0, -1)
    return Interval.of(value).low[..., None]


def _with_ties(node: Node, operands: list[Value], result: Value) -> Value:
    """Settle a comparison of values that are equal in every run, as max(v, x) and x may be."""
    is_open = node.primitive in _COMPARISONS and isinstance(result, Interval)
    if not is_open or not all(isinstance(x, RoundingSamples) for x in operands):
        return result
    a, b = node.operands
    if "open_ties" in node.params or (ranked_along(a, b), ranked_along(b, a)) != (None, None):
        return result  # the rule itself knows of these ties
    at_tie = Interval.of(RULES[node.primitive].point(node, np.zeros(()), np.zeros(())))
    settled = choose(_same(*operands), at_tie, Interval.of(result))
    return truth(settled.low != 0, settled.high != 0)
