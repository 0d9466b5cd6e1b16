"""Where a right kernel rounds: a copy of the reference's graph, with a node for each rounding.

The centre is the run with none. In a 16-bit op a product's factors and partial sums may be rounded
to 16 bits once. A running sum or a loop's state may not.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oracle.declare.tolerances import Tolerance
from oracle.graph import Graph, Node, linked
from oracle.model.dtypes import DTYPES, float_format
from oracle.model.folding import held_values
from oracle.model.names import cotangent_key

from ..allowances import in_force, mark
from ..allowances.operands import log_softmax_sum
from ..depth import SUMS, WEIGHING, WINNERS, depth_of, terms_of
from ..evaluate import Inputs, Recast, by_number, given_value
from ..precision import FLOAT32, Step
from ..rules import RULES, functions, matmul, moves
from ..rules.casts import narrows
from ..rules.sorting import CHOOSERS, axis_of
from .roundings import REACH, Roundings

# Roundings' worth in each float32 step: fast functions, and other formulas with more steps. The
# envelope is what holds such steps tightly.
FINE_STEP = 16
SAVED_LOG = 8  # roundings' worth in the exp of a saved log-probability
DECAY_CHUNK = 128  # turns over which a chunked kernel adds up a decay's gradient
# Past this, float32 holds a score too coarsely for the exp(score - logsumexp) of a fused kernel.
LARGEST_SCORE = 2**16
PARTS = 8  # into which a split sum is taken to be cut

_FLOAT16 = float_format(DTYPES["float16"])
_ORDERINGS = {"lt", "le", "gt", "ge"}
_JUMPS = {"floor", "ceil", "round", "sign", "reduce_precision", "rem"}
_JUMPS |= {"convert_element_type", "bitcast_convert_type"}
_TO_AN_EXP = "max", "reshape", "broadcast_in_dim", "sub", "select_n", "mul"
_ADDS = {"add", "add_any", "sub"}
_ABSOLUTE = {*functions.FROM_NEAR_ONE, "log", "log2", "sin", "cos"}  # whose error is not relative
_GROWING = {"exp", "exp2", "mul", "square", "integer_pow", "pow", *SUMS}
_LARGE_INPUT = 2.0**12  # from which on float32 may overflow within a few products


class NoisyGraph:
    """Makes the copy. `copies` holds the node that stands for each of the reference's."""

    def __init__(self, graph: Graph, inputs: Inputs, tolerance: Tolerance, recast: Recast) -> None:
        self._graph, self._inputs, self._tolerance, self._recast = graph, inputs, tolerance, recast
        self._depth, self._holding = depth_of(graph), in_force(tolerance, graph.half)
        self._new, self._in_half = Roundings(), set[Node]()
        # What follows a 16-bit rounding. A float32 one there would change nothing, at some cost.
        self._after_half = self._depth.deep & self._depth.in_loops if graph.half else set[Node]()
        self._may_overflow = graph.half == np.float16 or any(map(_is_large, inputs.values()))
        self.largest_scores = [x for x in graph.nodes if self._is_largest_score(x)]
        self._normalizers = {  # the sum in each of those softmaxes
            user: largest
            for largest in self.largest_scores
            for user in largest.uses((*_TO_AN_EXP, "exp", "exp2"))
            if user.primitive == "reduce_sum"
            and user.shape == largest.shape
            and user.phase == "forward"
        }
        self._loss_terms: Node | None = None
        self._loop_terms: list[Node] = []
        self.copies: dict[Node, Node] = {}
        mark(graph.nodes)
        self._copy(graph.nodes)

    def may_overflow(self, node: Node, largest_score: float) -> bool:
        """Whether a right kernel may give NaN or infinity where this node's samples are lost."""
        if self._may_overflow or (node.phase == "backward" and largest_score > LARGEST_SCORE):
            return True
        return node not in self._depth.after(self.largest_scores)

    def _is_largest_score(self, node: Node) -> bool:
        """Whether it is the maximum in a softmax of products, whose exp magnifies their errors."""
        if node.primitive != "reduce_max" or node not in self._depth.after_products:
            return False
        return any(user.primitive in ("exp", "exp2") for user in node.uses(_TO_AN_EXP))

    def _copy(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            operands = [self.copies[x] for x in node.operands]
            if not self._after_half.isdisjoint(node.operands):
                self._after_half.add(node)
            self.copies[node] = self._node(node, operands)

    def _node(self, node: Node, operands: list[Node]) -> Node:
        new, name = self._new, node.primitive
        match name:
            case "input" if node not in self._depth.in_loops:
                return new.constant(given_value(node, self._inputs))
            case "input":
                return replace(node, params={"name": str(int(node.params["name"]) + 1)})
            case "constant":
                value = new.constant(node.params["value"])
                error = node.params.get("scalar_error")
                return value if error is None else new.shaken(value, new.constant(error), 1)
            case "iota":
                axis = node.params["dimension"]
                counted = new.constant(np.arange(node.shape[axis]).astype(node.dtype))
                return new.step("broadcast_in_dim", [counted], node, broadcast_dimensions=(axis,))
            case "scan":
                return self._scan(node, operands)
            case "result":
                return replace(node, operands=(*operands,))
            case "kink":
                test = node.origin(["kink"])
                pushed = new.pushed(operands[1], operands[2], open_ties=True)
                return replace(test, operands=(pushed, operands[2]))
            case "reduce_max" if node in self.largest_scores:
                largest = LARGEST_SCORE if node.float_bits < 64 else math.inf
                maximum = replace(node, operands=(*operands,))
                return new.step("lost_if_chaotic", [maximum], node, largest=largest)
            case "saved":
                return self._to_half(node, operands[0])
        allowances = {n: x for n, x in (node.allowances or {}).items() if n in self._holding}
        step = Step(node, self._tolerance, self._graph.half, 0, allowances)
        if name == "convert_element_type" and node.float_bits > 8 and node.operands[0].float_bits:
            return self._cast(step, operands[0])
        if node in self._graph.chosen:
            params = {**node.params, "order": self._graph.chosen[node]}
            return replace(node, operands=(*operands,), params=params)
        if not node.float_bits or not RULES[name].computes or RULES[name].exact(node):
            return replace(node, operands=(*self._ahead_of_a_decision(node, operands),))
        operands = [self._operand(step, index, x) for index, x in enumerate(operands)]
        return self._result(step, replace(node, operands=(*operands,)))

    def _scan(self, node: Node, operands: list[Node]) -> Node:
        """A scan's copy. Its first operand is a new one, for `_size_of_the_loss_terms`."""
        body, depth = node.params["body"], self._depth
        is_needed = not depth.decay_gradients.isdisjoint(body.every_node)
        terms = self._size_of_the_loss_terms() if is_needed else self._new.number(0)
        self._loop_terms.append(Node("input", (), {"name": "0"}, (), terms.dtype))
        outer, self._new = self._new, self._new.for_a_loop()
        self._copy(body.nodes)
        results = [self.copies[x] for x in body.outputs.values()]
        if not depth.regroupable:  # such a state may grow without end, and yet be multiplied by 0
            for index, x in enumerate([*body.outputs.values()][: node.params["carried"]]):
                if x.float_bits > 8:
                    results[index] = self._new.limited(
                        results[index], float_format(x.dtype).largest
                    )
        for result in (x for x in results if x.primitive == "result"):
            result.params = {**result.params, "is_returned": True}
        self._new = outer
        self._loop_terms.pop()
        own = {
            "body": Graph(linked(results), by_number(results)),
            "fixed": node.params["fixed"] + 1,
        }
        if not self._after_half.isdisjoint(body.nodes):
            self._after_half.add(node)
        return replace(node, operands=(terms, *operands), params={**node.params, **own})

    def _cast(self, step: Step, x: Node) -> Node:
        node = step.node
        if not narrows(node) or self._recast.get(node) == "skipped":
            return x
        unit, is_directed = float_format(node.dtype).unit, step.allows("wgsl_cast")
        if node in self._recast:  # as truncated, to try an explanation
            x = self._new.step("mul", [x, self._new.number(1 - REACH * unit)], x)
        x = self._rounded(node, x, unit * (1 + is_directed), truncates=is_directed)
        is_last = not node.users and node not in self._depth.in_loops  # `Spread` has its range
        return x if is_last else self._within_range(step, x)

    def _ahead_of_a_decision(self, node: Node, operands: list[Node]) -> list[Node]:
        """Spread out the operands of a step whose result jumps, so that some sample jumps too."""
        if not node.operands or not node.operands[0].float_bits:
            return operands
        new, name, (first, *rest) = self._new, node.primitive, operands
        in_a_gradient = self._graph.cotangents and node in self._depth.in_loops
        open_ties = "either_side_of_kink" in self._holding and bool(
            node.params.get("open_ties") or name in WINNERS or in_a_gradient
        )
        if name in _ORDERINGS:
            return [new.pushed(first, rest[0], open_ties), *rest]
        if name in (*CHOOSERS, *WINNERS):

            def apart(x: Node) -> Node:
                own = [axis_of(node) % len(x.shape)] if name in CHOOSERS else range(len(x.shape))
                axes = node.params.get("axes", own)
                return new.step("pushed_apart", [x], x, axes=axes, open_ties=open_ties)

            vying = WINNERS.get(name, (0,))
            return [
                apart(x) if at in vying and x.shape and 0 not in x.shape else x
                for at, x in enumerate(operands)
            ]
        if name in _JUMPS:
            pushed = new.pushed(first, new.number(0), False)
            return [replace(pushed, dtype=node.operands[0].dtype), *rest]
        return operands

    def _operand(self, step: Step, index: int, x: Node) -> Node:
        """An operand as a right kernel may hold it."""
        node, source, tolerance = step.node, step.node.operands[index], self._tolerance
        if not source.float_bits:
            return x

        def allows(name: str) -> bool:
            return index in step.allowances.get(name, ())

        if allows("wider_constant") or allows("wider_count"):
            return self._rounded(node, x, float_format(source.dtype).unit)
        is_factor = node in self._depth.products and "half_matmul_operands" in self._holding
        if self._graph.half == np.float16 and (is_factor or allows("saved_in_half")):
            x = self._as_a_share(source, x)
        if node in self._depth.products:
            if narrower := tolerance.operands or tolerance.compute:
                unit = matmul.OPERANDS[narrower][1] * tolerance.slack
                x = self._rounded(node, x, unit, truncates=narrower == "tf32")
            # A kernel may fold a scale or a decay into a factor, and round it again.
            is_scaled = index == 0 and step.allows("scaled_queries")
            is_regrouped = node in self._depth.regrouped and "regrouped_products" in self._holding
            if "half_matmul_operands" in self._holding and source.float_bits >= 16:
                x = self._to_half(node, x, again=is_scaled or is_regrouped)
                if is_regrouped and node in self._depth.carried:
                    # Where the state feeds itself, a chunk solves for its turns in more products.
                    x = self._to_half(node, x, again=True)
        if allows("saved_in_half") and node not in self._depth.in_loops:
            is_from_log = log_softmax_sum(source) is not None
            x = self._rounded(node, x, SAVED_LOG * step.half_unit) if is_from_log else x
            x = self._to_half(node, x)
        is_magnified = node.primitive in _ADDS or node.primitive in functions.RULES
        if is_magnified and node not in self._after_half and source.primitive != "constant":
            return self._rounded(node, x, FINE_STEP * step.fine)
        return x

    def _as_a_share(self, source: Node, x: Node) -> Node:
        """A softmax's exp may be held divided by its sum, and so be subnormal that much sooner."""
        axes = self._depth.softmax_axes.get(source.origin(moves.OF_ONE_OPERAND))
        if axes is None:
            return x
        if source.primitive in moves.OF_ONE_OPERAND:
            return replace(x, operands=(self._as_a_share(source.operands[0], x.operands[0]),))
        new = self._new
        least = new.step("mul", [new.centre(x), new.number(_FLOAT16.least)], x)
        return self._keeping_type(x, new.subnormal(x, new.summed_along(least, axes)))

    def _result(self, step: Step, x: Node) -> Node:
        """A step's result with the errors of the step itself."""
        node, new, depth = step.node, self._new, self._depth
        if node.primitive in SUMS:
            x = self._summed(step, x)
        if (largest := self._normalizers.get(node)) is not None:
            # A fused kernel keeps it as a logsumexp, which rounds at the size of the largest score.
            centres = [new.centre(x), new.centre(self.copies[largest].operands[0])]
            x = new.shaken(x, new.step("mul", centres, x), 4 * step.fine)
        if node in depth.softmax_sums and "softmax_sum_from_output" in self._holding:
            x = new.step("add", [x, self._error_from_the_output(step)], x)
        if node in depth.decay_gradients and "decay_gradient" in self._holding:
            # A chunked kernel takes it as a running sum of q·dq - k·dk, whose terms cancel.
            turns = self._graph.every_node[node]
            chunk = min(max(turns, *node.shape, 1), DECAY_CHUNK)
            unit = step.half_unit if step.half else FINE_STEP * step.fine
            share = math.sqrt(chunk / turns / math.prod(node.shape))
            x = new.shaken(x, self._size_of_the_loss_terms(), 2 * unit * share)
        if node.primitive in _ABSOLUTE:
            is_rough = step.allows("approximate_tanh") or step.allows("wgsl_functions")
            if is_rough or node not in self._after_half:
                unit = 2.0**-11 * self._tolerance.slack if is_rough else FINE_STEP * step.fine
                x = new.shaken(x, new.number(1), unit)
        unit = step.unit
        is_state = node in depth.carried or (node in depth.in_loops and node in depth.deep)
        if is_state and step.allows("half_backward"):
            unit = replace(step, allowances={}).unit
        if node in depth.carried and node.primitive in _ADDS:
            unit = max(unit, step.accumulator)
        if step.allows("one_accumulator") and node.primitive in _ADDS:
            unit = max(unit, step.fine * max(own.summed for own in node.operands) / 8)
        if unit > FINE_STEP * step.fine or node not in self._after_half:
            x = self._rounded(node, x, max(unit, FINE_STEP * step.fine))
        is_shifted = node.operands[0].primitive == "sub" and node in depth.after_products
        may_overflow = node.primitive in ("exp", "exp2") and not (
            is_shifted or node in depth.in_loops
        )
        if node.primitive in _GROWING and (self._may_overflow or may_overflow):
            return self._within_range(step, x)
        return x

    def _error_from_the_output(self, step: Step) -> Node:
        """What Σ p·dp is off by, where a fused kernel takes it as Σ out·cotangent.

        The terms of that sum may cancel where those of the first do not. An error in `out` counts
        as the same relative error in the cotangent does, so that is sent along dp's way to the sum.
        """
        new, tolerance = self._new, self._tolerance
        product = self._depth.softmax_sums[step.node]
        on_the_way = {x for x in product.uses(WEIGHING) if x.primitive in WEIGHING}
        unit = max(step.unit, FINE_STEP * step.fine)
        if tolerance.operands:
            unit = max(unit, matmul.OPERANDS[tolerance.operands][1] * tolerance.slack)

        def error(node: Node) -> Node:
            operands = [
                error(x) if x is product or x in on_the_way else new.centre(self.copies[x])
                for x in node.operands
            ]
            if node is product:
                (features, _), _ = node.params["dimension_numbers"]
                operands[0] = new.errors_along(operands[0], sorted(features), unit)
            is_cast = node.primitive == "convert_element_type"
            return operands[0] if is_cast else replace(node, operands=(*operands,))

        return new.step("finite", [error(step.node)], step.node)

    def _summed(self, step: Step, total: Node) -> Node:
        """A sum with the errors of adding its terms in any order, and of rounding its parts."""
        node, new, tolerance = step.node, self._new, self._tolerance
        unit, terms = step.accumulator, terms_of(node)
        if node.primitive not in matmul.RULES:
            unit = max(unit, float_format(node.dtype).unit * tolerance.slack)
        elif tolerance.accumulate_bits:
            unit = 2.0 ** (1 - tolerance.accumulate_bits) * tolerance.slack
        exact = total
        if step.allows("half_partial_sums") or step.allows("half_vector_terms"):
            squares = new.over_terms(exact, "square")
            if node.primitive == "dot_general":
                parts = new.over_terms(exact, None, parts=PARTS)
                squares = new.step("max", [squares, parts], squares)
            total = new.shaken(total, new.step("sqrt", [squares], squares), step.half_unit)
        is_hidden = node in self._after_half and step.half and terms * unit < step.half_unit / 2
        if is_hidden or terms * unit <= FINE_STEP * step.fine:
            return total
        if node.primitive in ("reduce_sum", "cumsum"):
            return new.added_in_turn(total, unit)
        least = (
            max(matmul.least_aligned(step, side) for side in (0, 1))
            if node.primitive in matmul.RULES
            else 0
        )
        return new.added_up(total, exact, terms, unit, least)

    def _to_half(self, node: Node, x: Node, again: bool = False) -> Node:
        """Round to the op's 16-bit type, unless the value is in it and is not to be `again`."""
        half, origin = self._graph.half, x.origin(moves.OF_ONE_OPERAND)
        is_held = origin in self._in_half or (
            origin.primitive == "load" and origin.float_bits <= 16
        )
        if half is None or "half_matmul_operands" not in self._holding or (is_held and not again):
            return x
        unit = float_format(half).unit * self._tolerance.slack
        x = self._rounded(node, x, unit, rescaled=is_held)
        return self._in_float16_range(x) if half == np.float16 else x

    def _rounded(self, node: Node, x: Node, unit: float, **how: bool) -> Node:
        rounded = self._new.rounded(x, unit, **how)
        if self._graph.half is not None and unit >= float_format(self._graph.half).unit:
            self._after_half.add(node)
            self._in_half.add(rounded)
        return rounded

    def _within_range(self, step: Step, x: Node) -> Node:
        if step.range.tiny > FLOAT32.tiny:
            return self._in_float16_range(x)
        is_wide = step.node.primitive == "convert_element_type" and not self._may_overflow
        return x if is_wide else self._keeping_type(x, self._new.limited(x, step.range.largest))

    def _in_float16_range(self, x: Node) -> Node:
        coarse = self._new.subnormal(x, self._new.number(_FLOAT16.least))
        return self._keeping_type(x, self._new.limited(coarse, _FLOAT16.largest))

    def _keeping_type(self, before: Node, after: Node) -> Node:
        if before in self._in_half:
            self._in_half.add(after)
        return after

    def _size_of_the_loss_terms(self) -> Node:
        """The root of the sum of the squares of each output times its cotangent."""
        if self._loop_terms:
            return self._loop_terms[-1]
        if self._loss_terms is None:
            new, total = self._new, self._new.number(0)
            for name in self._graph.cotangents:
                output = self.copies[self._graph.outputs[name]]
                cotangent = new.constant(self._inputs[cotangent_key(name)])
                terms = new.step("mul", [new.centre(output), cotangent], output)
                squares, axes = new.step("square", [terms], terms), (*range(len(terms.shape)),)
                total = new.step(
                    "add", [total, new.step("reduce_sum", [squares], total, axes=axes)], total
                )
            self._loss_terms = new.step("sqrt", [total], total)
        return self._loss_terms


def _is_large(x: np.ndarray) -> bool:
    if x.dtype.kind in "iub":
        return False
    values = held_values(x).astype(np.float32, copy=False)
    return not np.maximum(values.max(initial=0), -values.min(initial=0)) < _LARGE_INPUT
