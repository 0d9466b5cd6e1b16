"""What each output may be, under its own tolerance."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oracle.declare.op import Selection
from oracle.declare.tolerances import Tolerance
from oracle.errors import DeclarationError
from oracle.graph import Graph, Node
from oracle.model.case import Sample
from oracle.model.dtypes import is_float
from oracle.model.names import cotangent_key
from oracle.model.problem import WrongOutput

from .depth import depth_of
from .draws import as_drawn, draws_in, outcomes_in
from .draws.base import Draws, Outcomes, Setting
from .evaluate import (
    Recast,
    envelope,
    exact_values,
    true_values,
    unrounded_envelope,
    unrounded_values,
    where_defined,
)
from .interval import Interval, Value
from .judges import gets_envelope, gets_noise_too, narrowed
from .noise.runs import Discrete, as_bounds, spreads
from .noise.spread import Spread
from .sampled import sampled_bounds
from .selection import follow, selecting_node
from .signal import Levels, allowed_levels
from .ties import Filter, as_kept, filters_in, order_explains
from .ties.rankings import SORTS

MOST_REMEMBERED = 2**18  # elements in a graph's largest array

# For each graph, the arguments and the result of its last `sampled_bounds`, a pure function.
_last_sampled: WeakKeyDictionary[Graph, tuple[object, Mapping[str, Value]]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Expected:
    """What the reference allows for one case.

    `specified` holds a mask for each output of which only some elements count. `selections`,
    `draws` and `filters` are the choices still open to the kernel. Once they are followed,
    `before_choice` is how it was, and `outcomes` how the draws fell.
    """

    graph: Graph
    arrays: Mapping[str, np.ndarray]
    cotangents: Mapping[str, np.ndarray]
    tolerances: Mapping[str, Tolerance]
    recast: Recast = field(default_factory=dict)
    specified: Mapping[str, np.ndarray] = field(default_factory=dict)
    selections: Mapping[str, Selection] = field(default_factory=dict)
    before_choice: "Expected | None" = None
    outcomes: Outcomes = field(default_factory=dict)

    @cached_property
    def allowed(self) -> dict[str, Value | Levels]:
        """What each element may be. For an output in `noise`, regions are judged too."""
        allowed = dict(self._bounds)
        for name, own in self.noise.items():
            interval = as_bounds(own)
            if isinstance(bounds := allowed.get(name), Interval):
                is_deep = self.bounded.outputs[name] in depth_of(self.bounded).deep
                allowed[name] = narrowed(bounds, interval, is_deep)
            else:
                allowed |= where_defined({name: interval})
        return {name: allowed[name] for name in self.tolerances}

    @cached_property
    def noise(self) -> dict[str, Spread | Discrete]:
        """What the noise model says of the outputs that it judges."""
        names = [name for name in self.tolerances if self._gets_noise(name)]
        return {name: self.spreads(self.tolerances[name])[name] for name in names}

    def judges(self, output: str) -> list[str]:
        """The names of what judges an output: a tolerance's rule, and the noise model."""
        rules = [self.tolerances[output].rule] if output in self._bounds else []
        return [*rules, "noise"] if output in self.noise else rules

    def spreads(self, tolerance: Tolerance) -> dict[str, Spread | Discrete]:
        """The noise model's runs, whether or not they judge anything."""
        if tolerance not in self._spreads:
            arguments = self.bounded, self._inputs, tolerance, self.specified, self.recast
            self._spreads[tolerance] = spreads(*arguments)
        return self._spreads[tolerance]

    @cached_property
    def bounded(self) -> Graph:
        """The graph of the outputs that are judged element by element."""
        return self.graph.without(self._decibels)

    @cached_property
    def true(self) -> dict[str, np.ndarray]:
        """The outputs in float64. Where the envelope judges none, with no cast rounding them."""
        if not self._by_rule:
            return {name: own.centre for name, own in self.noise.items()}
        return true_values(self.bounded, self._inputs)

    @cached_property
    def unrounded(self) -> dict[str, np.ndarray]:
        """The outputs by which accuracy is measured, so that a skipped rounding is no error."""
        return unrounded_values(self.bounded, self._inputs)

    @cached_property
    def open_by_ties(self) -> dict[str, np.ndarray]:
        """How far a tie or a kink may move each element. Deep outputs' intervals cannot say."""
        graph, deep = self.bounded, depth_of(self.bounded).deep
        names = [
            name
            for name, own in self._by_rule.items()
            if own.rule == "envelope" and graph.outputs[name] not in deep
        ]
        bounds = unrounded_envelope(graph, self._inputs) if names else {}
        with np.errstate(all="ignore"):
            return {name: (x := Interval.of(bounds[name])).high - x.low for name in names}

    @cached_property
    def draws(self) -> list[Draws]:
        """The random draws that are still open to the kernel."""
        if self.before_choice or not self.graph.draws:
            return []
        if self._decibels:
            raise DeclarationError("rule: signal cannot judge a reference with random numbers")
        return draws_in(self._setting)

    @cached_property
    def filters(self) -> list[Filter]:
        """The top-k and top-p masks whose ties are still open to the kernel."""
        has_sorts = any(node.primitive in SORTS for node in self.graph.every_node)
        if self.before_choice or self.graph.draws or self.graph.drawn or not has_sorts:
            return []
        rules = {own.rule for own in self._by_rule.values()}
        if rules != {"envelope"} or len(self._by_rule) < len(self.tolerances):
            return []
        return filters_in(self.graph.unrolled, self._inputs, self._first_tolerance)

    @property
    def is_open(self) -> bool:
        """Whether what is allowed depends on choices that the kernel has yet to show."""
        return bool(self.selections or self.draws or self.filters)

    def following(self, result: Mapping[str, Sample]) -> "Expected | WrongOutput":
        """What is expected of a kernel with this result's choices, or why they are wrong."""
        if not self.is_open:
            return self
        graph = self.graph.unrolled if self._by_rule else self.graph
        periods = {name: x.period for name, x in result.items()}
        if isinstance(outcomes := outcomes_in(self.draws, periods), WrongOutput):
            return outcomes
        if outcomes:
            graph = as_drawn(self._setting, outcomes, periods)
        # One choice may be among what another has chosen, so they go in the reference's order.
        for name in sorted(
            self.selections, key=lambda n: graph.nodes.index(selecting_node(graph, n))
        ):
            chosen, ordered = result[name].period, self.selections[name].ordered
            with np.errstate(all="ignore"):
                bounds = partial(self._bounds_of, self.tolerances[name])
                after = follow(graph, bounds, name, chosen, ordered)
            if isinstance(after, str):
                return WrongOutput(name, after)
            graph = after
        graph = as_kept(graph, self.filters, self._inputs, self._first_tolerance, periods)
        return replace(self, graph=graph, selections={}, before_choice=self, outcomes=outcomes)

    def judged_mask(self, output: str) -> np.ndarray:
        """Which of an output's elements are judged."""
        return np.broadcast_to(self.specified.get(output, True), self.graph.outputs[output].shape)

    def zeros_have_signs(self, output: str) -> bool:
        """Whether -0 and +0 differ. Not in a gradient, which JAX builds by adding to +0."""
        return self.tolerances[output].rule == "exact" and not output.startswith("grad:")

    @property
    def _inputs(self) -> dict[str, np.ndarray]:
        return {**self.arrays, **{cotangent_key(n): x for n, x in self.cotangents.items()}}

    @property
    def _first_tolerance(self) -> Tolerance:
        return next(iter(self.tolerances.values()))

    @property
    def _setting(self) -> Setting:
        def allowed(drawn: Mapping[Node, Value]) -> Mapping[str, Any]:
            return replace(self, graph=replace(self.graph, drawn=drawn)).allowed

        return Setting(self.graph, self._inputs, self.tolerances, self.specified, allowed)

    @cached_property
    def _spreads(self) -> dict[Tolerance, dict[str, Spread | Discrete]]:
        return {}

    @cached_property
    def _by_rule(self) -> dict[str, Tolerance]:
        """The outputs that are not left to the noise model alone."""
        return {
            name: own
            for name, own in self.tolerances.items()
            if own.rule != "envelope" or gets_envelope(self.bounded, name, own)
        }

    @cached_property
    def _bounds(self) -> dict[str, Value | Levels]:
        by_tolerance = {t: self._under(t) for t in set(self._by_rule.values())}
        return {name: by_tolerance[t][name] for name, t in self._by_rule.items()}

    def _gets_noise(self, name: str) -> bool:
        bounds, tolerance = self._bounds.get(name), self.tolerances[name]
        if bounds is None or isinstance(bounds, Levels) or tolerance.rule != "envelope":
            return bounds is None
        if not gets_noise_too(self.bounded, name, tolerance, bounds, self._inputs):
            return False
        # The noise model follows a kernel's order, but not the further ties that it keeps.
        filters = self.before_choice.filters if self.before_choice else []
        return not filters or order_explains(self.graph, filters, self._inputs)

    def _bounds_of(self, tolerance: Tolerance, part: Graph) -> Mapping[str, Any]:
        """What the outputs of another graph on the same inputs may be."""
        if tolerance.rule != "envelope":
            return envelope(part, self._inputs, tolerance)
        return Expected(part, self.arrays, {}, dict.fromkeys(part.outputs, tolerance)).allowed

    @property
    def _decibels(self) -> dict[str, float]:
        return {n: t.decibels * t.slack for n, t in self.tolerances.items() if t.rule == "signal"}

    @cached_property
    def _levels(self) -> dict[str, Levels]:
        assert self.graph.compiled
        return allowed_levels(self.graph.compiled, self.arrays, self._decibels, self.judged_mask)

    def _sampled(self, tolerance: Tolerance) -> Mapping[str, Value]:
        """The sampled bounds. They are costly, and kept for the op's next subject."""
        digest = hashlib.sha256(b"".join(x.tobytes() for x in self._inputs.values())).digest()
        key = digest, [*self._inputs], tolerance, dict(self.recast), [*self.bounded.outputs]
        known, bounds = _last_sampled.get(self.graph, (None, {}))
        if known != key:
            bounds = sampled_bounds(self.bounded, self._inputs, tolerance, self.recast)
        if self.graph.largest <= MOST_REMEMBERED and not self.recast:
            _last_sampled[self.graph] = key, bounds
        return bounds

    def _under(self, tolerance: Tolerance) -> Mapping[str, Value | Levels]:
        if tolerance.rule == "signal":
            return self._levels
        if tolerance.rule == "exact":
            return exact_values(self.bounded, self._inputs)
        if tolerance.rule == "sampled":
            return self._sampled(tolerance)
        if tolerance.rule == "allclose":
            with np.errstate(all="ignore"):
                return {
                    name: Interval.of(x).widened(tolerance.rtol, tolerance.atol)
                    if is_float(x.dtype)
                    else x
                    for name, x in self.true.items()
                }
        return envelope(self.bounded, self._inputs, tolerance, self.recast)


def leading_dtype(arrays: Mapping[str, np.ndarray]) -> str:
    """The dtype by which a tolerance entry is chosen: that of the first float input."""
    dtypes = [array.dtype for array in arrays.values()]
    return next((dtype.name for dtype in [*filter(is_float, dtypes), *dtypes]), "")
