"""Making the nodes by which the samples stray from the centre. `perturbations` runs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oracle.graph import Node

from ..rounding_samples import SAMPLES
from .primitives import RUNS

# Over a binade, a rounding's relative error has a root mean square of 0.43 units. So has a number
# that is drawn evenly from this far on either side of zero.
REACH = 0.75
ROUNDING = REACH / math.sqrt(3)
SHAKEN_BITS = 30  # few enough that the order of a float64 sum seldom changes them
_FLOAT64 = np.dtype(np.float64)


@dataclass
class Roundings:
    """Each node gets random numbers of its own, which are the same whenever the graph is made."""

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    _made: dict[tuple[Node, float, bool, bool], Node] = field(default_factory=dict)

    def for_a_loop(self) -> "Roundings":
        return Roundings(self.rng)

    def step(self, primitive: str, operands: Sequence[Node], like: Node, **params: Any) -> Node:
        return Node(primitive, (*operands,), params, like.shape, like.dtype)

    def constant(self, value: np.ndarray) -> Node:
        return self._in_runs(np.asarray(value)[None])

    def number(self, value: float) -> Node:
        return self.constant(np.array(value, _FLOAT64))

    def centre(self, x: Node) -> Node:
        """x in the run that has no rounding."""
        return self.step("centre", [x], x)

    def rounded(
        self, x: Node, unit: float, truncates: bool = False, rescaled: bool = False
    ) -> Node:
        """x with a relative error. A value is rounded once, however many steps then take it.

        Values that are `rescaled` by one factor err alike if they differ by a sign or a power of 2.
        """
        if x.primitive == "broadcast_in_dim":
            return replace(x, operands=(self.rounded(x.operands[0], unit, truncates, rescaled),))
        if (key := (x, unit, truncates, rescaled)) not in self._made:
            # Truncation errs to one side, so each sample leans one way throughout.
            gain = self._in_runs(1 + truncates * unit * ROUNDING * self._signs())
            random = self._random(unit / 2 if truncates else unit)
            bits = min(round(1 - math.log2(unit)), 52)
            self._made[key] = self._noisy("rounded", [x, *random, gain], max(bits, 1), rescaled)
        return self._made[key]

    def errors_along(self, x: Node, axes: Sequence[int], unit: float) -> Node:
        """x times relative errors, of which each index along these axes has its own."""
        errors = self.rng.uniform(-REACH, REACH, (RUNS, *(x.shape[axis] for axis in axes))) * unit
        errors[0] = 0
        each = self.step("broadcast_in_dim", [self._in_runs(errors)], x, broadcast_dimensions=axes)
        return self.step("mul", [x, each], x)

    def shaken(self, x: Node, size: Node, unit: float) -> Node:
        """x with the error of rounding a value of this size."""
        return self._noisy("shaken", [x, size, *self._random(unit)], SHAKEN_BITS)

    def subnormal(self, x: Node, least: Node) -> Node:
        """x with the error of holding it as a multiple of `least`."""
        return self.shaken(x, self.step("min", [self.step("abs", [x], x), least], x), 1)

    def summed_along(self, x: Node, axes: Sequence[int]) -> Node:
        """At each of x's elements, the sum along these axes."""
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        shape = tuple(x.shape[axis] for axis in kept)
        total = Node("reduce_sum", (x,), {"axes": axes}, shape, _FLOAT64)
        return self.step("broadcast_in_dim", [total], x, broadcast_dimensions=kept)

    def limited(self, x: Node, largest: float) -> Node:
        """x, or an infinity in the samples where it is so large that a kernel may overflow."""
        limits = np.array([np.inf, *[largest * 0.98] * SAMPLES])
        return self.step("limited", [x, self._in_runs(limits)], x)

    def pushed(self, x: Node, rival: Node, open_ties: bool) -> Node:
        shape = np.broadcast_shapes(x.shape, rival.shape)
        return Node("pushed", (x, rival), {"open_ties": open_ties}, shape, x.dtype)

    def over_terms(
        self, total: Node, function: str | None, least: float = 0, **params: Any
    ) -> Node:
        """A sum again, in the centre alone, with a function of each term or factor.

        That is raised to `least`, unless it is zero.
        """

        def term(x: Node) -> Node:
            centre = self.centre(x)
            own = self.step(function, [centre], x) if function and x.float_bits else centre
            if not least:
                return own
            lifted = self.step("mul", [self.step("sign", [own], x), self.number(least)], x)
            return self.step("max", [own, lifted], x)

        operands, params = (*map(term, total.operands),), {**total.params, **params}
        return replace(total, operands=operands, params=params, dtype=_FLOAT64)

    def added_in_turn(self, total: Node, unit: float) -> Node:
        """A sum along axes, with each term rounded as when it is added to the largest partial sum.

        So terms that are alike err alike, small ones are lost, and others make a random walk.
        """
        (terms,) = total.operands
        axes = total.params.get("axes", (total.params.get("axis"),))
        kept = [axis for axis in range(len(terms.shape)) if axis not in axes]
        shape = tuple(terms.shape[axis] for axis in kept)
        whole = Node("reduce_sum", (terms,), {"axes": axes}, shape, _FLOAT64)
        # In the worst order, the terms of one sign come first.
        both = [
            self.over_terms(whole, "abs"),
            self.step("abs", [self.over_terms(whole, None)], whole),
        ]
        grid = self.step(
            "broadcast_in_dim", [self.step("add", both, whole)], terms, broadcast_dimensions=kept
        )
        scales = self._in_runs(np.array([0, *unit / 2 * 2 ** self.rng.uniform(0, 1, SAMPLES)]))
        return replace(total, operands=(self.step("on_grid", [terms, grid, scales], terms),))

    def added_up(self, x: Node, total: Node, terms: int, unit: float, least: float) -> Node:
        """x with the error of adding up the terms of `total` one by one, in any order.

        Partial sums reach up to half of the terms' magnitudes, and their errors add up as a random
        walk does. But where the terms are alike so are their errors, which then grow in step.
        """
        magnitudes, count = self.over_terms(total, "abs", least), self.number(terms)
        if total.primitive == "scatter-add":
            count = self.over_terms(self.over_terms(total, "abs"), "sign")
        size = self.step("mul", [magnitudes, self.step("sqrt", [count], count)], x)
        x = self.shaken(x, size, unit * 3 / 8)
        centre, nonzero = self.centre(total), self.number(1e-300)
        share = self.step("div", [centre, self.step("max", [magnitudes, nonzero], x)], x)
        drift = self.step("mul", [self.step("mul", [share, centre], x), count], x)
        drift = self.step("finite", [drift], x)
        leaning = self.step("mul", [drift, self._in_runs(unit / 4 * self._signs())], x)
        return self.step("add", [x, leaning], x)

    def _noisy(
        self, primitive: str, operands: list[Node], bits: int, rescaled: bool = False
    ) -> Node:
        params = {"bits": bits, "rescaled": rescaled}
        return Node(primitive, (*operands,), params, operands[0].shape, _FLOAT64)

    def _random(self, unit: float) -> list[Node]:
        """The salt and the scale for errors of this unit roundoff. The centre gets none."""
        salts = self.rng.integers(-(2**63), 2**63, RUNS) | 1
        scales = np.array([0, *[REACH * unit * 2.0**-63] * SAMPLES])
        return [self._in_runs(salts), self._in_runs(scales)]

    def _signs(self) -> np.ndarray:
        return np.array([0, *self.rng.permutation([1, -1] * (SAMPLES // 2))])

    def _in_runs(self, value: np.ndarray) -> Node:
        constant = Node("constant", (), {"value": value}, value.shape[1:], value.dtype)
        return self.step("load", [constant], constant, differs=len(value) > 1)
